// One formula rule serves twice. Given constants, it is an operator's ordinary shape rule. Given
// the formulas that the tracer holds, it returns formulas, and the conditions under which the node
// is valid. A rule that needs something unknown throws NoFormula, and its outputs are then sampled.

#include "planner/shapes/formula_call.h"

#include <algorithm>
#include <ranges>

#include "planner/shapes/interpreter.h"
#include "planner/shapes/onnx_inference.h"
#include "planner/symbolic/bounds.h"

namespace memplan::shapes {

Dims checked_dims(const Formulas& constants) {
  Dims dims;
  for (const Formula dim : constants) {
    if (dim.is_known() && dim.constant() < 0)
      throw InvalidModel("it gives the negative dim " + std::to_string(dim.constant()));
    dims.push_back(dim.is_known() ? dim.constant() : kUnknownDim);
  }
  return dims;
}

void FormulaCall::run(FormulaRule rule) {
  try {
    rule(*this);
  } catch (const NoFormula&) {
    return;
  }
}

std::optional<Formulas> FormulaCall::known_dims(const Fact& fact) const {
  if (sizes_ == Sizes::kTraced) return formulas_of(fact);
  return fact.dims ? std::optional(constant_formulas(*fact.dims)) : std::nullopt;
}

int FormulaCall::rank(int input) const {
  const std::optional<Formulas> known = known_dims(call_.in(input));
  return known ? static_cast<int>(known->size()) : -1;
}

Formula FormulaCall::dim(int input, std::int64_t axis) const {
  std::optional<Formulas> known = known_dims(call_.in(input));
  return known ? dim_at(*known, axis) : Formula();
}

Formulas FormulaCall::dims(int input) const { return dims_of(call_.in(input)); }

Formulas FormulaCall::dims_of(const Fact& fact) const {
  std::optional<Formulas> known = known_dims(fact);
  if (!known) throw NoFormula();
  return *std::move(known);
}

bool FormulaCall::has_members(const Fact& fact) const {
  const bool may_differ =
      sizes_ == Sizes::kTraced && fact.trace != nullptr && !fact.trace->has_members;
  return fact.members != nullptr && !may_differ;
}

const Members& FormulaCall::members(int input) const {
  if (!has_members(call_.in(input))) throw NoFormula();
  return *call_.in(input).members;
}

std::vector<FormulaCall::Stretch> FormulaCall::stretches(int input) const {
  std::vector<Stretch> found;
  const Fact* sequence = &call_.in(input);
  for (; !has_members(*sequence); sequence = sequence->extension->start) {
    const Extension* extension = sequence->extension;
    if (extension == nullptr || (sizes_ == Sizes::kTraced && !keeps_extension(*sequence)))
      throw NoFormula();
    found.push_back({dims_of(*extension->member),
                     extension->times == nullptr ? 1 : dims_of(*extension->times).front()});
  }
  for (const Fact* member : std::views::reverse(*sequence->members))
    found.push_back({dims_of(*member), 1});
  std::ranges::reverse(found);
  return found;
}

Elements FormulaCall::elements(int input) const {
  const Formula count = product(dims(input));
  if (!count.is_constant() || count.constant() > kMaxValueCount) throw NoFormula();
  const Values* values = call_.values(input);
  if (values == nullptr) return Elements(count.constant(), fixed_element(kUnknownValue));
  if (sizes_ == Sizes::kTraced) return *call_.interpreter().tracer().contents_of(call_.in(input));
  Elements constants(values->size());
  std::ranges::transform(*values, constants.begin(), fixed_element);
  return constants;
}

Formulas FormulaCall::integers(int input) const {
  Formulas integers;
  for (const Element& element : elements(input))
    integers.push_back(element.denominator == 1
                           ? element.numerator
                           : truncating_divide(element.numerator, element.denominator));
  return integers;
}

Formulas FormulaCall::list(std::string_view attribute, int input) const {
  if (has(input)) return integers(input);
  const Ints values = call_.ints_attribute(attribute);
  return {values.begin(), values.end()};
}

Ints FormulaCall::fixed_list(std::string_view attribute, int input) const {
  Ints values;
  for (const Formula formula : list(attribute, input)) {
    const std::optional<std::int64_t> value = only_value(formula);
    if (!value) throw NoFormula();
    values.push_back(*value);
  }
  return values;
}

Formula FormulaCall::scalar(int input) const {
  const std::optional<Formulas> known = known_dims(call_.in(input));
  return known && product(*known) == 1 ? integers(input).front() : Formula();
}

void FormulaCall::set(int output, Formulas dims) {
  if (output < std::ssize(outputs_)) outputs_[output].dims = std::move(dims);
}

void FormulaCall::set_type(int output, DatumType dtype) {
  if (output < std::ssize(outputs_)) outputs_[output].dtype = dtype;
}

void FormulaCall::require(Formula formula, Interval allowed, const char* problem) {
  if (!formula.is_known()) return;
  const std::int64_t value = formula.at_witness();
  if (value < allowed.low || value > allowed.high) throw InvalidModel(problem);
  if (!formula.is_constant()) requirements_.push_back({formula, allowed, problem});
}

Formula FormulaCall::divide_exactly(Formula a, Formula b) {
  require_at_most(1, b, "a size is divided by 0");
  require_equal(remainder(a, b), 0, "a size does not divide evenly");
  return floor_divide(a, b);
}

Formula FormulaCall::data_dependent(int index, Formula bound) const {
  return data_dims_.bounded && bound.is_known() ? data_dims_.bounded(index, bound) : Formula();
}

Formula FormulaCall::open_choice(int index, Formula bound) const {
  return data_dims_.open && bound.is_known() ? data_dims_.open(index, bound) : Formula();
}

Formula FormulaCall::disputed(int index, const Formulas& readings) const {
  Formula least = readings.at(0);
  Formula largest = least;
  for (const Formula reading : readings) {
    least = min(least, reading);
    largest = max(largest, reading);
  }
  if (!least.is_known() || least == largest) return least;
  warn(
      "engines or the specification disagree on its output's size, so the larger is planned, "
      "or else it stays dynamic");
  least = max(least, 0);
  return least + open_choice(index, largest - least);
}

void FormulaCall::warn(const char* problem) const { call_.interpreter().warn(call_, problem); }

void infer_by_formula(Call& call) {
  FormulaCall formulas(call, FormulaCall::Sizes::kAtThisPoint);
  formulas.run(call.op().formula);
  for (int i = 0; i < call.output_count(); ++i) {
    const FormulaCall::Output& output = formulas.outputs()[i];
    call.set(i, output.dtype ? *output.dtype : call.in(0).dtype, std::nullopt);
    if (output.dims) call.out(i).dims = checked_dims(*output.dims);
  }
}

void correct_by_formula(Call& call) {
  infer_with_onnx(call);
  FormulaCall formulas(call, FormulaCall::Sizes::kAtThisPoint);
  formulas.run(call.op().formula);
  for (int i = 0; i < call.output_count(); ++i) {
    const FormulaCall::Output& output = formulas.outputs()[i];
    if (output.dtype) call.out(i).dtype = *output.dtype;
    if (output.dims) call.out(i).dims = checked_dims(*output.dims);
  }
}

}  // namespace memplan::shapes
