// Turns the scratch that kernels are seen to take into workspaces that the planner can pack.
//
// The graph runs at its largest size, and once more for each dim, with that dim halved. How much a
// node's scratch shrinks gives the power of that dim. A node that takes 4 MiB at seq=512, and 1 MiB
// at seq=256, gets the workspace 16*seq*seq.
//
// Where the largest size is too costly, all of that is done at a cheap one, and scaled up.
//
// Nothing unsafe follows from a wrong guess. A workspace is only a gap among the live tensors, and
// scratch that finds no gap comes from the pool.

#include "tools/export/compile/scratch.h"

#include <cmath>

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>

#include "schema/base/errors.h"
#include "tools/export/compile/cheap_point.h"

namespace memplan::compiling {
namespace {

constexpr Bytes kLeastScratchToPlan = Bytes{64} << 10;
constexpr double kMostExtrapolation = 8;  // Found ranges go far beyond where it is measured.
constexpr double kRoomOfACache = 1.0625;  // Its scores are as long as it is, with its spare tokens.
constexpr std::int64_t kDenominator = 1 << 16;

absl::StatusOr<session::ScratchUse> run_once(const session::ScratchMeter& meter,
                                             const SourceModel& source_model,
                                             const DimPoint& point) {
  MEMPLAN_ASSIGN_OR_RETURN(const Sample sample, source_model.made_up_sample(point));
  session::ScratchUse use;
  MEMPLAN_RETURN_IF_ERROR(source_model.watchdog->watch([&](const WaitLimit& limit) -> absl::Status {
    MEMPLAN_ASSIGN_OR_RETURN(use, meter(sample.inputs, limit));
    return absl::OkStatus();
  }));
  return use;
}

// A run with one dim at another size than at the top.
struct Neighbour {
  std::string dim;
  double top = 0;
  double size = 0;
  std::vector<Bytes> by_node;
};

bool can_stand_in_expression(const std::string& dim) {
  return !absl::ascii_isdigit(dim.front()) &&
         std::ranges::all_of(dim, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

// Attention's scores go with past + seq, and so are not gone when the past is.
double offset_for_cache(const Neighbour& neighbour, double change) {
  const double offset = (change * neighbour.top - neighbour.size) / (1 - change);
  return std::ceil(std::clamp(offset, 0.0, neighbour.top));
}

std::optional<std::string> workspace_of(NodeId node, Bytes at_top,
                                        const std::vector<Neighbour>& neighbours,
                                        const SourceModel& source_model) {
  auto coefficient =
      static_cast<double>(at_top * kDenominator) * (source_model.has_state() ? kRoomOfACache : 1);
  std::string factors;
  for (const Neighbour& neighbour : neighbours) {
    const auto& [dim, top, size, by_node] = neighbour;
    const double change =
        static_cast<double>(std::max<Bytes>(by_node[node], 1)) / static_cast<double>(at_top);
    const auto power =
        std::clamp<std::int64_t>(std::llround(std::log(change) / std::log(size / top)), 0, 2);
    if (power > 0 && !can_stand_in_expression(dim)) return std::nullopt;
    const double offset =
        source_model.has_state() && power == 1 ? offset_for_cache(neighbour, change) : 0;
    std::string factor =
        source_model.focus.empty()
            ? dim
            : absl::StrCat("min(", dim, ",", std::llround(kMostExtrapolation * top), ")");
    if (offset > 0) factor = absl::StrCat("(", factor, "+", std::llround(offset), ")");
    for (int i = 0; i < power; ++i) {
      absl::StrAppend(&factors, "*", factor);
      coefficient /= top + offset;
    }
  }
  return absl::StrCat("ceiling(", std::llround(std::ceil(coefficient)), factors, "/", kDenominator,
                      ")");
}

std::vector<Neighbour> run_neighbours(const session::ScratchMeter& meter,
                                      const SourceModel& source_model, const DimPoint& top) {
  std::vector<Neighbour> neighbours;
  for (const auto& [name, size] : sizes_at(top, source_model.plan)) {
    DimValues values = top.values;
    const std::int64_t other = size == 1 ? 2 : size / 2;
    values[name] = other;
    const std::optional<DimPoint> point = size > 0 ? source_model.point_at(values) : std::nullopt;
    if (!point) continue;
    absl::StatusOr<session::ScratchUse> run = run_once(meter, source_model, *point);
    if (run.ok())
      neighbours.push_back({std::string(name), static_cast<double>(size),
                            static_cast<double>(other), std::move(run->by_node)});
  }
  return neighbours;
}

// Makes what was seen at a cheap point, and near it, into what would have been at `top`.
void scale_up(const CheapPoint& cheap, const DimPoint& top,
              const absl::StatusOr<session::ScratchUse>& further, session::ScratchUse& use,
              std::vector<Neighbour>& neighbours) {
  constexpr double kHighestDegree = 3;
  const auto growth = [&](Bytes at_cheap, Bytes at_further) {
    if (!further.ok()) return 1 / cheap.share;
    const double change = static_cast<double>(at_cheap + 1) / static_cast<double>(at_further + 1);
    const double degree =
        std::round(std::log(change) / std::log(cheap.further_factor / cheap.factor));
    return std::pow(cheap.factor, at_further == 0 ? 0 : std::clamp(degree, 0.0, kHighestDegree));
  };
  const auto scale = [](Bytes& bytes, double by) {
    bytes = std::llround(static_cast<double>(bytes) * by);
  };
  scale(use.other_bytes, growth(use.other_bytes, further.ok() ? further->other_bytes : 0));
  for (std::size_t node = 0; node < use.by_node.size(); ++node) {
    const double own = growth(use.by_node[node], further.ok() ? further->by_node[node] : 0);
    scale(use.by_node[node], own);
    for (Neighbour& neighbour : neighbours) scale(neighbour.by_node[node], own);
  }
  for (Neighbour& neighbour : neighbours) {
    const auto size = static_cast<double>(top.values.at(neighbour.dim));
    neighbour.size *= size / std::exchange(neighbour.top, size);
  }
}

}  // namespace

absl::StatusOr<MeasuredScratch> measure_scratch(const FusedGraph& graph,
                                                const SourceModel& source_model,
                                                const DimPoint& top, const StockOptions& stock) {
  const Spill spill(stock.spill_folder);
  MEMPLAN_ASSIGN_OR_RETURN(
      const session::ScratchMeter meter,
      session::open_scratch_meter(graph.model.source.path, graph.plan, stock.provider));
  std::vector<DimPoint> points = source_model.points_beside(top);
  points.insert(points.begin(), top);
  CheapPoint cheap;
  absl::StatusOr<session::ScratchUse> run;
  const auto measured_for = std::ranges::find_if(points, [&](const DimPoint& point) {
    cheap = cheap_point(source_model, graph.plan, point);
    run = run_once(meter, source_model, cheap.point);
    return run.ok();
  });
  if (!run.ok()) return MeasuredScratch();
  const auto is_worth_planning = [&](Bytes bytes) {
    return static_cast<double>(bytes) >= kLeastScratchToPlan * cheap.share;
  };
  std::vector<Neighbour> neighbours;
  if (std::ranges::any_of(run->by_node, is_worth_planning))
    neighbours = run_neighbours(meter, source_model, cheap.point);
  if (cheap.factor > 1) {
    const auto further =
        cheap.further ? run_once(meter, source_model, *cheap.further) : absl::NotFoundError("");
    scale_up(cheap, *measured_for, further, *run, neighbours);
  }

  MeasuredScratch measured{.unplanned_bytes = run->other_bytes};
  std::vector<std::string> entries;
  Bytes left_out = 0;
  for (NodeId node = 0; node < std::ssize(run->by_node); ++node) {
    const Bytes bytes = run->by_node[node];
    if (bytes < kLeastScratchToPlan) continue;
    if (const std::optional<std::string> workspace =
            workspace_of(node, bytes, neighbours, source_model)) {
      entries.push_back(
          absl::StrCat("\"#", node, R"(": {"workspace_bytes": ")", *workspace, "\"}"));
    } else {
      left_out = std::max(left_out, bytes);
    }
  }
  measured.unplanned_bytes += left_out;
  if (!entries.empty())
    measured.engine_json = R"({"nodes": {)" + absl::StrJoin(entries, ", ") + "}}";
  return measured;
}

}  // namespace memplan::compiling
