#include "planner/model/dim_text.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/arithmetic.h"
#include "schema/plan/describe.h"
#include "schema/plan/dim_expression.h"

namespace memplan {
namespace {

// A part without a size is the start of a name that has a comma in it.
std::vector<std::string> split_bindings(absl::string_view text) {
  std::vector<std::string> bindings;
  for (const std::string& part : split_list(text)) {
    if (bindings.empty() || absl::StrContains(bindings.back(), '=')) {
      bindings.push_back(part);
    } else {
      absl::StrAppend(&bindings.back(), ",", part);
    }
  }
  return bindings;
}

}  // namespace

std::vector<std::string> split_list(absl::string_view text) {
  std::vector<std::string> parts(1);
  int depth = 0;
  for (const char c : text) {
    depth += c == '(' ? 1 : c == ')' ? -1 : 0;
    if (c == ',' && depth == 0) {
      parts.emplace_back();
    } else {
      parts.back() += c;
    }
  }
  std::erase_if(parts,
                [](const std::string& part) { return absl::StripAsciiWhitespace(part).empty(); });
  return parts;
}

absl::StatusOr<std::pair<std::string, std::string>> split_assignment(absl::string_view text,
                                                                     const char* example) {
  const std::size_t equals = text.rfind('=');
  if (equals == absl::string_view::npos || equals == 0)
    return invalid(quote(text), " should look like ", example);
  return std::pair<std::string, std::string>(absl::StripAsciiWhitespace(text.substr(0, equals)),
                                             absl::StripAsciiWhitespace(text.substr(equals + 1)));
}

std::string shell_word(const std::string& text) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("_-+=.,:/", c);
  };
  return std::ranges::all_of(text, is_plain)
             ? text
             : "'" + absl::StrReplaceAll(printable(text), {{"'", "'\\''"}}) + "'";
}

absl::Status check_dim_ranges(const std::vector<DimRange>& dims) {
  for (const DimRange& dim : dims) {
    const std::string name = "dim " + quote(dim.name);
    const std::string sizes =
        absl::StrCat(dim.min, dim.min == dim.max ? "" : absl::StrCat("..", dim.max));
    if (std::ranges::count(dims, dim.name, &DimRange::name) > 1)
      return invalid(name, " is given twice");
    if (dim.min < 0 || dim.max > kMaxBytes) return invalid(name, " cannot be ", sizes);
    if (dim.max < dim.min) return invalid(name, " has the empty range ", sizes);
    if (!dim.expression.empty())
      MEMPLAN_RETURN_IF_ERROR(with_context(name, names_in_dim(dim.expression).status()));
  }
  return absl::OkStatus();
}

absl::StatusOr<DimRange> parse_dim_range(const std::string& name, absl::string_view value) {
  if (value.empty()) return invalid("dim ", quote(name), " has no size");
  DimRange range{name};
  const std::pair<absl::string_view, absl::string_view> ends =
      absl::StrSplit(value, absl::MaxSplits("..", 1));
  const bool is_range = absl::StrContains(value, "..");
  const bool is_numeric = absl::SimpleAtoi(ends.first, &range.min) &&
                          absl::SimpleAtoi(is_range ? ends.second : ends.first, &range.max);
  if (!is_numeric) range = {name, 0, 0, std::string(value)};
  MEMPLAN_RETURN_IF_ERROR(check_dim_ranges({range}));
  return range;
}

absl::StatusOr<std::vector<DimRange>> parse_dim_bindings(const std::vector<std::string>& texts) {
  std::vector<DimRange> bindings;
  for (const std::string& text : texts) {
    for (const std::string& part : split_bindings(text)) {
      MEMPLAN_ASSIGN_OR_RETURN(const auto binding, split_assignment(part, "batch=8 or seq=1..512"));
      MEMPLAN_ASSIGN_OR_RETURN(bindings.emplace_back(),
                               parse_dim_range(binding.first, binding.second));
    }
  }
  MEMPLAN_RETURN_IF_ERROR(check_dim_ranges(bindings));
  return bindings;
}

absl::StatusOr<std::vector<DimSize>> single_sizes(const std::vector<DimRange>& dims) {
  std::vector<DimSize> sizes;
  for (const DimRange& dim : dims) {
    if (dim.min != dim.max || !dim.expression.empty())
      return invalid("--dim ", format_dims({dim}), ": one size is needed here");
    sizes.push_back({dim.name, dim.min});
  }
  return sizes;
}

}  // namespace memplan
