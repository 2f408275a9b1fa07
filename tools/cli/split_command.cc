#include <map>

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <nlohmann/json.hpp>

#include "planner/split_model.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/onnx/write_model.h"
#include "schema/plan/describe.h"
#include "tools/cli/commands.h"
#include "tools/cli/progress.h"
#include "tools/export/compare_models.h"
#include "tools/report/report.h"

namespace memplan::cli {
namespace {

Bytes arena_of(const DeviceResolvedMemSchema& schema) {
  return report::largest_profile(schema).arena_bytes;
}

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
  const Bytes before = arena_of(result.before);
  const Bytes after = arena_of(result.after.schema);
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
      "the model is unchanged: its arena of ", format_bytes(arena_of(result.before)),
      budget ? " is within the budget\n" : " has no split that is worth its work\n");
}

std::string json_of(const SplitResult& result, std::optional<Bytes> budget) {
  nlohmann::ordered_json json = {{"arena_bytes", arena_of(result.after.schema)},
                                 {"unsplit_arena_bytes", arena_of(result.before)},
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

absl::Status check_fit(const SplitResult& result, const SplitArguments& arguments) {
  const std::optional<Bytes> budget = arguments.plan.options.budget;
  const Profile& largest = report::largest_profile(result.after.schema);
  if (!budget || largest.arena_bytes <= *budget) return absl::OkStatus();
  return over_budget(absl::StrCat(
      "no split was found for the budget of ", format_bytes(*budget),
      ": the best with --max-extra-work ", arguments.max_extra_work, " needs ",
      format_bytes(largest.arena_bytes), " (", largest.arena_bytes, " bytes)\n",
      absl::StripTrailingAsciiWhitespace(report::peak_text(result.after.schema, largest))));
}

absl::StatusOr<SplitResult> split_with_progress(SplitArguments arguments,
                                                std::vector<std::string>& runs) {
  ProgressLine progress;
  PlanOptions& options = arguments.plan.options;
  options.on_progress = progress.reporter();
  MEMPLAN_ASSIGN_OR_RETURN(SplitResult result,
                           split_model(arguments.plan.model, options, arguments.max_extra_work));
  if (!arguments.runs || result.regions.empty() || !check_fit(result, arguments).ok())
    return result;
  if (options.on_progress) options.on_progress("running both models");
  MEMPLAN_ASSIGN_OR_RETURN(runs, execute::compare_models({result.original, result.before},
                                                         {result.model, result.after.schema}));
  return result;
}

}  // namespace

absl::Status split(SplitArguments arguments) {
  MEMPLAN_RETURN_IF_ERROR(prepare_to_plan(arguments.plan));
  std::vector<std::string> runs;
  MEMPLAN_ASSIGN_OR_RETURN(const SplitResult result, split_with_progress(arguments, runs));
  const PlanArguments& given = arguments.plan;
  const std::optional<Bytes> budget = given.options.budget;
  warn(result.after.warnings);
  if (const auto omitted = budget ? what_the_budget_omits(result.after.schema) : std::nullopt)
    warn({*omitted});
  absl::Status fits = check_fit(result, arguments);
  std::vector<std::string> copies;
  if (fits.ok() && !given.output.empty()) {
    MEMPLAN_ASSIGN_OR_RETURN(copies,
                             write_model(*result.model.proto, result.model.source, given.output));
  }
  for (const std::string& copy : copies)
    warn({"copied the weights to " + printable(copy) +
          ", since ONNX allows none outside a model's folder"});
  if (given.json) print(json_of(result, budget));
  if (given.json || !fits.ok()) return fits;
  print(result.regions.empty() ? unchanged_text(result, budget) : summary_of(result));
  for (const std::string& line : runs) print(line + "\n");
  print(given.output.empty() ? "no model written; give -o OUT.onnx\n"
                             : "wrote " + printable(given.output) + "\n");
  return absl::OkStatus();
}

}  // namespace memplan::cli
