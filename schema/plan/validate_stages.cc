#include "schema/plan/validate_stages.h"

#include <algorithm>

#include "schema/base/errors.h"
#include "schema/plan/arithmetic.h"

namespace memplan {
namespace {

constexpr int kDeepestBlock = 64;

absl::Status check_stage(const DeviceResolvedMemSchema& schema, const Stage& stage) {
  MEMPLAN_RETURN_IF_ERROR(validate_schema(stage.plan));
  const Profile& own = stage.plan.profiles.front();
  if (stage.plan.profiles.size() > 1 || !own.stages.empty() || !own.states.empty() || !own.formulas)
    return invalid("it must have one profile, with formulas and without stages or state");
  return stage.plan.alignment == schema.alignment ? absl::OkStatus()
                                                  : invalid("it has another alignment");
}

class BlockChecker {
 public:
  explicit BlockChecker(const Profile& profile)
      : profile_(profile), is_reached_(profile.blocks.size()) {}

  absl::Status check(std::int64_t index, int depth) {
    if (!is_index(index, is_reached_) || is_reached_[index] || depth > kDeepestBlock)
      return invalid("block ", index,
                     " is out of bounds, run from two places, or nested too deeply");
    is_reached_[index] = true;
    const Block& block = profile_.blocks[index];
    MEMPLAN_RETURN_IF_ERROR(check_values(block.inputs));
    MEMPLAN_RETURN_IF_ERROR(check_values(block.outputs));
    for (const Instruction& instruction : block.instructions) {
      // Only a Loop's trip count and condition may be absent.
      const std::size_t optional = instruction.kind == Instruction::Kind::kLoop ? 2 : 0;
      MEMPLAN_RETURN_IF_ERROR(check_values(instruction.inputs, optional));
      MEMPLAN_RETURN_IF_ERROR(check_values(instruction.outputs));
      MEMPLAN_RETURN_IF_ERROR(check_values(instruction.released));
      for (const std::int64_t inner : instruction.blocks) {
        if (inner != -1 || instruction.kind != Instruction::Kind::kIf)
          MEMPLAN_RETURN_IF_ERROR(check(inner, depth + 1));
      }
      if (!has_right_counts(instruction))
        return invalid("block ", index, " has a malformed instruction");
    }
    return absl::OkStatus();
  }

  bool has_reached_all() const { return std::ranges::count(is_reached_, false) == 0; }

 private:
  absl::Status check_values(const std::vector<ValueId>& ids, std::size_t optional = 0) const {
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (!is_index(ids[i], profile_.values) && (i >= optional || ids[i] != kNoValue))
        return invalid("value ", ids[i], " is out of bounds");
    }
    return absl::OkStatus();
  }

  bool has_right_counts(const Instruction& instruction) const {
    const std::size_t inputs = instruction.inputs.size();
    const std::size_t outputs = instruction.outputs.size();
    const auto has_blocks = [&](std::size_t count, std::size_t takes, std::size_t gives) {
      return instruction.blocks.size() == count && outputs > 0 &&
             std::ranges::all_of(instruction.blocks, [&](std::int64_t index) {
               return index == -1 || (profile_.blocks[index].inputs.size() == takes &&
                                      profile_.blocks[index].outputs.size() == gives);
             });
    };
    switch (instruction.kind) {
      case Instruction::Kind::kRun:
        return instruction.blocks.empty() && is_index(instruction.stage, profile_.stages);
      case Instruction::Kind::kIf: return inputs == 1 && has_blocks(2, 0, outputs);
      case Instruction::Kind::kLoop:
        return inputs >= 2 && inputs - 2 <= outputs && has_blocks(1, inputs, outputs + 1);
      case Instruction::Kind::kScan: return has_blocks(1, inputs, outputs);
      case Instruction::Kind::kAppend: return inputs == 2 && outputs == 1 && has_blocks(0, 0, 0);
      case Instruction::Kind::kConcatFromSequence:
        return inputs == 1 && outputs == 1 && has_blocks(0, 0, 0);
    }
    return false;
  }

  const Profile& profile_;
  std::vector<bool> is_reached_;
};

}  // namespace

absl::Status validate_stages(const DeviceResolvedMemSchema& schema, const Profile& profile) {
  if (profile.stages.empty() != schema.profiles.front().stages.empty() ||
      profile.stages.empty() != profile.blocks.empty())
    return invalid("it has stages, or blocks, unlike the rest of the plan");
  if (profile.stages.empty()) return absl::OkStatus();
  for (std::size_t i = 0; i < profile.stages.size(); ++i)
    MEMPLAN_RETURN_IF_ERROR(
        with_context(absl::StrCat("stage ", i), check_stage(schema, profile.stages[i])));
  BlockChecker checker(profile);
  MEMPLAN_RETURN_IF_ERROR(checker.check(0, 0));
  return checker.has_reached_all() ? absl::OkStatus() : invalid("a block is never run");
}

}  // namespace memplan
