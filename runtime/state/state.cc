#include <memplan/state.h>

#include "runtime/state/state_slots.h"
#include "schema/base/errors.h"

namespace memplan {

absl::StatusOr<State> State::create(const DeviceResolvedMemSchema& schema,
                                    const StateOptions& options) {
  return without_exceptions([&]() -> absl::StatusOr<State> {
    MEMPLAN_RETURN_IF_ERROR(validate_schema(schema));
    if (schema.profiles.front().states.empty())
      return refused("the plan has no state; plan the model with --state");
    MEMPLAN_ASSIGN_OR_RETURN(internal::Backend * backend, internal::backend_for(options.device));
    MEMPLAN_ASSIGN_OR_RETURN(
        auto slots, internal::StateSlots::create(
                        std::make_shared<internal::PlannedState>(schema),
                        {backend, internal::account_of(options.budget), schema.alignment}));
    return State(std::move(slots));
  });
}

absl::StatusOr<std::vector<DimSize>> State::dims() const {
  return without_exceptions([&] { return slots_->dims(); });
}

absl::StatusOr<State::InputShapes> State::input_shapes(
    const DeviceResolvedMemSchema& schema) const {
  return without_exceptions([&] { return slots_->next_shapes(schema); });
}

absl::StatusOr<StateRun> State::begin_run(const ResolvedPlan& plan, Stream stream,
                                          absl::Span<const CacheUse> uses) const {
  MEMPLAN_RETURN_IF_ERROR(without_exceptions([&] { return slots_->begin(plan, stream, uses); }));
  return StateRun(slots_);
}

absl::StatusOr<DeviceTensor> State::tensor(absl::string_view input) const {
  return without_exceptions([&] { return slots_->contents(input); });
}

absl::Status State::reset() const {
  return without_exceptions([&] { return slots_->reset(); });
}

absl::StatusOr<std::vector<StateArray>> State::arrays() const {
  return without_exceptions([&] { return slots_->arrays(); });
}

absl::Status State::load(absl::Span<const NamedTensor> arrays) const {
  return without_exceptions([&] { return slots_->load(arrays); });
}

absl::Status State::load(absl::Span<const StateArray> arrays) const {
  return without_exceptions([&] {
    std::vector<NamedTensor> inputs;
    for (const auto& [name, tensor] : arrays)
      inputs.push_back(
          {name, tensor.dtype(), {tensor.shape().begin(), tensor.shape().end()}, tensor.data()});
    return slots_->load(inputs);
  });
}

absl::StatusOr<State> State::copy() const {
  MEMPLAN_ASSIGN_OR_RETURN(auto slots, without_exceptions([&] { return slots_->copy(); }));
  return State(std::move(slots));
}

absl::Status State::truncate(std::int64_t tokens) const {
  return without_exceptions([&] { return slots_->truncate(tokens); });
}

absl::Status State::reorder(absl::Span<const std::int64_t> rows, std::optional<int> axis) const {
  return without_exceptions([&] { return slots_->reorder(rows, axis); });
}

const std::vector<std::string>& State::input_names() const { return slots_->plan().input_names; }
Bytes State::bytes() const { return slots_->held_bytes(); }
Device State::device() const { return slots_->device(); }

StateRun::~StateRun() {
  if (slots_ != nullptr) slots_->end(/*has_succeeded=*/false).IgnoreError();
}

absl::Status StateRun::back_up(
    absl::FunctionRef<absl::StatusOr<DeviceTensor>(Bytes)> allocate) const {
  if (slots_ == nullptr) return refused("the run has been committed");
  return without_exceptions([&] { return slots_->back_up(allocate); });
}

absl::Status StateRun::mark_written(TensorId output) const {
  if (slots_ == nullptr) return refused("the run has been committed");
  return slots_->mark_written(output);
}

absl::Status StateRun::set_length(TensorId output, std::int64_t tokens) const {
  if (slots_ == nullptr) return refused("the run has been committed");
  return without_exceptions([&] { return slots_->set_length(output, tokens); });
}

absl::Status StateRun::copy_in(absl::Span<const NamedTensor> outputs) const {
  if (slots_ == nullptr) return refused("the run has been committed");
  return without_exceptions([&] { return slots_->copy_in(outputs); });
}

absl::StatusOr<DeviceTensor> StateRun::tensor(TensorId tensor) const {
  if (slots_ == nullptr) return refused("the run has been committed");
  return without_exceptions([&] { return slots_->tensor_of_run(tensor); });
}

absl::Status StateRun::commit() {
  if (slots_ == nullptr) return refused("the run has been committed");
  return std::exchange(slots_, nullptr)->end(/*has_succeeded=*/true);
}

}  // namespace memplan
