#include "schema/onnx/random_nodes.h"

#include <algorithm>

#include "schema/onnx/proto_walk.h"

namespace memplan {
namespace {

bool draws_numbers(const onnx::NodeProto& node) {
  return is_training_dropout(node) || is_random_op(node.op_type());
}

bool has_seed(const onnx::NodeProto& node) {
  return std::ranges::count(node.attribute(), "seed", &onnx::AttributeProto::name) > 0;
}

void seed_within(onnx::NodeProto& node) {
  if (draws_numbers(node) && !has_seed(node)) {
    onnx::AttributeProto& seed = *node.add_attribute();
    seed.set_name("seed");
    if (is_training_dropout(node)) {
      seed.set_type(onnx::AttributeProto::INT);
      seed.set_i(1);
    } else {
      seed.set_type(onnx::AttributeProto::FLOAT);
      seed.set_f(1);
    }
  }
  for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
    if (attribute.has_g())
      std::ranges::for_each(*attribute.mutable_g()->mutable_node(), seed_within);
  }
}

}  // namespace

Randomness randomness_of(const onnx::ModelProto& model) {
  Randomness found = Randomness::kNone;
  for_each_node(model, [&](const onnx::NodeProto& node) {
    if (draws_numbers(node))
      found = std::max(found, has_seed(node) ? Randomness::kSeeded : Randomness::kUnseeded);
  });
  return found;
}

void seed_random_nodes(onnx::ModelProto& model) {
  std::ranges::for_each(*model.mutable_graph()->mutable_node(), seed_within);
  for (onnx::FunctionProto& function : *model.mutable_functions())
    std::ranges::for_each(*function.mutable_node(), seed_within);
}

}  // namespace memplan
