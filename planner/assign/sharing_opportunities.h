#pragma once

#include <vector>

#include "planner/operators/table.h"

namespace memplan {

inline constexpr Bytes kNoOffset = -1;

// How one node's tensors could share bytes, at every size that `shapes` stand for. Whether the
// engine permits it, and whether it pays, is decided later.
struct Opportunity {
  bool is_no_op = false;  // The only output has input 0's bytes.
  // A bit for each input that output 0 could be written over, provided that the kernel tolerates
  // it.
  InputMask overwritable_inputs = 0;
  // Concat: where each input lies in the output. Split and Slice: where each output lies in the
  // input.
  std::vector<Bytes> part_offsets;
  bool some_part_is_whole = false;
};

std::vector<Opportunity> find_opportunities(const Graph& graph, const Shapes& shapes);

inline bool only_relabels(const Node& node) { return sharing_of(node).view == ViewWhen::kAlways; }
inline bool joins_parts(const Node& node) { return sharing_of(node).parts == Parts::kJoined; }

}  // namespace memplan
