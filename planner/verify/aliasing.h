#pragma once

#include <optional>

#include "planner/graph/graph.h"

namespace memplan::verify {

// Where in its first input a node's output already lies, if it does.
std::optional<Bytes> view_offset(const Node& node, std::size_t output, const Shapes& shapes);

// Where in a Concat's output an input ends up, if it stays in one piece.
std::optional<Bytes> piece_offset(const Node& node, std::size_t input, const Shapes& shapes);

// Whether an in-place kernel reads each element of this input just before it writes that element.
bool is_read_in_step(const Node& node, std::size_t input, const Shapes& shapes);

}  // namespace memplan::verify
