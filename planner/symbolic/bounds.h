#pragma once

#include <optional>

#include "planner/symbolic/domain.h"
#include "planner/symbolic/formula.h"

// What holds for a formula at every valid point of its algebra.
namespace memplan {

// A quick search, for simplifying. False if it is not sure.
bool is_surely_within(Formula formula, Interval allowed);

struct Proof {
  bool holds = false;
  std::optional<Point> counterexample;  // If one was found; it may break conditions on other dims.
};

Proof prove(Formula condition);
inline bool always(Formula condition) { return prove(condition).holds; }

// The one value that the formula takes, if it can be shown to take only one.
std::optional<std::int64_t> only_value(Formula formula);

// Of a known formula; as tight as the search can make it.
Interval range_of(Formula formula);

struct LargestShape {
  std::vector<std::int64_t> dims;  // With the most elements that the search found.
  std::int64_t count = 0;          // Proved; over the product of `dims` only if the work ran out.
  std::optional<Point> at;         // Absent if that is the witness.
};

// Nothing if a dim is unknown, or the count may overflow.
std::optional<LargestShape> largest_shape(const Formulas& dims);

}  // namespace memplan
