#include "tools/csv/table.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan::csv {
namespace {

constexpr absl::string_view kNoBreakSpace = "\xc2\xa0";

absl::string_view trimmed(absl::string_view text) {
  do {
    text = absl::StripAsciiWhitespace(text);
  } while (absl::ConsumePrefix(&text, kNoBreakSpace) || absl::ConsumeSuffix(&text, kNoBreakSpace));
  return text;
}

bool is_digits(absl::string_view text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isdigit);
}

absl::Status not_whole(absl::string_view cell) {
  return invalid(quote(cell), " is not a whole number of 64 bits");
}

bool looks_like_formula(absl::string_view text) {
  while (absl::ConsumePrefix(&text, "'")) {
  }
  const bool is_negative_number = absl::StartsWith(text, "-") && is_digits(text.substr(1));
  return !text.empty() && absl::StrContains("=+-@\t\r", text[0]) && !is_negative_number;
}

// Spreadsheets round what they show this way, so only a number with all its digits is trusted.
absl::StatusOr<std::int64_t> parse_scientific(absl::string_view cell) {
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(cell, absl::MaxSplits(absl::ByAnyChar("eE"), 1));
  const std::string digits = absl::StrReplaceAll(parts.first, {{".", ""}, {",", ""}});
  std::size_t exponent = 0;
  std::int64_t value = 0;
  if (!is_digits(digits) || !absl::SimpleAtoi(parts.second, &exponent)) return not_whole(cell);
  const std::size_t length = std::min(parts.first.find_first_of(".,"), digits.size()) +
                             std::min<std::size_t>(exponent, 99);
  if (digits.size() < length)
    return invalid(quote(cell), " may have been rounded; format the column as whole numbers");
  if (digits.find_first_not_of('0', length) != std::string::npos ||
      !absl::SimpleAtoi(digits.substr(0, length), &value))
    return not_whole(cell);
  return value;
}

// Consumes one cell, but not the character that ends it. False if a quote is never closed.
bool take_cell(absl::string_view& text, char delimiter, std::string& cell) {
  while (absl::StartsWith(text, " ")) text.remove_prefix(1);
  for (bool is_first = true; absl::ConsumePrefix(&text, "\""); is_first = false) {
    const std::size_t close = text.find('"');
    if (close == absl::string_view::npos) return false;
    absl::StrAppend(&cell, is_first ? "" : "\"", text.substr(0, close));
    text.remove_prefix(close + 1);
  }
  const std::size_t length =
      std::ranges::find_if(text, [&](char c) { return c == delimiter || c == '\n' || c == '\r'; }) -
      text.begin();
  cell = trimmed(absl::StrCat(cell, text.substr(0, length)));
  text.remove_prefix(length);
  return true;
}

}  // namespace

absl::Status for_each_row(absl::string_view text, char delimiter,
                          const std::function<bool(const Row&)>& visit) {
  Row row;
  for (std::int64_t line = 1; !text.empty(); ++line) {
    row.line = line;
    row.cells.clear();
    do {
      const absl::string_view before = text;
      if (!take_cell(text, delimiter, row.cells.emplace_back()))
        return invalid("line ", line, ": a quote is never closed");
      line += std::ranges::count(before.substr(0, before.size() - text.size()), '\n');
    } while (absl::ConsumePrefix(&text, {&delimiter, 1}));
    // A file that has been through two text-mode writers ends its lines with CR CR LF.
    if (!absl::ConsumePrefix(&text, "\r\r\n") && !absl::ConsumePrefix(&text, "\r\n"))
      text = absl::ClippedSubstr(text, 1);
    while (!row.cells.empty() && (row.cells.back().empty() || row.cells.back() == "\x1a"))
      row.cells.pop_back();
    if (!row.cells.empty() && !visit(row)) break;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::int64_t> parse_integer(absl::string_view cell, char delimiter) {
  std::int64_t value = 0;
  if (absl::SimpleAtoi(cell, &value)) return value;
  std::string text =
      absl::StrReplaceAll(absl::StripPrefix(cell, "'"),
                          {{kNoBreakSpace, " "}, {"\xe2\x80\xaf", " "}, {"\xe2\x80\x99", "'"}});
  // A fraction of zeros, unless it has the three digits of a group of thousands.
  const std::size_t mark = text.find_last_of(".,");
  if (mark != std::string::npos && text.size() - mark != 4 && text.size() - mark > 1 &&
      text.find_first_not_of('0', mark + 1) == std::string::npos)
    text.resize(mark);
  if (absl::SimpleAtoi(text, &value)) return value;

  const std::size_t first = text.find_first_of(",. '_");
  if (first != std::string::npos) {
    const std::vector<absl::string_view> groups = absl::StrSplit(text, text[first]);
    const bool is_grouped =
        first > 0 && first <= 4 && text[0] != '0' &&
        std::all_of(groups.begin() + 1, groups.end(),
                    [](absl::string_view group) { return group.size() == 3 && is_digits(group); });
    // Where commas delimit cells, they are not decimal marks.
    const bool may_be_fraction =
        groups.size() == 2 && (text[first] == '.' || (text[first] == ',' && delimiter != ','));
    if (is_grouped && may_be_fraction)
      return invalid(quote(cell), " could be a fraction or thousands; write plain digits");
    if (is_grouped && absl::SimpleAtoi(absl::StrJoin(groups, ""), &value)) return value;
  }
  if (absl::StrContainsIgnoreCase(text, "e")) return parse_scientific(cell);
  return not_whole(cell);
}

std::string text_cell(const std::string& text) {
  std::string guarded = looks_like_formula(text) ? "'" + text : text;
  if (guarded.find_first_of(",;\t\"\r\n") == std::string::npos) return guarded;
  return "\"" + absl::StrReplaceAll(guarded, {{"\"", "\"\""}}) + "\"";
}

std::string without_formula_guard(const std::string& cell) {
  return cell.starts_with('\'') && looks_like_formula(cell) ? cell.substr(1) : cell;
}

}  // namespace memplan::csv
