#pragma once

#include <absl/types/span.h>

#include <memplan/schema.h>

#include "schema/plan/dim_expression.h"

namespace memplan {

// The index of the smallest profile that contains `dims`.
absl::StatusOr<std::size_t> choose_profile(const DeviceResolvedMemSchema& schema,
                                           absl::Span<const DimSize> dims);

inline const Profile& largest_profile(const DeviceResolvedMemSchema& schema) {
  return *std::ranges::max_element(schema.profiles, {}, &Profile::arena_bytes);
}

// The size of an independent dim in a request that choose_profile accepted.
std::int64_t size_in(absl::Span<const DimSize> dims, const DimRange& range);

// Of every dim in the profile; -1 where an expression has no value.
DimValues values_in(absl::Span<const DimSize> dims, const Profile& profile);

}  // namespace memplan
