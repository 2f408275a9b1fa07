// Operators that add to a tensor's edges, or crop them.

#include "planner/operators/row.h"

namespace memplan::operators {
namespace {

void pad_formula(FormulaCall& call) {
  Formulas dims = call.dims(0);
  const Formulas pads = call.list("pads", 1);
  if (!call.has(3) && pads.size() != 2 * dims.size()) throw NoFormula();
  const Ints axes = axes_or_first(call.fixed_list("axes", 3), pads.size() / 2);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    Formula& dim = dim_at(dims, axes[i]);
    dim = dim + (pads[i] + pads[axes.size() + i]);
  }
  call.set(0, dims);
}

Values pad_values(Call& call, int /*output*/) {
  const Fact& data = call.in(0);
  const std::optional<Ints> pads = call.list("pads", 1);
  if (!data.values || !pads || std::ssize(*pads) != 2L * data.rank() || call.has(3) ||
      call.string_attribute("mode", "constant") != "constant")
    return {};
  const onnx::AttributeProto* attribute = call.attribute("value");
  const Number fill = call.has(2)            ? call.scalar(2).value_or(kUnknownValue)
                      : attribute != nullptr ? attribute->f()
                                             : 0;
  return tabulate(*call.out().dims, [&](Dims index) {
    for (int axis = 0; axis < data.rank(); ++axis) {
      if (__builtin_sub_overflow(index[axis], (*pads)[axis], &index[axis]) || index[axis] < 0 ||
          index[axis] >= data.dim(axis))
        return fill;
    }
    return element_of(data, index);
  });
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

Piece crop_or_fill(Range wanted, Formula size, Formula before) {
  const Range input = {clamp(wanted.begin - before, 0, size), clamp(wanted.end - before, 0, size)};
  return {wanted, {input}};
}

Flow pad_flow(const FlowCall& call) {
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

void center_crop_pad_formula(FormulaCall& call) {
  Formulas dims = call.dims(0);
  const Formulas sizes = call.integers(1);
  const Ints axes = axes_or_first(call.ints_attribute("axes"), sizes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) dim_at(dims, axes[i]) = sizes[i];
  call.set(0, dims);
}

}  // namespace

constinit const Rows kPaddingRows = {
    {.names = "Pad",
     .formula = pad_formula,
     .values = pad_values,
     .sharing = {.view = ViewWhen::kPadsAreZero, .deciding_operands = 0b10},
     .flow = pad_flow,
     .traits = {.has_operands_by_axis = true}},
    {.domain = kContrib, .names = "Pad", .formula = pad_formula},
    {.names = "CenterCropPad",
     .formula = center_crop_pad_formula,
     .traits = {.has_operands_by_axis = true}},
};

}  // namespace memplan::operators
