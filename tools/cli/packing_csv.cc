#include "tools/cli/packing_csv.h"

#include <algorithm>
#include <array>
#include <map>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>

#include "planner/model/user_text.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "tools/cli/csv_table.h"

namespace memplan::csv {
namespace {

enum Column : std::uint8_t { kId, kLower, kUpper, kSize, kAlignment, kOffset, kGaps, kColumnCount };
constexpr std::array<const char*, kColumnCount> kColumnNames = {
    "id", "lower", "upper", "size", "alignment", "offset", "gaps"};
constexpr int kMostRowsAboveHeader = 50;

const std::map<std::string, Column>& known_columns() {
  static const auto* const columns = new std::map<std::string, Column>{
      {"id", kId},       {"buffer", kId},           {"buffer_id", kId},  {"lower", kLower},
      {"start", kLower}, {"begin", kLower},         {"upper", kUpper},   {"end", kUpper},
      {"size", kSize},   {"alignment", kAlignment}, {"offset", kOffset}, {"gaps", kGaps}};
  return *columns;
}

std::string normalized(const std::string& name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(with_plain_marks(name)),
                             {{" ", "_"}, {"-", "_"}});
}

absl::Status refuse_workbook(absl::string_view head) {
  return absl::StartsWith(head, "PK\x03\x04")
             ? invalid("this is a workbook or a zip archive; save it as CSV")
             : absl::OkStatus();
}

bool is_name_of_total(const std::string& id) {
  const std::string name = normalized(id);
  return name == "total" || name == "grand_total" || name == "sum";
}

struct Header {
  Row row;
  char delimiter = ',';
  std::ptrdiff_t known = 0;
};

// The row, under any delimiter, that names the most columns.
Header find_header(const std::string& text) {
  Header best;
  for (const char delimiter : {',', ';', '\t', '|'}) {
    int rows = 0;
    for_each_row(text, delimiter, [&](const Row& row) {
      const auto known = std::ranges::count_if(row.cells, [](const std::string& cell) {
        return known_columns().contains(normalized(cell));
      });
      if (known > best.known) best = {row, delimiter, known};
      return ++rows < kMostRowsAboveHeader;
    }).IgnoreError();
  }
  return best;
}

class Reader {
 public:
  explicit Reader(Header header) : header_(std::move(header)) { positions_.fill(-1); }

  absl::Status map_columns() {
    if (header_.known == 0)
      return invalid("no header found: the first row should be id,lower,upper,size");
    for (int position = 0; position < std::ssize(header_.row.cells); ++position) {
      const std::string& name = header_.row.cells[position];
      const auto found = known_columns().find(normalized(name));
      if (found == known_columns().end()) {
        MEMPLAN_RETURN_IF_ERROR(note_unknown(name));
        continue;
      }
      if (positions_[found->second] >= 0)
        return invalid("columns ", quote(header_.row.cells[positions_[found->second]]), " and ",
                       quote(name), " mean the same");
      positions_[found->second] = position;
      is_end_inclusive_ |= found->first == "end";
    }
    for (const Column column : {kId, kLower, kUpper, kSize}) {
      if (positions_[column] < 0)
        return invalid("line ", header_.row.line, ": the header has no column ",
                       quote(kColumnNames[column]));
    }
    return absl::OkStatus();
  }

  absl::Status add_row(const Row& row) {
    const bool is_comment = row.cells.size() == 1 && row.cells[0].starts_with('#');
    if (row.line <= header_.row.line || is_comment || row.cells == header_.row.cells)
      return absl::OkStatus();
    if (row.cells.size() > header_.row.cells.size())
      return invalid("it has ", row.cells.size(), " cells, and the header ",
                     header_.row.cells.size());
    if (!cell(row, kGaps).empty())
      return invalid("column \"gaps\" would change the answer, and is not supported");
    const bool may_be_total = is_name_of_total(cell(row, kId));
    if (may_be_total && cell(row, kLower).empty() && cell(row, kUpper).empty()) {
      problem.warnings.push_back(
          absl::StrCat("line ", row.line, " is a row of totals, and is ignored"));
      return absl::OkStatus();
    }
    Buffer buffer;
    MEMPLAN_ASSIGN_OR_RETURN(buffer.lower, number(row, kLower, INT64_MIN));
    MEMPLAN_ASSIGN_OR_RETURN(buffer.upper, number(row, kUpper, buffer.lower));
    MEMPLAN_ASSIGN_OR_RETURN(buffer.size, number(row, kSize, 0));
    if (is_end_inclusive_ && __builtin_add_overflow(buffer.upper, 1, &buffer.upper))
      return invalid("end is too large");
    if (!cell(row, kAlignment).empty()) {
      MEMPLAN_ASSIGN_OR_RETURN(buffer.alignment, number(row, kAlignment, 1));
    }
    if (!cell(row, kOffset).empty()) {
      MEMPLAN_ASSIGN_OR_RETURN(buffer.offset, number(row, kOffset, 0));
    }
    if (may_be_total && is_sum_of_sizes(buffer.size)) {
      problem.warnings.push_back(absl::StrCat(
          "line ", row.line, " looks like a row of totals, but has a lifetime, so it is packed"));
    }
    problem.ids.push_back(without_formula_guard(cell(row, kId)));
    problem.lines.push_back(row.line);
    problem.buffers.push_back(buffer);
    return absl::OkStatus();
  }

  PackingProblem problem;

 private:
  bool is_sum_of_sizes(Bytes size) const {
    if (problem.buffers.size() < 2) return false;
    for (const Buffer& buffer : problem.buffers) size = std::max<Bytes>(size - buffer.size, -1);
    return size == 0;
  }

  // A near miss of a constraint's name is more likely that constraint than a note.
  absl::Status note_unknown(const std::string& name) {
    const std::string plain = normalized(name);
    for (const char* stem : {"align", "offset", "gap", "fixed", "pinned", "address", "alias",
                             "bank", "pool", "space"}) {
      if (plain.find(stem) == std::string::npos) continue;
      return invalid("column ", quote(name),
                     " would change the answer, and is not supported; the optional columns are "
                     "alignment and offset");
    }
    if (!name.empty())
      problem.warnings.push_back("column " + quote(name) + " is ignored" +
                                 suggestion(plain, {kColumnNames.begin(), kColumnNames.end() - 1}));
    return absl::OkStatus();
  }

  std::string cell(const Row& row, Column column) const {
    return positions_[column] >= 0 && positions_[column] < std::ssize(row.cells)
               ? row.cells[positions_[column]]
               : "";
  }

  absl::StatusOr<std::int64_t> number(const Row& row, Column column, std::int64_t least) const {
    const std::string text = cell(row, column);
    const absl::StatusOr<std::int64_t> value =
        text.empty() ? invalid("the cell is empty") : parse_integer(text, header_.delimiter);
    if (value.ok() && *value >= least) return *value;
    return with_context(printable(header_.row.cells[positions_[column]]),
                        value.ok() ? invalid(*value, " is under ", least) : value.status());
  }

  Header header_;
  std::array<int, kColumnCount> positions_{};
  bool is_end_inclusive_ = false;
};

}  // namespace

absl::Status check_packing_head(absl::string_view head) {
  MEMPLAN_RETURN_IF_ERROR(refuse_workbook(head));
  MEMPLAN_RETURN_IF_ERROR(check_text_head(head));
  const absl::StatusOr<std::string> text = decode_text_file(head);
  return text.ok() ? Reader(find_header(*text)).map_columns() : absl::OkStatus();
}

absl::StatusOr<PackingProblem> parse_packing(const std::string& file_bytes) {
  MEMPLAN_RETURN_IF_ERROR(refuse_workbook(file_bytes));
  MEMPLAN_ASSIGN_OR_RETURN(const std::string text, decode_text_file(file_bytes));
  const Header header = find_header(text);
  Reader reader(header);
  MEMPLAN_RETURN_IF_ERROR(reader.map_columns());
  absl::Status status;
  MEMPLAN_RETURN_IF_ERROR(for_each_row(text, header.delimiter, [&](const Row& row) {
    status = reader.add_row(row);
    if (!status.ok()) status = with_context(absl::StrCat("line ", row.line), status);
    return status.ok();
  }));
  MEMPLAN_RETURN_IF_ERROR(status);
  return std::move(reader.problem);
}

std::string format_packing(const PackingProblem& problem, const Packing& packing) {
  const bool has_alignment = std::ranges::any_of(
      problem.buffers, [](const Buffer& buffer) { return buffer.alignment != 1; });
  std::string out =
      absl::StrCat("id,lower,upper,size", has_alignment ? ",alignment" : "", ",offset\n");
  for (std::size_t i = 0; i < problem.buffers.size(); ++i) {
    const Buffer& buffer = problem.buffers[i];
    absl::StrAppend(&out, text_cell(problem.ids[i]), ",", buffer.lower, ",", buffer.upper, ",",
                    buffer.size, has_alignment ? absl::StrCat(",", buffer.alignment) : "", ",",
                    packing.offsets[i], "\n");
  }
  return out;
}

}  // namespace memplan::csv
