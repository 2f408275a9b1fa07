#include "planner/shapes/trace.h"

#include <algorithm>

namespace memplan::shapes {

Element fixed_element(Number value) {
  constexpr int kMostFractionBits = 60;
  for (int bits = 0; bits <= kMostFractionBits; ++bits) {
    const Number scaled = std::ldexp(value, bits);
    if (!(scaled >= INT64_MIN && scaled <= INT64_MAX)) break;
    if (scaled == std::trunc(scaled)) return {to_int(scaled), std::int64_t{1} << bits, false, true};
  }
  return {.is_fixed = true};
}

Formulas constant_formulas(const Dims& dims) {
  Formulas formulas;
  formulas.reserve(dims.size());
  for (const std::int64_t dim : dims)
    formulas.push_back(dim == kUnknownDim ? Formula() : Formula(dim));
  return formulas;
}

std::optional<Formulas> formulas_of(const Fact& fact) {
  if (fact.trace != nullptr) return fact.trace->dims;
  return fact.dims ? std::optional(constant_formulas(*fact.dims)) : std::nullopt;
}

bool lacks_formula(const Fact& fact) {
  if (fact.trace == nullptr) return false;
  if (!fact.trace->dims) return fact.dims || fact.trace->gap != nullptr;
  for (int axis = 0; axis < fact.rank(); ++axis) {
    if (fact.dim(axis) != kUnknownDim && !(*fact.trace->dims)[axis].is_known()) return true;
  }
  return false;
}

bool dims_vary(const Fact& fact) {
  if (fact.trace == nullptr) return false;
  const auto varies = [](Formula dim) { return dim.term() != nullptr; };
  return lacks_formula(fact) ||
         (fact.trace->dims && std::ranges::any_of(*fact.trace->dims, varies));
}

}  // namespace memplan::shapes
