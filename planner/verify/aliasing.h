#pragma once

#include "planner/model/graph.h"

// Conditions for sharing bytes. On the shapes of one point they are constants.
namespace memplan::verify {

// A node's output already lies in its first input, `offset` bytes in.
Formula is_view_at(const Node& node, std::size_t output, Bytes offset, const Shapes& shapes);

Formula have_same_count(const TensorShape& a, const TensorShape& b);

// Each input of a Concat is one unbroken run of its output.
Formula pieces_are_unbroken(const Node& node, const Shapes& shapes);
Formula piece_is_at(const Node& node, std::size_t input, Bytes offset, const Shapes& shapes);

// An in-place kernel reads each element of this input just before it writes that element.
Formula is_read_in_step(const Node& node, std::size_t input, const Shapes& shapes);

}  // namespace memplan::verify
