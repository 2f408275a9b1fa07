#include "tools/cli/csv_table.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <boost/spirit/home/x3.hpp>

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

// RFC 4180, with any delimiter and line ending, and with spaces allowed around quotes.
auto row_grammar(char delimiter) {
  namespace x3 = boost::spirit::x3;
  using x3::standard::char_;
  // A file that has been through two text-mode writers ends its lines with CR CR LF.
  const auto line_end = x3::lit("\r\r\n") | x3::eol | x3::eoi;
  const auto quoted = x3::lit('"') >> *(~char_('"') | (x3::lit('"') >> char_('"'))) >> x3::lit('"');
  const auto plain = *(char_ - x3::lit(delimiter) - x3::eol);
  const auto cell = x3::rule<struct Cell, std::string>() =
      x3::omit[*x3::lit(' ')] >> -quoted >> !x3::lit('"') >> plain;
  return (cell % x3::lit(delimiter)) >> line_end;
}

}  // namespace

absl::Status for_each_row(absl::string_view text, char delimiter,
                          const std::function<bool(const Row&)>& visit) {
  const auto grammar = row_grammar(delimiter);
  std::int64_t line = 1;
  for (const char* next = text.begin(); next != text.end();) {
    const char* const start = next;
    Row row{line};
    if (!boost::spirit::x3::parse(next, text.end(), grammar, row.cells))
      return invalid("line ", line, ": a quote is never closed");
    line += std::max<std::int64_t>(std::count(start, next, '\n'), 1);
    for (std::string& cell : row.cells) cell = std::string(trimmed(cell));
    while (!row.cells.empty() && (row.cells.back().empty() || row.cells.back() == "\x1a"))
      row.cells.pop_back();
    if (!row.cells.empty() && !visit(row)) break;
  }
  return absl::OkStatus();
}

std::string with_plain_marks(absl::string_view cell) {
  // In UTF-8, then in Windows-1252.
  return std::string(absl::StripAsciiWhitespace(absl::StrReplaceAll(cell, {{kNoBreakSpace, " "},
                                                                           {"\xe2\x80\xaf", " "},
                                                                           {"\xe2\x80\x99", "'"},
                                                                           {"\xa0", " "},
                                                                           {"\x92", "'"}})));
}

absl::StatusOr<std::int64_t> parse_integer(absl::string_view cell, char delimiter) {
  std::int64_t value = 0;
  if (absl::SimpleAtoi(cell, &value)) return value;
  std::string text = with_plain_marks(absl::StripPrefix(cell, "'"));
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
