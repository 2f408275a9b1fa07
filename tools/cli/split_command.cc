#include <map>

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <nlohmann/json.hpp>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/describe.h"
#include "tools/cli/commands.h"
#include "tools/cli/progress.h"
#include "tools/report/report.h"

namespace memplan::cli {
namespace {

// A region within another's pieces comes once for each of them.
std::string regions_text(const std::vector<SplitRegion>& regions) {
  std::vector<std::string> lines;
  std::map<std::string, int> times;
  for (const SplitRegion& region : regions) {
    const std::string line = absl::StrFormat(
        "%2d pieces along axis %d of %s: %d node(s), from %s to %s", region.pieces, region.axis,
        format_shape(region.shape), region.nodes, quote(region.from), quote(region.to));
    if (++times[line] == 1) lines.push_back(line);
  }
  std::string text;
  for (const std::string& line : lines)
    text += line + (times[line] > 1 ? absl::StrCat(", ", times[line], " times\n") : "\n");
  return text;
}

std::string summary_of(const SplitResult& result) {
  const Bytes before = largest_profile(result.before).arena_bytes;
  const Bytes after = largest_profile(result.after.schema).arena_bytes;
  std::string text = regions_text(result.regions);
  absl::StrAppendFormat(&text,
                        "  arena       %s -> %s (%.2fx)\n  extra work  %.1f%% of the "
                        "multiply-adds\n  nodes       %d -> %d\n",
                        format_bytes(before), format_bytes(after),
                        static_cast<double>(after) / static_cast<double>(before),
                        100 * result.extra_work, result.before.nodes.size(),
                        result.after.schema.nodes.size());
  return text;
}

std::string unchanged_text(const SplitResult& result, std::optional<Bytes> budget) {
  return absl::StrCat(
      "the model is unchanged: its arena of ",
      format_bytes(largest_profile(result.before).arena_bytes),
      budget ? " is within the budget\n" : " has no split that is worth its work\n");
}

std::string json_of(const SplitResult& result, std::optional<Bytes> budget) {
  nlohmann::ordered_json json = {
      {"arena_bytes", largest_profile(result.after.schema).arena_bytes},
      {"unsplit_arena_bytes", largest_profile(result.before).arena_bytes},
      {"extra_work", result.extra_work},
      {"regions", nlohmann::json::array()}};
  for (const SplitRegion& region : result.regions) {
    json["regions"].push_back({{"first_tensor", region.from},
                               {"last_tensor", region.to},
                               {"nodes", region.nodes},
                               {"shape", region.shape},
                               {"axis", region.axis},
                               {"pieces", region.pieces}});
  }
  if (budget) json["budget_bytes"] = *budget;
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

absl::Status missed_budget(const SplitResult& result, const SplitArguments& arguments) {
  const std::optional<Bytes> budget = arguments.plan.options.budget;
  const Profile& largest = largest_profile(result.after.schema);
  return over_budget(absl::StrCat(
      "no split was found for the budget of ", format_bytes(*budget),
      ": the best with --max-extra-work ", arguments.max_extra_work, " needs ",
      format_bytes(largest.arena_bytes), " (", largest.arena_bytes, " bytes)\n",
      absl::StripTrailingAsciiWhitespace(report::peak_text(result.after.schema, largest))));
}

}  // namespace

absl::Status split(SplitArguments arguments) {
  MEMPLAN_RETURN_IF_ERROR(prepare_to_plan(arguments.plan));
  const PlanArguments& given = arguments.plan;
  MEMPLAN_ASSIGN_OR_RETURN(const SplitResult result,
                           split_model(given.model, given.output,
                                       {ProgressLine().attach(given.options),
                                        arguments.max_extra_work, arguments.runs}));
  const std::optional<Bytes> budget = given.options.budget;
  warn(result.after.warnings);
  if (const auto omitted = what_the_budget_omits(result.after.schema, budget)) warn({*omitted});
  if (given.json) print(json_of(result, budget));
  if (!result.is_within_budget) return missed_budget(result, arguments);
  if (given.json) return absl::OkStatus();
  print(result.regions.empty() ? unchanged_text(result, budget) : summary_of(result));
  for (const std::string& line : result.comparisons) print(line + "\n");
  print(given.output.empty() ? "no model written; give -o OUT.onnx\n"
                             : "wrote " + printable(given.output) + "\n");
  return absl::OkStatus();
}

}  // namespace memplan::cli
