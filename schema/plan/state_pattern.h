#pragma once

#include <optional>
#include <string>

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

namespace memplan {

// The output that a pattern such as "past.*=present.*" pairs that input with, if it matches.
inline std::optional<std::string> output_paired_with(absl::string_view input,
                                                     absl::string_view pattern) {
  using Halves = std::pair<absl::string_view, absl::string_view>;
  const Halves sides = absl::StrSplit(pattern, absl::MaxSplits('=', 1));
  const Halves ends = absl::StrSplit(sides.first, absl::MaxSplits('*', 1));
  const bool matches = absl::ConsumePrefix(&input, ends.first) &&
                       absl::ConsumeSuffix(&input, ends.second) &&
                       (input.empty() || ends.first != sides.first);
  return matches ? std::optional(absl::StrReplaceAll(sides.second, {{"*", input}})) : std::nullopt;
}

}  // namespace memplan
