#include "schema/onnx/small_models.h"

namespace memplan {

onnx::ModelProto model_of_one_node(const std::string& domain, const std::string& op,
                                   const std::vector<std::string>& inputs,
                                   const std::string& output) {
  onnx::ModelProto model;
  model.set_ir_version(onnx::IR_VERSION_2019_9_19);
  model.add_opset_import()->set_version(11);
  if (!domain.empty()) {
    onnx::OperatorSetIdProto& own = *model.add_opset_import();
    own.set_domain(domain);
    own.set_version(1);
  }
  onnx::GraphProto& graph = *model.mutable_graph();
  graph.set_name("memplan");
  graph.add_output()->set_name(output);
  onnx::NodeProto& node = *graph.add_node();
  node.set_domain(domain);
  node.set_op_type(op);
  node.mutable_input()->Assign(inputs.begin(), inputs.end());
  node.add_output(output);
  return model;
}

void add_tensor_input(onnx::GraphProto& graph, const std::string& name, DatumType dtype,
                      std::optional<ShapeView> dims) {
  onnx::ValueInfoProto& input = *graph.add_input();
  input.set_name(name);
  onnx::TypeProto::Tensor& type = *input.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int>(dtype));
  if (!dims) return;
  onnx::TensorShapeProto& shape = *type.mutable_shape();
  for (const std::int64_t size : *dims) {
    onnx::TensorShapeProto::Dimension& dim = *shape.add_dim();
    if (size != kUnknownDim) dim.set_dim_value(size);
  }
}

}  // namespace memplan
