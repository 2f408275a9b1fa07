#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

// Delimited text as people and spreadsheets write it.
namespace memplan::csv {

struct Row {
  std::int64_t line = 0;
  std::vector<std::string> cells;  // Unquoted and trimmed, without empty ones at the end.
};

// Visits each row that is not blank, until `visit` returns false.
absl::Status for_each_row(absl::string_view text, char delimiter,
                          const std::function<bool(const Row&)>& visit);

// For numbers and column names: typographic spaces and apostrophes become plain ones.
std::string with_plain_marks(absl::string_view cell);

// Takes "1024", "1024.0" and "1,048,576". Refuses what is ambiguous or rounded, as are "1.024" and
// "1.05E+06".
absl::StatusOr<std::int64_t> parse_integer(absl::string_view cell, char delimiter);

// Quoted as needed, and with an apostrophe before anything that a spreadsheet would run as a
// formula.
std::string text_cell(const std::string& text);
std::string without_formula_guard(const std::string& cell);

}  // namespace memplan::csv
