// All of export, in order.
//
// The model is fused and planned whole, and then split where that pays. The folder is written, and
// serves some requests beside the original. Those runs complete the bill. If they find the pieces
// at fault, or the bill over the limit, the graphs are chosen again. Weights are streamed only if
// no graph fits the limit beside them all.
//
// Rows are proved and split on the original graph, since ONNX Runtime's blocked layout would hide
// them. Each run is made at a size that is cheap, and its large blocks are spilled to files.
//
// All of that may move a last bit. So a model that amplifies rounding, or that could not be
// compared, starts over as it was given, and gets only the fusions that stock ONNX Runtime makes.

#include <memplan/export.h>

#include <malloc.h>

#include <variant>

#include "schema/base/descriptor.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "tools/export/compile/streamed_folder.h"
#include "tools/export/compile/try_folder.h"

namespace memplan::compiling {
namespace {

constexpr int kMostTriesToFit = 4;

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

// `streamed` gets the graph of a folder that streams.
absl::StatusOr<FolderPlan> fit_folder(Graphs& graphs, CandidateMaker& maker, const MemoryBill& bill,
                                      const CompileOptions& options, FusedGraph& streamed) {
  const Bytes memory = options.memory.value_or(INT64_MAX);
  const ArenaRoom room = ArenaRoom::beside(bill, options.memory, maker.is_for_cuda());
  graphs = split_to_fit(std::move(graphs), maker, room, bill.weight_bytes < memory,
                        [](const Candidate&) { return 0; });
  if (graphs.for_large_rows().row_bytes <= room.most)
    return plan_folder(graphs, maker, room, options);
  MEMPLAN_ASSIGN_OR_RETURN(const MemoryBill lowest,
                           lowest_bill(graphs.for_large_rows(), maker, bill));
  if (lowest.held_weight_bytes() >= bill.weight_bytes)
    return plan_folder(graphs, maker, room, options);
  // Pieces keep all the weights of their region in the window together.
  const auto more_weights = [&](const Candidate& graph) {
    return lowest_bill(graph, maker, bill).value_or(lowest).held_weight_bytes() -
           lowest.held_weight_bytes();
  };
  graphs =
      split_to_fit(std::move(graphs), maker, ArenaRoom::beside(lowest, memory, maker.is_for_cuda()),
                   lowest.held_weight_bytes() < memory, more_weights);
  return plan_streamed_folder(graphs.for_large_rows(), maker, bill, options, streamed);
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
    FusedGraph streamed;
    MEMPLAN_ASSIGN_OR_RETURN(const FolderPlan plan,
                             fit_folder(graphs, maker, bill, job.options, streamed));
    MEMPLAN_ASSIGN_OR_RETURN(TriedFolder tried, write_and_try(plan, bill, source_model, job));
    const Bytes expected = bill.total_bytes() - bill.arena_bytes;
    bill = tried.measured_bill();
    if (!tried.trials.difference.ok() && graphs.has_pieces()) {
      graphs = drop_pieces(std::move(graphs), tried.trials.difference);
      continue;
    }
    if (auto limited = retreat_after(tried.trials, source_model, graphs))
      return *std::move(limited);
    MEMPLAN_RETURN_IF_ERROR(tried.trials.difference);
    const MemoryBill& reached = tried.compiled.bill;
    const bool has_learnt = bill.total_bytes() - bill.arena_bytes > expected;
    if (tries < kMostTriesToFit && reached.total_bytes() > memory && has_learnt) continue;
    MEMPLAN_ASSIGN_OR_RETURN(const MemoryBill lowest,
                             lowest_bill(graphs.for_large_rows(), maker, bill));
    const Bytes lowest_memory = std::min(lowest.total_bytes(), reached.total_bytes());
    CompileResult result = result_of(std::move(tried), source_model, graphs, memory);
    result.lowest_memory = lowest_memory;
    return result;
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
