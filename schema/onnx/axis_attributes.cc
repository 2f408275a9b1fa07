#include "schema/onnx/axis_attributes.h"

#include "schema/base/errors.h"
#include "schema/onnx/expanded_model.h"

namespace memplan {
namespace {

std::vector<ScanLayout::Sweep> sweeps_of(const onnx::NodeProto& node, const std::string& side,
                                         int count) {
  const auto element = [&](const std::string& name, int index) {
    const onnx::AttributeProto* list = find_attribute(node, name);
    return list != nullptr && index < list->ints_size() ? list->ints(index) : 0;
  };
  std::vector<ScanLayout::Sweep> sweeps;
  sweeps.reserve(count);
  for (int i = 0; i < count; ++i)
    sweeps.push_back({element(side + "_axes", i), element(side + "_directions", i) != 0});
  return sweeps;
}

}  // namespace

absl::StatusOr<ScanLayout> scan_layout_of(const onnx::NodeProto& node) {
  const onnx::AttributeProto* scanned = find_attribute(node, "num_scan_inputs");
  if (scanned == nullptr || scanned->i() < 1 || scanned->i() > node.input_size() ||
      node.input_size() - scanned->i() > node.output_size())
    return invalid("num_scan_inputs is out of range");
  const int carried = node.input_size() - static_cast<int>(scanned->i());
  return ScanLayout{static_cast<std::size_t>(carried),
                    sweeps_of(node, "scan_input", node.input_size() - carried),
                    sweeps_of(node, "scan_output", node.output_size() - carried)};
}

Joining joining_of(const onnx::NodeProto& node) {
  const auto number = [&](const char* name) {
    const onnx::AttributeProto* attribute = find_attribute(node, name);
    return attribute != nullptr ? attribute->i() : 0;
  };
  return {number("axis"), number("new_axis") != 0};
}

}  // namespace memplan
