#pragma once

#include <string>

#include <onnx/onnx_pb.h>

#include <memplan/datum_type.h>

#include "planner/read/model_source.h"

// Values for runs without real data, chosen to keep results finite. They depend on the name and
// shape alone. These throw.
namespace memplan::execute {

// Floats from -1 to 1; integers that are valid as indices; masks of ones.
std::string seeded_input(const std::string& name, DatumType dtype, ShapeView shape);

// The constant's own bytes, or seeded weights if its external file is absent.
std::string constant_bytes(const onnx::TensorProto& tensor, const ModelSource& source);

// Puts the contents of every constant within the node, at any depth, into the node itself.
void embed_constants(onnx::NodeProto& node, const ModelSource& source);
void embed_constant(onnx::TensorProto& tensor, const ModelSource& source);

}  // namespace memplan::execute
