// Interprets a profile's blocks over a table of values.
//
// A value is a counted reference, so nothing is copied when a branch's output becomes the If's, or
// a body's the next trip's input. Each stage writes its outputs to new memory, which is why carried
// values may swap or grow, and a capture stays as it was.

#include "runtime/execute/block_runner.h"

#include <algorithm>

#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan::session {

BlockRunner::BlockRunner(const Profile& profile, const LoadedStages& loaded,
                         const StageValues& tensors, WaitLimit limit, RunStage run_stage)
    : profile_(profile),
      loaded_(loaded),
      tensors_(tensors),
      limit_(std::move(limit)),
      run_stage_(std::move(run_stage)),
      values_(profile.values.size()) {}

absl::Status BlockRunner::set(const std::vector<ValueId>& ids, Values values) {
  if (ids.size() != values.size()) return refused("the plan passes the wrong number of values");
  for (std::size_t i = 0; i < ids.size(); ++i) values_[ids[i]] = std::move(values[i]);
  return absl::OkStatus();
}

absl::StatusOr<Values> BlockRunner::take(const std::vector<ValueId>& ids,
                                         absl::Span<const ValueId> given_up) {
  Values taken;
  taken.reserve(ids.size());
  for (auto id = ids.begin(); id != ids.end(); ++id) {
    if (*id == kNoValue) {
      taken.push_back({.kind = SessionValue::Kind::kNone});
      continue;
    }
    std::optional<SessionValue>& value = values_[*id];
    if (!value)
      return refused("the plan reads ", quote(profile_.values[*id].name), " too early or too late");
    const bool moves = value->kind == SessionValue::Kind::kSequence &&
                       std::ranges::count(given_up, *id) > 0 && std::count(id, ids.end(), *id) == 1;
    taken.push_back(moves ? *std::move(value) : *value);
  }
  return taken;
}

absl::StatusOr<Values> BlockRunner::run(std::int64_t block, Values inputs) {
  const Block& own = profile_.blocks[block];
  MEMPLAN_RETURN_IF_ERROR(limit_.check());
  MEMPLAN_RETURN_IF_ERROR(set(own.inputs, std::move(inputs)));
  std::vector<ValueId> made = own.inputs;
  for (const Instruction& instruction : own.instructions) {
    absl::StatusOr<Values> outputs = follow(instruction);
    if (!outputs.ok() && instruction.kind != Instruction::Kind::kRun && limit_.check().ok()) {
      return with_context(
          "the node that gives " + quote(profile_.values[instruction.outputs[0]].name),
          outputs.status());
    }
    MEMPLAN_RETURN_IF_ERROR(outputs.status());
    MEMPLAN_RETURN_IF_ERROR(set(instruction.outputs, *std::move(outputs)));
    made.insert(made.end(), instruction.outputs.begin(), instruction.outputs.end());
    for (const ValueId id : instruction.released) values_[id].reset();
  }
  absl::StatusOr<Values> outputs = take(own.outputs, made);
  for (const ValueId id : made) values_[id].reset();
  return outputs;
}

absl::StatusOr<Values> BlockRunner::follow(const Instruction& instruction) {
  // A subgraph may capture what its node also takes.
  MEMPLAN_ASSIGN_OR_RETURN(
      Values inputs,
      take(instruction.inputs,
           instruction.blocks.empty() ? instruction.released : absl::Span<const ValueId>()));
  switch (instruction.kind) {
    case Instruction::Kind::kRun: return run_stage_(instruction, std::move(inputs));
    case Instruction::Kind::kIf: return run_if(instruction, inputs);
    case Instruction::Kind::kLoop: return run_loop(instruction, std::move(inputs));
    case Instruction::Kind::kScan: return run_scan(instruction, std::move(inputs));
    case Instruction::Kind::kAppend:
      inputs[0].items.push_back(std::move(inputs[1]));
      inputs.pop_back();
      return inputs;
    case Instruction::Kind::kConcatFromSequence: break;
  }
  if (inputs[0].items.empty()) return invalid("its sequence is empty");
  const auto [axis, is_new_axis] = loaded_.joinings.at(&instruction);
  MEMPLAN_ASSIGN_OR_RETURN(inputs[0], tensors_.join(inputs[0].items, axis, is_new_axis));
  return inputs;
}

absl::StatusOr<Values> BlockRunner::run_if(const Instruction& instruction, const Values& inputs) {
  MEMPLAN_ASSIGN_OR_RETURN(const std::int64_t truth,
                           tensors_.read_number(inputs[0], DatumType::kBool));
  const std::int64_t branch = instruction.blocks[truth != 0 ? 0 : 1];
  if (branch < 0) return refused("it takes a branch that the plan rules out");
  return run(branch, {});
}

// Adds the instruction's next output.
absl::Status BlockRunner::stack(const Instruction& instruction, const Values& parts,
                                std::int64_t axis, Values& outputs) const {
  const StageValue& planned = profile_.values[instruction.outputs[outputs.size()]];
  MEMPLAN_ASSIGN_OR_RETURN(outputs.emplace_back(),
                           parts.empty() ? tensors_.join_none(planned, axis)
                                         : tensors_.join(parts, axis, /*is_new_axis=*/true));
  return absl::OkStatus();
}

absl::StatusOr<Values> BlockRunner::run_loop(const Instruction& instruction, Values inputs) {
  const auto number_or = [&](const SessionValue& value, DatumType dtype, std::int64_t if_absent) {
    return value.kind == SessionValue::Kind::kNone ? if_absent : tensors_.read_number(value, dtype);
  };
  MEMPLAN_ASSIGN_OR_RETURN(const std::int64_t most_trips,
                           number_or(inputs[0], DatumType::kInt64, INT64_MAX));
  MEMPLAN_ASSIGN_OR_RETURN(std::int64_t goes_on, number_or(inputs[1], DatumType::kBool, 1));
  const auto counter = [&](std::size_t input, std::int64_t number) {
    const StageValue& planned =
        profile_.values[profile_.blocks[instruction.blocks[0]].inputs[input]];
    return StageValues::write_numbers(
        planned.dtype, planned.shape.value_or(std::vector<std::int64_t>()), {number});
  };
  MEMPLAN_ASSIGN_OR_RETURN(const SessionValue truth, counter(1, 1));
  const std::size_t carried = inputs.size() - 2;
  std::vector<Values> scanned(instruction.outputs.size() - carried);
  for (std::int64_t trip = 0; trip < most_trips && goes_on != 0; ++trip) {
    MEMPLAN_ASSIGN_OR_RETURN(inputs[0], counter(0, trip));
    inputs[1] = truth;
    MEMPLAN_ASSIGN_OR_RETURN(Values results, run(instruction.blocks[0], std::move(inputs)));
    MEMPLAN_ASSIGN_OR_RETURN(goes_on, tensors_.read_number(results[0], DatumType::kBool));
    inputs.assign(2 + carried, {});
    for (std::size_t i = 0; i < carried; ++i) inputs[2 + i] = std::move(results[1 + i]);
    for (std::size_t i = 0; i < scanned.size(); ++i)
      scanned[i].push_back(std::move(results[1 + carried + i]));
  }
  inputs.erase(inputs.begin(), inputs.begin() + 2);
  for (Values& parts : scanned)
    MEMPLAN_RETURN_IF_ERROR(stack(instruction, std::exchange(parts, {}), 0, inputs));
  return inputs;
}

absl::StatusOr<Values> BlockRunner::run_scan(const Instruction& instruction, Values inputs) {
  const ScanLayout& layout = loaded_.scans.at(&instruction);
  std::vector<std::size_t> axes;
  std::int64_t length = 0;
  for (const ScanLayout::Sweep& sweep : layout.inputs) {
    const SessionValue& whole = inputs[layout.carried + axes.size()];
    const std::optional<std::int64_t> axis = sweep.axis_in(whole.shape.size());
    if (!whole.holds_numbers() || !axis || (!axes.empty() && whole.shape[*axis] != length))
      return invalid("the inputs that it scans differ in length, or lack the axis");
    length = whole.shape[*axis];
    axes.push_back(*axis);
  }
  Values carried(inputs.begin(), inputs.begin() + static_cast<std::ptrdiff_t>(layout.carried));
  std::vector<Values> scanned(layout.outputs.size());
  for (std::int64_t trip = 0; trip < length; ++trip) {
    for (std::size_t i = 0; i < axes.size(); ++i) {
      MEMPLAN_ASSIGN_OR_RETURN(
          carried.emplace_back(),
          tensors_.slice(inputs[layout.carried + i], axes[i],
                         layout.inputs[i].is_reversed ? length - 1 - trip : trip));
    }
    MEMPLAN_ASSIGN_OR_RETURN(carried, run(instruction.blocks[0], std::move(carried)));
    for (std::size_t i = 0; i < scanned.size(); ++i)
      scanned[i].push_back(std::move(carried[layout.carried + i]));
    carried.resize(layout.carried);
  }
  for (std::size_t i = 0; i < scanned.size(); ++i) {
    if (layout.outputs[i].is_reversed) std::ranges::reverse(scanned[i]);
    MEMPLAN_RETURN_IF_ERROR(
        stack(instruction, std::exchange(scanned[i], {}), layout.outputs[i].axis, carried));
  }
  return carried;
}

}  // namespace memplan::session
