// Finds an order of the nodes with a low peak of live bytes.
//
// It starts from the best of a few depth-first orders. Then it takes a window of steps around the
// peak, and has the tasks in it reordered. After a gain it starts over at the new peak, and after
// none it tries a larger window or a wider beam. The order is optimal if it meets the lower bound,
// or if an exact search covered all the steps between two points at which every order splits.
//
// Where two branches each make 8 bytes and reduce them to 1, running one branch after the other
// peaks at 10, and running them side by side at 17.

#include "planner/assign/order/schedule.h"

#include <array>

#include "planner/assign/order/first_orders.h"
#include "planner/assign/order/window_search.h"

namespace memplan::order {
namespace {

struct Attempt {
  int tasks;
  std::size_t beam_width;
};

// Cheap ones first; after each gain the list starts over at the new peak.
constexpr std::array<Attempt, 7> kAttempts = {
    {{24, 16}, {96, 8}, {384, 8}, {96, 128}, {1536, 8}, {384, 128}, {48, 100'000}}};

// Positions that every order splits at: all tasks before are ancestors of all tasks from there on.
// That holds where the earlier part has one last task and every later task waits for it or after
// it.
std::vector<int> cut_points(const TaskGraph& graph) {
  const int count = static_cast<int>(graph.tasks.size());
  std::vector<int> earliest_wait(count + 1, count);
  for (int task = count; task-- > 0;) {
    const Ids& earlier = graph.tasks[task].predecessors;
    earliest_wait[task] = std::min(earliest_wait[task + 1], earlier.empty() ? -1 : earlier.back());
  }
  std::vector<int> cuts = {0};
  int latest_first_use = 0;
  for (int task = 0; task + 1 < count; ++task) {
    if (latest_first_use <= task && earliest_wait[task + 1] >= task) cuts.push_back(task + 1);
    const Ids& later = graph.tasks[task].successors;
    latest_first_use = std::max(latest_first_use, later.empty() ? count : later.front());
  }
  cuts.push_back(count);
  return cuts;
}

// Returns whether the timeline was proved optimal.
bool improve(const TaskGraph& graph, Timeline& timeline, Bytes bound, std::int64_t work) {
  const std::vector<int> cuts = cut_points(graph);
  for (std::size_t attempt = 0; timeline.peak > bound && attempt < kAttempts.size() && work > 0;) {
    const int peak = static_cast<int>(std::ranges::find(timeline.during, timeline.peak) -
                                      timeline.during.begin());
    const auto next_cut = std::ranges::upper_bound(cuts, peak);
    const int segment_begin = *std::prev(next_cut);
    const int segment_end = *next_cut;
    const auto [size, beam_width] = kAttempts[attempt];
    ++attempt;
    const int begin = std::max(segment_begin, std::min(peak - size / 2, segment_end - size));
    const Window window{begin, std::min(begin + size, segment_end), beam_width};
    const WindowResult result = search_window(graph, timeline, window, bound, work);
    if (!result.order.empty()) {
      std::ranges::copy(result.order, timeline.order.begin() + window.begin);
      timeline = simulate(graph, std::move(timeline.order));
      work -= std::ssize(graph.tasks);
      attempt = 0;
    } else if (result.is_exact && window.begin == segment_begin && window.end == segment_end) {
      return true;
    }
  }
  return timeline.peak <= bound;
}

// Nodes that are not tasks depend only on each other and cost nothing. Each goes just before its
// first reader, as exporters place constants.
std::vector<NodeId> with_other_nodes(const Graph& graph, const TaskGraph& tasks,
                                     const std::vector<int>& order) {
  if (std::ranges::is_sorted(order)) return graph.file_order;
  std::vector<std::size_t> due(graph.nodes.size(), order.size());
  for (std::size_t step = 0; step < order.size(); ++step) due[tasks.tasks[order[step]].node] = step;
  for (auto node = graph.file_order.rbegin(); node != graph.file_order.rend(); ++node) {
    graph.nodes[*node].for_each_read([&](TensorId tensor) {
      const NodeId producer = graph.producers[tensor];
      if (producer != kNoNode) due[producer] = std::min(due[producer], due[*node]);
    });
  }
  std::vector<NodeId> nodes = graph.file_order;
  std::ranges::stable_sort(nodes, {}, [&](NodeId node) { return due[node]; });
  return nodes;
}

}  // namespace

Schedule schedule(const Graph& graph, const TaskGraph& tasks, Bytes bound, std::int64_t work) {
  Timeline timeline = best_first_order(tasks);
  const bool is_optimal = improve(tasks, timeline, std::max(bound, tasks.initial_bytes), work);
  return {with_other_nodes(graph, tasks, timeline.order), is_optimal};
}

}  // namespace memplan::order
