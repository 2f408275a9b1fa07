#include "schema/onnx/random_nodes.h"

#include <algorithm>
#include <random>

#include "schema/onnx/proto_walk.h"

namespace memplan {
namespace {

bool draws_numbers(const onnx::NodeProto& node) {
  return is_training_dropout(node) || is_random_op(node.op_type());
}

bool has_seed(const onnx::NodeProto& node) {
  return std::ranges::count(node.attribute(), "seed", &onnx::AttributeProto::name) > 0;
}

void seed_within(NodeList& nodes, Seeds seeds) {
  constexpr int kMostExactInAFloat = 1 << 24;
  for (onnx::NodeProto& node : nodes) {
    auto& attributes = *node.mutable_attribute();
    if (draws_numbers(node) && (seeds == Seeds::kFresh || !has_seed(node))) {
      const auto own = std::ranges::find(attributes, "seed", &onnx::AttributeProto::name);
      onnx::AttributeProto& seed = own != attributes.end() ? *own : *attributes.Add();
      const unsigned number =
          seeds == Seeds::kFresh ? std::random_device()() % kMostExactInAFloat : 1;
      seed.set_name("seed");
      if (is_training_dropout(node)) {
        seed.set_type(onnx::AttributeProto::INT);
        seed.set_i(number);
      } else {
        seed.set_type(onnx::AttributeProto::FLOAT);
        seed.set_f(static_cast<float>(number));
      }
    }
    for (onnx::AttributeProto& attribute : attributes) {
      if (attribute.has_g()) seed_within(*attribute.mutable_g()->mutable_node(), seeds);
    }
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

void seed_random_nodes(onnx::ModelProto& model, Seeds seeds) {
  seed_within(*model.mutable_graph()->mutable_node(), seeds);
  for (onnx::FunctionProto& function : *model.mutable_functions())
    seed_within(*function.mutable_node(), seeds);
}

}  // namespace memplan
