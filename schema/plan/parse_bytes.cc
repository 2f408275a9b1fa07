#include "schema/plan/parse_bytes.h"

#include <array>
#include <cmath>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/arithmetic.h"

namespace memplan {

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
    const bool is_as_in_kubernetes = unit.ends_with('i') && absl::StrCat(unit, "b") == name;
    if (unit != name && !is_as_in_kubernetes) continue;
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
