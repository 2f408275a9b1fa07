#include "runtime/arena/loaded_plan.h"

#include <algorithm>

#include <absl/strings/str_join.h>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/describe.h"
#include "schema/dim_expression.h"

namespace memplan::internal {
namespace {

const DimSize* find_dim(absl::Span<const DimSize> dims, const std::string& name) {
  const auto* found =
      std::find_if(dims.begin(), dims.end(), [&](const DimSize& dim) { return dim.name == name; });
  return found == dims.end() ? nullptr : found;
}

bool contains(const Profile& profile, absl::Span<const DimSize> dims) {
  bool has_derived = false;
  for (const DimRange& range : profile.dims) {
    const DimSize* given = find_dim(dims, range.name);
    if (given != nullptr && (given->size < range.min || given->size > range.max)) return false;
    has_derived |= given != nullptr && !range.expression.empty();
  }
  if (!has_derived) return true;
  DimValues values;
  for (const DimRange& range : profile.dims) {
    const DimSize* given = find_dim(dims, range.name);
    const std::int64_t own = given != nullptr ? given->size : range.min;
    const std::int64_t size =
        range.expression.empty() ? own : evaluate_dim(range.expression, values).value_or(-1);
    if (given != nullptr && size != own) return false;
    values[range.name] = size;
  }
  return true;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const LoadedPlan>> LoadedPlan::load(
    DeviceResolvedMemSchema schema, const FeatureSet& supported,
    std::optional<std::uint64_t> expected_fingerprint, std::shared_ptr<CachingAllocator> fallback) {
  MEMPLAN_RETURN_IF_ERROR(validate_schema(schema));
  if (expected_fingerprint && *expected_fingerprint != schema.fingerprint) {
    return refused("the plan is for another graph: its fingerprint is ",
                   format_fingerprint(schema.fingerprint), ", not ",
                   format_fingerprint(*expected_fingerprint));
  }
  MEMPLAN_RETURN_IF_ERROR(supported.covers(schema.features));

  auto plan = std::make_shared<LoadedPlan>();
  plan->schema = std::move(schema);
  plan->fallback = std::move(fallback);
  for (const TensorInfo& tensor : plan->schema.tensors)
    plan->ids.try_emplace(tensor.name, &tensor - plan->schema.tensors.data());
  for (const auto& [feature, operators] : plan->schema.features.entries())
    plan->shares_bytes |= !operators.empty();
  for (const Profile& profile : plan->schema.profiles) {
    plan->arena_bytes = std::max(plan->arena_bytes, profile.arena_bytes);
    LoadedProfile& loaded = plan->profiles.emplace_back(LoadedProfile{&profile});
    for (const NodeInfo& node : plan->schema.nodes) {
      FastSlot& fast = loaded.first_outputs.emplace_back();
      if (node.outputs.empty() || node.outputs[0] == kNoTensor) continue;
      const TensorSlot& slot = profile.tensors[node.outputs[0]];
      if (slot.placement == Placement::kArena) fast = {slot.offset, slot.bytes, slot.dtype};
    }
  }
  return plan;
}

// A dim may be left out only where that cannot change the choice.
absl::Status LoadedPlan::check_names(absl::Span<const DimSize> dims) const {
  const std::vector<DimRange>& first = schema.profiles.front().dims;
  for (const DimSize& dim : dims) {
    const auto has_dim = [&](const Profile& profile) {
      return std::ranges::any_of(profile.dims,
                                 [&](const DimRange& range) { return range.name == dim.name; });
    };
    if (std::ranges::none_of(schema.profiles, has_dim))
      return invalid("the plan has no dim ", quote(dim.name), "; it has ",
                     first.empty() ? "none" : format_dims(first));
    if (std::count_if(dims.begin(), dims.end(),
                      [&](const DimSize& other) { return other.name == dim.name; }) > 1)
      return invalid("dim ", quote(dim.name), " is given twice");
  }
  for (const Profile& profile : schema.profiles) {
    for (const DimRange& range : profile.dims) {
      const bool is_fixed =
          range.min == range.max && std::ranges::find(first, range) != first.end();
      if (range.expression.empty() && !is_fixed && find_dim(dims, range.name) == nullptr)
        return invalid("dim ", quote(range.name), " needs a size");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<const LoadedProfile*> LoadedPlan::choose(absl::Span<const DimSize> dims) const {
  MEMPLAN_RETURN_IF_ERROR(check_names(dims));
  const LoadedProfile* best = nullptr;
  for (const LoadedProfile& loaded : profiles) {
    if ((best == nullptr || loaded.profile->arena_bytes < best->profile->arena_bytes) &&
        contains(*loaded.profile, dims))
      best = &loaded;
  }
  if (best != nullptr) return best;
  const auto append_dim = [](std::string* out, const DimSize& dim) {
    absl::StrAppend(out, printable(dim.name), "=", dim.size);
  };
  const auto append_profile = [](std::string* out, const Profile& profile) {
    absl::StrAppend(out, "(", format_dims(profile.dims), ")");
  };
  return absl::OutOfRangeError(
      absl::StrCat("no profile contains ", absl::StrJoin(dims, ", ", append_dim), "; the plan has ",
                   absl::StrJoin(schema.profiles, ", ", append_profile)));
}

}  // namespace memplan::internal
