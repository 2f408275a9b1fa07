#include "planner/shapes/shape_inference.h"

#include <algorithm>
#include <mutex>
#include <ranges>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_join.h>

#include "planner/shapes/collect_shapes.h"
#include "planner/shapes/onnx_inference.h"
#include "planner/shapes/refiner.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/describe.h"

namespace memplan {

using shapes::Call;
using shapes::Fact;

struct ShapeInference::Prepared {
  Model model;
  Engine engine;
  bool bounds_dynamic;
  shapes::CompiledModel compiled;
  std::vector<const onnx::TypeProto*> declared;  // By TensorId; null where nothing is.
  mutable std::mutex mutex;
  mutable ConstantSet constants_read;

  Fact input_fact(std::size_t index, const DimPoint& point,
                  shapes::Interpreter& interpreter) const {
    const GraphInput& input = model.graph.inputs[index];
    const std::string name = "input " + quote(model.graph.tensors[input.tensor].name);
    const onnx::TypeProto& type = *declared[input.tensor];
    Fact fact = input.is_tensor
                    ? shapes::tensor_fact(static_cast<DatumType>(type.tensor_type().elem_type()),
                                          point.input_dims[index])
                    : shapes::fact_from_type(type, interpreter);
    if (fact.rank() > kMaxRank)
      throw shapes::Refusal(absl::StrCat(name, " has a rank over ", kMaxRank));
    if (bit_width(fact.dtype) == 0) fact.cause = interpreter.keep(name + " has no fixed size");
    return fact;
  }

  // Some exporters write 0 for a dim of any size.
  std::optional<std::string> declared_zero(const DimPoint& point) const {
    for (std::size_t i = 0; i < model.graph.inputs.size(); ++i) {
      const GraphInput& input = model.graph.inputs[i];
      if (input.shape && std::ranges::count(*input.shape, 0, &DeclaredDim::size) > 0 &&
          std::ranges::count(point.input_dims[i], 0) > 0) {
        return "input " + quote(model.graph.tensors[input.tensor].name) +
               " declares a dim of 0; if that means any size, give one with --shape";
      }
    }
    return std::nullopt;
  }

  // Each with its shape at the point, and the names that the model gives its dims. Without any dim
  // to choose, the fault is not theirs.
  std::string inputs_behind(NodeId failed, const DimPoint& point) const {
    constexpr std::size_t kMostShown = 6;
    const Graph& graph = model.graph;
    std::vector<bool> is_behind(graph.tensors.size());
    for (const NodeId id : std::views::reverse(graph.file_order)) {
      bool leads_there = id == failed;
      graph.nodes[id].for_each_output([&](TensorId output) { leads_there |= is_behind[output]; });
      if (leads_there)
        graph.nodes[id].for_each_read([&](TensorId read) { is_behind[read] = true; });
    }
    std::string lines;
    std::size_t shown = 0;
    for (std::size_t i = 0; i < graph.inputs.size() && shown < kMostShown; ++i) {
      const GraphInput& input = graph.inputs[i];
      if (!is_behind[input.tensor] || !input.is_tensor || point.description.empty()) continue;
      std::vector<std::string> dims;
      for (const std::int64_t size : point.input_dims[i]) {
        const bool is_declared = input.shape && dims.size() < input.shape->size();
        const std::string name = is_declared ? (*input.shape)[dims.size()].name : "";
        dims.push_back(absl::StrCat(printable(name), name.empty() ? "" : " = ", size));
      }
      absl::StrAppend(&lines, "\n  from input ", quote(graph.tensors[input.tensor].name), " [",
                      absl::StrJoin(dims, ", "), "]");
      ++shown;
    }
    return lines;
  }

  std::vector<std::string> warnings_of_inputs(const std::vector<Fact*>& facts,
                                              const DimPoint& point) const {
    std::vector<std::string> warnings;
    if (const auto zero = declared_zero(point)) warnings.push_back(*zero);
    for (const GraphInput& input : model.overridable) {
      if (!input.may_be_resized() && !facts[input.tensor]->values) continue;
      warnings.push_back(
          "input " + quote(model.graph.tensors[input.tensor].name) +
          " has a default, which decides sizes; if callers replace it, bind it with --shape");
    }
    return warnings;
  }

  Traced interpret(const DimPoint& point, DimFormulas* formulas,
                   const std::set<std::string>& distrusted, const Observer& observer) const {
    const Graph& graph = model.graph;
    const Refiner::Sources sources{graph, engine, declared, bounds_dynamic};
    Refiner refiner(sources, point, formulas);
    const auto refine = [&](Call& call, bool is_top_level) {
      refiner.refine(call, is_top_level);
      if (observer && is_top_level) observer(call);
    };
    shapes::Interpreter interpreter(model, refine, distrusted);
    // Also if the model turns out to be invalid here, which a plan's conditions then say.
    const absl::Cleanup note_reads = [&] {
      const std::scoped_lock lock(mutex);
      constants_read.insert(interpreter.constants_read().begin(),
                            interpreter.constants_read().end());
    };
    shapes::Facts inputs;
    for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
      Fact& fact = *inputs.emplace_back(interpreter.keep(input_fact(i, point, interpreter)));
      if (formulas == nullptr || !graph.inputs[i].is_tensor) continue;
      const std::string gap = "the dims of input " +
                              quote(graph.tensors[graph.inputs[i].tensor].name) +
                              " have no formula";
      interpreter.tracer().set_input_dims(fact, formulas->input_dims[i], interpreter.keep(gap));
    }
    const std::vector<Fact*> facts = interpreter.run_main(compiled.main(), inputs);
    std::vector<std::string> warnings = warnings_of_inputs(facts, point);
    std::ranges::move(interpreter.warnings(), std::back_inserter(warnings));
    return {collect_shapes(graph, compiled.main(), facts, interpreter), refiner.new_data_dims(),
            interpreter.calls_made(), std::move(warnings)};
  }

  absl::StatusOr<Traced> run(const DimPoint& point, DimFormulas* formulas,
                             const std::set<std::string>& distrusted,
                             const Observer& observer) const {
    return without_exceptions([&]() -> absl::StatusOr<Traced> {
      try {
        return interpret(point, formulas, distrusted, observer);
      } catch (const shapes::InvalidModel& error) {
        const std::optional<std::string> zero = declared_zero(point);
        return absl::OutOfRangeError(absl::StrCat(
            "the model is invalid", point.description.empty() ? "" : " at ", point.description,
            ": ", error.what(), inputs_behind(error.node, point), zero ? "\n  " + *zero : ""));
      }
    });
  }
};

absl::StatusOr<ShapeInference> ShapeInference::create(Model model, const std::string& engine_json,
                                                      bool bounds_dynamic,
                                                      shapes::LookUpOperator look_up) {
  MEMPLAN_ASSIGN_OR_RETURN(Engine engine, parse_engine(engine_json));
  MEMPLAN_RETURN_IF_ERROR(check_engine_names(engine, model.graph));
  return without_exceptions([&]() -> absl::StatusOr<ShapeInference> {
    const onnx::GraphProto& proto = model.proto->graph();
    absl::flat_hash_map<std::string_view, const onnx::TypeProto*> types;
    for (const auto* list : {&proto.value_info(), &proto.output(), &proto.input()}) {
      for (const onnx::ValueInfoProto& info : *list) types[info.name()] = &info.type();
    }
    std::vector<const onnx::TypeProto*> declared;
    for (const TensorInfo& tensor : model.graph.tensors) {
      const auto found = types.find(tensor.name);
      declared.push_back(found == types.end() ? nullptr : found->second);
    }
    shapes::CompiledModel compiled(*model.proto, model.graph, look_up);
    ShapeInference inference;
    inference.prepared_ =
        std::make_shared<Prepared>(std::move(model), std::move(engine), bounds_dynamic,
                                   std::move(compiled), std::move(declared));
    return inference;
  });
}

const Model& ShapeInference::model() const { return prepared_->model; }
bool ShapeInference::bounds_dynamic() const { return prepared_->bounds_dynamic; }
const Engine& ShapeInference::engine() const { return prepared_->engine; }

absl::StatusOr<Shapes> ShapeInference::run(const DimPoint& point, const Observer& observer) const {
  MEMPLAN_ASSIGN_OR_RETURN(Traced result, prepared_->run(point, nullptr, {}, observer));
  return std::move(result.shapes);
}

absl::StatusOr<ShapeInference::Traced> ShapeInference::trace(
    const DimPoint& witness, DimFormulas& formulas, const std::set<std::string>& distrusted) const {
  return prepared_->run(witness, &formulas, distrusted, nullptr);
}

ConstantSet ShapeInference::constants_read() const {
  const std::scoped_lock lock(prepared_->mutex);
  return prepared_->constants_read;
}

std::vector<std::string> ShapeInference::contradictions(const Shapes& shapes) const {
  constexpr std::size_t kMostShown = 3;
  std::vector<std::string> warnings;
  std::size_t count = 0;
  for (std::size_t id = 0; id < shapes.size(); ++id) {
    const TensorInfo& tensor = prepared_->model.graph.tensors[id];
    const onnx::TypeProto* type = prepared_->declared[id];
    if (tensor.origin != TensorOrigin::kNodeOutput || type == nullptr ||
        !type->tensor_type().has_shape() || !shapes[id].dims)
      continue;
    Dims declared;
    for (const auto& dim : type->tensor_type().shape().dim())
      declared.push_back(dim.has_dim_value() && dim.dim_value() >= 0 ? dim.dim_value()
                                                                     : kUnknownDim);
    const auto agree = [](std::int64_t a, std::int64_t b) {
      return a == b || a == kUnknownDim || b == kUnknownDim;
    };
    if (std::ranges::equal(declared, *shapes[id].dims, agree) || ++count > kMostShown) continue;
    warnings.push_back(absl::StrCat(quote(tensor.name), " is declared as ", format_shape(declared),
                                    " but is ", format_shape(*shapes[id].dims),
                                    "; using the inferred shape"));
  }
  if (count > kMostShown)
    warnings.push_back(absl::StrCat(count - kMostShown, " more declared shapes are contradicted"));
  return warnings;
}

}  // namespace memplan
