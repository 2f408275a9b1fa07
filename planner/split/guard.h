#pragma once

#include <string>

#include "planner/split/node_writer.h"

// A split model is known to be right only for the inputs that it was split for. The guard makes it
// fail on any others, in a node whose name says why.
namespace memplan::split {

class Guard {
 public:
  Guard(NodeWriter& writer, const Graph& graph, const SymbolicShapes& symbolic)
      : writer_(writer), graph_(graph), symbolic_(symbolic) {}

  // Returns the tensor's new name, behind the guard. That is `tensor` if the model has fixed sizes.
  std::string protect(const std::string& tensor, std::size_t rank);

 private:
  std::string add_check();

  NodeWriter& writer_;
  const Graph& graph_;
  const SymbolicShapes& symbolic_;
  std::optional<std::string> check_;  // Empty if there is nothing to check.
  int failures_of_check_ = 0;
};

bool is_guard(const Node& node);

// By NodeId: whether an output needs the node's data in every run, so that no engine drops it.
std::vector<bool> find_indispensable(const Graph& graph);

}  // namespace memplan::split
