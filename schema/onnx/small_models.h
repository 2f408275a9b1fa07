#pragma once

#include <optional>
#include <string>
#include <vector>

#include <onnx/onnx_pb.h>

#include <memplan/schema.h>

namespace memplan {

// To ask ONNX Runtime something. Its inputs are still to be declared.
onnx::ModelProto model_of_one_node(const std::string& domain, const std::string& op,
                                   const std::vector<std::string>& inputs,
                                   const std::string& output);

// `dims` may have kUnknownDim. Without them, even the rank is left open.
void add_tensor_input(onnx::GraphProto& graph, const std::string& name, DatumType dtype,
                      std::optional<ShapeView> dims);

}  // namespace memplan
