// Divides a limit between the arena and the weights. Each part of a batch is a pass over all the
// streamed weights. More rows at once make fewer passes, but leave fewer weights resident, so the
// number of passes is taken at which a request reads the least.
//
// With 100 MiB for 200 of weights and 8 rows of 10, one pass reads 180 MiB, and two read 280.
#include "tools/export/compile/streamed_folder.h"

#include <unistd.h>

#include <memplan/resolve.h>

#include "planner/assign/weight_schedule.h"
#include "runtime/bind/stage_rounding.h"
#include "runtime/ort/kernel_facts.h"
#include "schema/base/errors.h"
#include "schema/plan/choose_profile.h"
#include "schema/plan/streaming.h"

namespace memplan::compiling {
namespace {

absl::StatusOr<DeviceResolvedMemSchema> streamed_within(const Candidate& graph,
                                                        const CandidateMaker& maker, Bytes room) {
  const session::Provider& provider = maker.provider();
  return stream_weights(
      graph.graph.plan, room,
      {session::runs_in_stages(graph.graph.plan, provider.device()), [&](const std::string& op) {
         return maker.is_for_cuda() && session::keeps_weights_on_cuda(op, provider);
       }});
}

// On the host they are pages, which no run's measurement sees. A row may start anywhere in one.
Bytes pages_of_gathered_rows(const Profile& profile, std::int64_t passes) {
  Bytes bytes = 0;
  for (const StreamedWeight& weight : profile.streamed) {
    if (!weight.is_gathered()) continue;
    const TensorSlot& table = profile.tensors[weight.tensor];
    const TensorSlot& indices = profile.tensors[weight.indices];
    const Bytes rows =
        std::min(indices.bytes * 8 / bit_width(indices.dtype) / passes + 1, table.shape->front());
    bytes += std::min(table.bytes, rows * (table.bytes / table.shape->front() + getpagesize()));
  }
  for (const Stage& stage : profile.stages)
    bytes = std::max(bytes, pages_of_gathered_rows(stage.plan.profiles.front(), passes));
  return bytes;
}

class LimitDivider {
 public:
  static absl::StatusOr<LimitDivider> of(const Candidate& graph, const CandidateMaker& maker,
                                         const MemoryBill& bill) {
    MEMPLAN_ASSIGN_OR_RETURN(const DeviceResolvedMemSchema lowest,
                             streamed_within(graph, maker, 0));
    MEMPLAN_ASSIGN_OR_RETURN(DeviceResolvedMemSchema billed, maker.source_model().at_focus(lowest));
    return LimitDivider{graph, maker, std::move(billed), with_streaming_of(lowest, bill),
                        maker.source_model().billed_rows()};
  }

  std::int64_t rows_at_once(std::int64_t passes) const { return (rows + passes - 1) / passes; }

  // With the least that can be held of the weights.
  MemoryBill bill_for(std::int64_t passes) const {
    MemoryBill bill = lowest;
    const Profile& largest = largest_profile(billed);
    bill.arena_bytes = std::max(
        graph.row_bytes, std::min(largest.window_offset(), rows_at_once(passes) * graph.row_bytes));
    if (!maker.is_for_cuda()) bill.scratch_bytes += pages_of_gathered_rows(largest, passes);
    return bill;
  }

  // Room to fetch ahead comes first.
  std::int64_t best_passes(Bytes memory) const {
    const auto cost = [&](std::int64_t passes) {
      const Bytes spare = memory - bill_for(passes).total_bytes();
      const double read = static_cast<double>(passes) *
                          static_cast<double>(std::max<Bytes>(
                              lowest.streamed_bytes + lowest.window_bytes - spare, 0));
      return std::tuple(std::max<Bytes>(-spare, 0), spare < lowest.window_bytes, read);
    };
    std::int64_t best = 1;
    for (std::int64_t at_once = rows; at_once > 1;
         at_once = std::min(at_once - 1, rows_at_once((rows + at_once - 1) / at_once + 1))) {
      const std::int64_t passes = (rows + at_once - 2) / (at_once - 1);
      if (cost(passes) < cost(best)) best = passes;
    }
    return best;
  }

  const Candidate& graph;
  const CandidateMaker& maker;
  DeviceResolvedMemSchema billed;
  MemoryBill lowest;
  std::int64_t rows = 1;
};

}  // namespace

MemoryBill with_streaming_of(const DeviceResolvedMemSchema& plan, MemoryBill bill) {
  const auto resident = [&](const Profile& profile) {
    return weight_bytes_of(plan, profile).resident();
  };
  const WeightBytes weights =
      weight_bytes_of(plan, *std::ranges::max_element(plan.profiles, {}, resident));
  bill.streamed_bytes = weights.streamed;
  bill.gathered_bytes = weights.gathered;
  bill.window_bytes =
      std::ranges::max_element(plan.profiles, {}, &Profile::window_bytes)->window_bytes;
  return bill;
}

absl::StatusOr<MemoryBill> lowest_bill(const Candidate& graph, const CandidateMaker& maker,
                                       MemoryBill bill) {
  MEMPLAN_ASSIGN_OR_RETURN(const LimitDivider divider, LimitDivider::of(graph, maker, bill));
  return divider.bill_for(divider.rows);
}

absl::StatusOr<FolderPlan> plan_streamed_folder(const Candidate& graph, const CandidateMaker& maker,
                                                const MemoryBill& bill,
                                                const CompileOptions& options,
                                                FusedGraph& streamed) {
  MEMPLAN_ASSIGN_OR_RETURN(const LimitDivider divider, LimitDivider::of(graph, maker, bill));
  const std::int64_t passes = divider.best_passes(*options.memory);
  MemoryBill lowest = divider.bill_for(passes);
  // Found ranges go far beyond the request, and the next one should not need a plan of its own.
  if (options.finds_ranges && !maker.source_model().focus.empty()) {
    const Bytes spare = *options.memory - lowest.total_bytes() - lowest.window_bytes;
    lowest.arena_bytes += std::clamp<Bytes>(
        spare / 4, 0, ArenaRoom::beside(bill, std::nullopt, maker.is_for_cuda()).efficient);
  }
  const Bytes unlisted =
      bill.weight_bytes - held_for_weights(graph.graph.plan);  // Such as the graph itself.
  const Bytes room = *options.memory - lowest.total_bytes() + lowest.held_weight_bytes() - unlisted;
  streamed = graph.graph;
  MEMPLAN_ASSIGN_OR_RETURN(streamed.plan, streamed_within(graph, maker, room));
  MEMPLAN_RETURN_IF_ERROR(verify_plan(streamed.model.source.path, streamed.plan));
  FolderPlan plan{{&streamed}, lowest.arena_bytes, divider.rows_at_once(passes)};
  plan.unmeasured_bytes = lowest.scratch_bytes - bill.scratch_bytes;
  if (options.finds_ranges)
    plan.open_ranges = {maker.source_model().has_state() ? kMaxBytes
                                                         : std::max<Bytes>(plan.arena_bytes, 1)};
  return plan;
}

}  // namespace memplan::compiling
