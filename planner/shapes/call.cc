#include "planner/shapes/call.h"

#include <algorithm>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>

#include "planner/shapes/interpreter.h"
#include "schema/plan/describe.h"

namespace memplan::shapes {

std::string Call::describe() const {
  return describe_node(step_.id, {step_.node->name(), step_.op->name});
}

Fact& Call::in(int input) const {
  if (!has(input)) throw InvalidModel(absl::StrCat("input ", input, " is missing"));
  return *inputs[input];
}

Fact& Call::out(int output) const {
  if (output >= output_count()) throw InvalidModel(absl::StrCat("output ", output, " is missing"));
  return *outputs[output];
}

const Values* Call::values(int input) const {
  return has(input) ? values_of(*inputs[input]) : nullptr;
}

const Values* Call::values_of(Fact& fact) const {
  has_read_varying_contents_ |= interpreter_.tracer().contents_vary(fact);
  return interpreter_.values_of(fact);
}

std::optional<Ints> Call::ints(int input) const {
  const Values* contents = values(input);
  if (contents == nullptr || !std::ranges::all_of(*contents, is_known)) return std::nullopt;
  Ints result(contents->size());
  std::ranges::transform(*contents, result.begin(), to_int);
  return result;
}

std::optional<Number> Call::scalar(int input) const {
  const Values* contents = values(input);
  if (contents == nullptr || contents->size() != 1 || !is_known(contents->front()))
    return std::nullopt;
  return contents->front();
}

std::optional<Ints> Call::list(std::string_view attribute_name, int input) const {
  return has(input) ? ints(input) : ints_attribute(attribute_name);
}

void Call::set(int output, Fact fact) {
  if (output < output_count()) *outputs[output] = std::move(fact);
}

Facts Call::run_subgraph(std::string_view attribute_name, const Facts& arguments,
                         bool is_certain) const {
  for (const auto& [name, program] : step_.subgraphs) {
    if (name != attribute_name) continue;
    if (program->inputs.size() != arguments.size()) {
      throw InvalidModel(
          absl::StrCat(name, " takes ", program->inputs.size(), " inputs, not ", arguments.size()));
    }
    if (!is_certain) interpreter_.tracer().enter_uncertain_code();
    const absl::Cleanup leave = [&] {
      if (!is_certain) interpreter_.tracer().leave_uncertain_code();
    };
    return interpreter_.run_nested(*program, arguments, {this, name}, frame, caller_);
  }
  throw InvalidModel(absl::StrCat("attribute ", attribute_name, " holds no graph"));
}

}  // namespace memplan::shapes
