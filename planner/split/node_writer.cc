#include "planner/split/node_writer.h"

#include <absl/strings/str_cat.h>

#include "planner/operators/axis_flow.h"

namespace memplan::split {
namespace {

constexpr int kOpsetOfIntegerConstants = 9;
constexpr int kOpsetOfIntegerExtremes = 12;

onnx::AttributeProto& new_attribute(onnx::NodeProto& node, const std::string& name,
                                    onnx::AttributeProto::AttributeType type) {
  remove_attribute(node, name);
  onnx::AttributeProto& attribute = *node.add_attribute();
  attribute.set_name(name);
  attribute.set_type(type);
  return attribute;
}

// ONNX's inference can be wrong for such a pool, and would then contradict the numbers that we
// declare. It cannot contradict a name.
bool rounds_up(const Node& node) {
  const std::vector<std::int64_t>* mode = node.attribute("ceil_mode");
  return mode != nullptr && *mode == std::vector<std::int64_t>{1};
}

}  // namespace

void set_attribute(onnx::NodeProto& node, const std::string& name, std::int64_t value) {
  new_attribute(node, name, onnx::AttributeProto::INT).set_i(value);
}

void set_attribute(onnx::NodeProto& node, const std::string& name,
                   const std::vector<std::int64_t>& values) {
  new_attribute(node, name, onnx::AttributeProto::INTS)
      .mutable_ints()
      ->Add(values.begin(), values.end());
}

void remove_attribute(onnx::NodeProto& node, const std::string& name) {
  auto& attributes = *node.mutable_attribute();
  const auto found = std::ranges::find(attributes, name, &onnx::AttributeProto::name);
  if (found != attributes.end()) attributes.erase(found);
}

NodeWriter::NodeWriter(const Model& model, const SymbolicShapes& symbolic, FormulaReach& reach,
                       std::string prefix, onnx::GraphProto& graph)
    : source_(model.graph),
      domain_(symbolic.algebra->domain()),
      reach_(reach),
      prefix_(std::move(prefix)),
      opset_(standard_opset(model)),
      hides_image_sizes_(std::ranges::any_of(model.graph.nodes, rounds_up)),
      graph_(graph) {}

std::string NodeWriter::new_name(const std::string& hint) {
  return absl::StrCat(prefix_, names_++, "/", hint);
}

onnx::NodeProto& NodeWriter::add_copy(const onnx::NodeProto& node) {
  return *graph_.add_node() = node;
}

onnx::NodeProto& NodeWriter::add(const std::string& op, const std::vector<std::string>& inputs) {
  onnx::NodeProto& node = *graph_.add_node();
  node.set_op_type(op);
  node.set_name(new_name(op));
  node.mutable_input()->Add(inputs.begin(), inputs.end());
  node.add_output(node.name());
  return node;
}

void NodeWriter::declare(const std::string& name, DatumType dtype, const Formulas& dims) {
  onnx::ValueInfoProto& info = *graph_.add_value_info();
  info.set_name(name);
  onnx::TypeProto::Tensor& type = *info.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int>(dtype));
  for (const Formula size : dims) {
    onnx::TensorShapeProto::Dimension& dim = *type.mutable_shape()->add_dim();
    if (size.is_constant()) dim.set_dim_value(size.constant());
    if (size.is_constant() && hides_image_sizes_ && type.shape().dim_size() > 2)
      dim.set_dim_param(absl::StrCat(prefix_, "size", size.constant()));
    if (size.term() != nullptr) dim.set_dim_param(absl::StrCat(prefix_, "dim", size.term()->step));
  }
}

std::string NodeWriter::constant(const std::vector<std::int64_t>& values) {
  std::string& name = constants_[values];
  if (!name.empty()) return name;
  onnx::NodeProto& node = add("Constant", {});
  onnx::TensorProto& tensor =
      *new_attribute(node, "value", onnx::AttributeProto::TENSOR).mutable_t();
  tensor.add_dims(std::ssize(values));
  if (opset_ >= kOpsetOfIntegerConstants) {
    tensor.set_data_type(onnx::TensorProto::INT64);
    tensor.mutable_int64_data()->Add(values.begin(), values.end());
    name = node.output(0);
  } else {
    tensor.set_data_type(onnx::TensorProto::DOUBLE);
    for (const std::int64_t value : values) tensor.add_double_data(static_cast<double>(value));
    name = cast(node.output(0), onnx::TensorProto::INT64);
  }
  return name;
}

std::vector<std::int64_t> NodeWriter::constants(const Formulas& values) {
  if (!std::ranges::all_of(values, &Formula::is_constant)) give_up();
  std::vector<std::int64_t> numbers(values.size());
  std::ranges::transform(values, numbers.begin(), &Formula::constant);
  return numbers;
}

std::string NodeWriter::list(const Formulas& values) {
  if (std::ranges::all_of(values, &Formula::is_constant) || !reach_.has(values))
    return constant(constants(values));
  std::vector<std::string> elements;
  for (const Formula value : values)
    elements.push_back(value.is_constant() ? constant({value.constant()})
                                           : step(value.term()->step));
  return joined(elements);
}

std::string NodeWriter::joined(const std::vector<std::string>& vectors) {
  if (vectors.size() == 1) return vectors.front();
  std::string& name = joins_[vectors];
  if (!name.empty()) return name;
  onnx::NodeProto& node = add("Concat", vectors);
  set_attribute(node, "axis", 0);
  name = node.output(0);
  return name;
}

std::string NodeWriter::shape_of(TensorId input) {
  std::string& shape = shapes_[input];
  if (shape.empty()) shape = result_of("Shape", {source_.tensors[input].name});
  return shape;
}

std::string NodeWriter::dim_of(TensorId input, std::int64_t axis) {
  std::string& dim = dims_[{input, axis}];
  if (dim.empty()) dim = result_of("Gather", {shape_of(input), constant({axis})});
  return dim;
}

std::string NodeWriter::read_dim(const FormulaReach::Source& source) {
  std::string dim = dim_of(source.input, source.axis);
  if (source.offset != 0) dim = result_of("Sub", {dim, constant({source.offset})});
  return source.scale != 1 ? result_of("Div", {dim, constant({source.scale})}) : dim;
}

std::string NodeWriter::step(FormulaId id) {
  if (!reach_.has_step(id)) give_up();
  std::string& name = steps_[id];
  if (name.empty()) name = reach_.has_step(id) ? compute(id) : constant({0});
  return name;
}

std::string NodeWriter::cast(const std::string& name, onnx::TensorProto::DataType type) {
  onnx::NodeProto& node = add("Cast", {name});
  set_attribute(node, "to", type);
  return node.output(0);
}

std::string NodeWriter::is_less(const std::string& a, const std::string& b) {
  if (!has_operator(FormulaOp::kLess, opset_)) give_up();
  return cast(result_of("Less", {a, b}), onnx::TensorProto::INT64);
}

// Div rounds towards zero, so a dividend that may be negative is first raised by whole divisors.
std::string NodeWriter::divide(const FormulaStep& own) {
  const std::string dividend = step(own.operands[0]);
  const std::string divisor = step(own.operands[1]);
  const std::int64_t lowest = domain_.bounds(own.operands[0]).low;
  if (lowest >= 0) return result_of("Div", {dividend, divisor});
  const std::string count = constant({-lowest});
  const std::string raised = result_of("Add", {dividend, result_of("Mul", {count, divisor})});
  return result_of("Sub", {result_of("Div", {raised, divisor}), count});
}

std::string NodeWriter::choose_by_size(const FormulaStep& own) {
  const std::string a = step(own.operands[0]);
  const std::string b = step(own.operands[1]);
  const bool takes_less = own.op == FormulaOp::kMin;
  if (opset_ >= kOpsetOfIntegerExtremes) return result_of(takes_less ? "Min" : "Max", {a, b});
  return result_of("Where", {result_of("Less", {a, b}), takes_less ? a : b, takes_less ? b : a});
}

std::string NodeWriter::compute(FormulaId id) {
  if (const FormulaReach::Source* source = reach_.source_of(id)) return read_dim(*source);
  const FormulaStep own = domain_.steps()[id];
  const auto binary = [&](const char* op) {
    return result_of(op, {step(own.operands[0]), step(own.operands[1])});
  };
  switch (own.op) {
    case FormulaOp::kAdd: return binary("Add");
    case FormulaOp::kMultiply: return binary("Mul");
    case FormulaOp::kRemainder: return binary("Mod");
    case FormulaOp::kFloorDivide: return divide(own);
    case FormulaOp::kMin:
    case FormulaOp::kMax: return choose_by_size(own);
    case FormulaOp::kLess: return cast(binary("Less"), onnx::TensorProto::INT64);
    case FormulaOp::kEqual: return cast(binary("Equal"), onnx::TensorProto::INT64);
    case FormulaOp::kChoose:
      return result_of("Where", {cast(step(own.operands[0]), onnx::TensorProto::BOOL),
                                 step(own.operands[1]), step(own.operands[2])});
    default: return constant({own.value});
  }
}

}  // namespace memplan::split
