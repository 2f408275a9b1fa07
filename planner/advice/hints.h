#pragma once

#include <string>

#include "planner/shapes/shape_inference.h"

namespace memplan {

// Every hint that an engine file needs to leave no tensor dynamic, as lines to paste into one. That
// includes those which show only once earlier ones are given. Empty if no hint can help.
std::string needed_hints(const ShapeInference& inference, const DimPoint& point);

}  // namespace memplan
