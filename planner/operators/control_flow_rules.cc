#include "planner/operators/control_flow_rules.h"

#include <algorithm>

#include "planner/shapes/interpreter.h"
#include "planner/shapes/library.h"

namespace memplan::shapes::rules {
namespace {

constexpr int kMaxUnrolledIterations = 4096;
constexpr int kFirstCarried = 2;  // After the trip count and the condition.

void set_all(Call& call, const Facts& results) {
  if (std::ssize(results) != call.output_count())
    throw InvalidModel("its subgraph gives the wrong number of outputs");
  for (int i = 0; i < call.output_count(); ++i) call.set(i, *results[i]);
}

void explain(Call& call, Fact& fact, const char* reason) {
  if (!fact.is_shaped() && fact.cause == nullptr)
    fact.cause = call.interpreter().keep(call.describe() + reason);
}

class Loop {
 public:
  explicit Loop(Call& call)
      : call_(call),
        interpreter_(call.interpreter()),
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
    const bool is_complete = !failure && std::ranges::all_of(call_.outputs, &Fact::is_shaped);
    if (!is_complete && !infer_each_iteration() && failure) throw InvalidModel(*failure);
  }

 private:
  Fact* scalar(DatumType dtype, std::optional<Number> value) {
    Fact* fact = interpreter_.keep(tensor_fact(dtype, Dims()));
    if (value) fact->values = Values{*value};
    return fact;
  }

  std::optional<bool> truth_of(Fact& condition) {
    const Values* values = interpreter_.values_of(condition);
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

  void set_scan_output(int output, Fact element, std::int64_t trips) {
    element = element.without_values();
    if (element.dims) element.dims->insert(element.dims->begin(), trips);
    explain(call_, element, " runs a number of times that depends on the data");
    call_.set(output, element);
  }

  // Forgets what changes about the carried values until nothing more does.
  void infer_any_iteration() {
    Facts state = initial_state();
    for (Fact*& fact : state) fact = interpreter_.keep(fact->without_values());
    Facts results;
    for (bool changed = true; changed;) {
      changed = false;
      results = run_body(std::nullopt, state);
      for (int i = 0; i < carried_count_; ++i) {
        Fact common = common_fact(*state[i], *results[i + 1]);
        explain(call_, common, " carries a value whose shape changes");
        changed |= common.dims != state[i]->dims || common.dtype != state[i]->dtype ||
                   common.container != state[i]->container;
        state[i] = interpreter_.keep(common);
      }
    }
    const std::optional<Number> limit = call_.scalar(0);
    const bool is_counted = limit && starts() == true && truth_of(*results[0]) == true;
    for (int i = 0; i < call_.output_count(); ++i) {
      if (i < carried_count_) {
        call_.set(i, *state[i]);
      } else {
        set_scan_output(i, *results[i + 1],
                        starts() == false ? 0
                        : is_counted      ? std::max<std::int64_t>(to_int(*limit), 0)
                                          : kUnknownDim);
      }
    }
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
        scanned[i] = common_fact(trips == 0 ? *results[i + 1] : scanned[i], *results[i + 1]);
      }
    }
    for (int i = 0; i < carried_count_; ++i) call_.set(i, *state[i]);
    for (int i = carried_count_; trips > 0 && i < call_.output_count(); ++i)
      set_scan_output(i, scanned[i], trips);
    return true;
  }

  Call& call_;
  Interpreter& interpreter_;
  int carried_count_;
};

}  // namespace

void if_rule(Call& call) {
  if (const std::optional<Number> condition = call.scalar(0)) {
    return set_all(call, call.run_subgraph(*condition != 0 ? "then_branch" : "else_branch", {}));
  }
  // A branch that cannot run at these dims is not the one taken.
  std::optional<Facts> then_results;
  try {
    then_results = call.run_subgraph("then_branch", {});
  } catch (const InvalidModel&) {
    return set_all(call, call.run_subgraph("else_branch", {}));
  }
  set_all(call, *then_results);
  Facts else_results;
  try {
    else_results = call.run_subgraph("else_branch", {});
  } catch (const InvalidModel&) {
    return;
  }
  set_all(call, else_results);
  for (int i = 0; i < call.output_count(); ++i) {
    call.set(i, common_fact(*(*then_results)[i], *else_results[i]));
    explain(call, call.out(i), " has branches that give different shapes");
  }
}

// The library does not check these counts before it subtracts them.
void scan(Call& call) {
  const std::int64_t scanned = call.int_attribute("num_scan_inputs", 0);
  const int operands = call.input_count() - (call.opset() < 9 ? 1 : 0);
  if (scanned < 1 || scanned > operands || operands - scanned > call.output_count())
    throw InvalidModel("num_scan_inputs is out of range");
  infer_with_library(call);
}

void loop(Call& call) { Loop(call).infer(); }

}  // namespace memplan::shapes::rules
