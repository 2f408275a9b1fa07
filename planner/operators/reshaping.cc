// Operators that read a tensor's shape, or give its elements another.

#include "planner/operators/row.h"
#include "planner/symbolic/bounds.h"
#include "planner/symbolic/slice.h"
#include "schema/plan/describe.h"

namespace memplan::operators {
namespace {

Number value_from(std::int64_t dim) {
  return dim == kUnknownDim ? kUnknownValue : static_cast<Number>(dim);
}

void shape_shape(Call& call) {
  const Fact& input = call.in(0);
  if (!input.dims) return call.set(0, DatumType::kInt64, Dims{kUnknownDim});
  const SliceAxis part = slice_axis(input.rank(), call.int_attribute("start", 0),
                                    call.int_attribute("end", input.rank()), 1);
  Values values;
  for (std::int64_t i = 0; i < part.count; ++i)
    values.push_back(value_from(input.dim(part.start + i)));
  set_values(call, DatumType::kInt64, {part.count}, std::move(values));
  if (!input.is_shaped()) call.out().cause = input.cause;
}

void shape_formula(FormulaCall& call) {
  if (call.rank(0) < 0) return call.set(0, {Formula()});
  const Formulas dims = call.dims(0);
  const std::int64_t rank = std::ssize(dims);
  const SliceAxis part =
      slice_axis(rank, call.int_attribute("start", 0), call.int_attribute("end", rank), 1);
  call.set(0, {part.count});
  call.set_contents({dims.begin() + part.start, dims.begin() + part.start + part.count});
}

void size_shape(Call& call) {
  set_values(call, DatumType::kInt64, {}, {value_from(call.in(0).count())});
  if (!call.in(0).is_shaped()) call.out().cause = call.in(0).cause;
}

void size_formula(FormulaCall& call) {
  call.set(0, {});
  call.set_contents({product(call.dims(0))});
}

void identity_shape(Call& call) { call.set_like(0, 0); }

// ONNX does not notice when the element count changes.
void reshape_shape(Call& call) {
  const Fact& input = call.in(0);
  const Ints attribute = call.ints_attribute("shape");
  const std::optional<Values> target =
      call.has(1) ? shape_operand(call, 1) : Values(attribute.begin(), attribute.end());
  if (!target) return call.set(0, input.dtype, std::nullopt);
  if (std::ranges::count(*target, -1) > 1)
    throw InvalidModel("the target shape has two dims of -1");
  const bool zero_copies = call.int_attribute("allowzero", 0) == 0;
  Dims dims;
  Dims rest_of_input = input.dims.value_or(Dims{kUnknownDim});
  Dims rest_of_output;
  for (std::int64_t axis = 0; axis < std::ssize(*target); ++axis) {
    const Number value = (*target)[axis];
    const bool is_copied = value == 0 && zero_copies;
    dims.push_back(is_copied ? input.dim(axis) : value == -1 ? kUnknownDim : dim_from(value));
    // A copied dim cancels out, even if it is unknown.
    if (is_copied && input.dims && dims.back() == kUnknownDim) {
      rest_of_input[axis] = 1;
    } else if (value != -1) {
      rest_of_output.push_back(dims.back());
    }
  }
  const std::int64_t have = product_of(rest_of_input);
  const std::int64_t used = product_of(rest_of_output);
  const auto inferred = std::ranges::find(*target, -1);
  if (have != kUnknownDim && used != kUnknownDim) {
    const bool fits = inferred == target->end() ? have == used : used != 0 && have % used == 0;
    if (!fits)
      throw InvalidModel(
          absl::StrCat("cannot reshape ", format_shape(*input.dims), " to ", format_shape(dims)));
    if (inferred != target->end()) dims[inferred - target->begin()] = have / used;
  }
  call.set(0, input.dtype, dims);
}

void reshape_formula(FormulaCall& call) {
  constexpr const char* kProblem = "the element count does not fit the target shape";
  Formulas dims = call.list("shape", 1);
  Formulas have = call.rank(0) < 0 ? Formulas{Formula()} : call.dims(0);
  Formulas used;
  const bool zero_copies = call.int_attribute("allowzero", 0) == 0;
  const auto inferred = std::ranges::find(dims, -1);
  for (int axis = 0; axis < std::ssize(dims); ++axis) {
    Formula& dim = dims[axis];
    if (dim == -1) continue;
    if (dim.is_known() && !always(at_most(0, dim))) throw NoFormula();
    const Formula is_copied = zero_copies ? equal(dim, 0) : 0;
    if (is_copied.is_known() && is_copied != 0) {
      if (axis < call.rank(0) || call.rank(0) < 0) {
        dim = choose(is_copied, call.dim(0, axis), dim);
      } else {
        call.require_at_most(1, dim, kProblem);
      }
    }
    // A copied dim cancels out, even if it is unknown.
    if (is_copied == 1 && !dim.is_known() && call.rank(0) >= 0) {
      have.at(axis) = 1;
    } else {
      used.push_back(dim);
    }
  }
  cancel_common(have, used);
  const Formula count = product(have);
  const Formula named = product(used);
  if (inferred == dims.end()) {
    call.require_equal(count, named, kProblem);
  } else if (count.is_known() && named.is_known()) {
    call.require_at_most(1, named, kProblem);
    call.require_equal(remainder(count, named), 0, kProblem);
  }
  if (inferred != dims.end()) *inferred = floor_divide(count, named);
  call.set(0, dims);
}

// The cut goes to the input axis that has as many elements before it.
Flow reshape_flow(const FlowCall& call) {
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

void flatten_formula(FormulaCall& call) {
  const Formulas dims = call.dims(0);
  const std::int64_t named = call.int_attribute("axis", 1);
  const std::size_t axis = named == std::ssize(dims) ? named : normalize_axis(named, dims.size());
  call.set(0, {product(absl::MakeConstSpan(dims).first(axis)),
               product(absl::MakeConstSpan(dims).subspan(axis))});
}

void squeeze_shape(Call& call) {
  const bool has_empty_axes = call.has(1) && call.in(1).count() == 0;
  has_empty_axes ? infer_by_formula(call) : infer_with_onnx(call);
}

void squeeze_formula(FormulaCall& call) {
  const Formulas dims = call.dims(0);
  std::vector<bool> is_dropped(dims.size());
  for (const std::int64_t named : call.fixed_list("axes", 1)) {
    const std::size_t axis = normalize_axis(named, dims.size());
    call.require_equal(dims[axis], 1, "a squeezed dim is not 1");
    is_dropped[axis] = true;
  }
  const bool drops_every_one = call.fixed_list("axes", 1).empty();
  if (drops_every_one && call.has(1))
    call.warn(
        "its axes are empty, which ONNX Runtime reads as all and other engines as none; "
        "ONNX Runtime is followed");
  Formulas kept;
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    if (drops_every_one) {
      const Formula is_one = equal(dims[axis], 1);
      if (!is_one.is_constant()) throw NoFormula();
      is_dropped[axis] = is_one == 1;
    }
    if (!is_dropped[axis]) kept.push_back(dims[axis]);
  }
  call.set(0, kept);
}

void unsqueeze_formula(FormulaCall& call) {
  Formulas dims = call.dims(0);
  Ints axes = call.fixed_list("axes", 1);
  for (std::int64_t& axis : axes)
    axis = static_cast<std::int64_t>(normalize_axis(axis, dims.size() + axes.size()));
  std::ranges::sort(axes);
  if (std::ranges::adjacent_find(axes) != axes.end()) throw InvalidModel("an axis is given twice");
  for (const std::int64_t axis : axes) dims.insert(dims.begin() + axis, 1);
  call.set(0, dims);
}

void expand_dims_formula(FormulaCall& call) {
  Formulas dims = call.dims(0);
  const Ints axes = call.fixed_list("", 1);
  if (axes.size() != 1) throw InvalidModel("it needs one axis");
  dims.insert(dims.begin() + static_cast<std::ptrdiff_t>(normalize_axis(axes[0], dims.size() + 1)),
              1);
  call.set(0, dims);
}

void transpose_formula(FormulaCall& call) {
  const Ints permutation = call.ints_attribute("perm");
  Formulas dims = permutation.empty() ? call.dims(0) : Formulas();
  std::ranges::reverse(dims);
  for (const std::int64_t axis : permutation) dims.push_back(call.dim(0, axis));
  call.set(0, dims);
}

Values transpose_values(Call& call, int output) {
  const Ints permutation = call.ints_attribute("perm");
  return pick(call, output, [&](Dims& index) {
    const Dims moved = index;
    for (std::size_t axis = 0; axis < moved.size(); ++axis) {
      index[permutation.size() == moved.size() ? normalize_axis(permutation[axis], moved.size())
                                               : moved.size() - 1 - axis] = moved[axis];
    }
  });
}

Flow transpose_flow(const FlowCall& call) {
  Ints reversed = first_axes(call.rank(0));
  std::ranges::reverse(reversed);
  return BlockFlow(call).cut(0, call.ints_attribute("perm", reversed)[call.axis()]).done();
}

void expand_shape(Call& call) {
  call.set(0, call.in(0).dtype, broadcast(call.in(0).dims, dims_operand(call, 1)));
}

void expand_formula(FormulaCall& call) {
  const Formulas target = call.integers(1);
  for (const Formula dim : target) call.require_at_most(0, dim, "a dim is negative");
  call.set(0, broadcast_dims(call, call.dims(0), target));
}

Values expand_values(Call& call, int output) {
  return pick(call, output, [](Dims&) {});
}

Flow expand_flow(const FlowCall& call) {
  const auto adjust = [shape = call.output_dims(), cut = call.cut()](Piece& piece, Formula) {
    piece.settings = {{Setting::Kind::kOperand, "", 1, shape}};
    piece.settings[0].values[cut.axis] = cut.outer * piece.output.size();
  };
  return BlockFlow(call).broadcast(0).replacing(0b10, adjust).done();
}

void tile_shape(Call& call) {
  std::optional<Dims> dims = dims_operand(call, 1);
  if (dims && call.in(0).dims && std::ssize(*dims) != call.in(0).rank())
    throw InvalidModel("repeats must have one entry for each axis");
  if (!dims && call.in(0).dims) dims.emplace(call.in(0).rank(), kUnknownDim);
  for (std::int64_t axis = 0; dims && axis < std::ssize(*dims); ++axis)
    (*dims)[axis] = multiply_dims((*dims)[axis], call.in(0).dim(axis));
  call.set(0, call.in(0).dtype, dims);
}

void tile_formula(FormulaCall& call) {
  Formulas dims = call.integers(1);
  for (int axis = 0; axis < std::ssize(dims); ++axis) dims[axis] = dims[axis] * call.dim(0, axis);
  call.set(0, dims);
}

Values tile_values(Call& call, int output) {
  return pick(call, output, [&](Dims& index) {
    for (int axis = 0; axis < call.in(0).rank(); ++axis) index[axis] %= call.in(0).dim(axis);
  });
}

}  // namespace

constinit const Rows kReshapingRows = {
    {.names = "Shape",
     .shape = shape_shape,
     .formula = shape_formula,
     .traits = {.measures_input = true}},
    {.names = "Size",
     .shape = size_shape,
     .formula = size_formula,
     .traits = {.measures_input = true}},
    {.names = "Identity",
     .shape = identity_shape,
     .formula = like_input,
     .values = unchanged_values,
     .value_formulas = unchanged_value_formulas,
     .sharing = kRelabels,
     .flow = elementwise_flow},
    {.names = "MemcpyFromHost MemcpyToHost",
     .shape = infer_by_formula,
     .formula = like_input,
     .sharing = kMayChangeNothing},
    {.names = "Reshape",
     .shape = reshape_shape,
     .formula = reshape_formula,
     .values = unchanged_values,
     .value_formulas = unchanged_value_formulas,
     .sharing = kRelabels,
     .flow = reshape_flow},
    {.names = "Flatten",
     .formula = flatten_formula,
     .values = unchanged_values,
     .value_formulas = unchanged_value_formulas,
     .sharing = kRelabels,
     .flow = reshape_flow},
    {.names = "Squeeze",
     .shape = squeeze_shape,
     .formula = squeeze_formula,
     .values = unchanged_values,
     .value_formulas = unchanged_value_formulas,
     .sharing = kRelabels,
     .flow = reshape_flow,
     .traits = {.has_operands_by_axis = true}},
    {.names = "Unsqueeze",
     .formula = unsqueeze_formula,
     .values = unchanged_values,
     .value_formulas = unchanged_value_formulas,
     .sharing = kRelabels,
     .flow = reshape_flow,
     .traits = {.has_operands_by_axis = true}},
    {.domain = kContrib,
     .names = "ExpandDims",
     .formula = expand_dims_formula,
     .sharing = kMayChangeNothing},
    {.names = "Transpose",
     .formula = transpose_formula,
     .values = transpose_values,
     .value_formulas = moved_value_formulas,
     .sharing = {.view = ViewWhen::kOrderIsKept},
     .flow = transpose_flow},
    {.names = "Expand",
     .shape = expand_shape,
     .formula = expand_formula,
     .values = expand_values,
     .value_formulas = moved_value_formulas,
     .sharing = kMayChangeNothing,
     .flow = expand_flow,
     .traits = {.indexing = Indexing::kKeeps}},
    {.names = "Tile",
     .shape = tile_shape,
     .formula = tile_formula,
     .values = tile_values,
     .value_formulas = moved_value_formulas,
     .sharing = kMayChangeNothing},
};

}  // namespace memplan::operators
