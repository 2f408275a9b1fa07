#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include <memplan/arena_set.h>
#include <memplan/state.h>

struct OrtApiBase;

namespace memplan {

struct SessionOptions {
  int threads = 0;               // For each kernel; by default one for each core.
  std::optional<Device> device;  // Only the host, which is the default.
  // A set that was made with this plan, among others. Without one, the session makes its own.
  std::optional<ArenaSet> arenas;
  int arena_count = 1;                 // Of its own set.
  std::optional<MemoryBudget> budget;  // Likewise. It covers arenas, pools, outputs and states.
  // The library's path. By default $MEMPLAN_ONNXRUNTIME, or else libonnxruntime.so.1.
  std::string onnxruntime;
  // That of an ONNX Runtime that the process has already, from OrtGetApiBase(). A session of one
  // thread uses it in place of the library, which saves loading that a second time.
  const OrtApiBase* onnxruntime_api = nullptr;
};

// Dense and row-major. It is borrowed for the run, and never written.
struct SessionInput {
  std::string name;
  DatumType dtype = DatumType::kUndefined;
  std::vector<std::int64_t> shape;
  const void* data = nullptr;
};

struct RunOptions {
  std::vector<std::string> outputs;  // By default all, but for those that `state` keeps.
  std::optional<State> state;        // Then the inputs leave the state's out.
  // For the wait for room in an arena.
  std::chrono::steady_clock::time_point deadline = std::chrono::steady_clock::time_point::max();
};

struct SessionStats {
  std::int64_t runs = 0;
  std::int64_t kernel_calls = 0;
  // What kernels allocated: scratch that fitted in dead bytes of the arena, and all else.
  std::int64_t allocations_in_arena = 0;
  std::int64_t allocations_in_pool = 0;
};

namespace internal {
class SessionCore;
absl::Status session_needs_host();
}  // namespace internal

// Runs a model from its plan, with ONNX Runtime's CPU kernels writing into the arena. Thread-safe,
// and copies share everything. The model's files or bytes are not needed once it is made.
class Session {
 public:
  static absl::StatusOr<Session> create(const std::string& model_path,
                                        const DeviceResolvedMemSchema& plan,
                                        const SessionOptions& options = {});
  static absl::StatusOr<Session> create_in_memory(absl::string_view model_bytes,
                                                  const std::string& external_data_folder,
                                                  const DeviceResolvedMemSchema& plan,
                                                  const SessionOptions& options = {});

  // The outputs are outside the arena, so holding them stalls no other request.
  absl::StatusOr<std::vector<DeviceTensor>> run(absl::Span<const SessionInput> inputs,
                                                const RunOptions& options = {}) const;

  absl::StatusOr<State> new_state() const;

  // In the model's order.
  const std::vector<std::string>& input_names() const;
  const std::vector<std::string>& output_names(bool with_state = false) const;
  const ArenaSet& arenas() const;
  SessionStats stats() const;

 private:
  explicit Session(std::shared_ptr<internal::SessionCore> core) : core_(std::move(core)) {}
  std::shared_ptr<internal::SessionCore> core_;
};

}  // namespace memplan
