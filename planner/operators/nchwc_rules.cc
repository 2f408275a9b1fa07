#include "planner/operators/nchwc_rules.h"

#include <algorithm>

namespace memplan::shapes::nchwc {

void reorder_input(FormulaCall& call) {
  Formulas dims = call.dims(0);
  if (dims.size() < 2) throw InvalidModel("its input has no channel axis");
  if (call.node().int_attribute("channels_last", 0) != 0)
    std::rotate(dims.begin() + 1, dims.end() - 1, dims.end());
  dims[1] = call.disputed(0, {8 * ceil_divide(dims[1], 8), 16 * ceil_divide(dims[1], 16)});
  call.set(0, dims);
}

void reorder_output(FormulaCall& call) {
  Formulas dims = call.dims(0);
  dim_at(dims, 1) = call.node().size_attribute("channels");
  if (call.node().int_attribute("channels_last", 0) != 0)
    std::rotate(dims.begin() + 1, dims.begin() + 2, dims.end());
  call.set(0, dims);
}

void upsample(FormulaCall& call) {
  Formulas dims = call.dims(0);
  const Ints scales = call.node().ints_attribute("scales");
  if (scales.size() != dims.size()) throw InvalidModel("scales has the wrong length");
  for (std::size_t axis = 0; axis < dims.size(); ++axis) dims[axis] = dims[axis] * scales[axis];
  call.set(0, dims);
}

}  // namespace memplan::shapes::nchwc
