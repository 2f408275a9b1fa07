#pragma once

#include <vector>

#include "runtime/execute/run_tensors.h"

namespace memplan::session {

// Watches an execution. It may read any tensor, and write bytes of the arena that are not live.
class Observer {
 public:
  Observer() = default;
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  virtual ~Observer() = default;

  virtual absl::Status start() = 0;
  // Once step number `step` has been queued. `marked` has what its marker reads, bound or not.
  virtual absl::Status after(std::size_t step, absl::Span<const TensorView> marked) = 0;
};

// One call of ONNX Runtime, on tensors that have been laid out. On CUDA it may only queue the work.
class Execution {
 public:
  explicit Execution(const RunTensors& tensors) : tensors_(tensors), own_(tensors.steps()) {}

  struct Options {
    WaitLimit limit = {};
    bool synchronizes = true;  // Whether ONNX Runtime waits for the GPU before it returns.
    Observer* observer = nullptr;
    // By NodeId: raised to the most scratch that the node has at once, where it may be lent any.
    std::vector<Bytes>* scratch_peaks = nullptr;
  };
  absl::Status run(const Options& options);

  // A graph output that has no address. It is on the host.
  OrtValue* allocated_output(TensorId id) const;

  std::size_t finished_steps = 0;  // Also after a failure.
  std::int64_t allocations_in_arena = 0;
  std::int64_t allocations_in_pool = 0;
  Bytes fetched_weight_bytes = 0;

 private:
  class StepTracker;

  absl::Status add_input(const std::string& name, const TensorView& view);
  absl::Status add_input_of_head();
  absl::Status wrap_inputs();
  absl::Status wrap_outputs();
  absl::StatusOr<Owned<OrtValue>> wrap(const TensorView& view) const;
  absl::Status call(const Options& options);
  absl::Status copy_to_state(const StatePair& pair) const;

  const RunTensors& tensors_;
  const ProfileProgram& own_;
  std::vector<Owned<OrtValue>> owned_;
  std::vector<const char*> input_names_;
  std::vector<const OrtValue*> inputs_;
  std::vector<const char*> output_names_;
  std::vector<OrtValue*> outputs_;  // In the order of the fetches.
};

}  // namespace memplan::session
