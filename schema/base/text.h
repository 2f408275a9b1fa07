#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <absl/strings/string_view.h>

namespace memplan {

// Escapes control characters, bidirectional overrides and broken UTF-8: names come from the model,
// and must not steer a terminal.
std::string printable(absl::string_view text);
std::string quote(absl::string_view name);

std::string format_bytes(std::int64_t bytes);  // "9.19 MiB"

// `; did you mean "x"?` for the closest candidate, or nothing if none is close.
std::string suggestion(absl::string_view word, const std::vector<std::string>& candidates);

}  // namespace memplan
