// Shape inference at one point, as an abstract interpreter.
//
// It runs the nodes in order on facts instead of tensors. A node's rule sets its outputs' types and
// dims, the tracer adds their formulas, and the refiner fills in what is still unknown. Contents
// are lazy: an output only remembers its producer, and is evaluated when a rule asks for it. That
// is how weights stay unread. What cannot be known is carried along with its root cause.
//
// In `s = Shape(x)  n = Gather(s, 0)  y = ConstantOfShape(n)`, nothing is gathered until the rule
// of ConstantOfShape asks for n.

#include "planner/shapes/interpreter.h"

#include <algorithm>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "schema/base/text.h"
#include "schema/plan/describe.h"

namespace memplan::shapes {
namespace {

// Loop bodies are visited more than once, so nesting multiplies the work.
constexpr std::size_t kMaxCalls = 2 * kMaxNodes;
constexpr std::size_t kMaxCallsForUnrolling = 200'000;
constexpr std::int64_t kMaxValuesHeld = 8'000'000;

bool is_pending(const Fact* fact) {
  return fact != nullptr && (fact->constant != nullptr || fact->producer != nullptr);
}

bool has_known_element(const Fact& fact) {
  return fact.values && std::ranges::any_of(*fact.values, is_known);
}

bool is_sized(const Fact& fact) { return fact.is_shaped() && bit_width(fact.dtype) > 0; }

std::string shapes_read_by(const Call& call) {
  constexpr std::size_t kMostShown = 6;
  std::vector<std::string> shapes;
  for (const Fact* input : call.inputs) {
    if (input != nullptr) shapes.push_back(input->dims ? format_shape(*input->dims) : "?");
  }
  if (shapes.size() > kMostShown) {
    shapes.resize(kMostShown);
    shapes.emplace_back("more");
  }
  return shapes.empty() ? "" : " (it reads " + absl::StrJoin(shapes, ", ") + ")";
}

void defer_values(Call& call, int index) {
  Fact& output = call.out(index);
  output.opaque_bytes = -1;
  if (call.step().function != nullptr || call.op().evaluator == nullptr ||
      !is_number_type(output.dtype) || !output.is_shaped() || output.count() > kMaxValueCount)
    return;
  if (std::ranges::any_of(call.inputs, [](const Fact* input) {
        return input != nullptr && input->may_have_values();
      })) {
    output.producer = &call;
    output.output_index = index;
  }
}

}  // namespace

bool Interpreter::may_unroll() const { return calls_.size() < kMaxCallsForUnrolling; }

void Interpreter::warn(const Call& call, const char* problem) {
  std::vector<const Call*>& calls = warnings_[problem];
  if (calls.empty() || calls.back() != &call) calls.push_back(&call);
}

std::vector<std::string> Interpreter::warnings() const {
  std::vector<std::string> lines;
  lines.reserve(warnings_.size());
  for (const auto& [problem, calls] : warnings_) {
    const std::string others =
        calls.size() > 1 ? absl::StrCat(" and ", calls.size() - 1, " more") : "";
    lines.push_back(absl::StrCat(calls.front()->describe(), others, ": ", problem));
  }
  return lines;
}

std::vector<Fact*> Interpreter::run_main(const Program& program, const Facts& arguments) {
  return run(program, arguments, nullptr, nullptr).slots;
}

Facts Interpreter::run_nested(const Program& program, const Facts& arguments, Nesting nesting,
                              const Frame* outer, const Call* caller) {
  nesting_.push_back(nesting);
  const absl::Cleanup leave = [this] { nesting_.pop_back(); };
  const Frame frame = run(program, arguments, outer, caller);
  Facts results;
  for (const Slot slot : program.outputs)
    results.push_back(frame.slots[slot] != nullptr ? frame.slots[slot] : keep(Fact()));
  return results;
}

Frame Interpreter::run(const Program& program, const Facts& arguments, const Frame* outer,
                       const Call* caller) {
  Frame frame{std::vector<Fact*>(program.slot_count), caller};
  for (const auto& [slot, fact] : program.constants) frame.slots[slot] = keep(fact);
  for (const auto& [slot, outer_slot] : program.captures)
    frame.slots[slot] = outer->slots[outer_slot];
  for (std::size_t i = 0; i < std::min(arguments.size(), program.inputs.size()); ++i)
    frame.slots[program.inputs[i]] = arguments[i];

  for (const Step& step : program.steps) {
    if (calls_.size() > kMaxCalls)
      throw Refusal(
          absl::StrCat("nested loops need over ", kMaxCalls, " steps of shape inference"));
    Call& call = calls_.emplace_back(*this, step, caller);
    call.frame = &frame;
    for (const Slot slot : step.inputs)
      call.inputs.push_back(slot == kNoSlot ? nullptr : frame.slots[slot]);
    for (std::size_t i = 0; i < step.outputs.size(); ++i) call.outputs.push_back(keep(Fact()));
    try {
      apply(call);
    } catch (const InvalidModel& error) {
      InvalidModel located(call.describe() + ": " + error.what() +
                           (error.node == kNoNode ? shapes_read_by(call) : ""));
      located.node = step.id;
      throw located;
    }
    for (std::size_t i = 0; i < step.outputs.size(); ++i) {
      if (step.outputs[i] != kNoSlot) frame.slots[step.outputs[i]] = call.outputs[i];
    }
    call.frame = nullptr;
  }
  return frame;
}

bool Interpreter::apply_rule(Call& call) {
  const Operator& op = call.op();
  if (op.is_newer_than_known)
    warn(call,
         "the opset is newer than any that is known, so sizes are those of the last known one");
  if (!call.step().fits_its_schema) return false;
  try {
    op.rule(call);
  } catch (const InvalidModel&) {
    if (!op.is_newer_than_known) throw;
    return false;
  }
  return true;
}

void Interpreter::apply(Call& call) {
  const Step& step = call.step();
  if (step.function != nullptr) {
    const Facts results = run_nested(*step.function, call.inputs, {&call}, nullptr, &call);
    for (int i = 0; i < std::min<int>(call.output_count(), static_cast<int>(results.size())); ++i)
      call.set(i, *results[i]);
  } else if (step.op->rule != nullptr && !apply_rule(call)) {
    const std::string* cause =
        keep(call.describe() + " fits no version of the operator that is known");
    for (Fact* output : call.outputs) *output = {.cause = cause};
    return refine_(call, nesting_.empty());
  }
  // Before the hints: a shape that only the engine knows says nothing of the contents.
  for (int i = 0; i < call.output_count(); ++i) defer_values(call, i);
  const bool is_traced = step.function != nullptr || step.op->traits.traces_itself;
  if (!is_traced || tracer_.distrusts(call)) tracer_.trace(call);
  refine_(call, nesting_.empty());
  for (int i = 0; i < call.output_count(); ++i) finish_output(call, i);
}

void Interpreter::finish_output(Call& call, int index) {
  Fact& output = call.out(index);
  if (output.rank() > kMaxRank)
    throw Refusal(absl::StrCat(call.describe(), " gives a rank over ", kMaxRank));
  if (output.dims &&
      std::ranges::any_of(*output.dims, [](std::int64_t dim) { return dim < kUnknownDim; })) {
    throw InvalidModel("it gives the negative shape " + format_shape(*output.dims));
  }
  if (!is_sized(output)) {
    if (output.cause == nullptr) output.cause = cause_for(call, output);
    return;
  }
  const absl::StatusOr<Bytes> bytes = tensor_bytes(output.dtype, *output.dims);
  if (!bytes.ok()) throw InvalidModel(std::string(bytes.status().message()));
  if (!output.may_have_values()) output.cause = nullptr;
}

const std::string* Interpreter::cause_for(const Call& call, const Fact& output) {
  const auto own = [&](const char* reason) { return keep(call.describe() + reason); };
  if (call.step().function == nullptr && call.op().rule == nullptr)
    return own(" is an unknown operator");
  if (output.dtype == DatumType::kString) return own(" gives strings, which have no fixed size");
  for (const Fact* input : call.inputs) {
    if (input != nullptr && input->cause != nullptr && !is_sized(*input)) return input->cause;
  }
  if (output.container != nullptr) return own(" gives a sequence, map or optional");
  for (const Fact* input : call.inputs) {
    if (input != nullptr && input->cause != nullptr) return input->cause;
  }
  return own(" gives a shape that depends on the data");
}

// Iterative, because a chain of shape arithmetic can be as long as the graph.
//
// If no element turns out to be known, as when a bias is added to data, then the constants on the
// way have decided nothing. They go back to being unread, so that retraining keeps the plan valid.
const Values* Interpreter::values_of(Fact& fact) {
  struct Before {
    Fact* fact;
    const onnx::TensorProto* constant;
    Call* producer;
  };
  std::vector<Before> worked_out;
  std::vector<const google::protobuf::Message*> newly_read;
  absl::InlinedVector<Fact*, 16> stack = {&fact};
  while (!stack.empty()) {
    Fact& top = *stack.back();
    const std::size_t waiting = stack.size();
    if (top.producer != nullptr)
      std::ranges::copy_if(top.producer->inputs, std::back_inserter(stack), is_pending);
    if (stack.size() > waiting) continue;
    if (values_held_ < kMaxValuesHeld) {
      if (is_pending(&top)) worked_out.push_back({&top, top.constant, top.producer});
      if (top.constant != nullptr) {
        load(top);
        const auto floats = origins_of_floats_.find(top.constant);
        const google::protobuf::Message* origin = top.constant;
        if (floats != origins_of_floats_.end()) origin = floats->second;
        if (top.values && constants_read_.insert(origin).second) newly_read.push_back(origin);
      }
      if (top.producer != nullptr) evaluate(top);
    }
    if (top.values) values_held_ += std::ssize(*top.values);
    top.constant = nullptr;
    top.producer = nullptr;
    stack.pop_back();
  }
  if (!newly_read.empty() && !has_known_element(fact)) {
    for (const auto* constant : newly_read) constants_read_.erase(constant);
    for (const auto& [own, constant, producer] : worked_out) {
      if (!has_known_element(*own)) continue;
      values_held_ -= std::ssize(*own->values);
      own->values.reset();
      own->constant = constant;
      own->producer = producer;
    }
  }
  if (!fact.values && fact.count() == 0) fact.values.emplace();
  return fact.values ? &*fact.values : nullptr;
}

Fact Interpreter::floats_fact(const onnx::AttributeProto& attribute) {
  onnx::TensorProto& tensor = floats_.emplace_back();
  tensor.set_data_type(onnx::TensorProto::FLOAT);
  if (attribute.type() == onnx::AttributeProto::FLOAT) {
    tensor.add_float_data(attribute.f());
  } else {
    tensor.add_dims(attribute.floats_size());
    *tensor.mutable_float_data() = attribute.floats();
  }
  origins_of_floats_[&tensor] = &attribute;
  return constant_fact(tensor);
}

void Interpreter::load(Fact& fact) {
  const absl::StatusOr<std::string> bytes = load_tensor_bytes(*fact.constant, source_);
  if (bytes.ok()) {
    fact.values = decode_numbers(fact.dtype, *bytes);
    return;
  }
  std::string problem = absl::StrCat("a shape needs constant ", quote(fact.constant->name()),
                                     ", but ", bytes.status().message());
  if (!absl::IsNotFound(bytes.status())) throw Refusal(problem);
  fact.cause = keep(std::move(problem));
}

void Interpreter::evaluate(Fact& fact) {
  Call& call = *fact.producer;
  Values values = call.op().evaluator(call, fact.output_index);
  if (std::ssize(values) == fact.count()) {
    for (Number& value : values) {
      const Number rounded = round_to_type(value, fact.dtype);
      const bool is_disputed = is_16_bit_float(fact.dtype) && is_known(value) && rounded != value;
      value = is_disputed ? kUnknownValue : rounded;
      if (!is_disputed) continue;
      fact.cause = keep(call.describe() + " rounds to 16 bits, which some engines do not");
      warn(call, "some engines round this to 16 bits and some do not, so no size is taken from it");
    }
    fact.values = std::move(values);
    if (std::ranges::all_of(*fact.values, is_known)) return;
  }
  for (const Fact* input : call.inputs) {
    if (fact.cause == nullptr && input != nullptr) fact.cause = input->cause;
  }
}

}  // namespace memplan::shapes
