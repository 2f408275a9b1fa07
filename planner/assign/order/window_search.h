#pragma once

#include <vector>

#include "planner/assign/order/tasks.h"

namespace memplan::order {

struct Window {
  int begin = 0;  // Positions in the timeline.
  int end = 0;
  std::size_t beam_width = 0;
};

struct WindowResult {
  std::vector<int> order;  // Empty unless its peak is under the timeline's.
  bool is_exact = true;    // No set of tasks was dropped for lack of width or work.
};

// Keeps the `beam_width` best sets of each size. Peaks under `floor` count as equal. Spends from
// `work`.
WindowResult search_window(const TaskGraph& graph, const Timeline& timeline, Window window,
                           Bytes floor, std::int64_t& work);

}  // namespace memplan::order
