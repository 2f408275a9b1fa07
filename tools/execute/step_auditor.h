#pragma once

#include <set>

#include "planner/verify/liveness.h"
#include "runtime/adapters/session/execution.h"

namespace memplan::execute {

using session::Value;
using session::Values;

// Runs every node a second time, into private buffers, and compares each tensor of an execution
// when it is written and whenever it is read. Bytes are poisoned as they die.
class StepAuditor final : public session::Observer {
 public:
  // `inputs` are private copies of those that the execution has.
  StepAuditor(const Graph& graph, const verify::Liveness& liveness,
              const session::Execution& execution, const DeviceMemoryPool& pool, Values inputs,
              bool has_state);

  absl::Status before(const session::Step& step) override;
  std::optional<ShapeView> foresee_shape(TensorId tensor) const override;
  absl::Status on_placed(const session::Step& step) override;
  absl::Status after(const session::Step& step) override;

  absl::Status check_end() const;
  const Values& outputs() const { return expected_; }
  // Whether every arena tensor had the planned type and shape.
  bool slots_were_exact() const { return slots_were_exact_; }

 private:
  const Value& actual(TensorId id) const { return execution_.value(id); }
  bool is_state_input(TensorId id) const;
  absl::Status compare(TensorId id, const char* fault) const;
  absl::Status run_privately(const session::Step& step);
  absl::Status dirty_workspace(NodeId node) const;
  void note_live(TensorId id);
  void retire(TensorId id);

  const Graph& graph_;
  const verify::Liveness& liveness_;
  const session::Execution& execution_;
  const DeviceMemoryPool& pool_;
  const Profile& profile_;
  absl::Span<const StatePair> states_;
  Values expected_;
  std::int64_t step_ = 0;
  bool slots_were_exact_ = true;
  std::set<TensorId> live_;  // In the arena.
};

void poison(absl::Span<std::byte> bytes);

}  // namespace memplan::execute
