#pragma once

#include "planner/shapes/call.h"

namespace memplan::shapes {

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

}  // namespace memplan::shapes
