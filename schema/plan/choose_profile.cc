#include "schema/plan/choose_profile.h"

#include <algorithm>

#include <absl/strings/str_join.h>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/describe.h"

namespace memplan {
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
  if (!has_derived && profile.limits.empty()) return true;
  const DimValues values = values_in(dims, profile);
  const auto agrees = [&](const DimSize& dim) {
    const auto found = values.find(dim.name);
    return found == values.end() || found->second == dim.size;
  };
  const auto holds = [&](const std::string& limit) {
    return limit_holds(limit, values).value_or(false);
  };
  return std::ranges::all_of(dims, agrees) && std::ranges::all_of(profile.limits, holds);
}

// A dim may be left out only where that cannot change the choice.
absl::Status check_names(const DeviceResolvedMemSchema& schema, absl::Span<const DimSize> dims) {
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

}  // namespace

std::int64_t size_in(absl::Span<const DimSize> dims, const DimRange& range) {
  const DimSize* given = find_dim(dims, range.name);
  return given != nullptr ? given->size : range.min;
}

DimValues values_in(absl::Span<const DimSize> dims, const Profile& profile) {
  DimValues values;
  for (const DimRange& range : profile.dims) {
    const std::int64_t size = range.expression.empty()
                                  ? size_in(dims, range)
                                  : evaluate_dim(range.expression, values).value_or(-1);
    values[range.name] = size;
  }
  return values;
}

absl::StatusOr<std::size_t> choose_profile(const DeviceResolvedMemSchema& schema,
                                           absl::Span<const DimSize> dims) {
  MEMPLAN_RETURN_IF_ERROR(check_names(schema, dims));
  const Profile* best = nullptr;
  for (const Profile& profile : schema.profiles) {
    if ((best == nullptr || profile.arena_bytes < best->arena_bytes) && contains(profile, dims))
      best = &profile;
  }
  if (best != nullptr) return best - schema.profiles.data();
  const auto append_profile = [](std::string* out, const Profile& profile) {
    absl::StrAppend(out, "(", format_range(profile), ")");
  };
  return absl::OutOfRangeError(absl::StrCat("no profile contains ", format_sizes(dims),
                                            "; the plan has ",
                                            absl::StrJoin(schema.profiles, ", ", append_profile)));
}

}  // namespace memplan
