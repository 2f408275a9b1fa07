// Works out formulas in the shadow of ordinary inference at one valid point, the witness.
//
// Once a node's ordinary rule has run, its formula rule gives the same dims as formulas of the
// named dims. A formula is kept only if it has the ordinary result at the witness. Otherwise, or if
// there is no rule, the output has a gap that names the node, and its size is sampled. What the
// rule requires of its inputs narrows the domain of valid sizes. Contents get formulas on demand,
// as they get values.
//
// With x of [n, 6] at n = 4, `Reshape(x, [-1, 3])` is [8, 3] at the witness, and [2 * n, 3] as
// traced.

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

void Tracer::require_conditions(const Call& call, const FormulaCall& formulas) {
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

// False if the rule has nothing to say, or says something else than the ordinary one.
bool Tracer::run_formula_rule(const Call& call, FormulaCall& formulas) const {
  if (call.op().formula == nullptr || distrusts(call)) return false;
  try {
    formulas.run(call.op().formula);
  } catch (const InvalidModel&) {
    return false;  // The ordinary rule let it pass.
  }
  for (int i = 0; i < call.output_count(); ++i) {
    if (!agrees(formulas.outputs()[i].dims, call.out(i))) return false;
  }
  return true;
}

// For an output whose ordinary rule gave its contents at once, as that of Shape does.
void Tracer::set_contents(const Call& call, Fact& fact, const std::optional<Formulas>& formulas) {
  Elements& contents = fact.trace->contents.emplace(fact.values->size());
  for (std::size_t i = 0; i < contents.size(); ++i) {
    Element& element = contents[i];
    if (formulas) element.numerator = formulas->at(i);
    const bool is_unknown_anyway = !is_known((*fact.values)[i]);
    element.is_fixed = element.numerator.is_constant() || is_unknown_anyway;
    if (!element.is_fixed && !element.is_known()) fact.trace->gap = gap_of(call);
  }
}

void Tracer::apply_formula_rule(Call& call) {
  FormulaCall formulas(call, FormulaCall::Sizes::kTraced);
  const bool is_usable = run_formula_rule(call, formulas);
  const FormulaCall::Output without_formulas;
  for (int i = 0; i < call.output_count(); ++i) {
    const FormulaCall::Output& output = is_usable ? formulas.outputs()[i] : without_formulas;
    Fact& fact = call.out(i);
    set_dims(call, fact, output.dims);
    if (fact.values && fact.trace != nullptr) set_contents(call, fact, output.contents);
  }
  if (is_usable) require_conditions(call, formulas);
}

void Tracer::trace(Call& call) {
  for (Fact* output : call.outputs) output->trace = nullptr;
  const bool varies_regardless_of_inputs = captures_vary(call) || distrusts(call);
  if (!varies_regardless_of_inputs && std::ranges::none_of(call.inputs, is_traced)) return;
  const auto has_varying_dims = [](const Fact* input) {
    return input != nullptr && dims_vary(*input);
  };
  const bool shapes_may_vary = varies_regardless_of_inputs || call.has_read_varying_contents() ||
                               std::ranges::any_of(call.inputs, has_varying_dims);
  if (shapes_may_vary) apply_formula_rule(call);

  // Contents that are evaluated on demand may vary, even where the shape does not.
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
