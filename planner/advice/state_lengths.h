#pragma once

#include "planner/shapes/shape_inference.h"

namespace memplan {

// How to plan the outputs of a state whose lengths only the data tells.
struct OpenStateLengths {
  // Caches of one fixed length that their operators update, each with its place among that
  // operator's inputs. They keep that length.
  std::map<std::string, std::int64_t> like_inputs;
  bool needs_bounds = false;  // For the others.
};

OpenStateLengths find_open_state_lengths(const ShapeInference& inference, const DimSpace& space);

}  // namespace memplan
