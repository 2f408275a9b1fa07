#include "planner/operators/movement_formulas.h"

#include <algorithm>
#include <numeric>

#include "planner/operators/element_math.h"
#include "planner/operators/math_formulas.h"
#include "planner/operators/standard_rules.h"
#include "planner/symbolic/bounds.h"
#include "planner/symbolic/slice.h"

namespace memplan::shapes::formulas {
namespace {

Formulas::iterator axis_in(Formulas& dims, const FormulaCall& call, std::int64_t fallback) {
  const std::size_t axis = normalize_axis(call.node().int_attribute("axis", fallback), dims.size());
  return dims.begin() + static_cast<std::ptrdiff_t>(axis);
}

// The axes that a list of `count` operands is about.
Ints axes_or_first(Ints axes, std::size_t count) {
  if (axes.empty()) {
    axes.resize(count);
    std::iota(axes.begin(), axes.end(), 0);
  }
  if (axes.size() != count) throw InvalidModel("an operand does not have an entry for each axis");
  return axes;
}

// A Resize that keeps the aspect ratio. Its arithmetic is in floats, so it needs constants.
Formulas scaled_alike(const FormulaCall& call, Formulas dims, const Ints& axes,
                      const Formulas& sizes) {
  if (std::ranges::min(axes) < 0) {
    call.warn("ONNX Runtime overlooks negative axes under an aspect policy, so it stays dynamic");
    return Formulas(dims.size());
  }
  std::vector<std::pair<Number, Number>> ratios;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Formula dim = dim_at(dims, axes[i]);
    if (!dim.is_constant() || !sizes[i].is_constant() || dim == 0) throw NoFormula();
    ratios.emplace_back(sizes[i].constant(), dim.constant());
  }
  std::ranges::sort(ratios, {}, [](const auto& ratio) { return ratio.first / ratio.second; });
  const bool takes_least =
      call.node().string_attribute("keep_aspect_ratio_policy", "") == "not_larger";
  const auto [to, from] = takes_least ? ratios.front() : ratios.back();
  const float scale = static_cast<float>(to) / static_cast<float>(from);
  for (int i = 0; i < std::ssize(axes); ++i) {
    Formula& dim = dim_at(dims, axes[i]);
    dim = call.disputed(i, {to_int(std::round(dim.constant() * to / from)),
                            to_int(std::round(scale * static_cast<float>(dim.constant())))});
  }
  return dims;
}

}  // namespace

void shape(FormulaCall& call) {
  if (call.rank(0) < 0) return call.set(0, {Formula()});
  const Formulas dims = call.dims(0);
  const std::int64_t rank = std::ssize(dims);
  const SliceAxis part = slice_axis(rank, call.node().int_attribute("start", 0),
                                    call.node().int_attribute("end", rank), 1);
  call.set(0, {part.count});
  call.set_contents({dims.begin() + part.start, dims.begin() + part.start + part.count});
}

void size(FormulaCall& call) {
  call.set(0, {});
  call.set_contents({product(call.dims(0))});
}

void reshape(FormulaCall& call) {
  constexpr const char* kProblem = "the element count does not fit the target shape";
  Formulas dims = call.list("shape", 1);
  Formulas have = call.rank(0) < 0 ? Formulas{Formula()} : call.dims(0);
  Formulas used;
  const bool zero_copies = call.node().int_attribute("allowzero", 0) == 0;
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

void flatten(FormulaCall& call) {
  const Formulas dims = call.dims(0);
  const std::int64_t named = call.node().int_attribute("axis", 1);
  const std::size_t axis = named == std::ssize(dims) ? named : normalize_axis(named, dims.size());
  call.set(0, {product(absl::MakeConstSpan(dims).first(axis)),
               product(absl::MakeConstSpan(dims).subspan(axis))});
}

void squeeze(FormulaCall& call) {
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

void unsqueeze(FormulaCall& call) {
  Formulas dims = call.dims(0);
  Ints axes = call.fixed_list("axes", 1);
  for (std::int64_t& axis : axes)
    axis = static_cast<std::int64_t>(normalize_axis(axis, dims.size() + axes.size()));
  std::ranges::sort(axes);
  if (std::ranges::adjacent_find(axes) != axes.end()) throw InvalidModel("an axis is given twice");
  for (const std::int64_t axis : axes) dims.insert(dims.begin() + axis, 1);
  call.set(0, dims);
}

void transpose(FormulaCall& call) {
  const Ints permutation = call.node().ints_attribute("perm");
  Formulas dims = permutation.empty() ? call.dims(0) : Formulas();
  std::ranges::reverse(dims);
  for (const std::int64_t axis : permutation) dims.push_back(call.dim(0, axis));
  call.set(0, dims);
}

Formulas concat_dims(FormulaCall& call, const std::vector<int>& inputs) {
  Formulas dims = call.dims(inputs.at(0));
  const std::ptrdiff_t joined = axis_in(dims, call, 1) - dims.begin();
  for (std::size_t i = 1; i < inputs.size(); ++i) {
    const Formulas piece = call.dims(inputs[i]);
    if (piece.size() != dims.size()) throw InvalidModel("its inputs differ in rank");
    for (std::ptrdiff_t axis = 0; axis < std::ssize(dims); ++axis) {
      if (axis == joined) {
        dims[axis] = dims[axis] + piece[axis];
        continue;
      }
      call.require_equal(dims[axis], piece[axis], "its inputs differ along another axis");
      if (!dims[axis].is_known() || piece[axis].is_constant()) dims[axis] = piece[axis];
    }
  }
  return dims;
}

void concat(FormulaCall& call) {
  std::vector<int> inputs(call.node().input_count());
  std::iota(inputs.begin(), inputs.end(), 0);
  call.set(0, concat_dims(call, inputs));
}

void split(FormulaCall& call) {
  Formulas dims = call.dims(0);
  Formula& dim = *axis_in(dims, call, 0);
  Formulas sizes = call.list("split", 1);
  const int count = call.node().output_count();
  if (!sizes.empty()) {
    call.require_equal(std::accumulate(sizes.begin(), sizes.end(), Formula(0)), dim,
                       "the sizes do not add up to the dim");
  } else if (call.node().opset() < 18) {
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

void slice(FormulaCall& call) {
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

void gather(FormulaCall& call) {
  Formulas dims = call.dims(0);
  const Formulas indices = call.dims(1);
  dims.insert(dims.erase(axis_in(dims, call, 0)), indices.begin(), indices.end());
  call.set(0, dims);
}

void gather_nd(FormulaCall& call) {
  const Formulas data = call.dims(0);
  Formulas dims = call.dims(1);
  const std::optional<std::int64_t> depth = only_value(dim_at(dims, -1));
  const std::int64_t batch_dims = call.node().int_attribute("batch_dims", 0);
  if (!depth || batch_dims < 0 || *depth > std::ssize(data) - batch_dims) throw NoFormula();
  dims.pop_back();
  dims.insert(dims.end(), data.begin() + batch_dims + *depth, data.end());
  call.set(0, dims);
}

void expand(FormulaCall& call) {
  const Formulas target = call.integers(1);
  for (const Formula dim : target) call.require_at_most(0, dim, "a dim is negative");
  call.set(0, broadcast_dims(call, call.dims(0), target));
}

void tile(FormulaCall& call) {
  Formulas dims = call.integers(1);
  for (int axis = 0; axis < std::ssize(dims); ++axis) dims[axis] = dims[axis] * call.dim(0, axis);
  call.set(0, dims);
}

void pad(FormulaCall& call) {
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

void center_crop_pad(FormulaCall& call) {
  Formulas dims = call.dims(0);
  const Formulas sizes = call.integers(1);
  const Ints axes = axes_or_first(call.node().ints_attribute("axes"), sizes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) dim_at(dims, axes[i]) = sizes[i];
  call.set(0, dims);
}

void resize(FormulaCall& call) {
  Formulas dims = call.dims(0);
  const Ints named_axes = call.node().ints_attribute("axes");
  const Formulas sizes = call.has(3) ? call.integers(3) : Formulas();
  if (!sizes.empty()) {
    const Ints axes = axes_or_first(named_axes, sizes.size());
    if (call.node().string_attribute("keep_aspect_ratio_policy", "stretch") != "stretch")
      return call.set(0, scaled_alike(call, dims, axes, sizes));
    for (std::size_t i = 0; i < axes.size(); ++i) dim_at(dims, axes[i]) = sizes[i];
    return call.set(0, dims);
  }
  Elements scales;
  if (const onnx::AttributeProto* attribute = call.node().attribute("scales")) {
    std::ranges::transform(attribute->floats(), std::back_inserter(scales), fixed_element);
  } else {
    scales = call.elements(call.node().opset() < 11 ? 1 : 2);
  }
  const Ints axes = axes_or_first(named_axes, scales.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    Formula& dim = dim_at(dims, axes[i]);
    const Element size = elements::cast({dim}, DatumType::kFloat32);
    dim = elements::floor(elements::multiply(size, scales[i], DatumType::kFloat32)).numerator;
  }
  call.set(0, dims);
}

void depth_to_space(FormulaCall& call) {
  const Formula block = call.node().size_attribute("blocksize");
  call.set(0, {call.dim(0, 0), floor_divide(call.dim(0, 1), block * block), call.dim(0, 2) * block,
               call.dim(0, 3) * block});
}

void space_to_depth(FormulaCall& call) {
  const Formula block = call.node().size_attribute("blocksize");
  call.set(0, {call.dim(0, 0), call.dim(0, 1) * block * block, floor_divide(call.dim(0, 2), block),
               floor_divide(call.dim(0, 3), block)});
}

void of_given_shape(FormulaCall& call) { call.set(0, call.integers(0)); }

void range(FormulaCall& call) {
  call.set(0, {Formula()});
  const DatumType dtype = call.dtype(0);
  const auto is_fixed = [&](int input) { return call.elements(input).at(0).is_fixed; };
  if (is_fixed(0) && is_fixed(1) && is_fixed(2)) {
    if (const auto lengths = rules::range_lengths(call.node()))
      call.set(0, {call.disputed(0, {lengths->first, lengths->second})});
    return;
  }
  const Element start = call.elements(0).at(0);
  Element span = elements::subtract(call.elements(1).at(0), start, dtype);
  Element delta = call.elements(2).at(0);
  if (less(delta.numerator, 0) == 1) {
    span = elements::negate(span);
    delta = elements::negate(delta);
  }
  if (less(0, delta.numerator) != 1) return;
  const Formula steps =
      elements::is_real(dtype)
          ? elements::ceil(elements::divide(span, delta, DatumType::kFloat64)).numerator
          : ceil_divide(span.numerator, delta.numerator);
  call.set(0, {max(steps, 0)});
}

void one_hot(FormulaCall& call) {
  Formulas dims = call.dims(0);
  const std::size_t axis = normalize_axis(call.node().int_attribute("axis", -1), dims.size() + 1);
  dims.insert(dims.begin() + static_cast<std::ptrdiff_t>(axis), call.scalar(1));
  call.set(0, dims);
}

void top_k(FormulaCall& call) {
  Formulas dims = call.dims(0);
  Formula& dim = *axis_in(dims, call, -1);
  const Formula k = call.has(1) ? call.scalar(1) : call.node().int_attribute("k", 0);
  call.require_at_most(k, dim, "k is over the axis's size");
  dim = k.is_known() ? k : call.data_dependent(0, dim);
  for (const int output : {0, 1}) call.set(output, dims);
}

void non_zero(FormulaCall& call) {
  if (call.rank(0) < 0) return call.set(0, {Formula(), Formula()});
  call.set(0, {std::max(call.rank(0), 1), call.data_dependent(0, product(call.dims(0)))});
}

void compress(FormulaCall& call) {
  Formulas dims =
      call.node().attribute("axis") != nullptr ? call.dims(0) : Formulas{product(call.dims(0))};
  Formula& dim = *axis_in(dims, call, 0);
  const Formula flags = call.dim(1, 0);
  dim = call.data_dependent(0, flags.is_known() && dim.is_known() ? min(dim, flags) : dim);
  call.set(0, dims);
}

void unique(FormulaCall& call) {
  Formulas dims =
      call.node().attribute("axis") != nullptr ? call.dims(0) : Formulas{product(call.dims(0))};
  Formula& dim = *axis_in(dims, call, 0);
  call.set(2, {dim});
  dim = call.data_dependent(0, dim);
  call.set(0, dims);
  for (const int output : {1, 3}) call.set(output, {dim});
}

// Scores are [batches, classes, boxes].
void non_max_suppression(FormulaCall& call) {
  Formula per_class = call.dim(1, 2);
  const Formula most = call.has(2) ? call.scalar(2) : 0;
  if (most.is_known()) per_class = min(per_class, max(most, 0));
  call.set(0, {call.data_dependent(0, call.dim(1, 0) * call.dim(1, 1) * per_class), 3});
}

}  // namespace memplan::shapes::formulas
