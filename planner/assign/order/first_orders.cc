// Quick orders to start the search from: the file's own, and depth-first orders that take a task's
// prerequisites by several ranks. Each is also tried with the tasks that free memory moved up.

#include "planner/assign/order/first_orders.h"

#include <numeric>

namespace memplan::order {
namespace {

// Computes what each sink needs just before it is needed, taking prerequisites by falling `rank`.
std::vector<int> depth_first(const TaskGraph& graph, const std::vector<Bytes>& rank) {
  std::vector<int> order;
  std::vector<bool> is_entered(graph.tasks.size());
  std::vector<std::pair<int, bool>> stack;  // A task, and whether its prerequisites are done.
  const auto push = [&](Ids tasks) {
    std::ranges::sort(tasks, {}, [&](int task) { return std::pair(rank[task], -task); });
    for (const int task : tasks) stack.emplace_back(task, false);
  };
  Ids sinks;
  for (int task = 0; task < std::ssize(graph.tasks); ++task) {
    if (graph.tasks[task].successors.empty()) sinks.push_back(task);
  }
  push(sinks);
  while (!stack.empty()) {
    const auto [task, is_ready] = stack.back();
    stack.pop_back();
    if (is_ready) order.push_back(task);
    if (is_entered[task]) continue;
    is_entered[task] = true;
    stack.emplace_back(task, true);
    push(graph.tasks[task].predecessors);
  }
  return order;
}

// Moves each task up to the first point at which it frees as much as it keeps, unless it would set
// a new peak there.
class EarlyFreer {
 public:
  EarlyFreer(const TaskGraph& graph, Bytes limit)
      : graph_(graph),
        limit_(limit),
        live_(graph.initial_bytes),
        waiting_(graph.tasks.size()),
        unread_(graph.blocks.size()) {
    for (std::size_t task = 0; task < waiting_.size(); ++task)
      waiting_[task] = static_cast<int>(graph.tasks[task].predecessors.size());
    for (std::size_t block = 0; block < unread_.size(); ++block)
      unread_[block] = static_cast<int>(graph.blocks[block].readers.size());
  }

  std::vector<int> reorder(const std::vector<int>& order) {
    for (const int next : order) {
      if (waiting_[next] == 0) run(next);
      while (!candidates_.empty()) {
        const int task = candidates_.back();
        candidates_.pop_back();
        if (waiting_[task] != 0) continue;
        if (const Effect change = effect(task);
            change.after <= 0 && live_ + change.during <= limit_)
          run(task);
      }
    }
    return std::move(result_);
  }

 private:
  Effect effect(int task) const {
    return effect_of(graph_, graph_.tasks[task], [&](int block) { return unread_[block] == 1; });
  }

  void run(int task) {
    live_ += effect(task).after;
    waiting_[task] = -1;
    result_.push_back(task);
    for (const int block : graph_.tasks[task].reads) {
      const Ids& readers = graph_.blocks[block].readers;
      if (--unread_[block] == 1)
        candidates_.insert(candidates_.end(), readers.begin(), readers.end());
    }
    for (const int later : graph_.tasks[task].successors) {
      if (--waiting_[later] == 0) candidates_.push_back(later);
    }
  }

  const TaskGraph& graph_;
  Bytes limit_;
  Bytes live_;
  std::vector<int> waiting_;  // Prerequisites not yet run; -1 once the task has run.
  std::vector<int> unread_;
  std::vector<int> candidates_;
  std::vector<int> result_;
};

}  // namespace

Timeline best_first_order(const TaskGraph& graph) {
  const std::size_t count = graph.tasks.size();
  std::vector<int> file_order(count);
  std::iota(file_order.begin(), file_order.end(), 0);
  Timeline best = simulate(graph, file_order);
  const auto consider = [&](std::vector<int> order) {
    Timeline plain = simulate(graph, std::move(order));
    Timeline eager = simulate(graph, EarlyFreer(graph, plain.peak).reorder(plain.order));
    Timeline& better = eager.peak < plain.peak ? eager : plain;
    if (better.peak < best.peak) best = std::move(better);
  };
  consider(file_order);

  // Sethi and Ullman's rule: first the operand whose making needs most beyond what it leaves.
  std::vector<Bytes> need(count);
  std::vector<Bytes> transient(count);
  std::vector<Bytes> depth(count);
  for (std::size_t index = 0; index < count; ++index) {
    const Task& task = graph.tasks[index];
    need[index] = task.written;
    for (const int block : task.reads) need[index] += graph.blocks[block].size;
    for (const int earlier : task.predecessors) {
      need[index] = std::max(need[index], need[earlier]);
      depth[index] = std::max(depth[index], depth[earlier] + 1);
    }
    transient[index] = need[index] - task.kept;
  }
  consider(depth_first(graph, transient));
  consider(depth_first(graph, depth));
  consider(depth_first(graph, std::vector<Bytes>(count)));
  consider(depth_first(graph, {file_order.begin(), file_order.end()}));
  return best;
}

}  // namespace memplan::order
