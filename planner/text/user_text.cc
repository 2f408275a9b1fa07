#include "planner/text/user_text.h"

#include <iconv.h>

#include <array>
#include <cmath>
#include <optional>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include "schema/arithmetic.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan {
namespace {

std::optional<std::string> to_utf8(absl::string_view bytes, const char* encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) return std::nullopt;
  std::string source(bytes);
  std::string text(bytes.size() * 3, '\0');
  char* in = source.data();
  char* out = text.data();
  std::size_t in_left = source.size();
  std::size_t out_left = text.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  if (in_left > 0) return std::nullopt;
  text.resize(text.size() - out_left);
  return text;
}

}  // namespace

absl::StatusOr<std::string> decode_text_file(absl::string_view bytes) {
  const bool is_long = bytes.size() >= 2;
  std::optional<std::string> text;
  if (absl::StartsWith(bytes, "\xff\xfe") || (is_long && bytes[1] == '\0')) {
    text = to_utf8(bytes, "UTF-16LE");
  } else if (absl::StartsWith(bytes, "\xfe\xff") || (is_long && bytes[0] == '\0')) {
    text = to_utf8(bytes, "UTF-16BE");
  } else {
    text = to_utf8(bytes, "UTF-8");
    if (!text) text = to_utf8(bytes, "WINDOWS-1252");
  }
  if (!text || absl::StrContains(*text, '\0')) return invalid("this is not a text file");
  return std::string(absl::StripPrefix(*text, "\xef\xbb\xbf"));
}

absl::StatusOr<Bytes> parse_bytes(absl::string_view text) {
  constexpr std::array<std::pair<const char*, Bytes>, 10> kUnits = {{{"", 1},
                                                                     {"b", 1},
                                                                     {"kib", Bytes{1} << 10},
                                                                     {"mib", Bytes{1} << 20},
                                                                     {"gib", Bytes{1} << 30},
                                                                     {"tib", Bytes{1} << 40},
                                                                     {"kb", 1'000},
                                                                     {"mb", 1'000'000},
                                                                     {"gb", 1'000'000'000},
                                                                     {"tb", 1'000'000'000'000}}};
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  const std::string digits = lower.substr(0, lower.find_first_not_of("0123456789."));
  const absl::string_view unit =
      absl::StripAsciiWhitespace(absl::string_view(lower).substr(digits.size()));
  for (const auto& [name, scale] : kUnits) {
    if (unit != name) continue;
    Bytes whole = 0;
    if (absl::SimpleAtoi(digits, &whole) && whole <= kMaxBytes / scale) return whole * scale;
    double real = 0;
    if (scale > 1 && absl::SimpleAtod(digits, &real) &&
        real * static_cast<double>(scale) <= static_cast<double>(kMaxBytes)) {
      return std::llround(real * static_cast<double>(scale));
    }
  }
  return invalid(quote(text), " is not a size such as 4096, 64MiB or 1.5GB");
}

}  // namespace memplan
