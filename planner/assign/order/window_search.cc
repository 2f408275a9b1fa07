// Reorders the tasks in a window by dynamic programming.
//
// The live bytes after some tasks depend on their set, and not on their order. So a state is a set
// of tasks that have run, with the lowest peak on any way to it, and states are expanded by the
// size of their sets. After a and b in either order there is one state, {a, b}. Only the states
// with the fewest live bytes are kept of each size, and the result is exact if none had to go.

#include "planner/assign/order/window_search.h"

#include <tuple>

#include <absl/container/flat_hash_map.h>

#include "planner/assign/order/bit_rows.h"

namespace memplan::order {
namespace {

// Tasks are numbered from the window's start.
struct State {
  absl::InlinedVector<std::uint64_t, 4> words;  // The tasks done, then the tasks ready.
  Bytes live = 0;
  Bytes peak = 0;
  int count = 0;
  int trail = -1;

  Bits done() { return absl::MakeSpan(words).first(words.size() / 2); }
  Bits ready() { return absl::MakeSpan(words).last(words.size() / 2); }
};

class WindowSearch {
 public:
  WindowSearch(const TaskGraph& graph, const Timeline& timeline, Window window, std::int64_t& work)
      : timeline_(timeline), window_(window), size_(window.end - window.begin), work_(work) {
    restrict_to_window(graph);
  }

  WindowResult run(Bytes floor) {
    WindowResult result;
    State start{.live = timeline_.before[window_.begin], .peak = floor};
    start.words.resize(2 * words_for(size_));
    for (int task = 0; task < size_; ++task) {
      if (local_.tasks[task].predecessors.empty()) flip_bit(start.ready(), task);
    }
    std::vector<std::vector<State>> layers(size_ + 1);
    take_free_moves(start);
    layers[start.count].push_back(start);
    for (int count = 0; count < size_; ++count) {
      std::vector<State> layer = std::move(layers[count]);
      result.is_exact &= keep_best(layer);
      for (State& state : layer) {
        if (work_ <= 0) return {.is_exact = false};
        for_each_bit(state.ready(), [&](int task) {
          const Effect change = effect(state, task);
          if (state.live + change.during >= timeline_.peak) return;
          State next = state;
          apply(next, task, change);
          take_free_moves(next);
          work_ -= 4 + std::ssize(next.words) / 8;
          layers[next.count].push_back(std::move(next));
        });
      }
    }
    keep_best(layers[size_]);
    for (int step = layers[size_].empty() ? -1 : layers[size_][0].trail; step >= 0;
         step = trail_[step].first) {
      result.order.push_back(timeline_.order[window_.begin + trail_[step].second]);
    }
    std::ranges::reverse(result.order);
    return result;
  }

 private:
  // A copy of the window's tasks and blocks in which what is read after the window is pinned.
  void restrict_to_window(const TaskGraph& graph) {
    std::vector<int> position(graph.tasks.size());
    for (int i = 0; i < std::ssize(position); ++i) position[timeline_.order[i]] = i - window_.begin;
    work_ -= std::ssize(position) / 16 + 8L * size_;
    const auto inside = [&](const Ids& tasks) {
      Ids local;
      for (const int task : tasks) {
        if (position[task] >= 0 && position[task] < size_) local.push_back(position[task]);
      }
      return local;
    };
    absl::flat_hash_map<int, int> local_ids;
    const auto to_local = [&](int& id) {
      const auto [entry, is_new] = local_ids.try_emplace(id, local_.blocks.size());
      const Block& block = graph.blocks[id];
      id = entry->second;
      if (!is_new) return;
      const bool outlives =
          std::ranges::any_of(block.readers, [&](int reader) { return position[reader] >= size_; });
      local_.blocks.push_back({.size = block.size,
                               .is_pinned = block.is_pinned || outlives,
                               .readers = inside(block.readers)});
    };
    for (int i = window_.begin; i < window_.end; ++i) {
      Task& task = local_.tasks.emplace_back(graph.tasks[timeline_.order[i]]);
      task.predecessors = inside(task.predecessors);
      task.successors = inside(task.successors);
      std::ranges::for_each(task.reads, to_local);
      std::ranges::for_each(task.reusable, to_local);
    }
  }

  Effect effect(State& state, int task) {
    --work_;
    return effect_of(local_, local_.tasks[task], [&](int block) {
      const Ids& readers = local_.blocks[block].readers;
      return std::all_of(readers.rbegin(), readers.rend(), [&](int reader) {
        return reader == task || has_bit(state.done(), reader);
      });
    });
  }

  void apply(State& state, int task, const Effect& change) {
    --work_;
    state.peak = std::max(state.peak, state.live + change.during);
    state.live += change.after;
    ++state.count;
    trail_.emplace_back(state.trail, task);
    state.trail = static_cast<int>(trail_.size()) - 1;
    flip_bit(state.done(), task);
    flip_bit(state.ready(), task);
    for (const int later : local_.tasks[task].successors) {
      if (std::ranges::all_of(local_.tasks[later].predecessors,
                              [&](int earlier) { return has_bit(state.done(), earlier); }))
        flip_bit(state.ready(), later);
    }
  }

  // A task that frees as much as it keeps, under the peak so far, never hurts by running now.
  void take_free_moves(State& state) {
    for (int before = -1; before != state.count;) {
      before = state.count;
      for_each_bit(state.ready(), [&](int task) {
        const Effect change = effect(state, task);
        if (change.after <= 0 && state.live + change.during <= state.peak)
          apply(state, task, change);
      });
    }
  }

  // Returns false if a distinct set had to go.
  bool keep_best(std::vector<State>& layer) const {
    std::ranges::sort(layer, [](const State& a, const State& b) {
      return std::tie(a.live, a.words, a.peak, a.trail) <
             std::tie(b.live, b.words, b.peak, b.trail);
    });
    layer.erase(std::ranges::unique(layer, {}, &State::words).begin(), layer.end());
    if (layer.size() <= window_.beam_width) return true;
    layer.resize(window_.beam_width);
    return false;
  }

  const Timeline& timeline_;
  Window window_;
  int size_;
  std::int64_t& work_;
  TaskGraph local_;
  std::vector<std::pair<int, int>> trail_;  // The previous entry, and a task.
};

}  // namespace

WindowResult search_window(const TaskGraph& graph, const Timeline& timeline, Window window,
                           Bytes floor, std::int64_t& work) {
  return WindowSearch(graph, timeline, window, work).run(floor);
}

}  // namespace memplan::order
