#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

namespace memplan {

using DimValues = absl::flat_hash_map<std::string, std::int64_t>;

// Integer arithmetic over dim names: + - * / // % (division rounds down), parentheses, min(a, b),
// max(a, b) and floor(a). A text that is itself a key of `values` has that value, whatever its
// spelling, because exporters use whole expressions as dim names.
absl::StatusOr<std::int64_t> evaluate_dim(absl::string_view text, const DimValues& values);

// The dim names that `text` mentions, or an error if it is no expression.
absl::StatusOr<std::vector<std::string>> names_in_dim(absl::string_view text);

}  // namespace memplan
