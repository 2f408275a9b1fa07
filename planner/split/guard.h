#pragma once

#include <string>

#include "planner/split/node_writer.h"

// A split model is known to be right only within its ranges. The guard makes it fail at other
// sizes, in a node whose name says why.
namespace memplan::split {

// Returns the tensor's new name, behind the guard. That is `tensor` if the model has fixed sizes.
std::string add_guard(NodeWriter& writer, const Graph& graph, const Study& study,
                      const std::string& tensor, std::size_t rank);

bool is_guard(const Node& node);

}  // namespace memplan::split
