#include "planner/operators/movement_evaluators.h"

#include <algorithm>

#include "planner/operators/indexing.h"
#include "planner/operators/standard_rules.h"

namespace memplan::shapes::values {
namespace {

// Each output element is the element of input 0 at the index that `redirect` leaves.
template <typename Redirect>
Values pick(const Call& call, int output, const Redirect& redirect) {
  if (!call.in(0).values) return {};
  return tabulate(*call.out(output).dims, [&](Dims index) {
    redirect(index);
    return element_of(call.in(0), index);
  });
}

// An index from a tensor, counted from the back if negative; nullopt if unknown or out of range.
std::optional<std::int64_t> checked_index(Number index, std::int64_t dim) {
  if (!(index >= -dim && index < dim)) return std::nullopt;
  return to_int(index < 0 ? index + dim : index);
}

std::size_t axis_of(const Call& call) {
  return normalize_axis(call.int_attribute("axis", 0), std::max(call.in(0).rank(), 0));
}

}  // namespace

Values unchanged(Call& call, int /*output*/) { return call.in(0).values.value_or(Values()); }

Values expand(Call& call, int output) {
  return pick(call, output, [](Dims&) {});
}

Values tile(Call& call, int output) {
  return pick(call, output, [&](Dims& index) {
    for (int axis = 0; axis < call.in(0).rank(); ++axis) index[axis] %= call.in(0).dim(axis);
  });
}

Values slice(Call& call, int output) {
  const auto axes = rules::resolve_slice(call);
  return pick(call, output, [&](Dims& index) {
    for (std::size_t axis = 0; axis < axes.size(); ++axis)
      index[axis] = axes[axis].start + index[axis] * axes[axis].step;
  });
}

Values split(Call& call, int output) {
  if (!call.in(0).values) return {};
  const std::size_t axis = axis_of(call);
  std::int64_t skipped = 0;
  for (int i = 0; i < output; ++i)
    skipped = add_dims(skipped, call.out(i).dim(static_cast<std::int64_t>(axis)));
  return pick(call, output, [&](Dims& index) { index[axis] += skipped; });
}

Values transpose(Call& call, int output) {
  const Ints permutation = call.ints_attribute("perm");
  return pick(call, output, [&](Dims& index) {
    const Dims moved = index;
    for (std::size_t axis = 0; axis < moved.size(); ++axis) {
      index[permutation.size() == moved.size() ? normalize_axis(permutation[axis], moved.size())
                                               : moved.size() - 1 - axis] = moved[axis];
    }
  });
}

Values concat(Call& call, int /*output*/) {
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

Values gather(Call& call, int /*output*/) {
  const Fact& data = call.in(0);
  if (!data.values || !call.in(1).values) return {};
  const auto axis = static_cast<std::ptrdiff_t>(axis_of(call));
  const bool is_elementwise = call.op() == "GatherElements";
  return tabulate(*call.out().dims, [&](Dims index) {
    const auto first = index.begin() + axis;
    const auto last = first + (is_elementwise ? 1 : call.in(1).rank());
    const auto picked = checked_index(
        element_of(call.in(1), is_elementwise ? index : Dims(first, last)), data.dim(axis));
    if (!picked) return kUnknownValue;
    index.insert(index.erase(first, last), *picked);
    return element_of(data, index);
  });
}

Values constant_of_shape(Call& call, int /*output*/) {
  Values fill = {0};
  if (const onnx::AttributeProto* value = call.attribute("value")) {
    if (!has_inline_data(value->t())) return {};
    fill = decode_numbers(call.out().dtype, load_tensor_bytes(value->t(), {}).value_or(""));
  }
  return fill.size() == 1 ? Values(call.out().count(), fill[0]) : Values();
}

Values pad(Call& call, int /*output*/) {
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

// `shape[i] = n` in a traced program becomes a scatter into a vector.
Values scatter_into_vector(Call& call, int /*output*/) {
  const auto& indices = call.in(1).values;
  const auto& updates = call.in(2).values;
  if (call.in(0).rank() != 1 || !call.in(0).values || !indices || !updates ||
      indices->size() != updates->size() || call.string_attribute("reduction", "none") != "none")
    return {};
  Values values = *call.in(0).values;
  for (std::size_t i = 0; i < indices->size(); ++i) {
    const auto position = checked_index((*indices)[i], std::ssize(values));
    if (!position) return {};
    values[*position] = (*updates)[i];
  }
  return values;
}

Values non_zero(Call& call, int /*output*/) {
  const Fact& input = call.in(0);
  if (!input.values || input.rank() == 0) return {};
  Values values;
  for (int axis = 0; axis < input.rank(); ++axis) {
    const Values coordinates = tabulate(*input.dims, [&](const Dims& index) {
      return element_of(input, index) != 0 ? index[axis] : kUnknownValue;
    });
    std::ranges::copy_if(coordinates, std::back_inserter(values), is_known);
  }
  return values;
}

}  // namespace memplan::shapes::values
