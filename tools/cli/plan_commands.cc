#include <unistd.h>

#include <filesystem>
#include <iostream>

#include <absl/strings/ascii.h>
#include <absl/strings/cord.h>
#include <absl/strings/str_join.h>

#include <memplan/resolve.h>

#include "planner/model/dim_text.h"
#include "planner/model/user_text.h"
#include "planner/verify/verify_plan.h"
#include "schema/base/errors.h"
#include "schema/base/files.h"
#include "schema/base/text.h"
#include "schema/plan/describe.h"
#include "schema/plan/stages.h"
#include "schema/plan/streaming.h"
#include "tools/cli/commands.h"
#include "tools/cli/progress.h"
#include "tools/export/output_files.h"
#include "tools/report/bill.h"
#include "tools/report/compiled.h"
#include "tools/report/report.h"

namespace memplan::cli {
namespace {

constexpr const char* kOverBudgetTag = "memplan/over-budget";

absl::Status check_budget(const DeviceResolvedMemSchema& schema, std::optional<Bytes> budget,
                          const std::vector<DimRange>& would_fit) {
  const Profile& largest = largest_profile(schema);
  if (!budget || largest.arena_bytes <= *budget) return absl::OkStatus();
  const auto append_flag = [](std::string* out, const DimRange& dim) {
    absl::StrAppend(out, "--dim ", format_dims({dim}));
  };
  return over_budget(
      absl::StrCat("the arena needs ", format_bytes(largest.arena_bytes), " (", largest.arena_bytes,
                   " bytes), ", format_bytes(largest.arena_bytes - *budget), " over the budget of ",
                   format_bytes(*budget), would_fit.empty() ? "" : "\n  it would fit with ",
                   absl::StrJoin(would_fit, ", or with ", append_flag),
                   "\n  `memplan split` with this --budget tries to rewrite the model to fit\n",
                   absl::StripTrailingAsciiWhitespace(report::peak_text(schema, largest))));
}

absl::Status check_memory(const PlanResult& result, std::optional<Bytes> memory) {
  const Bytes reached = arena_and_weights(result.schema);
  if (!memory || reached <= *memory) return absl::OkStatus();
  const Bytes weights = held_for_weights(result.schema);
  return over_budget(absl::StrCat(
      "the lowest --memory that is possible is ", report::limit_text(result.lowest_memory), " (",
      result.lowest_memory, " bytes)\n  the tensors need ", format_bytes(reached - weights),
      ", and the window and the weights that cannot be streamed ", format_bytes(weights)));
}

std::string verdict_text(const Profile& profile, const Verdict& verdict) {
  const std::string range = profile.dims.empty() ? "" : format_range(profile) + ": ";
  const std::int64_t points = verdict.points.count;
  if (verdict.points.is_exhaustive)
    return absl::StrCat("  ", range,
                        points == 1 ? "checked at its only size"
                                    : absl::StrCat("checked at all its ", points, " valid sizes"),
                        "\n");
  if (verdict.unproved.empty())
    return absl::StrCat("  ", range, "proved at every valid size, with the formulas checked at ",
                        points, " of them\n");
  const std::size_t more = verdict.unproved.size() - 1;
  return absl::StrCat("  ", range, "sampled at ", points,
                      " sizes; not proved at the others: ", verdict.unproved.front(),
                      more == 0 ? "" : absl::StrCat(" (and ", more, " more)"), "\n");
}

absl::Status verify_graph(const std::string& model, const DeviceResolvedMemSchema& schema, bool run,
                          const RunRequests& requests, const RunKernels& kernels) {
  const absl::StatusOr<ShapeInference> inference = inference_for_plan(schema, {model});
  MEMPLAN_RETURN_IF_ERROR(with_context(printable(model), inference.status()));
  const auto verdicts = verify_profiles(*inference, schema, ProgressLine().reporter());
  MEMPLAN_RETURN_IF_ERROR(with_context(printable(model), verdicts.status()));
  print(
      "verified: the plan is for this model, and no tensor is undersized or overwritten while "
      "needed\n");
  for (std::size_t i = 0; i < verdicts->size(); ++i)
    print(verdict_text(schema.profiles[i], (*verdicts)[i]));
  if (!run) return absl::OkStatus();
  MEMPLAN_ASSIGN_OR_RETURN(const std::vector<std::string> lines,
                           verify_by_running(model, schema, requests, kernels));
  for (const std::string& line : lines) print(line + "\n");
  return absl::OkStatus();
}

// The arena as the largest request uses it, which is with only as many rows as fit.
DeviceResolvedMemSchema plan_to_draw(const CompiledModel& compiled) {
  const DeviceResolvedMemSchema& plan = compiled.graphs.back().plan;
  if (compiled.row_inputs.empty() || compiled.graphs.back().is_split) return plan;
  const Bytes all_rows = std::max<Bytes>(plan.profiles.front().window_offset(), 1);
  const double share =
      static_cast<double>(compiled.bill.arena_bytes) / static_cast<double>(all_rows);
  std::vector<DimSize> sizes;
  for (const DimRange& dim : plan.profiles.front().dims) {
    const std::int64_t rows = std::clamp<std::int64_t>(
        std::llround(share * static_cast<double>(dim.max)), 1, std::max<std::int64_t>(dim.max, 1));
    if (dim.expression.empty())
      sizes.push_back({dim.name, dim.name == compiled.row_dim ? rows : dim.max});
  }
  return resolve(plan, sizes).value_or(plan);
}

RunKernels on_device(RunKernels kernels, const std::string& by_default) {
  if (kernels.device.empty()) kernels.device = by_default;
  return kernels;
}

absl::StatusOr<std::vector<std::string>> serve(const std::string& model,
                                               const std::string& plan_file,
                                               const RunRequests& requests,
                                               const RunKernels& kernels, int threads) {
  if (plan_file.empty()) {
    MEMPLAN_ASSIGN_OR_RETURN(const CompiledModel compiled, describe_compiled(model));
    return run_compiled(model, requests, on_device(kernels, compiled.device), threads);
  }
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceResolvedMemSchema schema, load_schema(plan_file));
  return run_session(model, schema, requests, on_device(kernels, "cpu"), threads);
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

absl::Status claim_output(const std::string& output, const std::vector<std::string>& inputs) {
  MEMPLAN_RETURN_IF_ERROR(check_not_an_input(output, inputs));
  if (descriptor_named(output) == STDOUT_FILENO) std::cout.rdbuf(std::cerr.rdbuf());
  return absl::OkStatus();
}

std::optional<std::string> what_the_budget_omits(const DeviceResolvedMemSchema& schema,
                                                 std::optional<Bytes> budget) {
  const std::string unplanned = report::unplanned_text(schema, largest_profile(schema));
  if (!budget || unplanned.empty()) return std::nullopt;
  return "the budget counts the arena alone, and not " + unplanned;
}

absl::Status prepare_to_plan(PlanArguments& arguments) {
  std::vector<std::string> inputs = files_of_model(arguments.model, arguments.output);
  inputs.push_back(arguments.engine_file);
  MEMPLAN_RETURN_IF_ERROR(claim_output(arguments.output, inputs));
  if (!arguments.engine_file.empty()) {
    MEMPLAN_ASSIGN_OR_RETURN(arguments.options.engine_json,
                             read_file(arguments.engine_file, check_text_head));
    if (arguments.options.engine_json.empty())
      return invalid(printable(arguments.engine_file), ": the file is empty");
  }
  return absl::OkStatus();
}

absl::Status plan(PlanArguments arguments) {
  MEMPLAN_RETURN_IF_ERROR(prepare_to_plan(arguments));
  MEMPLAN_ASSIGN_OR_RETURN(PlanResult result,
                           plan_model(arguments.model, ProgressLine().attach(arguments.options)));
  const std::optional<Bytes> budget = arguments.options.budget;
  if (const auto omitted = what_the_budget_omits(result.schema, budget))
    result.warnings.push_back(*omitted);
  const std::optional<Bytes> memory = arguments.options.memory;
  const std::string unplanned =
      report::unplanned_text(result.schema, largest_profile(result.schema));
  if (memory && !unplanned.empty())
    result.warnings.push_back("--memory does not count " + unplanned);
  warn(result.warnings);
  absl::Status fits = check_budget(result.schema, budget, result.would_fit);
  fits.Update(check_memory(result, memory));
  const bool is_saved = fits.ok() && !arguments.output.empty();
  if (is_saved) MEMPLAN_RETURN_IF_ERROR(save_schema(result.schema, arguments.output));
  print(arguments.json ? report::plan_json(result, budget, memory) : report::summary_text(result));
  if (!arguments.json && fits.ok())
    print(is_saved ? "wrote " + printable(arguments.output) + "\n"
                   : "no plan written; give -o PLAN.memplan\n");
  return fits;
}

absl::Status resolve_plan(const ResolveArguments& arguments) {
  MEMPLAN_RETURN_IF_ERROR(claim_output(arguments.output, {arguments.plan_file}));
  MEMPLAN_ASSIGN_OR_RETURN(const std::vector<DimRange> given, parse_dim_bindings(arguments.dims));
  MEMPLAN_ASSIGN_OR_RETURN(const std::vector<DimSize> sizes, single_sizes(given));
  MEMPLAN_ASSIGN_OR_RETURN(DeviceResolvedMemSchema ranged, load_schema(arguments.plan_file));
  if (arguments.stage) {
    MEMPLAN_ASSIGN_OR_RETURN(ranged, plan_of_stage(ranged, arguments.profile, *arguments.stage));
  }
  const absl::StatusOr<DeviceResolvedMemSchema> exact = resolve(ranged, sizes);
  MEMPLAN_RETURN_IF_ERROR(with_context(printable(arguments.plan_file), exact.status()));
  if (!arguments.output.empty()) MEMPLAN_RETURN_IF_ERROR(save_schema(*exact, arguments.output));
  print(arguments.json ? report::plan_json({*exact}) : report::summary_text(*exact));
  if (!arguments.json && !arguments.output.empty())
    print("wrote " + printable(arguments.output) + "\n");
  return absl::OkStatus();
}

absl::Status inspect(const std::string& plan_file, bool json) {
  if (std::filesystem::is_directory(plan_file)) {
    MEMPLAN_ASSIGN_OR_RETURN(const CompiledModel compiled, describe_compiled(plan_file));
    print(json ? report::compiled_json({compiled}) : report::compiled_text(compiled));
    return absl::OkStatus();
  }
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceResolvedMemSchema schema, load_schema(plan_file));
  print(json ? report::plan_json({schema}) : report::summary_text(schema));
  return absl::OkStatus();
}

absl::Status verify(const std::string& model, const std::string& plan_file, bool run,
                    const RunRequests& requests, const RunKernels& kernels) {
  if (!plan_file.empty()) {
    MEMPLAN_ASSIGN_OR_RETURN(const DeviceResolvedMemSchema schema, load_schema(plan_file));
    return verify_graph(model, schema, run, requests, on_device(kernels, "cpu"));
  }
  MEMPLAN_ASSIGN_OR_RETURN(const CompiledModel compiled, describe_compiled(model));
  print("the folder's files match their checksums\n");
  for (const CompiledModel::Graph& graph : compiled.graphs) {
    print(graph.is_split ? "the graph in pieces:\n" : "the whole graph:\n");
    MEMPLAN_RETURN_IF_ERROR(verify_graph(model + "/" + graph.file, graph.plan, run, requests,
                                         on_device(kernels, compiled.device)));
  }
  return absl::OkStatus();
}

absl::Status run_model(const std::string& model, const std::string& plan_file,
                       const RunRequests& requests, const RunKernels& kernels, int threads) {
  MEMPLAN_ASSIGN_OR_RETURN(const std::vector<std::string> lines,
                           serve(model, plan_file, requests, kernels, threads));
  for (const std::string& line : lines) print(line + "\n");
  return absl::OkStatus();
}

absl::Status write_report(const std::string& plan_file, const std::string& output,
                          std::optional<int> profile) {
  MEMPLAN_RETURN_IF_ERROR(claim_output(output, {plan_file}));
  DeviceResolvedMemSchema schema;
  std::string title = std::filesystem::path(plan_file).stem();
  if (std::filesystem::is_directory(plan_file)) {
    MEMPLAN_ASSIGN_OR_RETURN(const CompiledModel compiled, describe_compiled(plan_file));
    schema = plan_to_draw(compiled);
    title = absl::StrCat(std::filesystem::canonical(plan_file).filename().string(), ": ",
                         report::bill_line(compiled.bill));
  } else {
    MEMPLAN_ASSIGN_OR_RETURN(schema, load_schema(plan_file));
  }
  if (profile) {
    if (*profile >= std::ssize(schema.profiles))
      return invalid("there is no profile ", *profile, ": the plan has ", schema.profiles.size());
    schema.profiles = {schema.profiles[*profile]};
  }
  const bool is_picture = absl::AsciiStrToLower(output).ends_with(".svg");
  MEMPLAN_RETURN_IF_ERROR(write_file_atomically(
      output, is_picture ? report::svg_picture(schema, largest_profile(schema), title)
                         : report::html_page(schema, title)));
  print("wrote " + printable(output) + "\n");
  return absl::OkStatus();
}

absl::Status diff(const std::string& old_file, const std::string& new_file,
                  std::optional<Bytes> budget) {
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceResolvedMemSchema before, load_schema(old_file));
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceResolvedMemSchema after, load_schema(new_file));
  print(report::diff_text(before, after));
  if (const auto omitted = what_the_budget_omits(after, budget)) warn({*omitted});
  return check_budget(after, budget, {});
}

}  // namespace memplan::cli
