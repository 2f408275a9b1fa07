#pragma once

#include "planner/operators/element_math.h"
#include "planner/shapes/interpreter.h"

// What rules compute a tensor's contents with: as numbers at one point, and as formulas.
namespace memplan::operators {

using namespace shapes;

// The values of a tensor of shape `dims`, each computed from its index.
template <typename Element>
Values tabulate(const Dims& dims, const Element& element) {
  Values values(product_of(dims));
  Dims index(dims.size(), 0);
  for (Number& value : values) {
    value = element(index);
    for (std::size_t axis = dims.size(); axis-- > 0 && ++index[axis] == dims[axis];)
      index[axis] = 0;
  }
  return values;
}

// The row-major position of `index`, which is broadcast to `dims`; -1 if it lies outside.
inline std::int64_t position_in(const Dims& dims, const Dims& index) {
  if (index.size() < dims.size()) return -1;
  std::int64_t position = 0;
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    const std::int64_t i = dims[axis] == 1 ? 0 : index[index.size() - dims.size() + axis];
    if (i < 0 || i >= dims[axis]) return -1;
    position = position * dims[axis] + i;
  }
  return position;
}

// Evaluators run after their inputs, so this only looks. Whatever is out of reach is unknown.
inline Number element_of(const Fact& fact, const Dims& index) {
  const std::int64_t position = fact.values ? position_in(*fact.dims, index) : -1;
  return position < 0 ? kUnknownValue : (*fact.values)[position];
}

using Binary = Number (*)(Number, Number, const Call&);

template <Binary kOperation>
Number combine(Number a, Number b, const Call& call) {
  if (!is_known(a) || !is_known(b)) return kUnknownValue;
  // The interpreter must see whether a 16-bit result needs rounding.
  const DatumType dtype = call.out().dtype;
  return round_to_type(kOperation(a, b, call),
                       is_16_bit_float(dtype) ? DatumType::kFloat32 : dtype);
}

// In double where the type is, since rounding twice could differ.
template <typename Operation>
Number exactly(Number a, Number b, const Call& call) {
  if (call.in(0).dtype != DatumType::kFloat64) return Operation()(a, b);
  return Operation()(static_cast<double>(a), static_cast<double>(b));
}

inline Number smaller(Number a, Number b, const Call& /*call*/) { return std::min(a, b); }

inline Number larger(Number a, Number b, const Call& /*call*/) { return std::max(a, b); }

// Each output element is the element of input 0 at the index that `redirect` leaves.
template <typename Redirect>
Values pick(const Call& call, int output, const Redirect& redirect) {
  if (!call.in(0).values) return {};
  return tabulate(*call.out(output).dims, [&](Dims index) {
    redirect(index);
    return element_of(call.in(0), index);
  });
}

std::size_t axis_of(const Call& call);

inline Values unchanged_values(Call& call, int /*output*/) {
  return call.in(0).values.value_or(Values());
}

using BinaryFormula = Element (*)(const Element&, const Element&, DatumType);

// The contents of each input; nothing if their number may change.
std::optional<std::vector<Elements>> operands_of(const Call& call);

Element fold(const Elements& operands, BinaryFormula operation, DatumType dtype);

Elements unchanged_value_formulas(Call& call, int output);

// Runs the ordinary evaluator on the positions of the elements in the `data` inputs, which shows
// where each ends up.
Elements move_elements(const Call& call, int output, InputMask data);

inline Elements moved_value_formulas(Call& call, int output) {
  return move_elements(call, output, 0b1);
}

}  // namespace memplan::operators
