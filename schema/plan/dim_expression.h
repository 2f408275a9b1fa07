#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

#include "schema/plan/formula_steps.h"

// Integer arithmetic over dim names, as text: + - * / // %, parentheses, min(a, b), max(a, b),
// mod(a, b), floor(a) and ceiling(a).
namespace memplan {

using DimValues = absl::flat_hash_map<std::string, std::int64_t>;

// What `/` does outside floor() and ceiling(). Inside them it is always exact.
enum class Division : std::uint8_t {
  kRoundsDown,  // As users write it.
  kExact,       // As SymPy writes the names of dims; the whole result is then rounded down.
};

struct DimExpression {
  std::vector<FormulaStep> steps;  // A dim's number is an index into `names`.
  FormulaId result = kNoFormula;
  std::vector<std::string> names;
};

absl::StatusOr<DimExpression> parse_dim_expression(absl::string_view text,
                                                   Division division = Division::kRoundsDown);

// A text that is itself a key of `values` has that value, whatever its spelling, because exporters
// use whole expressions as dim names.
absl::StatusOr<std::int64_t> evaluate_dim(absl::string_view text, const DimValues& values,
                                          Division division = Division::kRoundsDown);

// The dim names that `text` mentions, or an error if it is no expression.
absl::StatusOr<std::vector<std::string>> names_in_dim(absl::string_view text);

// "batch*seq<=4096". It holds where `left` minus `right` is in `allowed`.
struct DimLimit {
  std::string left;
  std::string right;
  Interval allowed;
};

absl::StatusOr<DimLimit> parse_limit(absl::string_view text);
absl::StatusOr<bool> limit_holds(absl::string_view text, const DimValues& values);

}  // namespace memplan
