#include <memplan/state.h>

#include "runtime/device/owned_storage.h"
#include "runtime/state/state_slots.h"

namespace memplan {

using internal::Allocation;

absl::StatusOr<State> State::create(const DeviceResolvedMemSchema& schema,
                                    const StateOptions& options) {
  return without_exceptions([&]() -> absl::StatusOr<State> {
    MEMPLAN_RETURN_IF_ERROR(validate_schema(schema));
    if (schema.profiles.front().states.empty())
      return refused("the plan has no state; plan the model with --state");
    MEMPLAN_ASSIGN_OR_RETURN(internal::Backend * backend, internal::backend_for(options.device));
    StateLayout layout = state_layout(schema);
    MEMPLAN_ASSIGN_OR_RETURN(
        DeviceTensor memory,
        internal::allocate_owned({backend, internal::account_of(options.budget), schema.alignment},
                                 layout.bytes, Allocation::OnShortage::kReleaseIdleMemory));
    State state;
    state.slots_ =
        std::make_shared<internal::StateSlots>(schema, std::move(layout), std::move(memory));
    return state;
  });
}

absl::StatusOr<std::vector<DimSize>> State::dims() const {
  return without_exceptions([&] { return slots_->dims(); });
}

absl::StatusOr<State::InputShapes> State::input_shapes(
    const DeviceResolvedMemSchema& schema) const {
  return without_exceptions([&] { return slots_->next_shapes(schema); });
}

absl::StatusOr<StateRun> State::begin_run(const ResolvedPlan& plan, Stream stream) const {
  MEMPLAN_RETURN_IF_ERROR(without_exceptions([&] { return slots_->begin(plan, stream); }));
  return StateRun(slots_);
}

absl::StatusOr<DeviceTensor> State::tensor(absl::string_view input) const {
  return without_exceptions([&] { return slots_->contents(input); });
}

absl::Status State::reset() const {
  return without_exceptions([&] { return slots_->reset(); });
}

Bytes State::bytes() const { return slots_->memory().bytes(); }
Device State::device() const { return *slots_->memory().device(); }

StateRun::~StateRun() {
  if (slots_ != nullptr) slots_->end(/*has_succeeded=*/false);
}

absl::StatusOr<DeviceTensor> StateRun::tensor(TensorId tensor) const {
  if (slots_ == nullptr) return refused("the run has been committed");
  return without_exceptions([&] { return slots_->tensor_of_run(tensor); });
}

absl::Status StateRun::commit() {
  if (slots_ == nullptr) return refused("the run has been committed");
  std::exchange(slots_, nullptr)->end(/*has_succeeded=*/true);
  return absl::OkStatus();
}

}  // namespace memplan
