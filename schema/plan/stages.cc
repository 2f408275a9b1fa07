#include "schema/plan/stages.h"

#include <algorithm>

#include <absl/strings/str_cat.h>

#include "schema/plan/arithmetic.h"

namespace memplan {

absl::string_view name_of(Instruction::Kind kind) {
  constexpr std::array kNames = {"run", "if", "loop", "scan", "append", "concat_from_sequence"};
  return kNames[static_cast<std::size_t>(kind)];
}

absl::StatusOr<DeviceResolvedMemSchema> plan_of_stage(const DeviceResolvedMemSchema& schema,
                                                      std::int64_t profile, std::int64_t stage) {
  if (!is_index(profile, schema.profiles))
    return absl::OutOfRangeError(
        absl::StrCat("there is no profile ", profile, ": the plan has ", schema.profiles.size()));
  const std::vector<Stage>& stages = schema.profiles[profile].stages;
  if (!is_index(stage, stages))
    return absl::OutOfRangeError(
        absl::StrCat("there is no stage ", stage, ": the profile has ", stages.size()));
  return stages[stage].plan;
}

bool has_data_dims(const Profile& profile) {
  return std::ranges::any_of(profile.stages,
                             [](const Stage& stage) { return !stage.data_dims.empty(); });
}

std::vector<TensorId> unplanned_in_stage(const Profile& profile, const Stage& stage) {
  const Profile& own = stage.plan.profiles.front();
  std::vector<TensorId> found;
  for (TensorId id = 0; id < std::ssize(own.tensors); ++id) {
    const auto is_that_sequence = [&](const StageValue& value) {
      return value.is_sequence && value.name == stage.plan.tensors[id].name;
    };
    if (own.tensors[id].placement == Placement::kDynamic &&
        std::ranges::none_of(profile.values, is_that_sequence))
      found.push_back(id);
  }
  return found;
}

std::int64_t count_unplanned_tensors(const DeviceResolvedMemSchema& schema,
                                     const Profile& profile) {
  if (profile.stages.empty()) {
    return schema.inner_tensors +
           std::ranges::count(profile.tensors, Placement::kDynamic, &TensorSlot::placement);
  }
  std::int64_t count = 0;
  for (const Stage& stage : profile.stages)
    count += stage.plan.inner_tensors + std::ssize(unplanned_in_stage(profile, stage));
  return count;
}

}  // namespace memplan
