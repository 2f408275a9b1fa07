#pragma once

#include <algorithm>
#include <vector>

#include <absl/container/inlined_vector.h>

#include "planner/assign/roles.h"

namespace memplan::order {

using Ids = absl::InlinedVector<int, 4>;

// A value in the arena.
struct Block {
  Bytes size = 0;
  bool is_pinned = false;
  bool may_be_part = false;  // Of another block, so it need not cost anything.
  int writer = -1;           // -1 for a graph input.
  Ids readers;
};

struct Task {
  NodeId node = 0;
  Ids predecessors;
  Ids successors;
  Ids reads;
  Ids writes;
  Ids reusable;  // Blocks whose bytes the first output takes over if they die here.
  Bytes reuse_limit = 0;
  Bytes written = 0;  // By all outputs and the workspace.
  Bytes kept = 0;     // The part of `written` that outlives the task.
};

// Scheduling, stripped to what decides the peak. Tasks are numbered in file order. Nodes that
// touch no block and wait for nothing, such as constants, are left out.
struct TaskGraph {
  std::vector<Task> tasks;
  std::vector<Block> blocks;
  Bytes initial_bytes = 0;
};

// With `free_concat`, a Concat is assumed to get its dying inputs in place at no cost.
TaskGraph make_tasks(const Workload& workload, const Roles& roles, bool free_concat);

struct Effect {
  Bytes during = 0;  // Bytes added to the live ones while the task runs.
  Bytes after = 0;   // The lasting change.
};

// `dies(block)` says whether `task` is the last to read that block.
template <typename Dies>
Effect effect_of(const TaskGraph& graph, const Task& task, const Dies& dies) {
  Bytes freed = 0;
  Bytes reused = 0;
  for (const int block : task.reads) {
    if (graph.blocks[block].is_pinned || !dies(block)) continue;
    freed += graph.blocks[block].size;
    if (std::ranges::find(task.reusable, block) != task.reusable.end())
      reused += graph.blocks[block].size;
  }
  return {task.written - std::min(reused, task.reuse_limit), task.kept - freed};
}

// The live bytes under one order, by position.
struct Timeline {
  std::vector<int> order;
  std::vector<Bytes> before;
  std::vector<Bytes> during;
  Bytes peak = 0;
};

Timeline simulate(const TaskGraph& graph, std::vector<int> order);

}  // namespace memplan::order
