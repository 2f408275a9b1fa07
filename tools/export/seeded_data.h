#pragma once

#include <string>

#include <onnx/onnx_pb.h>

#include <memplan/datum_type.h>

// Values for runs without real data, chosen to keep results finite. They depend on the name and
// shape alone. These throw.
namespace memplan::execute {

// Floats from -1 to 1; integers that are valid as indices; masks of ones.
std::string seeded_input(const std::string& name, DatumType dtype, ShapeView shape);

// For a constant whose external file is absent.
std::string seeded_weight(const onnx::TensorProto& tensor);

}  // namespace memplan::execute
