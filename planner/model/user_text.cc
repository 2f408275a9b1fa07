#include "planner/model/user_text.h"

#include <array>
#include <cmath>
#include <cstring>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <simdutf.h>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/arithmetic.h"

namespace memplan {

absl::StatusOr<std::string> decode_text_file(absl::string_view bytes) {
  const simdutf::encoding_type encoding = simdutf::BOM::check_bom(bytes.data(), bytes.size());
  bytes.remove_prefix(simdutf::BOM::bom_byte_size(encoding));
  std::string text(bytes);
  if (encoding == simdutf::UTF16_LE || encoding == simdutf::UTF16_BE) {
    std::u16string units(bytes.size() / 2, 0);
    std::memcpy(units.data(), bytes.data(), 2 * units.size());
    text.resize(3 * units.size());
    const simdutf::result converted =
        encoding == simdutf::UTF16_LE
            ? simdutf::convert_utf16le_to_utf8_with_errors(units.data(), units.size(), text.data())
            : simdutf::convert_utf16be_to_utf8_with_errors(units.data(), units.size(), text.data());
    if (converted.error != simdutf::SUCCESS || bytes.size() % 2 != 0)
      return invalid("the file's UTF-16 is damaged");
    text.resize(converted.count);
  }
  if (absl::StrContains(text, '\0')) {
    return invalid(
        "it holds NUL bytes, so it is not a text file, or it is UTF-16 without a byte order mark; "
        "save it as UTF-8");
  }
  return text;
}

absl::Status check_text_head(absl::string_view head) {
  // The head may end within a character, so UTF-16 is judged only when it is whole.
  const bool has_mark = simdutf::BOM::check_bom(head.data(), head.size()) != simdutf::unspecified;
  return has_mark ? absl::OkStatus() : decode_text_file(head).status();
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
