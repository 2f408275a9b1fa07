#include "planner/shapes/refiner.h"

#include <algorithm>

#include "planner/shapes/interpreter.h"
#include "planner/symbolic/bounds.h"
#include "schema/base/text.h"
#include "schema/plan/describe.h"

namespace memplan {
namespace {

using shapes::Call;
using shapes::Fact;
using shapes::FormulaCall;

// Declared sizes go stale when a model is resized, so only the type and the rank are taken.
void apply_declaration(const onnx::TypeProto::Tensor& declared, const Call& call, Fact& fact) {
  if (fact.dtype != DatumType::kUndefined || fact.container != nullptr) return;
  fact.dtype = static_cast<DatumType>(declared.elem_type());
  if (fact.dims || declared.shape().dim_size() == 0) return;
  call.interpreter().tracer().fill_unknown_dims(
      call, fact, Dims(declared.shape().dim_size(), kUnknownDim), std::nullopt);
}

// Names one execution of a node. Empty in a loop, where one name would stand for many sizes.
std::string place_of(const Call& call) {
  std::string place;
  for (const auto& [outer, attribute] : call.interpreter().nesting()) {
    if (!attribute.empty() && !outer->op().traits.runs_subgraph_once) return "";
    absl::StrAppend(&place, "#", outer->step().id, "/", attribute, attribute.empty() ? "" : "/");
  }
  return absl::StrCat(place, "#", call.step().id);
}

}  // namespace

void Refiner::apply_hint(const TensorHint& hint, const Call& call, Fact& fact) const {
  Fact hinted;
  if (hint.like_input) {
    if (*hint.like_input >= call.input_count())
      throw shapes::Refusal("engine file: like_input is out of range for " + call.describe());
    hinted = call.in(static_cast<int>(*hint.like_input)).without_values();
  }
  std::optional<Formulas> formulas = shapes::formulas_of(hinted);
  if (hint.dtype) hinted.dtype = *hint.dtype;
  if (hint.shape) {
    hinted.dims.emplace();
    formulas.emplace();
    for (const std::string& text : *hint.shape) {
      const absl::StatusOr<std::int64_t> size = evaluate_dim(text, point_.values);
      if (!size.ok()) throw shapes::Refusal(absl::StrCat("engine file: ", size.status().message()));
      if (*size < 0) throw shapes::InvalidModel(quote(text) + " is negative");
      hinted.dims->push_back(*size);
      const Formula formula =
          formulas_ != nullptr ? formulas_->evaluate(text).value_or(Formula()) : *size;
      formulas->push_back(max(formula, 0));
    }
  }
  if (fact.container != nullptr) return;
  if (fact.dtype == DatumType::kUndefined) fact.dtype = hinted.dtype;
  if (hint.bytes) fact.opaque_bytes = *hint.bytes;
  if (!hinted.dims) return;
  if (fact.dims && hinted.rank() != fact.rank()) {
    throw shapes::Refusal(absl::StrCat("engine file: a shape has ", hinted.rank(), " dims, but ",
                                       call.describe(), " gives ", format_shape(*fact.dims)));
  }
  call.interpreter().tracer().fill_unknown_dims(call, fact, *hinted.dims, formulas);
}

// The new dim ranges up to the bound's highest value, and the size is the lesser of the two.
Formula Refiner::traced_data_dim(const std::string& name, Formula bound) {
  if (!formulas_->values.contains(name)) {
    const std::int64_t top = std::max<std::int64_t>(range_of(bound).high, 0);
    formulas_->values[name] = formulas_->algebra->add_dim({0, top});
    new_data_dims_.push_back({name, 0, top});
  }
  return min(formulas_->values[name], bound);
}

void Refiner::apply_bounds(Call& call) {
  const shapes::FormulaRule rule = call.op().formula;
  if (rule == nullptr || call.step().function != nullptr ||
      std::ranges::all_of(call.outputs, &Fact::is_shaped))
    return;
  const std::string place = place_of(call);
  if (place.empty()) return;
  const auto name_of = [&](int index) { return absl::StrCat(place, ":", index); };
  const auto where_allowed = [&](const FormulaCall::DataDim& dim) {
    return FormulaCall::DataDims{sources_.bounds_dynamic ? dim : nullptr,
                                 point_.covers_open_choices ? dim : nullptr};
  };
  bool has_data_dim = false;
  FormulaCall here(call, FormulaCall::Sizes::kAtThisPoint,
                   where_allowed([&](int index, Formula bound) {
                     has_data_dim = true;
                     const auto chosen = point_.values.find(name_of(index));
                     return chosen == point_.values.end() ? bound : min(chosen->second, bound);
                   }));
  FormulaCall traced(call, FormulaCall::Sizes::kTraced,
                     where_allowed([&](int index, Formula bound) {
                       return traced_data_dim(name_of(index), bound);
                     }));
  try {
    here.run(rule);
    if (has_data_dim && formulas_ != nullptr) traced.run(rule);
  } catch (const shapes::InvalidModel&) {
    return;  // The ordinary rule let it pass.
  }
  if (!has_data_dim) return;
  for (int i = 0; i < call.output_count(); ++i) {
    const std::optional<Formulas>& sizes = here.outputs()[i].dims;
    Fact& fact = call.out(i);
    if (!sizes || fact.is_shaped() || (fact.dims && fact.dims->size() != sizes->size())) continue;
    call.interpreter().tracer().fill_unknown_dims(
        call, fact, shapes::checked_dims(*sizes),
        formulas_ != nullptr ? traced.outputs()[i].dims : sizes);
  }
}

void Refiner::refine(Call& call, bool is_top_level) {
  const Engine& engine = sources_.engine;
  const auto outputs = engine.operator_outputs.find(call.op().name);
  for (int i = 0; i < call.output_count(); ++i) {
    const shapes::Slot tensor = is_top_level ? call.step().outputs[i] : shapes::kNoSlot;
    const auto own = tensor == shapes::kNoSlot
                         ? engine.tensors.end()
                         : engine.tensors.find(sources_.graph.tensors[tensor].name);
    if (own != engine.tensors.end()) apply_hint(own->second, call, call.out(i));
    if (outputs != engine.operator_outputs.end() && i < std::ssize(outputs->second))
      apply_hint(outputs->second[i], call, call.out(i));
    if (tensor != shapes::kNoSlot && sources_.declared[tensor] != nullptr)
      apply_declaration(sources_.declared[tensor]->tensor_type(), call, call.out(i));
  }
  apply_bounds(call);
}

}  // namespace memplan
