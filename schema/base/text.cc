#include "schema/base/text.h"

#include <algorithm>
#include <array>
#include <numeric>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

namespace memplan {
namespace {

// The length of the harmless UTF-8 character at the start of `text`, or 0.
std::size_t harmless_character_length(absl::string_view text) {
  const auto lead = static_cast<std::uint8_t>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  const std::size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc2 || lead > 0xf4 || length > text.size()) return 0;
  std::uint32_t code = lead & (0xffU >> (length + 1));
  for (std::size_t i = 1; i < length; ++i) {
    const auto byte = static_cast<std::uint8_t>(text[i]);
    if ((byte & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3fU);
  }
  constexpr std::array<std::uint32_t, 3> kSmallest = {0xa0, 0x800, 0x10000};
  const bool is_character = code >= kSmallest[length - 2] && code <= 0x10ffff &&
                            (code < 0xd800 || code > 0xdfff) && (code | 1) != 0xffff;
  const bool steers_layout =
      (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return is_character && !steers_layout ? length : 0;
}

std::size_t edit_distance(absl::string_view a, absl::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const bool differs = absl::ascii_tolower(letter) != absl::ascii_tolower(b[j - 1]);
      const std::size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (differs ? 1 : 0)});
      diagonal = row[j];
      row[j] = best;
    }
  }
  return row.back();
}

}  // namespace

std::string printable(absl::string_view text) {
  std::string out;
  while (!text.empty()) {
    const std::size_t length = harmless_character_length(text);
    if (length == 0) absl::StrAppendFormat(&out, "\\x%02x", static_cast<std::uint8_t>(text[0]));
    absl::StrAppend(&out, text.substr(0, length));
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return out;
}

std::string quote(absl::string_view name) { return absl::StrCat("\"", printable(name), "\""); }

std::string format_bytes(std::int64_t bytes) {
  if (bytes > -1024 && bytes < 1024) return absl::StrCat(bytes, " B");
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double value = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; value >= 1024 || value <= -1024; ++unit) value /= 1024;
  return absl::StrFormat("%.2f %s", value, kUnits[unit]);
}

std::string suggestion(absl::string_view word, const std::vector<std::string>& candidates) {
  const std::string* closest = nullptr;
  std::size_t fewest_edits = std::max<std::size_t>(3, word.size() / 2);
  for (const std::string& candidate : candidates) {
    const std::size_t edits = edit_distance(word, candidate);
    if (edits < fewest_edits) {
      fewest_edits = edits;
      closest = &candidate;
    }
  }
  return closest == nullptr ? "" : absl::StrCat("; did you mean ", quote(*closest), "?");
}

}  // namespace memplan
