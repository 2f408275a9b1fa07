#pragma once

#include <memplan/session.h>

namespace memplan {

struct MissedMemory {
  Bytes total_bytes = 0;  // Of the lowest bill that was found.
  Bytes memory_bytes = 0;
};

struct InferenceOptions {
  SessionOptions session = {};  // For each plan, and for stock ONNX Runtime. It has no `arenas`.
  int optimization_level = 99;  // ONNX Runtime's GraphOptimizationLevel; by default all.

  // As for `memplan compile`. With `dims` or `state`, it compiles when it is made.
  std::vector<std::string> dims = {};
  std::vector<std::string> state = {};
  std::string memory = {};
  MissedMemory* missed_memory = nullptr;  // Is told, if that fails for `memory`.

  bool trims_after_long_runs = false;
  // The compiler. By default $MEMPLAN_EXECUTABLE, or else the one that was installed with this
  // code.
  std::string executable = {};
  std::vector<std::string> compiler_environment = {};  // NAME=VALUE, beside the process's own.
};

// Its texts last as long as the session does.
struct InferenceStats {
  std::int64_t runs = 0;
  std::int64_t stock_runs = 0;  // Those for which there is to be no plan.
  std::int64_t compilations = 0;
  absl::string_view stock_reason = {};  // Why that was so for the first of them.
  Bytes peak_working_bytes = 0;
  std::int64_t interim_runs = 0;      // Those that were served while their plan was being compiled.
  std::int64_t runs_over_budget = 0;  // Those that did not fit even alone.
  Bytes weight_bytes = 0;
  absl::string_view model = {};
};

// The same for each of the process's sessions, as MEMPLAN_STATS has it.
std::string stats_as_json();

namespace serving {
class ServedModel;
}

// Serves any ONNX model at any size. It compiles the model by itself in another process, keeps the
// result in a cache, and leaves to stock ONNX Runtime what no plan can serve. Thread-safe, and
// copies share everything.
class InferenceSession {
 public:
  static absl::StatusOr<InferenceSession> create(const std::string& model_path,
                                                 const InferenceOptions& options = {});
  static absl::StatusOr<InferenceSession> create_in_memory(absl::string_view model_bytes,
                                                           const InferenceOptions& options = {});

  // A request that no plan takes yet is served at once, and gets one compiled in the background.
  absl::StatusOr<std::vector<SessionValue>> run(absl::Span<const NamedValue> inputs,
                                                const RunOptions& options = {}) const;

  absl::StatusOr<State> new_state() const;  // If it was made with `state`.
  // For the requests so far. DeadlineExceeded or Cancelled at the limit.
  absl::Status wait_until_compiled(const WaitLimit& limit = {}) const;
  absl::Status trim() const;
  absl::Status sleep() const;  // As a Session's. What only stock can serve keeps its weights.
  InferenceStats stats() const;

 private:
  explicit InferenceSession(std::shared_ptr<serving::ServedModel> model)
      : model_(std::move(model)) {}
  std::shared_ptr<serving::ServedModel> model_;
};

}  // namespace memplan
