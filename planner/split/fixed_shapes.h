#pragma once

#include <onnx/onnx_pb.h>

#include "planner/model/model.h"

namespace memplan::split {

// Makes constants of the shape arithmetic that is the same at all of the sizes that `shapes` stand
// for. ONNX Runtime can then fold what follows from it, such as the masks of windowed attention.
// `proto` is a copy of the model's. Returns whether anything has changed.
bool fix_shape_arithmetic(const Model& model, const Shapes& shapes, onnx::ModelProto& proto);

}  // namespace memplan::split
