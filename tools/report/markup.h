#pragma once

#include <string>

#include <absl/strings/str_replace.h>

#include "schema/base/text.h"

namespace memplan::report {

// Safe as the text of an element or a quoted attribute, in HTML and XML.
inline std::string escape_markup(absl::string_view text) {
  return absl::StrReplaceAll(
      printable(text),
      {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

}  // namespace memplan::report
