#include <absl/strings/ascii.h>

#include <memplan/resolve.h>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/choose_profile.h"
#include "schema/plan/describe.h"
#include "tools/cli/commands.h"
#include "tools/cli/progress.h"
#include "tools/report/bill.h"
#include "tools/report/compiled.h"
#include "tools/report/report.h"

namespace memplan::cli {
namespace {

DeviceResolvedMemSchema plan_of_one_row(const CompiledModel& compiled) {
  const DeviceResolvedMemSchema& plan = compiled.graphs.back().plan;
  if (compiled.row_inputs.empty()) return plan;
  std::vector<DimSize> sizes;
  for (const DimRange& dim : plan.profiles.front().dims) {
    if (dim.expression.empty())
      sizes.push_back({dim.name, dim.name == compiled.row_dim ? 1 : dim.max});
  }
  return memplan::resolve(plan, sizes).value_or(plan);
}

}  // namespace

absl::Status missed_memory(const CompileResult& result, Bytes memory) {
  const MemoryBill& bill = result.compiled.bill;
  std::string text = absl::StrCat(
      "the lowest bill that was found is ", report::limit_text(bill.total_bytes()), ", which is ",
      format_bytes(bill.total_bytes() - memory), " over the ", format_bytes(memory),
      " of --memory\n  weights ", format_bytes(bill.held_weight_bytes()),
      bill.held_weight_bytes() < bill.weight_bytes ? ", with the rest streamed" : "", ", outputs ",
      format_bytes(bill.output_bytes), ", state ", format_bytes(bill.state_bytes), ", arena ",
      format_bytes(bill.arena_bytes), ", other scratch ", format_bytes(bill.scratch_bytes), "\n");
  if (!result.why_rows_mix.empty())
    absl::StrAppend(&text, "  the rows of the batch run together, since ", result.why_rows_mix,
                    "\n");
  // Pieces keep all the weights of their region in the window, and narrower ranges need fewer.
  const bool has_pieces = result.compiled.graphs.back().is_split;
  if (bill.held_weight_bytes() - (has_pieces ? bill.window_bytes : 0) >= memory)
    return over_budget(text + "  the weights alone hold it up; quantize them, or raise --memory");
  if (bill.held_weight_bytes() + bill.output_bytes + bill.state_bytes >= memory)
    return over_budget(text +
                       "  the weights, outputs and state leave no room for an arena; narrow the "
                       "ranges, or raise --memory");
  for (const std::string& finding : result.findings) absl::StrAppend(&text, "  ", finding, "\n");
  const DeviceResolvedMemSchema plan = plan_of_one_row(result.compiled);
  return over_budget(absl::StrCat(
      text, absl::StripTrailingAsciiWhitespace(report::peak_text(plan, largest_profile(plan)))));
}

absl::Status compile(const CompileArguments& arguments) {
  unsetenv("MEMPLAN_MEMORY");  // It is for serving, and would change what is measured.
  MEMPLAN_ASSIGN_OR_RETURN(
      const CompileResult result,
      compile_model(arguments.model, arguments.output, ProgressLine().attach(arguments.options)));
  const std::optional<Bytes> memory = arguments.options.memory;
  warn(result.warnings);
  if (arguments.json) print(report::compiled_json(result, memory));
  if (!result.is_within_memory) return missed_memory(result, *memory);
  if (arguments.json) return absl::OkStatus();
  print(report::compiled_text(result.compiled));
  for (const std::string& finding : result.findings) print(finding + "\n");
  if (result.lowest_memory < result.compiled.bill.total_bytes())
    print("--memory can go down to about " + report::limit_text(result.lowest_memory) + "\n");
  if (arguments.options.finds_ranges)
    print("planned for " + format_range(result.compiled.graphs.front().plan.profiles.front()) +
          "\n");
  if (!result.why_rows_mix.empty())
    print("the rows of the batch run together, since " + result.why_rows_mix + "\n");
  print(result.comparison + "\nwrote " + printable(arguments.output) + "\n");
  return absl::OkStatus();
}

}  // namespace memplan::cli
