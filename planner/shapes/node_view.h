#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <onnx/onnx_pb.h>

namespace memplan::shapes {

using Ints = std::vector<std::int64_t>;

// A node as every kind of rule sees it: its attributes, and which inputs it has. Each kind adds
// what it computes on: Call the facts at one point, FormulaCall formulas, and FlowCall a cut.
class NodeView {
 public:
  const onnx::NodeProto& proto() const { return *proto_; }
  int opset() const { return opset_; }
  int input_count() const { return proto_->input_size(); }
  int output_count() const { return proto_->output_size(); }
  virtual bool has(int input) const = 0;

  const onnx::AttributeProto* attribute(std::string_view name) const;  // Null if it is absent.
  std::int64_t int_attribute(std::string_view name, std::int64_t fallback) const;
  std::int64_t size_attribute(std::string_view name) const;  // Required, and positive.
  Ints ints_attribute(std::string_view name, const Ints& fallback = {}) const;
  std::string string_attribute(std::string_view name, const char* fallback) const;

 protected:
  // In a function's body, attributes may refer to those of the `caller`. A node that calls a
  // function has the defaults of that `callee`.
  NodeView(const onnx::NodeProto& proto, int opset, const NodeView* caller = nullptr,
           const onnx::FunctionProto* callee = nullptr)
      : proto_(&proto), opset_(opset), caller_(caller), callee_(callee) {}
  NodeView(const NodeView&) = default;
  ~NodeView() = default;

 private:
  const onnx::NodeProto* proto_;
  int opset_;
  const NodeView* caller_;
  const onnx::FunctionProto* callee_;
};

}  // namespace memplan::shapes
