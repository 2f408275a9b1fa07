#include "schema/onnx/lookups.h"

namespace memplan {

std::optional<Lookup> lookup_of(const NodeInfo& node) {
  const auto lookup = [&](std::size_t indices, std::initializer_list<std::size_t> tables,
                          bool has_an_axis = true) {
    Lookup made{indices, {}, has_an_axis};
    for (const std::size_t input : tables) {
      if (input < node.inputs.size() && node.inputs[input] != kNoTensor)
        made.tables.push_back(node.inputs[input]);
    }
    return made;
  };
  if (node.inputs.size() < 2 || node.inputs[0] == kNoTensor) return std::nullopt;
  if (node.op == "Gather") return lookup(1, {0});
  if (node.op == "com.microsoft:GatherBlockQuantized") return lookup(1, {0, 2, 3});
  if (node.op == "com.microsoft:EmbedLayerNormalization")
    return lookup(0, {2}, /*has_an_axis=*/false);
  return std::nullopt;
}

bool only_reshapes(const NodeInfo& node) {
  return node.op == "Flatten" || node.op == "Identity" || node.op == "Reshape" ||
         node.op == "Squeeze" || node.op == "Unsqueeze";
}

bool only_casts(const NodeInfo& node) { return node.op == "Cast"; }

}  // namespace memplan
