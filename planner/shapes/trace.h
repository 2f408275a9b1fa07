#pragma once

#include <optional>
#include <string>
#include <vector>

#include "planner/shapes/fact.h"
#include "planner/symbolic/formula.h"

// What the tracer knows of a fact.
namespace memplan::shapes {

// One element of shape arithmetic. An integer has the denominator 1.
struct Element {
  Formula numerator;
  Formula denominator = 1;  // Positive.
  // The tensor holds the nearest float, which has the same floor and ceiling.
  bool is_rounded = false;
  bool is_fixed = false;  // No dim changes it, so the witness's value stands, known or not.

  bool is_known() const { return numerator.is_known() && denominator.is_known(); }
};
using Elements = std::vector<Element>;

// How a fact changes with the dims. A fact without one is the same at every size.
struct Trace {
  std::optional<Formulas> dims;      // Absent if even the rank is unknown, or may change.
  const std::string* gap = nullptr;  // Names the node at which formulas were lost.
  bool has_members = false;    // A sequence's members, each with its own trace, hold at every size.
  bool has_extension = false;  // So does its extension.
  // As in Fact, contents are worked out on demand.
  Call* producer = nullptr;
  int output_index = 0;
  std::optional<Elements> contents;
};

Element fixed_element(Number value);
Formulas constant_formulas(const Dims& dims);

std::optional<Formulas> formulas_of(const Fact& fact);
inline bool keeps_extension(const Fact& fact) {
  return fact.trace == nullptr || fact.trace->has_extension;
}
bool dims_vary(const Fact& fact);
// Whether the witness tells something of its shape that no formula does.
bool lacks_formula(const Fact& fact);

}  // namespace memplan::shapes
