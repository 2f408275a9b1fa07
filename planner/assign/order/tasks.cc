#include "planner/assign/order/tasks.h"

namespace memplan::order {
namespace {

void sort_unique(Ids& ids) {
  std::ranges::sort(ids);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
}

class TaskBuilder {
 public:
  TaskBuilder(const Workload& workload, const Roles& roles)
      : graph_(workload.graph),
        roles_(roles),
        block_of_(graph_.tensors.size(), -1),
        task_of_(graph_.nodes.size(), -1) {}

  TaskGraph build(bool free_concat) {
    for (const GraphInput& input : graph_.inputs) {
      if (roles_.in_arena(input.tensor))
        result_.initial_bytes += result_.blocks[add_block(input.tensor, -1)].size;
    }
    for (const NodeId id : graph_.file_order) add_task(id, free_concat);
    for (Task& task : result_.tasks) {
      for (const int index : task.writes) {
        const Block& block = result_.blocks[index];
        task.written += block.size;
        if (block.is_pinned || !block.readers.empty()) task.kept += block.size;
      }
    }
    return std::move(result_);
  }

 private:
  int add_block(TensorId value, int writer) {
    result_.blocks.push_back({.size = roles_.tensors[value].padded_bytes,
                              .is_pinned = roles_.tensors[value].is_pinned,
                              .writer = writer});
    block_of_[value] = static_cast<int>(result_.blocks.size()) - 1;
    return block_of_[value];
  }

  int block_of(TensorId tensor) const { return block_of_[roles_.tensors[tensor].value]; }

  void add_task(NodeId id, bool free_concat) {
    const Node& node = graph_.nodes[id];
    const NodeRole& role = roles_.nodes[id];
    const int index = static_cast<int>(result_.tasks.size());
    Task task{.node = id, .written = role.padded_workspace};
    node.for_each_read([&](TensorId tensor) {
      const NodeId producer = graph_.producers[tensor];
      if (producer != kNoNode && task_of_[producer] >= 0)
        task.predecessors.push_back(task_of_[producer]);
      if (roles_.in_arena(tensor)) task.reads.push_back(block_of(tensor));
    });
    node.for_each_output([&](TensorId tensor) {
      if (roles_.is_arena_value(tensor)) task.writes.push_back(add_block(tensor, index));
    });
    // Random draws and unknown operators may have effects that no edge shows.
    if (!node.is_deterministic) {
      if (last_with_effects_ >= 0) task.predecessors.push_back(last_with_effects_);
      last_with_effects_ = index;
    } else if (task.predecessors.empty() && task.reads.empty() && task.writes.empty() &&
               task.written == 0) {
      return;
    }
    sort_unique(task.predecessors);
    sort_unique(task.reads);
    for (const int earlier : task.predecessors) result_.tasks[earlier].successors.push_back(index);
    for (const int block : task.reads) result_.blocks[block].readers.push_back(index);
    for (const TensorId input : role.overwritable) task.reusable.push_back(block_of(input));
    for (const Part& part : role.parts) {
      result_.blocks[block_of(part.value)].may_be_part = true;
      if (free_concat && joins_parts(node)) task.reusable.push_back(block_of(part.value));
    }
    if (!task.reusable.empty()) task.reuse_limit = result_.blocks[task.writes[0]].size;
    task_of_[id] = index;
    result_.tasks.push_back(std::move(task));
  }

  const Graph& graph_;
  const Roles& roles_;
  std::vector<int> block_of_;
  std::vector<int> task_of_;
  int last_with_effects_ = -1;
  TaskGraph result_;
};

}  // namespace

TaskGraph make_tasks(const Workload& workload, const Roles& roles, bool free_concat) {
  return TaskBuilder(workload, roles).build(free_concat);
}

Timeline simulate(const TaskGraph& graph, std::vector<int> order) {
  Timeline timeline{.order = std::move(order), .peak = graph.initial_bytes};
  std::vector<std::size_t> reads_done(graph.blocks.size());
  Bytes live = graph.initial_bytes;
  for (const int task : timeline.order) {
    const Effect effect = effect_of(graph, graph.tasks[task], [&](int block) {
      return ++reads_done[block] == graph.blocks[block].readers.size();
    });
    timeline.before.push_back(live);
    timeline.during.push_back(live + effect.during);
    timeline.peak = std::max(timeline.peak, live + effect.during);
    live += effect.after;
  }
  return timeline;
}

}  // namespace memplan::order
