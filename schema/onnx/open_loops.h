#pragma once

#include <onnx/onnx_pb.h>

#include "schema/onnx/model_source.h"

namespace memplan {

// Whether the values of the inputs decide the most trips of any Loop.
bool may_loop_for_ever(const onnx::ModelProto& model, const ModelSource& source);

}  // namespace memplan
