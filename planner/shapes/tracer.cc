#include "planner/shapes/tracer.h"

#include <algorithm>

#include "planner/shapes/interpreter.h"
#include "planner/symbolic/algebra.h"

namespace memplan::shapes {
namespace {

bool is_traced(const Fact* fact) { return fact != nullptr && fact->trace != nullptr; }
bool has_pending_contents(const Fact* fact) {
  return is_traced(fact) && fact->trace->producer != nullptr;
}

bool agrees(const std::optional<Formulas>& formulas, const Fact& fact) {
  if (!formulas || !fact.dims) return true;
  return std::ranges::equal(*formulas, *fact.dims, [](Formula formula, std::int64_t dim) {
    return !formula.is_known() || dim == kUnknownDim || formula.at_witness() == dim;
  });
}

// Exact elements are compared with the witness's, and the others by their floor.
bool agrees(const Element& element, Number value) {
  if (!element.is_known() || element.denominator.at_witness() < 1) return false;
  const Number ratio = static_cast<Number>(element.numerator.at_witness()) /
                       static_cast<Number>(element.denominator.at_witness());
  return element.is_rounded ? std::floor(ratio) == std::floor(value) : ratio == value;
}

}  // namespace

bool Tracer::captures_vary(const Call& call) const {
  for (const auto& subgraph : call.step().subgraphs) {
    for (const auto& capture : subgraph.second->captures) {
      if (is_traced(call.frame->slots[capture.second])) return true;
    }
  }
  return false;
}

const std::string* Tracer::gap_of(const Call& call) {
  for (const Fact* input : call.inputs) {
    if (is_traced(input) && input->trace->gap != nullptr) return input->trace->gap;
  }
  return interpreter_.keep(call.describe() + (distrusts(call)
                                                  ? " has a formula that inference contradicts"
                                                  : " has no formula"));
}

void Tracer::set_input_dims(Fact& fact, Formulas formulas, const std::string* gap) {
  fact.trace = &traces_.emplace_back(Trace{std::move(formulas)});
  if (lacks_formula(fact)) fact.trace->gap = gap;
  if (!dims_vary(fact)) fact.trace = nullptr;
}

void Tracer::set_dims(const Call& call, Fact& fact, std::optional<Formulas> formulas,
                      const std::string* gap) {
  if (!fact.dims || !agrees(formulas, fact)) formulas.reset();
  for (int axis = 0; formulas && axis < fact.rank(); ++axis) {
    if (fact.dim(axis) == kUnknownDim) (*formulas)[axis] = {};
  }
  fact.trace = &traces_.emplace_back(Trace{std::move(formulas)});
  // A container's type holds the witness's dims.
  if (lacks_formula(fact) || fact.container != nullptr)
    fact.trace->gap = gap != nullptr ? gap : gap_of(call);
  if (!dims_vary(fact) && !fact.may_have_values()) fact.trace = nullptr;
}

void Tracer::fill_unknown_dims(const Call& call, Fact& fact, const Dims& sizes,
                               const std::optional<Formulas>& formulas) {
  std::optional<Formulas> own = fact.dims ? formulas_of(fact) : Formulas(sizes.size());
  const std::string* gap = fact.dims && fact.trace != nullptr ? fact.trace->gap : nullptr;
  if (!fact.dims) fact.dims.emplace(sizes.size(), kUnknownDim);
  bool has_changed = false;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if ((*fact.dims)[axis] != kUnknownDim) continue;
    has_changed = true;
    (*fact.dims)[axis] = sizes[axis];
    if (own && formulas && formulas->size() == sizes.size()) (*own)[axis] = (*formulas)[axis];
  }
  if (has_changed || sizes.empty()) set_dims(call, fact, std::move(own), gap);
}

Fact Tracer::join(const Call& call, const Fact& a, const Fact& b) {
  Fact common = common_fact(a, b);
  if (!dims_vary(a) && !dims_vary(b)) return common;
  std::optional<Formulas> dims = formulas_of(a);
  const std::optional<Formulas> other = formulas_of(b);
  if (!other || (dims && dims->size() != other->size())) dims.reset();
  for (std::size_t axis = 0; dims && axis < dims->size(); ++axis) {
    if (equal((*dims)[axis], (*other)[axis]) != 1) (*dims)[axis] = {};
  }
  const Fact& lacking = lacks_formula(a) ? a : b;
  set_dims(call, common, std::move(dims), lacks_formula(lacking) ? lacking.trace->gap : nullptr);
  return common;
}

void Tracer::commit(const Call& call, const FormulaCall& formulas) {
  if (uncertainty_ > 0) return;
  const auto require = [&](Formula formula, Interval allowed, const char* problem) {
    if (formula.term() == nullptr || intersection(formula.bounds(), allowed) == formula.bounds())
      return;
    formula.term()->algebra->require(formula, allowed, call.describe() + ": " + problem);
  };
  for (const auto& [formula, allowed, problem] : formulas.requirements())
    require(formula, allowed, problem);
  for (const Fact* output : call.outputs) {
    if (!is_traced(output) || !output->trace->dims) continue;
    for (const Formula dim : *output->trace->dims)
      require(dim, {0, INT64_MAX}, "a dim is negative");
  }
}

void Tracer::apply_formula_rule(Call& call) {
  const Operator& op = call.op();
  FormulaCall formulas(call, FormulaCall::Sizes::kTraced);
  bool is_usable = op.formula != nullptr && !distrusts(call);
  try {
    if (is_usable) formulas.run(op.formula);
  } catch (const InvalidModel&) {
    is_usable = false;  // The ordinary rule let it pass.
  }
  for (int i = 0; i < call.output_count(); ++i)
    is_usable = is_usable && agrees(formulas.outputs()[i].dims, call.out(i));
  for (int i = 0; i < call.output_count(); ++i) {
    const FormulaCall::Output& output = formulas.outputs()[i];
    Fact& fact = call.out(i);
    set_dims(call, fact, is_usable ? output.dims : std::nullopt);
    if (!fact.values || fact.trace == nullptr) continue;
    Elements& contents = fact.trace->contents.emplace(fact.values->size());
    for (std::size_t k = 0; k < contents.size(); ++k) {
      if (is_usable && output.contents) contents[k].numerator = output.contents->at(k);
      contents[k].is_fixed = contents[k].numerator.is_constant() || !is_known((*fact.values)[k]);
      if (!contents[k].is_fixed && !contents[k].is_known()) fact.trace->gap = gap_of(call);
    }
  }
  if (is_usable) commit(call, formulas);
}

void Tracer::trace(Call& call) {
  for (Fact* output : call.outputs) output->trace = nullptr;
  const bool has_other_causes = captures_vary(call) || distrusts(call);
  if (!has_other_causes && std::ranges::none_of(call.inputs, is_traced)) return;
  const auto has_varying_dims = [](const Fact* input) {
    return input != nullptr && dims_vary(*input);
  };
  const bool shapes_may_vary = has_other_causes || call.has_read_varying_contents() ||
                               std::ranges::any_of(call.inputs, has_varying_dims);
  if (shapes_may_vary) apply_formula_rule(call);
  for (int i = 0; i < call.output_count(); ++i) {
    Fact& output = call.out(i);
    if (output.producer == nullptr) continue;
    if (!shapes_may_vary) set_dims(call, output, constant_formulas(*output.dims));
    output.trace->producer = &call;
    output.trace->output_index = i;
  }
}

void Tracer::evaluate(Fact& fact) {
  Trace& trace = *fact.trace;
  Call& call = *std::exchange(trace.producer, nullptr);
  const Values* values = interpreter_.values_of(fact);
  if (values == nullptr || dims_vary(fact)) return;
  const Operator& op = call.op();
  const bool inputs_vary = std::ranges::any_of(call.inputs, [&](Fact* input) {
    return input != nullptr && (dims_vary(*input) || contents_vary(*input));
  });
  Elements contents(values->size(), {.is_fixed = !inputs_vary});
  if (inputs_vary && op.formula_evaluator != nullptr && !distrusts(call)) {
    Elements evaluated = op.formula_evaluator(call, trace.output_index);
    if (evaluated.size() == contents.size()) contents = std::move(evaluated);
  }
  for (std::size_t i = 0; i < contents.size(); ++i) {
    Element& element = contents[i];
    const bool is_constant = element.numerator.is_constant() && element.denominator.is_constant();
    if (element.is_fixed || !is_known((*values)[i]) ||
        (is_constant && agrees(element, (*values)[i]))) {
      element = fixed_element((*values)[i]);
    } else if (!agrees(element, (*values)[i])) {
      element = {};
      if (trace.gap == nullptr) trace.gap = gap_of(call);
    }
  }
  trace.contents = std::move(contents);
}

// Iterative, because a chain of shape arithmetic can be as long as the graph.
std::optional<Elements> Tracer::contents_of(Fact& fact) {
  const Values* values = interpreter_.values_of(fact);
  if (values == nullptr || dims_vary(fact)) return std::nullopt;
  if (fact.trace == nullptr) {
    Elements contents(values->size());
    std::ranges::transform(*values, contents.begin(), fixed_element);
    return contents;
  }
  absl::InlinedVector<Fact*, 16> stack = {&fact};
  while (!stack.empty()) {
    Fact& top = *stack.back();
    const std::size_t waiting = stack.size();
    if (has_pending_contents(&top))
      std::ranges::copy_if(top.trace->producer->inputs, std::back_inserter(stack),
                           has_pending_contents);
    if (stack.size() > waiting) continue;
    if (has_pending_contents(&top)) evaluate(top);
    stack.pop_back();
  }
  return fact.trace->contents.value_or(Elements(values->size()));
}

bool Tracer::contents_vary(Fact& fact) {
  if (fact.trace == nullptr || interpreter_.values_of(fact) == nullptr) return false;
  const std::optional<Elements> contents = contents_of(fact);
  return !contents || !std::ranges::all_of(*contents, &Element::is_fixed);
}

}  // namespace memplan::shapes
