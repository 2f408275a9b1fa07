// Operators that cut a tensor along some axes, or join tensors along one.

#include "planner/operators/row.h"
#include "planner/symbolic/bounds.h"
#include "planner/symbolic/slice.h"

namespace memplan::operators {
namespace {

// A Slice on each axis of its input; `count` is kUnknownDim where it cannot be known.
absl::InlinedVector<SliceAxis, 5> resolve_slice(const Call& call) {
  const Dims& dims = *call.in(0).dims;
  const auto operand = [&](const char* attribute, int input) -> std::optional<Values> {
    const Ints list = call.ints_attribute(attribute);
    return call.has(input) ? shape_operand(call, input) : Values(list.begin(), list.end());
  };
  const std::optional<Values> starts = operand("starts", 1);
  const std::optional<Values> ends = operand("ends", 2);
  const std::optional<Values> steps = operand("steps", 4);
  const std::optional<Ints> axes = call.list("axes", 3);
  absl::InlinedVector<SliceAxis, 5> result(dims.size(), {0, 1, kUnknownDim});
  if (!axes || !starts || !ends || !steps) return result;
  for (std::size_t axis = 0; axis < dims.size(); ++axis) result[axis].count = dims[axis];
  const std::size_t count = starts->size();
  if (ends->size() != count || (!axes->empty() && axes->size() != count) ||
      (!steps->empty() && steps->size() != count)) {
    throw InvalidModel("starts, ends, axes and steps differ in length");
  }
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t axis =
        normalize_axis(axes->empty() ? static_cast<std::int64_t>(i) : (*axes)[i], dims.size());
    const Number step = steps->empty() ? 1 : (*steps)[i];
    if (std::abs(step) < 1) throw InvalidModel("a step is 0");
    const bool is_resolved =
        dims[axis] != kUnknownDim && is_known((*starts)[i] + (*ends)[i] + step);
    result[axis] =
        is_resolved ? slice_axis(dims[axis], to_int((*starts)[i]), to_int((*ends)[i]), to_int(step))
                    : SliceAxis{0, 1, kUnknownDim};
  }
  return result;
}

void slice_shape(Call& call) {
  call.set(0, call.in(0).dtype, std::nullopt);
  if (!call.in(0).dims) return;
  Dims& dims = call.out().dims.emplace();
  for (const SliceAxis& axis : resolve_slice(call)) dims.push_back(axis.count);
}

void slice_formula(FormulaCall& call) {
  Formulas dims = call.dims(0);
  const Formulas starts = call.list("starts", 1);
  const Formulas ends = call.list("ends", 2);
  const Ints axes = axes_or_first(call.fixed_list("axes", 3), starts.size());
  const Formulas steps = call.has(4) ? call.integers(4) : Formulas(starts.size(), 1);
  if (ends.size() != starts.size() || steps.size() != starts.size()) throw NoFormula();
  const Formulas whole = dims;
  for (std::size_t i = 0; i < starts.size(); ++i) {
    const std::size_t axis = normalize_axis(axes[i], dims.size());
    const std::int64_t step = only_value(steps[i]).value_or(0);
    dims[axis] =
        step == 0 ? Formula() : slice_formulas(whole[axis], starts[i], ends[i], step).count;
    if (!dims[axis].is_known())
      dims[axis] = call.data_dependent(static_cast<int>(axis), whole[axis]);
  }
  call.set(0, dims);
}

Values slice_values(Call& call, int output) {
  const auto axes = resolve_slice(call);
  return pick(call, output, [&](Dims& index) {
    for (std::size_t axis = 0; axis < axes.size(); ++axis)
      index[axis] = axes[axis].start + index[axis] * axes[axis].step;
  });
}

Flow slice_flow(const FlowCall& call) {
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

// ONNX reads a size for each output from a list of `num_outputs`.
void split_shape(Call& call) {
  if (call.int_attribute("num_outputs", call.output_count()) != call.output_count())
    throw InvalidModel("num_outputs is not the number of outputs");
  infer_with_onnx(call);
}

void split_formula(FormulaCall& call) {
  Formulas dims = call.dims(0);
  Formula& dim = *axis_in(dims, call, 0);
  Formulas sizes = call.list("split", 1);
  const int count = call.output_count();
  if (!sizes.empty()) {
    call.require_equal(std::accumulate(sizes.begin(), sizes.end(), Formula(0)), dim,
                       "the sizes do not add up to the dim");
  } else if (call.opset() < 18) {
    sizes.assign(count, call.divide_exactly(dim, count));
  } else {
    sizes.assign(count, ceil_divide(dim, count));
    sizes.back() = dim - sizes.front() * (count - 1);
  }
  for (int output = 0; output < std::ssize(sizes); ++output) {
    dim = sizes[output];
    call.set(output, dims);
  }
}

Values split_values(Call& call, int output) {
  if (!call.in(0).values) return {};
  const std::size_t axis = axis_of(call);
  std::int64_t skipped = 0;
  for (int i = 0; i < output; ++i)
    skipped = add_dims(skipped, call.out(i).dim(static_cast<std::int64_t>(axis)));
  return pick(call, output, [&](Dims& index) { index[axis] += skipped; });
}

Flow split_flow(const FlowCall& call) {
  return BlockFlow(call).only_if(call.axis() != call.axis_attribute(0)).cut(0, call.axis()).done();
}

// ONNX Runtime passes over an empty input whatever its other axes are, which ONNX forbids. A stage
// must follow it, since what a branch or a loop gives for "nothing" shows only while serving.
Formula is_passed_over(const FormulaCall& call, Formula length) {
  return call.facts().interpreter().is_in_stage() && length.is_known() ? equal(length, 0) : 0;
}

Formulas concat_dims(FormulaCall& call, const std::vector<int>& inputs) {
  Formulas dims = call.dims(inputs.at(0));
  const std::ptrdiff_t joined = axis_in(dims, call, 1) - dims.begin();
  for (std::size_t i = 1; i < inputs.size(); ++i) {
    const Formulas piece = call.dims(inputs[i]);
    if (piece.size() != dims.size()) throw InvalidModel("its inputs differ in rank");
    const Formula skips_earlier = is_passed_over(call, dims[joined]);
    const Formula skips_piece = is_passed_over(call, piece[joined]);
    const Formula skips_one = either(skips_earlier, skips_piece);
    constexpr const char* kProblem = "its inputs differ along another axis";
    for (std::ptrdiff_t axis = 0; axis < std::ssize(dims); ++axis) {
      Formula& size = dims[axis];
      if (axis == joined) {
        size = size + piece[axis];
      } else if (skips_one == 0 || size == piece[axis] || !size.is_known() ||
                 !piece[axis].is_known()) {
        call.require_equal(size, piece[axis], kProblem);
        if (!size.is_known() || piece[axis].is_constant()) size = piece[axis];
      } else {
        call.require(either(skips_one, equal(size, piece[axis])), kProblem);
        size = choose(both(skips_earlier, opposite(skips_piece)), piece[axis], size);
      }
    }
  }
  return dims;
}

void concat_formula(FormulaCall& call) {
  std::vector<int> inputs(call.input_count());
  std::iota(inputs.begin(), inputs.end(), 0);
  call.set(0, concat_dims(call, inputs));
}

Values concat_values(Call& call, int /*output*/) {
  const Dims& dims = *call.out().dims;
  const std::size_t axis = normalize_axis(call.int_attribute("axis", 1), dims.size());
  const std::int64_t rows = product_of(ShapeView(dims).first(axis));
  if (call.out().count() == 0) return {};
  Values values;
  for (std::int64_t row = 0; row < rows; ++row) {
    for (const Fact* piece : call.inputs) {
      if (!piece->is_shaped() || piece->count() > kMaxValueCount) return {};
      const std::int64_t length = piece->count() / rows;
      for (std::int64_t i = 0; i < length; ++i)
        values.push_back(piece->values ? (*piece->values)[row * length + i] : kUnknownValue);
    }
  }
  return values;
}

Elements joined_value_formulas(Call& call, int output) {
  return move_elements(call, output, ~InputMask{0});
}

Flow concat_flow(const FlowCall& call) {
  BlockFlow flow(call);
  for (int input = 0; input < call.input_count(); ++input) flow.cut(input, call.axis());
  return flow.only_if(call.axis() != call.axis_attribute(0)).done();
}

void qlinear_concat_formula(FormulaCall& call) {
  call.set_type(0, call.dtype(1));
  std::vector<int> pieces = {2};
  for (int input = 5; input < call.input_count(); input += 3) pieces.push_back(input);
  call.set(0, concat_dims(call, pieces));
}

void unfold_formula(FormulaCall& call) {
  Formulas dims = call.dims(0);
  const Formula size = call.size_attribute("size");
  Formula& dim = dim_at(dims, call.int_attribute("dim", -1));
  dim = floor_divide(dim - size, call.int_attribute("step", 1)) + 1;
  dims.push_back(size);
  call.set(0, dims);
}

}  // namespace

constinit const Rows kSlicingRows = {
    {.names = "Slice",
     .shape = slice_shape,
     .formula = slice_formula,
     .values = slice_values,
     .value_formulas = moved_value_formulas,
     .sharing = {.view = ViewWhen::kSliceIsWhole,
                 .parts = Parts::kSliced,
                 .deciding_operands = 0b11110},
     .flow = slice_flow,
     .traits = {.data_limit = DataLimit::kSameAxis}},
    {.names = "DynamicSlice", .shape = infer_by_formula, .formula = slice_formula},
    {.names = "Split",
     .shape = split_shape,
     .formula = split_formula,
     .values = split_values,
     .value_formulas = moved_value_formulas,
     .sharing = {.view = ViewWhen::kCountIsKept, .parts = Parts::kSplit},
     .flow = split_flow,
     .traits = {.data_limit = DataLimit::kSameAxis}},
    {.names = "Concat",
     .formula = concat_formula,
     .values = concat_values,
     .value_formulas = joined_value_formulas,
     .sharing = {.view = ViewWhen::kCountIsKept, .parts = Parts::kJoined},
     .flow = concat_flow},
    {.domain = kContrib, .names = "QLinearConcat", .formula = qlinear_concat_formula},
    {.domain = kContrib, .names = "UnfoldTensor", .formula = unfold_formula},
};

}  // namespace memplan::operators
