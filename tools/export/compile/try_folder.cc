#include "tools/export/compile/try_folder.h"

#include "schema/base/errors.h"
#include "tools/export/compile/cheap_point.h"
#include "tools/export/compile/samples.h"
#include "tools/export/compile/streamed_folder.h"

namespace memplan::compiling {
namespace {

// Gives the manifest its confirmations. Returns the most that a run copies of its State.
absl::StatusOr<Bytes> confirm_graphs(const std::string& folder, Manifest& manifest,
                                     const FusedGraph& first, const SourceModel& source_model,
                                     const StockOptions& stock) {
  MEMPLAN_ASSIGN_OR_RETURN(const auto backed_up,
                           session::confirm_graphs(folder, manifest, stock.provider));
  if (!source_model.has_state() || backed_up.empty()) return 0;
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceResolvedMemSchema plan, source_model.at_focus(first.plan));
  Bytes most = 0;
  for (std::size_t profile = 0; profile < plan.profiles.size(); ++profile) {
    Bytes bytes = 0;
    for (const TensorId id : backed_up[profile]) bytes += plan.profiles[profile].tensors[id].bytes;
    most = std::max(most, bytes);
  }
  return most;
}

}  // namespace

absl::StatusOr<TriedFolder> write_and_try(const FolderPlan& plan, const MemoryBill& bill,
                                          const SourceModel& source_model, const CompileJob& job) {
  const auto& [options, stock, staging, report] = job;
  report("writing the folder");
  const Spill spill(stock.spill_folder);
  const std::string folder = staging.start_result();
  Manifest manifest{.is_for_cuda = stock.provider.device().is_cuda(),
                    .onnxruntime_release = stock.provider.ort->release(),
                    .threads = options.threads,
                    .rows = source_model.rows,
                    .bill = with_streaming_of(plan.graphs.front()->plan, bill),
                    .open_ranges = plan.open_ranges,
                    .prompt = source_model.prompt};
  manifest.bill.arena_bytes = plan.arena_bytes;  // The trials run in one lane.
  MEMPLAN_RETURN_IF_ERROR(note_processor(plan.graphs, stock.provider, manifest));
  MEMPLAN_RETURN_IF_ERROR(write_graphs(plan.graphs, folder, manifest));
  // A GPU holds those of both graphs, where the host has only the pages that are read.
  if (manifest.is_for_cuda)
    manifest.bill.weight_bytes = std::max(bill.weight_bytes, manifest.weights.bytes);
  MEMPLAN_ASSIGN_OR_RETURN(
      const Bytes backup_bytes,
      confirm_graphs(folder, manifest, *plan.graphs.front(), source_model, stock));
  MEMPLAN_RETURN_IF_ERROR(write_manifest(manifest, folder));

  // Otherwise the scratch is scaled up from a cheap size. Nothing is held to the bill of found
  // ranges.
  const Bytes most_to_bill = options.memory.value_or(plan.open_ranges ? 0 : 4 * kCheapBytes);
  MEMPLAN_ASSIGN_OR_RETURN(const std::vector<Sample> samples,
                           samples_for(source_model, options.data_folder, plan.rows_at_once,
                                       plan.arena_bytes + bill.output_bytes <= most_to_bill));
  MEMPLAN_ASSIGN_OR_RETURN(TrialRuns trials,
                           run_trials(folder, source_model, samples, stock, report));
  const Bytes arena_in_pool = plan.open_ranges ? plan.arena_bytes + manifest.bill.window_bytes : 0;
  const Bytes scratch = std::max<Bytes>(trials.scratch_bytes - arena_in_pool, 0);
  // With open ranges, each lane takes its arena from the pool.
  const Bytes unmeasured = plan.unmeasured_bytes + (plan.lanes - 1) * (scratch + arena_in_pool);
  manifest.lanes = plan.open_ranges ? 1 : plan.lanes;
  manifest.bill.arena_bytes *= manifest.lanes;
  manifest.bill.scratch_bytes = scratch + backup_bytes + unmeasured;
  manifest.bill.output_bytes = std::max(bill.output_bytes, trials.output_bytes);
  MEMPLAN_RETURN_IF_ERROR(write_manifest(manifest, folder));
  MEMPLAN_ASSIGN_OR_RETURN(CompiledModel compiled, describe_compiled(folder));
  return TriedFolder{std::move(compiled), std::move(trials), unmeasured};
}

}  // namespace memplan::compiling
