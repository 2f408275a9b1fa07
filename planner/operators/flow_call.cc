// Most operators map a block of an output's axis to the same block of some inputs' axes. BlockFlow
// collects those axes, and drops the flow if one of them does not divide into the same blocks. For
// the rows of a MatMul it cuts the first input's rows, and leaves the second input whole.

#include "planner/operators/flow_call.h"

#include "planner/symbolic/bounds.h"

namespace memplan::operators {
namespace {

const onnx::AttributeProto* constant_attribute(const Model& model, TensorId tensor) {
  const NodeId producer = model.graph.producers[tensor];
  if (producer == kNoNode || !model.graph.nodes[producer].is_constant()) return nullptr;
  return &model.proto->graph().node(producer).attribute(0);
}

const onnx::TensorProto* constant_proto(const Model& model, TensorId tensor) {
  const onnx::GraphProto& graph = model.proto->graph();
  if (std::ranges::count(model.overridable, tensor, &GraphInput::tensor) > 0) return nullptr;
  // The graph numbers the dense initializers first.
  if (model.graph.tensors[tensor].origin == TensorOrigin::kInitializer)
    return tensor < graph.initializer_size() ? &graph.initializer(tensor) : nullptr;
  const onnx::AttributeProto* value = constant_attribute(model, tensor);
  return value != nullptr && value->has_t() ? &value->t() : nullptr;
}

}  // namespace

FlowCall::FlowCall(const Model& model, const Shapes& shapes, NodeId id, Cut cut)
    : NodeView(model.proto->graph().node(static_cast<int>(id)), standard_opset(model)),
      model_(model),
      shapes_(shapes),
      node_(model.graph.nodes[id]),
      cut_(cut) {}

bool FlowCall::has_one_output() const {
  return std::ranges::count(node_.outputs, kNoTensor) + 1 == std::ssize(node_.outputs);
}

Dims FlowCall::largest_dims_of(TensorId tensor) const {
  Dims dims = *shapes_[tensor].dims;
  const Formulas& formulas = shapes_[tensor].formulas;
  for (std::size_t axis = 0; axis < formulas.size(); ++axis)
    dims[axis] = formulas[axis].at_witness();
  return dims;
}

int FlowCall::axis_attribute(std::int64_t fallback) const {
  const std::int64_t axis = int_attribute("axis", fallback);
  return static_cast<int>(axis < 0 ? axis + rank(0) : axis);
}

std::optional<std::vector<Number>> FlowCall::constant(int input) const {
  const TensorShape& shape = shapes_[node_.inputs[input]];
  const onnx::TensorProto* tensor = constant_proto(model_, node_.inputs[input]);
  if (tensor == nullptr || !is_number_type(shape.dtype)) return std::nullopt;
  const absl::StatusOr<std::string> bytes = load_tensor_bytes(*tensor, model_.source);
  return bytes.ok() ? std::optional(decode_numbers(shape.dtype, *bytes)) : std::nullopt;
}

std::optional<Formulas> FlowCall::operand(const char* attribute, int input) const {
  if (!has(input)) {
    const Ints values = ints_attribute(attribute);
    return Formulas(values.begin(), values.end());
  }
  if (const auto& known = shapes_[node_.inputs[input]].values) return known;
  const onnx::AttributeProto* listed = constant_attribute(model_, node_.inputs[input]);
  if (listed != nullptr && listed->name() == "value_ints")
    return Formulas(listed->ints().begin(), listed->ints().end());
  if (listed != nullptr && listed->name() == "value_int") return Formulas{listed->i()};
  const auto numbers = constant(input);
  if (!numbers) return std::nullopt;
  Formulas values;
  for (const Number number : *numbers) values.emplace_back(static_cast<std::int64_t>(number));
  return values;
}

std::optional<Ints> FlowCall::axes(int input) const {
  const std::optional<Formulas> named = operand("axes", input);
  if (!named || !std::ranges::all_of(*named, &Formula::is_constant)) return std::nullopt;
  Ints axes;
  for (const Formula axis : *named)
    axes.push_back(axis.constant() < 0 ? axis.constant() + rank(0) : axis.constant());
  return axes;
}

Setting FlowCall::replacement(const char* attribute, int input, Formulas values) const {
  const bool is_attribute = node_.attribute(attribute) != nullptr;
  return {is_attribute ? Setting::Kind::kInts : Setting::Kind::kOperand, attribute, input,
          std::move(values)};
}

BlockFlow::BlockFlow(const FlowCall& call, Formula blocks)
    : call_(call), block_sizes_(call.input_count()) {
  flow_.inputs.resize(block_sizes_.size());
  flow_.blocks = blocks;
}

BlockFlow& BlockFlow::cut(int input, Cut cut) {
  if (!call_.has(input)) return *this;
  if (cut.axis < 0 || cut.axis >= call_.rank(input)) return only_if(false);
  const Formula dim = call_.dims(input)[cut.axis];
  const Formula blocks = cut.outer * flow_.blocks;
  flow_.inputs[input] = cut;
  block_sizes_[input] = exact_quotient(dim, blocks).value_or(Formula());
  return only_if(block_sizes_[input].is_known());
}

BlockFlow& BlockFlow::cut_unless_broadcast(int input, int axis, Formula full) {
  if (!call_.has(input) || axis < 0 || axis >= call_.rank(input)) return *this;
  const Formula dim = call_.dims(input)[axis];
  return is_always(dim, full) ? cut(input, axis) : only_if(is_always(dim, 1));
}

BlockFlow& BlockFlow::broadcast(int input) {
  if (!call_.has(input)) return *this;
  return cut_unless_broadcast(input, call_.axis() + call_.rank(input) - call_.output_rank(),
                              call_.output_dims()[call_.axis()]);
}

BlockFlow& BlockFlow::replacing(InputMask inputs, Adjust adjust) {
  flow_.replaced_inputs = inputs;
  adjust_ = std::move(adjust);
  return *this;
}

BlockFlow& BlockFlow::never_empty() {
  takes_empty_ = false;
  if (flow_.blocks.is_known()) flow_.most_pieces = range_of(flow_.blocks).low;
  return only_if(is_never_empty(flow_.blocks));
}

BlockFlow& BlockFlow::only_if(bool condition) {
  is_possible_ = is_possible_ && condition;
  return *this;
}

Flow BlockFlow::done() const {
  const std::optional<Formula> output_block = exact_quotient(call_.length(), flow_.blocks);
  if (!is_possible_ || !output_block || !is_never_empty(*output_block)) return std::nullopt;
  AxisFlow flow = flow_;
  flow.is_blockwise = true;
  flow.piece_for = [blocks = flow_.blocks, block = *output_block, sizes = block_sizes_,
                    adjust = adjust_, takes_empty = takes_empty_](Range wanted) {
    Range taken = {floor_divide(wanted.begin, block), ceil_divide(wanted.end, block)};
    if (!takes_empty) taken = with_an_element(taken, blocks);
    Piece piece{taken.times(block)};
    for (const Formula size : sizes) piece.inputs.push_back(taken.times(size));
    if (adjust) adjust(piece, taken.size());
    return piece;
  };
  return flow;
}

AxisFlow through_first_input(const FlowCall& call) {
  AxisFlow flow{.inputs = std::vector<std::optional<Cut>>(call.input_count()),
                .blocks = call.length()};
  flow.inputs[0] = call.cut();
  return flow;
}

Range with_an_element(Range range, Formula length) {
  if (is_never_empty(range.size())) return range;
  const Formula begin = min(range.begin, length - 1);
  return {begin, max(range.end, begin + 1)};
}

std::int64_t most_pieces_of_image(Formula length) {
  constexpr std::int64_t kLeastRowsOfLargest = 8;
  const Interval rows = range_of(length);
  return std::max(rows.low, rows.high / kLeastRowsOfLargest);
}

Formula clamp(Formula value, Formula low, Formula high) { return min(max(value, low), high); }

bool is_always(Formula value, Formula other) { return equal(value, other) == 1; }

}  // namespace memplan::operators
