// Operators that run subgraphs.
//
// An If whose condition is known runs one branch. Otherwise both run, and the outputs keep what the
// branches agree on. A Loop is first solved for any iteration: its body runs again and again on the
// carried values, and what changes about them is forgotten, until nothing more does. If that leaves
// a size unknown and the number of trips is known, the loop is stepped through. So a value that
// grows from [1] by one element in each of 3 trips is first [?], and then [4].

#include "planner/operators/row.h"

namespace memplan::operators {
namespace {

void set_all(Call& call, const Facts& results) {
  if (std::ssize(results) != call.output_count())
    throw InvalidModel("its subgraph gives the wrong number of outputs");
  for (int i = 0; i < call.output_count(); ++i) call.set(i, *results[i]);
}

std::optional<Facts> run_branch_if_valid(Call& call, bool condition) {
  try {
    return call.run_subgraph(condition ? "then_branch" : "else_branch", {});
  } catch (const InvalidModel&) {
    return std::nullopt;
  }
}

void lose_formulas(Call& call) {
  for (Fact* output : call.outputs)
    call.interpreter().tracer().set_dims(call, *output, std::nullopt);
}

// For a condition that the dims decide. The outputs are those of the branch taken at the witness.
void trace_both_branches(Call& call, bool taken) {
  const std::optional<Facts> others = run_branch_if_valid(call, !taken);
  if (!others || std::ssize(*others) != call.output_count()) return lose_formulas(call);
  const Formula is_taken =
      equal(FormulaCall(call, FormulaCall::Sizes::kTraced).scalar(0), taken ? 1 : 0);
  for (int i = 0; i < call.output_count(); ++i) {
    std::optional<Formulas> dims = formulas_of(call.out(i));
    const std::optional<Formulas> other = formulas_of(*(*others)[i]);
    if (!other || (dims && dims->size() != other->size())) dims.reset();
    for (std::size_t axis = 0; dims && axis < dims->size(); ++axis)
      (*dims)[axis] = choose(is_taken, (*dims)[axis], (*other)[axis]);
    call.interpreter().tracer().set_dims(call, call.out(i), std::move(dims));
  }
}

void explain(Call& call, Fact& fact, const char* reason) {
  if (!fact.is_shaped() && fact.cause == nullptr)
    fact.cause = call.interpreter().keep(call.describe() + reason);
}

void if_shape(Call& call) {
  if (const std::optional<Number> condition = call.scalar(0)) {
    const bool taken = *condition != 0;
    const bool is_certain = !call.has_read_varying_contents();
    set_all(call, call.run_subgraph(taken ? "then_branch" : "else_branch", {}, is_certain));
    if (!is_certain) trace_both_branches(call, taken);
    return;
  }
  // A branch that cannot run at these dims is not the one taken, though at others it may be.
  Tracer& tracer = call.interpreter().tracer();
  const std::optional<Facts> then_results = run_branch_if_valid(call, true);
  const std::optional<Facts> else_results =
      then_results ? run_branch_if_valid(call, false) : call.run_subgraph("else_branch", {});
  if (then_results) set_all(call, *then_results);
  if (else_results) set_all(call, *else_results);
  if (!then_results || !else_results) {
    if (tracer.captures_vary(call)) lose_formulas(call);
    return;
  }
  for (int i = 0; i < call.output_count(); ++i) {
    call.set(i, tracer.join(call, *(*then_results)[i], *(*else_results)[i]));
    explain(call, call.out(i), " has branches that give different shapes");
  }
  call.branches = std::make_shared<std::pair<Facts, Facts>>(*then_results, *else_results);
}

// Choice 1 is the branch with more elements, so that a sample at the top takes the larger.
void if_formula(FormulaCall& call) {
  const auto& branches = call.facts().branches;
  for (int i = 0; branches != nullptr && i < call.output_count(); ++i) {
    const Fact& then_fact = *branches->first[i];
    const Fact& else_fact = *branches->second[i];
    if (!then_fact.is_shaped() || !else_fact.is_shaped() || then_fact.rank() != else_fact.rank())
      continue;
    Formulas dims = call.dims_of(then_fact);
    const Formulas other = call.dims_of(else_fact);
    if (dims == other) continue;
    const Formula takes_then =
        equal(call.open_choice(i, 1), at_most(product(other), product(dims)));
    for (std::size_t axis = 0; axis < dims.size(); ++axis)
      dims[axis] = choose(takes_then, dims[axis], other[axis]);
    call.set(i, dims);
  }
}

constexpr int kFirstCarried = 2;  // After the trip count and the condition.

constexpr int kMaxUnrolledIterations = 4096;

class Loop {
 public:
  explicit Loop(Call& call)
      : call_(call),
        interpreter_(call.interpreter()),
        tracer_(interpreter_.tracer()),
        carried_count_(call.input_count() - kFirstCarried) {
    if (carried_count_ < 0 || carried_count_ > call.output_count())
      throw InvalidModel("it has the wrong number of inputs");
  }

  void infer() {
    // Every iteration at once, then one by one if that leaves something unknown.
    std::optional<InvalidModel> failure;
    try {
      infer_any_iteration();
    } catch (const InvalidModel& error) {
      failure = error;
    }
    const auto is_complete = [](const Fact* output) {
      return output->is_shaped() || output->container != nullptr;
    };
    if (!failure && std::ranges::all_of(call_.outputs, is_complete)) return;
    std::vector<std::optional<Formulas>> for_any_count;
    for (const Fact* output : call_.outputs)
      for_any_count.push_back(failure ? std::nullopt : formulas_of(*output));
    if (!infer_each_iteration()) {
      if (failure) throw InvalidModel(*failure);
      return;
    }
    // What the steps showed holds only for the witness's number of them.
    for (int i = 0; call_.has_read_varying_contents() && i < call_.output_count(); ++i)
      tracer_.set_dims(call_, call_.out(i), for_any_count[i]);
  }

 private:
  Fact* scalar(DatumType dtype, std::optional<Number> value) {
    Fact* fact = interpreter_.keep(tensor_fact(dtype, Dims()));
    if (value) fact->values = Values{*value};
    return fact;
  }

  std::optional<bool> truth_of(Fact& condition) {
    const Values* values = call_.values_of(condition);
    if (values == nullptr || values->size() != 1 || !is_known(values->front())) return std::nullopt;
    return values->front() != 0;
  }

  std::optional<bool> starts() { return call_.has(1) ? truth_of(call_.in(1)) : true; }

  Facts initial_state() {
    Facts state;
    for (int i = 0; i < carried_count_; ++i) state.push_back(&call_.in(kFirstCarried + i));
    return state;
  }

  // The condition, the carried values, then the scan outputs. The body only ever runs under a
  // true condition.
  Facts run_body(std::optional<Number> iteration, const Facts& state) {
    Facts arguments = {scalar(DatumType::kInt64, iteration), scalar(DatumType::kBool, 1)};
    if (call_.has(1) && call_.in(1).count() == 1) arguments[1]->dims = call_.in(1).dims;
    arguments.insert(arguments.end(), state.begin(), state.end());
    Facts results = call_.run_subgraph("body", arguments);
    if (std::ssize(results) != call_.output_count() + 1)
      throw InvalidModel("its body gives the wrong number of outputs");
    return results;
  }

  void set_scan_output(int output, Fact element, std::int64_t trips, Formula trips_formula) {
    element = element.without_values();
    std::optional<Formulas> formulas = formulas_of(element);
    if (formulas) formulas->insert(formulas->begin(), trips_formula);
    if (element.dims) element.dims->insert(element.dims->begin(), trips);
    tracer_.set_dims(call_, element, std::move(formulas),
                     element.trace != nullptr ? element.trace->gap : nullptr);
    explain(call_, element, " runs a number of times that depends on the data");
    call_.set(output, element);
  }

  // Where each iteration appends one member to the sequence `carried`, giving `result`.
  void set_grown_sequence(int output, const Fact& carried, const Fact& result, std::int64_t trips,
                          Formula trips_formula) {
    const Extension* step = result.extension;
    if (step == nullptr || step->start != &carried || step->times != nullptr) return;
    const Fact& start = call_.in(kFirstCarried + output);
    Fact& times = *interpreter_.keep(tensor_fact(DatumType::kInt64, Dims{trips}));
    tracer_.set_dims(call_, times, Formulas{trips_formula});
    Fact& grown = call_.out(output);
    grown.container = sequence_type_of(tensor_fact(step->member->dtype), interpreter_);
    grown.extension = interpreter_.keep(Extension{&start, step->member, &times});
    if (start.trace == nullptr && result.trace == nullptr && times.trace == nullptr) return;
    tracer_.set_dims(call_, grown, std::nullopt);
    grown.trace->has_extension = keeps_extension(result);
  }

  // Forgets what changes about the carried values until nothing more does.
  void infer_any_iteration() {
    Facts state = initial_state();
    for (Fact*& fact : state) fact = interpreter_.keep(fact->without_values());
    Facts arguments;
    Facts results;
    for (bool changed = true; changed;) {
      changed = false;
      arguments = state;
      results = run_body(std::nullopt, arguments);
      for (int i = 0; i < carried_count_; ++i) {
        Fact common = tracer_.join(call_, *state[i], *results[i + 1]);
        explain(call_, common, " carries a value whose shape changes");
        changed |= common.dims != state[i]->dims || common.dtype != state[i]->dtype ||
                   common.container != state[i]->container || common.members != state[i]->members ||
                   common.extension != state[i]->extension ||
                   formulas_of(common) != formulas_of(*state[i]);
        state[i] = interpreter_.keep(common);
      }
    }
    const std::optional<bool> has_started = starts();
    const bool never_stops_early = has_started == true && truth_of(*results[0]) == true;
    const bool conditions_vary = call_.has_read_varying_contents();
    const std::optional<Number> limit = call_.scalar(0);
    std::int64_t trips = kUnknownDim;
    Formula trips_formula;
    if (has_started == false) {
      trips = 0;
      trips_formula = 0;
    } else if (limit && never_stops_early) {
      trips = std::max<std::int64_t>(to_int(*limit), 0);
      trips_formula = max(FormulaCall(call_, FormulaCall::Sizes::kTraced).scalar(0), 0);
    }
    if (conditions_vary) trips_formula = {};
    for (int i = 0; i < carried_count_; ++i) {
      call_.set(i, *state[i]);
      set_grown_sequence(i, *arguments[i], *results[i + 1], trips, trips_formula);
    }
    for (int i = carried_count_; i < call_.output_count(); ++i)
      set_scan_output(i, *results[i + 1], trips, trips_formula);
  }

  bool infer_each_iteration() {
    const std::optional<Number> limit = call_.has(0) ? call_.scalar(0) : INFINITY;
    if (!limit) return false;
    Facts state = initial_state();
    std::vector<Fact> scanned;
    std::int64_t trips = 0;
    for (std::optional<bool> goes_on = starts(); trips < *limit && goes_on != false; ++trips) {
      if (!goes_on || trips >= kMaxUnrolledIterations || !interpreter_.may_unroll()) return false;
      const Facts results = run_body(trips, state);
      goes_on = truth_of(*results[0]);
      state.assign(results.begin() + 1, results.begin() + 1 + carried_count_);
      scanned.resize(call_.output_count());
      for (int i = carried_count_; i < call_.output_count(); ++i) {
        scanned[i] =
            tracer_.join(call_, trips == 0 ? *results[i + 1] : scanned[i], *results[i + 1]);
      }
    }
    for (int i = 0; i < carried_count_; ++i) call_.set(i, *state[i]);
    for (int i = carried_count_; trips > 0 && i < call_.output_count(); ++i)
      set_scan_output(i, scanned[i], trips, trips);
    return true;
  }

  Call& call_;
  Interpreter& interpreter_;
  Tracer& tracer_;
  int carried_count_;
};

void loop_shape(Call& call) { Loop(call).infer(); }

// ONNX does not check these counts before it subtracts them.
void check_scan_counts(const Call& call) {
  const std::int64_t scanned = call.int_attribute("num_scan_inputs", 0);
  const int operands = call.input_count() - (call.opset() < 9 ? 1 : 0);
  if (scanned < 1 || scanned > operands || operands - scanned > call.output_count())
    throw InvalidModel("num_scan_inputs is out of range");
}

// A Scan's carried values keep their shapes, so its body is run once, on one element of each input.
void scan_shape(Call& call) {
  check_scan_counts(call);
  Tracer& tracer = call.interpreter().tracer();
  if (call.opset() < 9) {  // It has a batch, and lengths for its rows.
    infer_with_onnx(call);
    return tracer.trace(call);
  }
  const int carried =
      call.input_count() - static_cast<int>(call.int_attribute("num_scan_inputs", 0));
  const auto axis_of = [&](const char* attribute, int index, int rank) {
    const Ints axes = call.ints_attribute(attribute);
    return static_cast<std::ptrdiff_t>(
        normalize_axis(index - carried < std::ssize(axes) ? axes[index - carried] : 0, rank));
  };
  const auto gap_in = [](const Fact& fact) {
    return fact.trace != nullptr ? fact.trace->gap : nullptr;
  };
  std::int64_t trips = kUnknownDim;
  Formula trips_formula;
  Facts arguments;
  for (int i = 0; i < call.input_count(); ++i) {
    Fact& element = *arguments.emplace_back(call.interpreter().keep(call.in(i).without_values()));
    if (i < carried || !element.dims) continue;
    const std::ptrdiff_t axis = axis_of("scan_input_axes", i, element.rank());
    std::optional<Formulas> formulas = formulas_of(element);
    const std::int64_t length = element.dim(axis);
    if (trips != kUnknownDim && length != kUnknownDim && length != trips)
      throw InvalidModel("the inputs that it scans differ in length");
    if (trips == kUnknownDim && formulas) trips_formula = (*formulas)[axis];
    trips = std::max(trips, length);
    element.dims->erase(element.dims->begin() + axis);
    if (formulas) formulas->erase(formulas->begin() + axis);
    tracer.set_dims(call, element, std::move(formulas), gap_in(element));
  }
  const Facts results = call.run_subgraph("body", arguments);
  if (std::ssize(results) != call.output_count())
    throw InvalidModel("its body gives the wrong number of outputs");
  for (int i = 0; i < call.output_count(); ++i) {
    Fact output =
        i < carried ? tracer.join(call, *arguments[i], *results[i]) : results[i]->without_values();
    if (i >= carried && output.dims) {
      const std::ptrdiff_t axis = axis_of("scan_output_axes", i, output.rank() + 1);
      std::optional<Formulas> formulas = formulas_of(output);
      output.dims->insert(output.dims->begin() + axis, trips);
      if (formulas) formulas->insert(formulas->begin() + axis, trips_formula);
      tracer.set_dims(call, output, std::move(formulas), gap_in(output));
    }
    call.set(i, output);
  }
}

}  // namespace

constinit const Rows kControlFlowRows = {
    {.names = "If",
     .shape = if_shape,
     .formula = if_formula,
     .traits = {.traces_itself = true, .runs_subgraph_once = true}},
    {.names = "Loop", .shape = loop_shape, .traits = {.traces_itself = true}},
    {.names = "Scan", .shape = scan_shape, .traits = {.traces_itself = true}},
};

}  // namespace memplan::operators
