#pragma once

#include <string>

#include "planner/shapes/shape_inference.h"

namespace memplan {

// For a space whose top corner is invalid: a line of advice with the --dim flags of a large valid
// one, or nothing if none is found.
std::string suggest_valid_corner(const ShapeInference& inference, const DimSpace& space);

}  // namespace memplan
