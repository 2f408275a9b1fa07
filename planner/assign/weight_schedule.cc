// Chooses which weights stay in memory, and packs the rest into a window.
//
// A run reads its weights in a cycle, so a fixed part stays, and the others are fetched by every
// run. Each byte of the window is one less that can stay. So the weights to stream are those that
// need the smallest window: they are sorted by the most that is live beside them, and the first few
// are taken that free enough. Of those, as many as there is room for stay after all, spread evenly,
// so that their kernels hide the others' fetching. A table that is only gathered from needs no
// window, and so goes first.
//
// Where there is room, the window is twice what must be live at once, so that one weight arrives
// while another is read. Each weight's life is lengthened towards the start as far as that allows,
// and the packer then places them as it does any tensors.
//
// Twelve weights of 8 MiB in a room of 56 get a window of 16. Five stay, and seven are streamed.
#include "planner/assign/weight_schedule.h"

#include <map>
#include <numeric>
#include <set>

#include <memplan/pack.h>

#include "planner/assign/live_bytes.h"
#include "planner/assign/streamable.h"
#include "schema/base/errors.h"
#include "schema/plan/arithmetic.h"
#include "schema/plan/streaming.h"

namespace memplan {
namespace {

using Names = std::set<std::string>;

constexpr int kMostTriesToPackAWindow = 6;
constexpr double kEffortForAWindow = 0.01;

Bytes padded_bytes(const ScheduledGraph& graph, const StreamedWeight& weight) {
  return round_up(graph.profile->tensors[weight.tensor].bytes, window_alignment(*graph.schema));
}

std::vector<StreamedWeight> chosen_in(const ScheduledGraph& graph, const Names& chosen) {
  std::vector<StreamedWeight> weights;
  std::ranges::copy_if(graph.streamable, std::back_inserter(weights),
                       [&](const StreamedWeight& own) {
                         return !own.is_gathered() && chosen.contains(graph.name_of(own));
                       });
  return weights;
}

LiveBytes live_bytes_of(const ScheduledGraph& graph, const std::vector<StreamedWeight>& weights) {
  LiveBytes live(std::ssize(graph.profile->order) + 1);
  for (const StreamedWeight& own : weights)
    live.add(own.first_step, own.last_step, padded_bytes(graph, own));
  return live;
}

// Gives the weights their steps and offsets, with no more than `most` live, or than must be.
absl::StatusOr<Bytes> pack_window(const ScheduledGraph& graph, Bytes most,
                                  std::vector<StreamedWeight>& weights) {
  LiveBytes live = live_bytes_of(graph, weights);
  std::vector<Buffer> buffers;
  std::int64_t earliest = 0;
  for (StreamedWeight& own : weights) {
    const Bytes bytes = padded_bytes(graph, own);
    while (earliest < own.first_step && live.peak(earliest, own.first_step - 1) + bytes > most)
      ++earliest;
    own.fetch_step = earliest;
    if (earliest < own.first_step) live.add(earliest, own.first_step - 1, bytes);
    buffers.push_back({earliest, own.last_step + 1, bytes, window_alignment(*graph.schema)});
  }
  MEMPLAN_ASSIGN_OR_RETURN(const Packing packing, pack(buffers, {.effort = kEffortForAWindow}));
  for (std::size_t i = 0; i < weights.size(); ++i) weights[i].offset = packing.offsets[i];
  return packing.height;
}

// A packing may have gaps, so it fetches less far ahead until it fits.
absl::Status schedule(const ScheduledGraph& graph, const Names& chosen, Bytes most) {
  std::vector<StreamedWeight> weights = chosen_in(graph, chosen);
  Bytes height = 0;
  for (int tries = kMostTriesToPackAWindow; tries >= 0; --tries) {
    MEMPLAN_ASSIGN_OR_RETURN(
        height,
        pack_window(graph, most / kMostTriesToPackAWindow * tries + most % kMostTriesToPackAWindow,
                    weights));
    if (height <= most) break;
  }
  Profile& profile = *graph.profile;
  profile.streamed.clear();
  std::ranges::copy_if(graph.streamable, std::back_inserter(profile.streamed),
                       &StreamedWeight::is_gathered);
  std::ranges::copy(weights, std::back_inserter(profile.streamed));
  profile.window_bytes = height;
  return absl::OkStatus();
}

void add_window_to_arena(const DeviceResolvedMemSchema& schema, Profile& profile) {
  for (Stage& stage : profile.stages) {
    Profile& own = stage.plan.profiles.front();
    add_window_to_arena(stage.plan, own);
    profile.window_bytes = std::max(profile.window_bytes, own.window_bytes);
  }
  if (profile.window_bytes == 0) return;
  profile.arena_bytes =
      round_up(profile.arena_bytes, window_alignment(schema)) + profile.window_bytes;
  profile.lower_bound_bytes += profile.window_bytes;
  profile.no_reuse_bytes += profile.window_bytes;
}

class WeightChooser {
 public:
  explicit WeightChooser(const std::vector<ScheduledGraph>& graphs) : graphs_(graphs) {
    Names all;
    for (const ScheduledGraph& graph : graphs) {
      for (const StreamedWeight& own : graph.streamable) {
        const bool is_new = all.insert(graph.name_of(own)).second;
        if (is_new && own.is_gathered()) gathered_bytes += graph.profile->tensors[own.tensor].bytes;
        if (is_new && !own.is_gathered())
          in_order_.push_back({graph.name_of(own), graph.profile->tensors[own.tensor].bytes});
      }
    }
    std::map<std::string, Cost> costs;
    for (const ScheduledGraph& graph : graphs) {
      const std::vector<StreamedWeight> weights = chosen_in(graph, all);
      LiveBytes live = live_bytes_of(graph, weights);
      for (const StreamedWeight& own : weights) {
        Cost& cost = costs[graph.name_of(own)];
        cost = std::max(cost, Cost{graph.is_repeated, live.peak(own.first_step, own.last_step),
                                   own.last_step > own.first_step});
      }
    }
    for (const Candidate& own : in_order_) by_cost_[costs[own.name]].push_back(own);
  }

  struct Choice {
    Names streamed;
    Bytes window_bytes = 0;
  };

  // Weights that come to `excess` more than their window. `gaps` is what packing them adds to it.
  Choice choose(Bytes excess, Bytes gaps) const {
    Choice taken;
    Choice best;
    Bytes taken_bytes = 0;
    double best_depth = 0;
    for (const auto& [cost, candidates] : by_cost_) {
      for (const auto& [name, bytes] : candidates) {
        taken.streamed.insert(name);
        taken_bytes += bytes;
      }
      const Bytes least = most_live(taken.streamed) + gaps;
      taken.window_bytes = std::min(2 * least, taken_bytes - excess);
      const double depth = static_cast<double>(taken.window_bytes) / static_cast<double>(least);
      if (depth < 1 || depth <= best_depth) continue;
      best_depth = depth;
      best = taken;
      keep_evenly(taken_bytes, taken_bytes - excess - taken.window_bytes, best.streamed);
    }
    return best_depth > 0 ? best : Choice{taken.streamed};
  }

  Bytes gathered_bytes = 0;

 private:
  struct Candidate {
    std::string name;
    Bytes bytes = 0;
  };
  // Whether a loop reads it, the most that is live with it, and whether it is read again.
  using Cost = std::tuple<bool, Bytes, bool>;

  Bytes most_live(const Names& chosen) const {
    Bytes most = 0;
    for (const ScheduledGraph& graph : graphs_)
      most = std::max(
          most,
          live_bytes_of(graph, chosen_in(graph, chosen)).peak(0, std::ssize(graph.profile->order)));
    return most;
  }

  // The first stays if it can, since nothing could hide its fetching.
  void keep_evenly(Bytes all_bytes, Bytes room, Names& streamed) const {
    const double share = static_cast<double>(room) / static_cast<double>(all_bytes);
    double due = 0;
    for (const bool is_even : {true, false}) {
      for (const auto& [name, bytes] : in_order_) {
        if (!streamed.contains(name)) continue;
        due += share * static_cast<double>(bytes);
        if (bytes > room || (is_even && due <= 0)) continue;
        streamed.erase(name);
        room -= bytes;
        due -= static_cast<double>(bytes);
      }
    }
  }

  const std::vector<ScheduledGraph>& graphs_;
  std::vector<Candidate> in_order_;  // Of their first reading.
  std::map<Cost, std::vector<Candidate>> by_cost_;
};

}  // namespace

absl::StatusOr<DeviceResolvedMemSchema> stream_weights(DeviceResolvedMemSchema plan, Bytes room,
                                                       const StreamingRules& rules) {
  const Bytes held = held_for_weights(plan);
  if (held <= room) return plan;
  const std::vector<ScheduledGraph> graphs = find_streamable(plan, rules);
  const WeightChooser chooser(graphs);
  const Bytes excess = held - chooser.gathered_bytes - std::max<Bytes>(room, 0);
  for (Bytes gaps = 0;;) {
    const WeightChooser::Choice choice =
        excess > 0 ? chooser.choose(excess, gaps) : WeightChooser::Choice();
    Bytes height = 0;
    for (const ScheduledGraph& graph : graphs) {
      MEMPLAN_RETURN_IF_ERROR(schedule(graph, choice.streamed, choice.window_bytes));
      height = std::max(height, graph.profile->window_bytes);
    }
    if (height <= choice.window_bytes || choice.window_bytes == 0) break;
    gaps += height - choice.window_bytes;
  }
  for (Profile& profile : plan.profiles) add_window_to_arena(plan, profile);
  return plan;
}

}  // namespace memplan
