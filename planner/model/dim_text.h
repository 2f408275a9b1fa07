#pragma once

#include <string>
#include <utility>
#include <vector>

#include <absl/status/statusor.h>

#include <memplan/schema.h>

// Dims as the command line spells them.
namespace memplan {

// Splits at commas outside parentheses.
std::vector<std::string> split_list(absl::string_view text);

// "NAME=VALUE"; `example` is for the error.
absl::StatusOr<std::pair<std::string, std::string>> split_assignment(absl::string_view text,
                                                                     const char* example);

// Quoted if a shell needs that.
std::string shell_word(const std::string& text);

// Refuses a negative or empty range, a malformed expression, and a name given twice.
absl::Status check_dim_ranges(const std::vector<DimRange>& dims);

// `value` is "8", "1..512" or an expression.
absl::StatusOr<DimRange> parse_dim_range(const std::string& name, absl::string_view value);

// Bindings such as "batch=1,seq=1..128", one or more to a text.
absl::StatusOr<std::vector<DimRange>> parse_dim_bindings(const std::vector<std::string>& texts);

// Refuses ranges and expressions. The result borrows the names.
absl::StatusOr<std::vector<DimSize>> single_sizes(const std::vector<DimRange>& dims);

}  // namespace memplan
