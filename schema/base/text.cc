#include "schema/base/text.h"

#include <algorithm>
#include <array>
#include <numeric>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <flatbuffers/util.h>

namespace memplan {
namespace {

// `code` is negative for broken UTF-8.
bool is_harmless(int code) {
  const bool is_control = code < 0x20 || (code >= 0x7f && code < 0xa0);
  const bool steers_layout =
      (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  const bool is_noncharacter = code == 0xfffe || code == 0xffff;
  return !is_control && !steers_layout && !is_noncharacter;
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
  const std::string terminated(text);  // The decoder stops at a NUL, not at a length.
  std::string out;
  for (const char* next = terminated.data(); next < terminated.data() + terminated.size();) {
    const char* end = next;
    if (is_harmless(flatbuffers::FromUTF8(&end))) {
      out.append(next, end);
      next = end;
    } else {
      absl::StrAppendFormat(&out, "\\x%02x", static_cast<std::uint8_t>(*next));
      ++next;
    }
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
