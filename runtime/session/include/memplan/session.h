#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include <memplan/arena_set.h>
#include <memplan/run_options.h>
#include <memplan/session_value.h>
#include <memplan/state.h>

struct OrtApiBase;

namespace memplan {

struct SessionOptions {
  int threads = 0;               // By default one for each core that the process may use.
  std::optional<Device> device;  // By default that of `arenas`, or else the host.
  // A set that was made with this plan, among others. Without one, the session makes its own.
  std::optional<ArenaSet> arenas;
  int arena_count = 1;                 // Of its own set.
  std::optional<MemoryBudget> budget;  // Likewise. It covers arenas, pools, outputs and states.
  // The library's path. By default $MEMPLAN_ONNXRUNTIME, or else libonnxruntime.so.1.
  std::string onnxruntime;
  // That of an ONNX Runtime that the process has already, from OrtGetApiBase(). It is used in place
  // of the library.
  const OrtApiBase* onnxruntime_api = nullptr;
  std::vector<std::string> custom_op_libraries = {};  // Paths.
  // Those of ONNX Runtime's CUDA provider, such as {"use_tf32", "0"}.
  std::map<std::string, std::string> cuda_options = {};
  // Replays a size that repeats as a CUDA graph, where the model can be captured.
  bool cuda_graphs = false;
  // Of its own set. By default the host gets idle pages back within two seconds.
  bool keeps_idle_memory = false;
  // ONNX Runtime's session config entries, such as {"session.intra_op.allow_spinning", "0"}.
  std::map<std::string, std::string> config_entries = {};
  // On the host, a forked child may then run it without its threads, as it may a stock session.
  bool runs_after_fork = false;
};

// Dense and row-major, on the host or on the session's device. It is borrowed for the run, and
// never written.
using SessionInput = NamedTensor;

namespace internal {
class SessionCore;
}

// Runs a model from its plan on the host or on CUDA, with ONNX Runtime's kernels writing into the
// arena. Thread-safe, and copies share everything. Weights are mapped from their files, and
// docs/session.md says how to replace those.
class Session {
 public:
  // For a folder of `memplan compile`, which then decides the default device and threads.
  static absl::StatusOr<Session> create(const std::string& compiled_folder,
                                        const SessionOptions& options = {});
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
  // The same for a model that also takes or gives strings, sequences, maps or optionals.
  absl::StatusOr<std::vector<SessionValue>> run_values(absl::Span<const NamedValue> inputs,
                                                       const RunOptions& options = {}) const;

  // OK if the plan takes inputs of those names, types and shapes. It runs nothing.
  absl::Status accepts(absl::Span<const NamedValue> inputs, const RunOptions& options = {}) const;

  // Given what State::arrays() gave, it goes on from there.
  absl::StatusOr<State> new_state(absl::Span<const StateArray> arrays = {}) const;
  // Gives idle memory back now. On CUDA it first waits for the queued runs, and drops its graphs.
  absl::Status trim() const;
  // The same, and the weights too, unless it is running. The next run wakes it.
  absl::Status sleep() const;

  // In the model's order.
  const std::vector<std::string>& input_names() const;
  const std::vector<std::string>& output_names(bool with_state = false) const;
  // Such as "seq(tensor(float32))". Empty if the model has no such input.
  const std::string& input_type(const std::string& name) const;
  const ArenaSet& arenas() const;
  SessionStats stats() const;

 private:
  explicit Session(std::shared_ptr<internal::SessionCore> core) : core_(std::move(core)) {}
  std::shared_ptr<internal::SessionCore> core_;
};

}  // namespace memplan
