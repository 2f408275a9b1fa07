// Operators that read some rows of their tables, and nothing else of them.
#pragma once

#include <optional>
#include <vector>

#include <memplan/schema.h>

namespace memplan {

struct Lookup {
  std::size_t indices = 0;  // The number of that input.
  std::vector<TensorId> tables;
  bool has_an_axis = true;  // It may then read along another than the first.
};
// Nothing for another operator.
std::optional<Lookup> lookup_of(const NodeInfo& node);

// Indices may come through these, whose output has the first input's integers in the same order.
bool only_reshapes(const NodeInfo& node);
bool only_casts(const NodeInfo& node);

}  // namespace memplan
