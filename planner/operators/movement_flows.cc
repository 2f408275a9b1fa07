#include "planner/operators/movement_flows.h"

#include <numeric>

#include "planner/symbolic/slice.h"

namespace memplan::flows {
namespace {

Ints first_axes(std::size_t count) {
  Ints axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Piece crop_or_fill(Range wanted, Formula size, Formula before) {
  const Range input = {clamp(wanted.begin - before, 0, size), clamp(wanted.end - before, 0, size)};
  return {wanted, {input}};
}

// Mirrored and repeated edges come from the piece's own ends, so it keeps both pads and is long
// enough for them. Where those are not the tensor's ends, they are not wanted.
Piece with_both_pads(Range wanted, Formula size, Formula before, Formula after) {
  const Formula reach = max(before, after) + 1;
  const Range input = {clamp(min(wanted.begin - before, size - reach), 0, size),
                       min(max(wanted.end - before, reach), size)};
  const Range enough = {max(min(input.begin, input.end - reach), 0), input.end};
  return {{enough.begin, enough.end + before + after}, {enough}};
}

}  // namespace

// The cut goes to the input axis that has as many elements before it.
Flow reshape(const FlowCall& call) {
  Formulas shape = call.output_dims();
  const Formula before = product(absl::MakeConstSpan(shape).first(call.axis())) * call.cut().outer;
  // A Reshape takes 0 to mean "as the input has", so an empty piece's size is left to it.
  shape[call.axis()] = 1;
  if (!before.is_known() || !std::ranges::all_of(shape, is_never_empty)) return std::nullopt;
  shape[call.axis()] = -1;

  const Formulas dims = call.dims(0);
  Formula passed = 1;
  int axis = 0;
  for (; axis < std::ssize(dims); ++axis) {
    const Formula through = passed * dims[axis];
    if (!through.is_known() || through.at_witness() > before.at_witness()) break;
    passed = through;
  }
  const std::optional<Formula> outer = exact_quotient(before, passed);
  if (axis == std::ssize(dims) || !outer) return std::nullopt;
  const std::optional<Formula> length = exact_quotient(dims[axis], *outer);
  if (!length) return std::nullopt;

  Formula blocks = length->at_witness() < call.length().at_witness() ? *length : call.length();
  if (length->is_constant() && call.length().is_constant())
    blocks = std::gcd(length->constant(), call.length().constant());
  const auto adjust = [shape](Piece& piece, Formula) {
    piece.settings = {{Setting::Kind::kOperand, "", 1, shape}};
    piece.becomes_reshape = true;
  };
  return BlockFlow(call, blocks).cut(0, Cut{axis, *outer}).replacing(0b10, adjust).done();
}

Flow transpose(const FlowCall& call) {
  Ints reversed = first_axes(call.rank(0));
  std::ranges::reverse(reversed);
  return BlockFlow(call).cut(0, call.ints_attribute("perm", reversed)[call.axis()]).done();
}

Flow concat(const FlowCall& call) {
  BlockFlow flow(call);
  for (std::size_t input = 0; input < call.node().inputs.size(); ++input)
    flow.cut(input, call.axis());
  return flow.only_if(call.axis() != call.axis_attribute(0)).done();
}

Flow split(const FlowCall& call) {
  return BlockFlow(call).only_if(call.axis() != call.axis_attribute(0)).cut(0, call.axis()).done();
}

Flow expand(const FlowCall& call) {
  const auto adjust = [shape = call.output_dims(), cut = call.cut()](Piece& piece, Formula) {
    piece.settings = {{Setting::Kind::kOperand, "", 1, shape}};
    piece.settings[0].values[cut.axis] = cut.outer * piece.output.size();
  };
  return BlockFlow(call).broadcast(0).replacing(0b10, adjust).done();
}

Flow gather(const FlowCall& call) {
  const int beyond = call.axis() - call.axis_attribute(0);
  if (beyond < 0) return BlockFlow(call).cut(0, call.axis()).done();
  if (beyond < call.rank(1)) return BlockFlow(call).cut(1, beyond).done();
  return BlockFlow(call).cut(0, call.axis() - call.rank(1) + 1).done();
}

Flow change_depth(const FlowCall& call) {
  const bool spreads = call.node().op == "DepthToSpace";
  const Formula blocks = spreads ? call.dims(0)[call.axis()] : call.length();
  return BlockFlow(call, blocks)
      .only_if(call.axis() != 1 && call.is_plain())
      .cut(0, call.axis())

      .done();
}

Flow slice(const FlowCall& call) {
  const auto starts = call.operand("starts", 1);
  const auto ends = call.operand("ends", 2);
  const auto steps = call.operand("", 4);
  std::optional<Ints> axes = call.axes(3);
  if (!starts || !ends || !steps || !axes) return std::nullopt;
  if (axes->empty()) axes = first_axes(starts->size());
  const std::size_t index = std::ranges::find(*axes, call.axis()) - axes->begin();
  if (index == axes->size()) return BlockFlow(call).cut(0, call.axis()).done();

  const Formula step = steps->empty() ? 1 : (*steps)[index];
  const Formula size = call.dims(0)[call.axis()];
  // Pieces of a slice that leaves much out would lie far from those of the input's other readers.
  if (!call.is_plain() || !step.is_constant() || step.constant() < 1 ||
      step.constant() > size.at_witness() || !is_never_empty(call.length()) ||
      call.length().at_witness() * step.constant() < size.at_witness() / 4 * 3)
    return std::nullopt;
  const Formula first =
      slice_formulas(size, (*starts)[index], (*ends)[index], step.constant()).start;
  std::vector<Setting> settings = {call.replacement("starts", 1, *starts),
                                   call.replacement("ends", 2, *ends)};
  settings[0].values[index] = 0;
  settings[1].values[index] = INT64_MAX;
  // All four must have one type.
  if (call.has(3)) settings.push_back(call.replacement("", 3, {axes->begin(), axes->end()}));
  if (call.has(4)) settings.push_back(call.replacement("", 4, *steps));
  AxisFlow flow = through_first_input(call);
  flow.replaced_inputs = 0b11110;
  flow.most_pieces = most_pieces_of_image(call.length());
  flow.piece_for = [=, length = call.length()](Range wanted) {
    const Range taken = with_an_element(wanted, length);
    return Piece{
        taken, {{first + taken.begin * step, first + (taken.end - 1) * step + 1}}, settings};
  };
  return flow;
}

Flow pad(const FlowCall& call) {
  const std::optional<Formulas> pads = call.operand("pads", 1);
  std::optional<Ints> axes = call.axes(3);
  if (!pads || pads->empty() || !axes) return std::nullopt;
  if (axes->empty()) axes = first_axes(call.rank(0));
  const std::size_t index = std::ranges::find(*axes, call.axis()) - axes->begin();
  const std::size_t end_index = index + axes->size();
  const std::string mode = call.string_attribute("mode", "constant");
  if (index == axes->size() || ((*pads)[index] == 0 && (*pads)[end_index] == 0)) {
    BlockFlow flow(call);
    return (mode == "constant" ? flow.empty_only_in_batch() : flow.never_empty())
        .cut(0, call.axis())
        .done();
  }

  const Formula size = call.dims(0)[call.axis()];
  const Formula before = (*pads)[index];
  const Formula after = (*pads)[end_index];
  if (!call.is_plain() || !is_never_empty(size) || mode == "wrap") return std::nullopt;
  AxisFlow flow = through_first_input(call);
  if (mode != "constant") {
    if (!is_never_empty(before + 1) || !is_never_empty(after + 1)) return std::nullopt;
    flow.most_pieces = most_pieces_of_image(call.length());
    flow.piece_for = [=](Range wanted) { return with_both_pads(wanted, size, before, after); };
    return flow;
  }
  flow.replaced_inputs = 0b10;
  flow.piece_for = [=, setting = call.replacement("pads", 1, *pads)](Range wanted) {
    Piece piece = crop_or_fill(wanted, size, before);
    piece.settings = {setting};
    Formulas& own = piece.settings[0].values;
    own[index] = clamp(before - wanted.begin, 0, wanted.size());
    own[end_index] = wanted.size() - own[index] - piece.inputs[0].size();
    return piece;
  };
  return flow;
}

}  // namespace memplan::flows
