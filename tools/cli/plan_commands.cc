#include <filesystem>
#include <iostream>

#include <absl/strings/ascii.h>
#include <absl/strings/cord.h>

#include "schema/base/errors.h"
#include "schema/base/files.h"
#include "schema/base/text.h"
#include "tools/cli/commands.h"
#include "tools/execute/run_plan.h"
#include "tools/report/report.h"

namespace memplan::cli {
namespace {

constexpr const char* kOverBudgetTag = "memplan/over-budget";

absl::Status check_budget(const DeviceResolvedMemSchema& schema, std::optional<Bytes> budget) {
  const Profile& largest = report::largest_profile(schema);
  if (!budget || largest.arena_bytes <= *budget) return absl::OkStatus();
  return over_budget(absl::StrCat(
      "the arena needs ", format_bytes(largest.arena_bytes), " (", largest.arena_bytes, " bytes), ",
      format_bytes(largest.arena_bytes - *budget), " over the budget of ", format_bytes(*budget),
      "\n", absl::StripTrailingAsciiWhitespace(report::peak_text(schema, largest))));
}

}  // namespace

absl::Status over_budget(const std::string& message) {
  absl::Status status = absl::ResourceExhaustedError(message);
  status.SetPayload(kOverBudgetTag, absl::Cord());
  return status;
}

bool is_over_budget(const absl::Status& status) {
  return status.GetPayload(kOverBudgetTag).has_value();
}

void print(const std::string& text) { std::cout << text << std::flush; }

void warn(const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings) std::cerr << "warning: " << warning << "\n";
}

absl::Status refuse_overwriting(const std::string& input, const std::string& output) {
  std::error_code either_is_absent;
  if (!std::filesystem::equivalent(input, output, either_is_absent)) return absl::OkStatus();
  return invalid(printable(output), ": the output would overwrite an input");
}

absl::Status plan(PlanArguments arguments) {
  MEMPLAN_RETURN_IF_ERROR(refuse_overwriting(arguments.model, arguments.output));
  MEMPLAN_RETURN_IF_ERROR(refuse_overwriting(arguments.engine_file, arguments.output));
  if (!arguments.engine_file.empty()) {
    MEMPLAN_ASSIGN_OR_RETURN(arguments.options.engine_json, read_file(arguments.engine_file));
    if (arguments.options.engine_json.empty())
      return invalid(printable(arguments.engine_file), ": the file is empty");
  }
  MEMPLAN_ASSIGN_OR_RETURN(const PlanResult result, plan_model(arguments.model, arguments.options));
  warn(result.warnings);
  absl::Status fits = check_budget(result.schema, arguments.budget);
  const bool is_saved = fits.ok() && !arguments.output.empty();
  if (is_saved) MEMPLAN_RETURN_IF_ERROR(save_schema(result.schema, arguments.output));
  print(arguments.json ? report::plan_json(result) : report::summary_text(result));
  if (!arguments.json && fits.ok())
    print(is_saved ? "wrote " + printable(arguments.output) + "\n"
                   : "no plan written; give -o PLAN.memplan\n");
  return fits;
}

absl::Status inspect(const std::string& plan_file, bool json) {
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceResolvedMemSchema schema, load_schema(plan_file));
  print(json ? report::plan_json({schema}) : report::summary_text(schema));
  return absl::OkStatus();
}

absl::Status verify(const std::string& model, const std::string& plan_file, bool run,
                    const std::vector<std::string>& dims) {
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceResolvedMemSchema schema, load_schema(plan_file));
  MEMPLAN_RETURN_IF_ERROR(verify_plan(model, schema));
  print(
      "verified: the plan is for this model, and no tensor is undersized or overwritten while "
      "needed\n");
  if (!run) return absl::OkStatus();
  MEMPLAN_ASSIGN_OR_RETURN(const std::vector<std::string> lines,
                           execute::run_plan(model, schema, dims));
  for (const std::string& line : lines) print(line + "\n");
  return absl::OkStatus();
}

absl::Status write_report(const std::string& plan_file, const std::string& output,
                          std::optional<int> profile) {
  MEMPLAN_RETURN_IF_ERROR(refuse_overwriting(plan_file, output));
  MEMPLAN_ASSIGN_OR_RETURN(DeviceResolvedMemSchema schema, load_schema(plan_file));
  if (profile) {
    if (*profile >= std::ssize(schema.profiles))
      return invalid("there is no profile ", *profile, ": the plan has ", schema.profiles.size());
    schema.profiles = {schema.profiles[*profile]};
  }
  const std::string title = std::filesystem::path(plan_file).stem();
  const bool is_picture = absl::AsciiStrToLower(output).ends_with(".svg");
  MEMPLAN_RETURN_IF_ERROR(write_file_atomically(
      output, is_picture ? report::svg_picture(schema, report::largest_profile(schema), title)
                         : report::html_page(schema, title)));
  print("wrote " + printable(output) + "\n");
  return absl::OkStatus();
}

absl::Status diff(const std::string& old_file, const std::string& new_file,
                  std::optional<Bytes> budget) {
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceResolvedMemSchema before, load_schema(old_file));
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceResolvedMemSchema after, load_schema(new_file));
  print(report::diff_text(before, after));
  return check_budget(after, budget);
}

}  // namespace memplan::cli
