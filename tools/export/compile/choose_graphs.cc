// If a model's rows are independent, the arena need hold only as many as keep the kernels
// efficient. If even one row is large, the model is also split within the row, and that graph is
// kept if it is measured to save memory. Under a limit, it is split further until a row fits.

#include "tools/export/compile/choose_graphs.h"

#include <memplan/resolve.h>

#include "schema/base/errors.h"
#include "schema/plan/arithmetic.h"
#include "schema/plan/choose_profile.h"
#include "schema/plan/stages.h"

namespace memplan::compiling {
namespace {

using Splitting = Graphs::Splitting;

// Unless memory is short, a row is split only if it takes this many times the efficient arena, and
// only for a gain.
constexpr Bytes kLargeRow = 3;
constexpr Bytes kLargeStage = 6;  // Its pieces serve sizes from there to far above.
constexpr double kMostCostOfASplit = 0.85;
constexpr int kMostAims = 3;
constexpr double kMarginOfAnAim = 0.9;
constexpr double kStepBack = 1.5;
// With found ranges, compiling again for a larger row is worth its time only from this many times
// the efficient arena, and this many times the row that the model was compiled for.
constexpr Bytes kRowWorthCompiling = 8;
constexpr Bytes kGrowthWorthCompiling = 3;

// A state belongs to one plan.
bool can_hold_two_graphs(const CandidateMaker& maker) { return !maker.source_model().has_state(); }

bool may_split_row(const Graphs& graphs, const CandidateMaker& maker) {
  return graphs.splitting == Splitting::kOpen && maker.source_model().rewriting == Rewriting::kAny;
}

std::optional<Candidate> try_pieces(Graphs& graphs, CandidateMaker& maker,
                                    std::optional<Bytes> budget) {
  absl::StatusOr<std::optional<Candidate>> found = maker.in_pieces(budget);
  if (found.ok()) return *std::move(found);
  graphs.warnings.push_back(absl::StrCat("the model is not split: ", found.status().message()));
  graphs.splitting = Splitting::kEnded;
  return std::nullopt;
}

// Whether any request would run on that graph, if the arena has so many bytes.
absl::StatusOr<bool> is_of_use(const Candidate& whole, const SourceModel& source_model,
                               Bytes arena_bytes) {
  MEMPLAN_ASSIGN_OR_RETURN(const Resolver resolver, Resolver::create(whole.graph.plan));
  for (std::size_t profile = 0; profile < source_model.plan.profiles.size(); ++profile) {
    const auto has_no_row = [&](const DimRange& dim) {
      return dim.name == source_model.rows.dim && dim.min == 0;
    };
    if (std::ranges::any_of(source_model.plan.profiles[profile].dims, has_no_row)) return true;
    MEMPLAN_ASSIGN_OR_RETURN(const running::Corners corners, source_model.corners(profile, 1));
    const auto smallest =
        resolver.resolve(sizes_at(corners.bottom.value_or(corners.top), source_model.plan));
    if (!smallest.ok() || smallest->arena_bytes() <= arena_bytes) return true;
  }
  return false;
}

Bytes most_row_bytes(const Graphs& graphs, const CandidateMaker& maker, const ArenaRoom& room,
                     Bytes arena_bytes, const CompileOptions& options) {
  const SourceModel& source_model = maker.source_model();
  if (options.memory && !source_model.has_state()) return std::max(arena_bytes, room.most);
  if (!can_hold_two_graphs(maker) || source_model.rewriting != Rewriting::kAny ||
      graphs.stages_in_pieces)
    return kMaxBytes;
  return std::max(kRowWorthCompiling * room.efficient, kGrowthWorthCompiling * arena_bytes);
}

absl::StatusOr<FolderPlan> size_arena(const Graphs& graphs, const CandidateMaker& maker,
                                      Bytes wanted) {
  const Candidate& whole = graphs.for_small_rows();
  const Bytes row_bytes = graphs.for_large_rows().row_bytes;
  const Bytes all_rows = largest_profile(whole.graph.plan).arena_bytes;
  const bool has_focus = !maker.source_model().focus.empty();
  const Bytes at_focus = std::max(row_bytes, std::min(all_rows, wanted));
  if (!graphs.row_in_pieces) {
    const Bytes one_row = std::max<Bytes>(row_bytes, 1);
    const Bytes in_ranges =
        all_rows <= wanted ? all_rows : std::max(row_bytes, wanted / one_row * row_bytes);
    const Bytes bytes = has_focus ? at_focus : in_ranges;
    return FolderPlan{{&whole.graph}, bytes, std::max<std::int64_t>(bytes / one_row, 1)};
  }
  const FusedGraph* pieces = &graphs.row_in_pieces->graph;
  if (!can_hold_two_graphs(maker)) return FolderPlan{{pieces}, has_focus ? at_focus : row_bytes};
  if (has_focus) return FolderPlan{{&whole.graph, pieces}, at_focus};
  const Bytes bytes = std::max(row_bytes, wanted);
  MEMPLAN_ASSIGN_OR_RETURN(const bool keeps_whole, is_of_use(whole, maker.source_model(), bytes));
  return keeps_whole ? FolderPlan{{&whole.graph, pieces}, bytes} : FolderPlan{{pieces}, row_bytes};
}

// As many as a Session will use for the request that the bill is for.
int count_lanes(const Graphs& graphs, const CandidateMaker& maker, const ArenaRoom& room) {
  const int threads = maker.provider().threads;
  const Candidate& graph = graphs.for_large_rows();
  const bool suits = !maker.is_for_cuda() && maker.source_model().billed_rows() >= threads &&
                     graph.graph.plan.profiles.front().stages.empty() &&
                     graph.row_bytes <= room.of_one_lane(threads).most;
  return suits ? threads : 1;
}

}  // namespace

// Such a stage is the peak, so a second graph that is split elsewhere would gain nothing.
Graphs split_large_stages(Graphs graphs, CandidateMaker& maker, const ArenaRoom& room) {
  if (!maker.source_model().may_split_stages() ||
      !has_data_dims(graphs.whole.graph.plan.profiles.front()))
    return graphs;
  auto found = maker.with_stages_in_pieces(kLargeStage * room.efficient, graphs.warnings);
  if (!found.ok())
    graphs.warnings.push_back(
        absl::StrCat("the later stages are not split: ", found.status().message()));
  if (!found.ok() || !*found) return graphs;
  // The If may have stayed whole. Otherwise each branch decides the sizes that the stage did.
  const auto unplanned = [](const DeviceResolvedMemSchema& plan) {
    return count_unplanned_tensors(plan, plan.profiles.front());
  };
  if (unplanned((*found)->graph.plan) > 2 * unplanned(graphs.whole.graph.plan)) return graphs;
  graphs.stages_in_pieces = *std::move(found);
  graphs.splitting = Splitting::kEnded;
  return graphs;
}

// With one graph, small requests would pay for the pieces too.
Graphs split_large_row(Graphs graphs, CandidateMaker& maker, const ArenaRoom& room) {
  const bool is_large =
      graphs.whole.row_bytes + graphs.whole.unplanned_bytes > kLargeRow * room.efficient;
  if (!is_large || !may_split_row(graphs, maker) || !can_hold_two_graphs(maker)) return graphs;
  std::optional<Candidate> found = try_pieces(graphs, maker, std::nullopt);
  if (found && static_cast<double>(found->cost()) <=
                   kMostCostOfASplit * static_cast<double>(graphs.whole.cost()))
    graphs.row_in_pieces = std::move(found);
  return graphs;
}

Graphs split_to_fit(Graphs graphs, CandidateMaker& maker, const ArenaRoom& room,
                    bool is_within_reach, absl::FunctionRef<Bytes(const Candidate&)> beside_arena) {
  const auto needs_more = [&] {
    const Candidate& graph = graphs.for_large_rows();
    return may_split_row(graphs, maker) && graph.row_bytes + beside_arena(graph) > room.most;
  };
  const auto keep_if_cheaper = [&](std::optional<Candidate> found) {
    const auto cost = [&](const Candidate& graph) { return graph.cost() + beside_arena(graph); };
    if (found && cost(*found) < cost(graphs.for_large_rows()))
      graphs.row_in_pieces = std::move(found);
  };
  // The splitter sees the graph before it is fused, and without its scratch, so it may miss. If
  // only what is beside the arena does not fit, it has split too much.
  Bytes aim = room.most;
  for (int aims = 0; aims < kMostAims && aim > 0 && needs_more(); ++aims) {
    std::optional<Candidate> found = try_pieces(graphs, maker, aim);
    const Bytes reached = found ? found->row_bytes : graphs.whole.row_bytes;
    keep_if_cheaper(std::move(found));
    const double share = static_cast<double>(room.most) / static_cast<double>(reached);
    aim = static_cast<Bytes>(static_cast<double>(aim) *
                             (share < 1 ? kMarginOfAnAim * share : kStepBack));
  }
  // An aim that is out of reach can give pieces that cost more than they save. The refusal should
  // still tell how low the bill can go.
  if (is_within_reach && !graphs.row_in_pieces && needs_more())
    keep_if_cheaper(try_pieces(graphs, maker, std::nullopt));
  return graphs;
}

Graphs drop_pieces(Graphs graphs, const absl::Status& difference) {
  graphs.warnings.push_back(
      absl::StrCat("the model is not split, since in pieces: ", difference.message()));
  return {.whole = std::move(graphs.whole),
          .splitting = Splitting::kEnded,
          .warnings = std::move(graphs.warnings)};
}

absl::StatusOr<FolderPlan> plan_folder(const Graphs& graphs, const CandidateMaker& maker,
                                       const ArenaRoom& room, const CompileOptions& options) {
  const int lanes = count_lanes(graphs, maker, room);
  Bytes wanted = room.of_one_lane(lanes).wanted;
  if (lanes > 1 && !options.finds_ranges) {
    const std::int64_t rows = round_up(maker.source_model().billed_rows(), lanes) / lanes;
    wanted = std::min(wanted, rows * graphs.for_small_rows().row_bytes);
  }
  MEMPLAN_ASSIGN_OR_RETURN(FolderPlan plan, size_arena(graphs, maker, wanted));
  plan.lanes = lanes;
  if (options.finds_ranges)
    plan.open_ranges = {most_row_bytes(graphs, maker, room, plan.arena_bytes, options)};
  return plan;
}

}  // namespace memplan::compiling
