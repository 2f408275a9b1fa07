#include "planner/operators/contents.h"

#include <deque>

namespace memplan::operators {

std::size_t axis_of(const Call& call) {
  return normalize_axis(call.int_attribute("axis", 0), std::max(call.in(0).rank(), 0));
}

std::optional<std::vector<Elements>> operands_of(const Call& call) {
  std::vector<Elements> operands;
  for (Fact* input : call.inputs) {
    if (input != nullptr &&
        (dims_vary(*input) || !input->is_shaped() || input->count() > kMaxValueCount))
      return std::nullopt;
    std::optional<Elements> contents =
        input == nullptr ? Elements() : call.interpreter().tracer().contents_of(*input);
    operands.push_back(contents ? *std::move(contents)
                                : Elements(input->count(), fixed_element(kUnknownValue)));
  }
  return operands;
}

Element fold(const Elements& operands, BinaryFormula operation, DatumType dtype) {
  Element result = operands.front();
  for (std::size_t i = 1; i < operands.size(); ++i) result = operation(result, operands[i], dtype);
  return result;
}

Elements unchanged_value_formulas(Call& call, int /*output*/) {
  return call.interpreter().tracer().contents_of(call.in(0)).value_or(Elements());
}

Elements move_elements(const Call& call, int output, InputMask data) {
  const auto operands = operands_of(call);
  if (!operands) return {};
  Call numbered = call;
  std::deque<Fact> copies;
  Elements sources;
  for (int i = 0; i < call.input_count(); ++i) {
    const Elements& operand = (*operands)[i];
    if (!has_input(data, std::min(i, 31))) {
      if (!std::ranges::all_of(operand, &Element::is_fixed)) return {};
      continue;
    }
    numbered.inputs[i] = &copies.emplace_back(tensor_fact(call.in(i).dtype, call.in(i).dims));
    Values& positions = copies.back().values.emplace();
    for (const Element& element : operand) {
      positions.push_back(static_cast<Number>(sources.size()));
      sources.push_back(element);
    }
  }
  Elements moved;
  for (const Number position : call.op().evaluator(numbered, output))
    moved.push_back(is_known(position) ? sources.at(to_int(position)) : fixed_element(position));
  return moved;
}

}  // namespace memplan::operators
