#include "planner/stages/model_parts.h"

#include <algorithm>

#include <absl/container/flat_hash_set.h>

#include "planner/operators/table.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/onnx/proto_walk.h"
#include "schema/plan/arithmetic.h"

namespace memplan::stages {
namespace {

std::int64_t count_sampled(const TracedPart& part) {
  return std::ranges::count_if(part.symbolic.shapes, &TensorShape::is_sampled);
}

}  // namespace

ModelParts::ModelParts(const ShapeInference& whole, const SymbolicShapes& symbolic,
                       const ExpandedModel& expanded, ValueShapes& shapes,
                       const std::vector<StageValue>& values)
    : whole_(whole), symbolic_(symbolic), expanded_(expanded), shapes_(shapes), values_(values) {
  number_nodes(expanded.proto().graph());
  const Graph& graph = whole.graph();
  for (std::size_t id = 0; id < graph.tensors.size(); ++id)
    ids_in_whole_[graph.tensors[id].name] = graph.producers[id];
}

void ModelParts::number_nodes(const onnx::GraphProto& graph) {
  for (const onnx::NodeProto& node : graph.node()) {
    places_.emplace(&node, places_.size());
    for_each_subgraph(node, [&](const onnx::GraphProto& inner) { number_nodes(inner); });
  }
}

void ModelParts::make_portable(const onnx::NodeProto& node, bool is_large) {
  for (const std::string& output : node.output()) {
    if (!output.empty()) portable_[output] = is_large;
  }
}

bool ModelParts::is_large_portable(const std::string& name) const {
  const auto found = portable_.find(name);
  return found != portable_.end() && found->second;
}

// Whether the plan takes an initializer for an input. The model's inputs are the first values.
bool ModelParts::is_fed(const std::string& name) const {
  const auto found = in_scope.find(name);
  return found != in_scope.end() && found->second < std::ssize(whole_.graph().inputs);
}

Part ModelParts::part_of(const Nodes& nodes, const Names& outputs) const {
  Part part;
  absl::flat_hash_set<std::string> seen;
  Names wanted(outputs.rbegin(), outputs.rend());
  const auto add = [&](const onnx::NodeProto* node) {
    part.nodes.push_back(node);
    seen.insert(node->output().begin(), node->output().end());
    std::ranges::move(names_read_by(*node), std::back_inserter(wanted));
  };
  std::ranges::for_each(nodes, add);
  while (!wanted.empty()) {
    const std::string name = std::move(wanted.back());
    wanted.pop_back();
    if (!seen.insert(name).second) continue;
    const bool is_worth_passing = is_large_portable(name) && in_scope.contains(name);
    if (is_portable(name) && !is_worth_passing) {
      add(expanded_.producer_of(name));
    } else if (!expanded_.is_initializer(name) || is_fed(name)) {
      part.outside.push_back(name);
    }
  }
  // One output of a node may be at hand, and another not.
  for (const onnx::NodeProto* node : absl::MakeSpan(part.nodes).subspan(nodes.size())) {
    for (const std::string& output : node->output()) std::erase(part.outside, output);
  }
  std::ranges::sort(part.nodes, {}, [&](const onnx::NodeProto* node) { return places_.at(node); });
  std::ranges::sort(part.outside);
  return part;
}

absl::StatusOr<OpenPart> ModelParts::open(const Part& part, const Names& outputs) {
  std::vector<ValueId> inputs;
  std::vector<StageValue> declared;
  for (const std::string& name : part.outside) {
    const auto found = in_scope.find(name);
    if (found == in_scope.end())
      return absl::InternalError(quote(name) + " is read before it is made");
    inputs.push_back(found->second);
    declared.push_back(values_[found->second]);
  }
  MEMPLAN_ASSIGN_OR_RETURN(onnx::ModelProto proto,
                           expanded_.extract(part.nodes, declared, outputs));
  MEMPLAN_ASSIGN_OR_RETURN(Model model, model_of_stage(std::move(proto), whole_.model().source));
  InputSizes sizes = shapes_.sizes_for(inputs);
  EnginePart engine{model.graph, {}, [&](const std::string& text, bool may_exceed) {
                      return shapes_.restate(text, may_exceed, sizes.options.dims);
                    }};
  for (const onnx::NodeProto* node : part.nodes) {
    const auto found = ids_in_whole_.find(node->output().empty() ? "" : node->output(0));
    engine.original_ids.push_back(found != ids_in_whole_.end() ? found->second : kNoNode);
  }
  const std::string engine_json = engine_json_for(whole_.engine(), engine);
  MEMPLAN_ASSIGN_OR_RETURN(ShapeInference inference,
                           ShapeInference::create(std::move(model), engine_json,
                                                  /*bounds_dynamic=*/false, look_up_operator));
  return OpenPart{part.nodes, std::move(inputs), std::move(sizes), std::move(inference)};
}

absl::StatusOr<TracedPart> ModelParts::trace_once(const Part& part, const Names& outputs) {
  MEMPLAN_ASSIGN_OR_RETURN(OpenPart opened, open(part, outputs));
  const Graph& graph = opened.inference.graph();
  MEMPLAN_ASSIGN_OR_RETURN(DimSpace space, DimSpace::create(graph, opened.sizes.options));
  space.leave_open_choices_unknown();
  MEMPLAN_ASSIGN_OR_RETURN(
      SymbolicShapes symbolic,
      infer_symbolic_shapes(opened.inference, std::move(space), symbolic_.distrusted));
  TracedPart traced{opened, std::move(symbolic)};
  Bytes room = kMaxBytes / 2;
  for (TensorId id = 0; id < std::ssize(graph.tensors); ++id) {
    traced.ids[graph.tensors[id].name] = id;
    room -= std::clamp<Bytes>(traced.symbolic.shapes[id].bytes, 0, kMaxBytes);
    if (room < 0) return absl::OutOfRangeError("its tensors are too large together");
  }
  return traced;
}

absl::StatusOr<TracedPart> ModelParts::trace(const Nodes& nodes, const Names& outputs) {
  using enum ValueShapes::Retry;
  const Part part = part_of(nodes, outputs);
  absl::StatusOr<TracedPart> traced = trace_once(part, outputs);
  std::vector<ValueId> inputs;
  for (const std::string& name : part.outside) {
    if (in_scope.contains(name)) inputs.push_back(in_scope.at(name));
  }
  const auto trace_again = [&] { return (traced = trace_once(part, outputs)).ok(); };
  for (const ValueShapes::Retry retry : {kAllWide, kLower}) {
    if (!traced.ok() && shapes_.retry_with(retry, inputs)) trace_again();
  }
  if (!traced.ok()) shapes_.retry_with_settled_lower(inputs, trace_again);
  if (!traced.ok() && shapes_.retry_with(kWithoutShapes, inputs)) trace_again();
  // A formula that could overflow is lost.
  if (traced.ok() && count_sampled(*traced) > 0 && shapes_.retry_with(kLower, inputs)) {
    absl::StatusOr<TracedPart> lower = trace_once(part, outputs);
    if (lower.ok() && count_sampled(*lower) < count_sampled(*traced)) {
      traced = std::move(lower);
    } else {
      shapes_.retry_with(kWideAgain, inputs);
      traced = trace_once(part, outputs);
    }
  }
  if (traced.ok()) shapes_.settle(inputs);
  return traced;
}

}  // namespace memplan::stages
