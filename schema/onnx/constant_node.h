#pragma once

#include <string>
#include <utility>

#include <onnx/onnx_pb.h>

namespace memplan {

inline onnx::NodeProto constant_node(const std::string& output, onnx::TensorProto tensor) {
  onnx::NodeProto node;
  node.set_op_type("Constant");
  node.add_output(output);
  onnx::AttributeProto& value = *node.add_attribute();
  value.set_name("value");
  value.set_type(onnx::AttributeProto::TENSOR);
  *value.mutable_t() = std::move(tensor);
  return node;
}

}  // namespace memplan
