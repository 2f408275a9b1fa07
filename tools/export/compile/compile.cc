// All of export, in order.
//
// The model is fused and planned whole, and then split where that pays. The folder is written, and
// serves some requests beside the original. Those runs complete the bill. If they find the pieces
// at fault, or the bill over the limit, the graphs are chosen again.
//
// All of that may move a last bit. So a model that amplifies rounding, or that could not be
// compared, starts over as it was given, and gets only the fusions that stock ONNX Runtime makes.

#include <memplan/export.h>

#include <malloc.h>

#include <variant>

#include "schema/base/descriptor.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "tools/export/compile/try_folder.h"

namespace memplan::compiling {
namespace {

constexpr int kMostTriesToFit = 3;

// A result, or the model with less that may be done to it, to start over from.
using Attempt = std::variant<CompileResult, SourceModel>;

SourceModel limited_to(SourceModel source_model, Rewriting most, const std::string& reason) {
  source_model.limit_rewriting(most, reason);
  return source_model;
}

// Nothing if the trials ask for no less than has been done.
std::optional<SourceModel> retreat_after(const TrialRuns& trials, const SourceModel& source_model,
                                         const Graphs& graphs) {
  const bool is_rewritten = source_model.rewriting == Rewriting::kAny || graphs.stages_in_pieces;
  const bool may_round_otherwise = is_rewritten || source_model.has_rows();
  if (may_round_otherwise && !trials.difference.ok())
    return limited_to(source_model, Rewriting::kNone,
                      absl::StrCat("otherwise: ", trials.difference.message()));
  if (may_round_otherwise && trials.turns_on_rounding)
    return limited_to(source_model, Rewriting::kNone, "its outputs turn on rounding");
  if (is_rewritten && !trials.why_not_compared.empty())
    return limited_to(source_model, Rewriting::kOnlyRows, "no rewriting could be checked");
  if (trials.prompt_difference.ok()) return std::nullopt;
  SourceModel limited = source_model;
  limited.prompt = {};
  limited.warnings.push_back(
      absl::StrCat("a prompt runs whole, since in pieces: ", trials.prompt_difference.message()));
  return limited;
}

// Whether the scratch that has just been seen is all that puts the bill over the limit.
bool would_fit_with_less_arena(const MemoryBill& bill, Bytes memory) {
  return bill.total_bytes() > memory && bill.total_bytes() - bill.scratch_bytes <= memory;
}

CompileResult result_of(TriedFolder tried, const SourceModel& source_model, const Graphs& graphs,
                        Bytes memory) {
  CompileResult result{.is_within_memory = tried.compiled.bill.total_bytes() <= memory,
                       .why_rows_mix = source_model.why_rows_mix,
                       .findings = source_model.findings,
                       .comparison = tried.trials.comparison,
                       .warnings = source_model.warnings};
  result.compiled = std::move(tried.compiled);
  std::ranges::copy(graphs.warnings, std::back_inserter(result.warnings));
  if (!tried.trials.why_not_compared.empty())
    result.warnings.push_back("the outputs were not compared, since " +
                              tried.trials.why_not_compared);
  if (source_model.rewriting != Rewriting::kAny) {
    result.findings.push_back(
        absl::StrCat(graphs.stages_in_pieces ? "but for a later stage, " : "",
                     "it is not split, and is fused only as stock ONNX Runtime fuses it, since ",
                     source_model.why_as_given));
  }
  return result;
}

absl::StatusOr<Attempt> attempt(const SourceModel& source_model, const CompileJob& job) {
  const Bytes memory = job.options.memory.value_or(INT64_MAX);
  CandidateMaker maker(source_model, job.stock, job.staging.scratch(), job.report);
  const auto room_beside = [&](const MemoryBill& bill) {
    return ArenaRoom::beside(bill, job.options.memory, maker.is_for_cuda());
  };
  MEMPLAN_ASSIGN_OR_RETURN(Candidate whole, maker.whole());
  if (!whole.amplifier.empty())
    return limited_to(source_model, Rewriting::kAfterAmplifiers, whole.amplifier);
  MEMPLAN_ASSIGN_OR_RETURN(MemoryBill bill, first_bill(source_model, whole));
  Graphs graphs = split_large_stages({std::move(whole)}, maker, room_beside(bill));
  graphs = split_large_row(std::move(graphs), maker, room_beside(bill));
  for (int tries = 1;; ++tries) {
    const ArenaRoom room = room_beside(bill);
    graphs = split_to_fit(std::move(graphs), maker, room, bill.weight_bytes < memory);
    MEMPLAN_ASSIGN_OR_RETURN(const FolderPlan plan, plan_folder(graphs, maker, room, job.options));
    MEMPLAN_ASSIGN_OR_RETURN(TriedFolder tried, write_and_try(plan, bill, source_model, job));
    bill = tried.compiled.bill;
    if (!tried.trials.difference.ok() && graphs.has_pieces()) {
      graphs = drop_pieces(std::move(graphs), tried.trials.difference);
      continue;
    }
    if (auto limited = retreat_after(tried.trials, source_model, graphs))
      return *std::move(limited);
    MEMPLAN_RETURN_IF_ERROR(tried.trials.difference);
    if (tries >= kMostTriesToFit || !would_fit_with_less_arena(bill, memory))
      return result_of(std::move(tried), source_model, graphs, memory);
  }
}

absl::StatusOr<CompileResult> compile(const std::string& model_path, const StagingFolder& staging,
                                      const CompileOptions& options, const ServedRequest* request,
                                      const std::string& spill_folder) {
  const Progress report = [&](const std::string& activity) {
    malloc_trim(0);  // Each step frees most of what it has taken, and glibc would keep that.
    if (options.on_progress) options.on_progress(activity);
  };
  MEMPLAN_ASSIGN_OR_RETURN(const StockOptions stock, StockOptions::of(options, spill_folder));
  report("working out the sizes");
  MEMPLAN_ASSIGN_OR_RETURN(SourceModel source_model,
                           SourceModel::read(model_path, options, request));
  if (request != nullptr && source_model.has_rows() && !source_model.is_judged_once_fused())
    request->on_rows(source_model.rows, source_model.plan);
  while (true) {
    MEMPLAN_ASSIGN_OR_RETURN(Attempt made,
                             attempt(source_model, {options, stock, staging, report}));
    if (auto* result = std::get_if<CompileResult>(&made)) {
      if (result->is_within_memory) MEMPLAN_RETURN_IF_ERROR(staging.publish());
      return std::move(*result);
    }
    source_model = std::get<SourceModel>(std::move(made));
  }
}

}  // namespace

absl::StatusOr<CompileResult> compile_for_server(const std::string& model_path,
                                                 const std::string& folder,
                                                 const CompileOptions& options,
                                                 const ServedRequest* request,
                                                 const std::string& spill_folder) {
  return without_exceptions([&]() -> absl::StatusOr<CompileResult> {
    MEMPLAN_ASSIGN_OR_RETURN(const auto staging, StagingFolder::create(folder));
    auto result = without_exceptions(
        [&] { return compile(model_path, *staging, options, request, spill_folder); });
    MEMPLAN_RETURN_IF_ERROR(with_context(printable(model_path), result.status()));
    return result;
  });
}

}  // namespace memplan::compiling

absl::StatusOr<memplan::CompileResult> memplan::compile_model(const std::string& model_path,
                                                              const std::string& folder,
                                                              const CompileOptions& options) {
  return compiling::compile_for_server(
      model_path, folder, options, nullptr,
      folder_on_disk("." / std::filesystem::path(folder).parent_path()));
}
