#include "planner/model/user_text.h"

#include <cstring>

#include <absl/strings/match.h>
#include <simdutf.h>

#include "schema/base/errors.h"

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

}  // namespace memplan
