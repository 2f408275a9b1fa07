#include "planner/operators/value_formulas.h"

#include <algorithm>
#include <deque>

#include "planner/operators/element_math.h"
#include "planner/operators/indexing.h"
#include "planner/operators/sharing_traits.h"
#include "planner/shapes/interpreter.h"

namespace memplan::shapes::value_formulas {
namespace {

using BinaryFormula = Element (*)(const Element&, const Element&, DatumType);

// The contents of each input; nothing if their number may change.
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

// `combine` gets the elements that broadcast to one of the output's.
template <typename Combine>
Elements map_elements(const Call& call, const Combine& combine) {
  const auto operands = operands_of(call);
  if (!operands) return {};
  Elements results;
  tabulate(*call.out().dims, [&](const Dims& index) {
    Elements picked;
    for (int i = 0; i < call.input_count(); ++i) {
      const std::int64_t position = call.has(i) ? position_in(*call.in(i).dims, index) : -1;
      picked.push_back(position < 0 ? fixed_element(kUnknownValue) : (*operands)[i][position]);
    }
    results.push_back(std::ranges::all_of(picked, &Element::is_fixed) ? fixed_element(kUnknownValue)
                                                                      : combine(picked));
    return kUnknownValue;
  });
  return results;
}

Element fold(const Elements& operands, BinaryFormula operation, DatumType dtype) {
  Element result = operands.front();
  for (std::size_t i = 1; i < operands.size(); ++i) result = operation(result, operands[i], dtype);
  return result;
}

Elements elementwise(const Call& call, BinaryFormula operation) {
  return map_elements(call,
                      [&](const Elements& x) { return fold(x, operation, call.out().dtype); });
}

Elements reduce_all(const Call& call, BinaryFormula operation) {
  const auto operands = operands_of(call);
  if (!operands || operands->front().empty() || call.out().count() != 1) return {};
  return {fold(operands->front(), operation, call.out().dtype)};
}

Elements compare(const Call& call, Formula (*test)(const Element&, const Element&), bool is_swapped,
                 bool is_negated) {
  return map_elements(call, [&](const Elements& x) {
    const Formula holds = is_swapped ? test(x[1], x[0]) : test(x[0], x[1]);
    return Element{is_negated ? opposite(holds) : holds};
  });
}

// Runs the ordinary evaluator on the positions of the elements in the `data` inputs, which shows
// where each ends up.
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
  for (const Number position : call.step().op->evaluator(numbered, output))
    moved.push_back(is_known(position) ? sources.at(to_int(position)) : fixed_element(position));
  return moved;
}

}  // namespace

Elements unchanged(Call& call, int /*output*/) {
  return call.interpreter().tracer().contents_of(call.in(0)).value_or(Elements());
}
Elements moved(Call& call, int output) { return move_elements(call, output, 0b1); }
Elements joined(Call& call, int output) { return move_elements(call, output, ~InputMask{0}); }
Elements scattered(Call& call, int output) { return move_elements(call, output, 0b101); }

Elements cast(Call& call, int output) {
  Elements contents = unchanged(call, output);
  for (Element& element : contents) {
    if (!element.is_fixed) element = elements::cast(element, call.out().dtype);
  }
  return contents;
}

Elements add(Call& call, int /*output*/) { return elementwise(call, elements::add); }
Elements subtract(Call& call, int /*output*/) { return elementwise(call, elements::subtract); }
Elements multiply(Call& call, int /*output*/) { return elementwise(call, elements::multiply); }
Elements divide(Call& call, int /*output*/) { return elementwise(call, elements::divide); }
Elements minimum(Call& call, int /*output*/) { return elementwise(call, elements::minimum); }
Elements maximum(Call& call, int /*output*/) { return elementwise(call, elements::maximum); }
Elements reduce_sum(Call& call, int /*output*/) { return reduce_all(call, elements::add); }
Elements reduce_product(Call& call, int /*output*/) { return reduce_all(call, elements::multiply); }
Elements reduce_min(Call& call, int /*output*/) { return reduce_all(call, elements::minimum); }
Elements reduce_max(Call& call, int /*output*/) { return reduce_all(call, elements::maximum); }
Elements equal(Call& call, int /*output*/) {
  return compare(call, elements::is_equal, /*is_swapped=*/false, /*is_negated=*/false);
}
Elements not_equal(Call& call, int /*output*/) {
  return compare(call, elements::is_equal, /*is_swapped=*/false, /*is_negated=*/true);
}
Elements less(Call& call, int /*output*/) {
  return compare(call, elements::is_less, /*is_swapped=*/false, /*is_negated=*/false);
}
Elements less_or_equal(Call& call, int /*output*/) {
  return compare(call, elements::is_less, /*is_swapped=*/true, /*is_negated=*/true);
}
Elements greater(Call& call, int /*output*/) {
  return compare(call, elements::is_less, /*is_swapped=*/true, /*is_negated=*/false);
}
Elements greater_or_equal(Call& call, int /*output*/) {
  return compare(call, elements::is_less, /*is_swapped=*/false, /*is_negated=*/true);
}
Elements negate(Call& call, int /*output*/) {
  return map_elements(call, [](const Elements& x) { return elements::negate(x[0]); });
}
Elements floor(Call& call, int /*output*/) {
  return map_elements(call, [](const Elements& x) { return elements::floor(x[0]); });
}
Elements ceil(Call& call, int /*output*/) {
  return map_elements(call, [](const Elements& x) { return elements::ceil(x[0]); });
}
Elements absolute(Call& call, int /*output*/) {
  return map_elements(
      call, [](const Elements& x) { return elements::maximum(x[0], elements::negate(x[0]), {}); });
}
Elements relu(Call& call, int /*output*/) {
  return map_elements(call, [](const Elements& x) { return elements::maximum(x[0], {0}, {}); });
}
Elements logical_not(Call& call, int /*output*/) {
  return map_elements(call, [](const Elements& x) { return Element{opposite(x[0].numerator)}; });
}
Elements where(Call& call, int /*output*/) {
  return map_elements(
      call, [](const Elements& x) { return elements::select(x[0].numerator, x[1], x[2]); });
}

Elements modulo(Call& call, int /*output*/) {
  return map_elements(call, [&](const Elements& x) {
    const Formula a = x[0].numerator;
    const Formula b = x[1].numerator;
    if (x[0].denominator != 1 || x[1].denominator != 1 || memplan::less(0, b) != 1)
      return Element();
    const bool follows_dividend = call.int_attribute("fmod", 0) != 0;
    return Element{follows_dividend ? a - b * truncating_divide(a, b) : remainder(a, b)};
  });
}

// Only squares and the like, and only where the result is exact.
Elements power(Call& call, int /*output*/) {
  return map_elements(call, [&](const Elements& x) {
    const Formula exponent = x[1].numerator;
    if (x[0].denominator != 1 || x[1].denominator != 1 || !exponent.is_constant() ||
        exponent.constant() < 0 || exponent.constant() > 4)
      return Element();
    const Element exact{product(Formulas(exponent.constant(), x[0].numerator))};
    const bool is_stored_exactly =
        elements::cast(exact, call.out().dtype).numerator == exact.numerator &&
        elements::cast(exact, DatumType::kFloat64).numerator == exact.numerator;
    return is_stored_exactly ? exact : Element();
  });
}

Elements clip(Call& call, int /*output*/) {
  return map_elements(call, [&](const Elements& x) {
    const auto bound = [&](const char* name, int input) -> std::optional<Element> {
      if (call.has(input)) return x[input];
      return call.attribute(name) != nullptr
                 ? std::optional(fixed_element(call.attribute(name)->f()))
                 : std::nullopt;
    };
    Element result = x[0];
    if (const auto low = bound("min", 1)) result = elements::maximum(result, *low, {});
    if (const auto high = bound("max", 2)) result = elements::minimum(result, *high, {});
    return result;
  });
}

Elements range(Call& call, int /*output*/) {
  const auto operands = operands_of(call);
  if (!operands || (*operands)[0].size() != 1 || (*operands)[2].size() != 1) return {};
  Elements contents = {(*operands)[0][0]};
  while (std::ssize(contents) < call.out().count())
    contents.push_back(elements::add(contents.back(), (*operands)[2][0], call.out().dtype));
  return contents;
}

}  // namespace memplan::shapes::value_formulas
