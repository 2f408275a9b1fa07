#include "tools/report/stages.h"

#include <algorithm>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <memplan/resolve.h>

#include "schema/base/text.h"
#include "schema/plan/describe.h"
#include "schema/plan/stages.h"

namespace memplan::report {
namespace {

constexpr std::size_t kMostDimsShown = 3;

std::string arena_text(const Stage& stage) {
  if (stage.data_dims.empty())
    return "an arena of " + format_bytes(stage.plan.profiles.front().arena_bytes);
  const std::size_t shown = std::min(stage.data_dims.size(), kMostDimsShown);
  const std::size_t more = stage.data_dims.size() - shown;
  const std::optional<DeviceResolvedMemSchema> example = plan_to_show(stage);
  return absl::StrCat(
      "an arena that follows ",
      printable(absl::StrJoin(absl::MakeConstSpan(stage.data_dims).first(shown), ", ")),
      more > 0 ? absl::StrCat(" and ", more, " more") : "",
      example ? absl::StrCat(": ", format_bytes(example->profiles.front().arena_bytes),
                             " with up to ", kExampleSize, shown > 1 ? " each" : "")
              : "");
}

void add_stage(const Profile& profile, std::int64_t index, const std::string& indent,
               std::string& out) {
  const Stage& stage = profile.stages[index];
  absl::StrAppend(&out, indent, "stage ", index, ": ", stage.plan.nodes.size(), " node(s), ",
                  arena_text(stage), "\n");
  const std::vector<TensorId> unplanned = unplanned_in_stage(profile, stage);
  if (!unplanned.empty()) {
    absl::StrAppend(
        &out, indent, "  unplanned: ", quote(stage.plan.tensors[unplanned[0]].name),
        unplanned.size() > 1 ? absl::StrCat(" and ", unplanned.size() - 1, " more") : "", ": ",
        printable(stage.plan.profiles.front().tensors[unplanned[0]].cause), "\n");
  }
  if (stage.plan.inner_tensors > 0)
    absl::StrAppend(&out, indent, "  unplanned: ", stage.plan.inner_tensors, " inside subgraphs\n");
}

void add_block(const Profile& profile, std::int64_t block, const std::string& indent,
               std::string& out) {
  for (const Instruction& instruction : profile.blocks[block].instructions) {
    if (instruction.kind == Instruction::Kind::kRun) {
      add_stage(profile, instruction.stage, indent, out);
      continue;
    }
    absl::StrAppend(&out, indent, name_of(instruction.kind), " for ",
                    quote(profile.values[instruction.outputs.front()].name), "\n");
    for (std::size_t i = 0; i < instruction.blocks.size(); ++i) {
      const std::int64_t inner = instruction.blocks[i];
      const bool is_branch = instruction.kind == Instruction::Kind::kIf;
      if (is_branch)
        absl::StrAppend(&out, indent, i == 0 ? "  then" : "  else",
                        inner < 0 ? ", never taken\n" : "\n");
      if (inner >= 0) add_block(profile, inner, indent + (is_branch ? "    " : "  "), out);
    }
  }
}

}  // namespace

std::optional<DeviceResolvedMemSchema> plan_to_show(const Stage& stage) {
  if (stage.data_dims.empty()) return stage.plan;
  std::vector<DimSize> sizes;
  for (const DimRange& dim : stage.plan.profiles.front().dims) {
    const bool is_data = std::ranges::count(stage.data_dims, dim.name) > 0;
    sizes.push_back({dim.name, is_data ? std::clamp(kExampleSize, dim.min, dim.max) : dim.max});
  }
  absl::StatusOr<DeviceResolvedMemSchema> example = resolve(stage.plan, sizes);
  return example.ok() ? std::optional(*std::move(example)) : std::nullopt;
}

std::string stages_text(const Profile& profile) {
  std::string out;
  if (profile.stages.empty()) return out;
  absl::StrAppend(&out, "  in ", profile.stages.size(), " stage(s), as a Session runs it:\n");
  add_block(profile, 0, "    ", out);
  return out;
}

}  // namespace memplan::report
