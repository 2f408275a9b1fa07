// Splits the stages that follow a size that the data decides.
//
// Such a stage is a model of its own, so the splitter takes it as it is, for a range of that size.
// Pieces would only slow a small size down, and cannot cut a very small one. So the stage is
// written back into the model as an If, which has the pieces for that range and the old nodes for
// any other size. Planning then makes a stage of each branch, and nothing else needs to know.
//
// Ranges that were found reach so far that the wrong tensors would seem largest at their top. The
// pieces are then for the lower part of them, and the If checks that too.

#include "planner/split_stages.h"

#include <algorithm>
#include <ranges>

#include <absl/container/flat_hash_set.h>

#include "planner/model/dim_text.h"
#include "planner/options.h"
#include "planner/pipeline.h"
#include "planner/split/amplified_rounding.h"
#include "schema/base/errors.h"
#include "schema/onnx/constant_node.h"
#include "schema/onnx/expanded_model.h"
#include "schema/plan/choose_profile.h"
#include "schema/plan/profile_resolver.h"

namespace memplan {
namespace {

using NameSet = absl::flat_hash_set<std::string>;

// A stage in pieces serves sizes up to this many times the one from which it is split.
constexpr std::int64_t kWidthOfRange = 4096;
// At the top of so wide a range, any number of pieces would seem cheap. Further down they are not.
constexpr Bytes kWantedReduction = 7;
constexpr double kMostExtraWorkOfAStage = 0.1;
constexpr double kMostShareAfterSplitting = 0.7;  // A smaller gain does not pay for the If.

constexpr std::int64_t kLeastTopAroundFocus = 4096;
constexpr std::int64_t kReachAroundFocus = 4;

// The sizes of a dim that the pieces are for, and an input that has it as an axis.
struct AxisRange {
  DimRange dim;
  std::string input;
  std::int64_t axis = 0;
};

std::optional<AxisRange> find_axis(const DimRange& dim,
                                   const std::vector<std::string>& input_shapes) {
  for (const std::string& text : input_shapes) {
    const auto [input, shape] = *split_assignment(text, "");
    const std::vector<std::string> axes = split_list(shape);
    const auto found = std::ranges::find(axes, dim.name);
    if (found != axes.end()) return AxisRange{dim, input, found - axes.begin()};
  }
  return std::nullopt;
}

// Returns the dims whose tops it has lowered. A batch of one stays so.
std::vector<AxisRange> narrow_to_focus(const DimValues& focus, PlanOptions& sizes) {
  std::vector<AxisRange> narrowed;
  if (focus.empty()) return narrowed;
  for (DimRange& dim : sizes.profile_ranges.front()) {
    std::optional<AxisRange> own = find_axis(dim, sizes.shapes);
    const auto size = focus.find(dim.name);
    if (!own || size == focus.end() || !dim.expression.empty()) continue;
    const std::int64_t top = own->axis == 0 && size->second == 1
                                 ? 1
                                 : std::max(kLeastTopAroundFocus, kReachAroundFocus * size->second);
    if (top >= dim.max) continue;
    own->dim.max = dim.max = top;
    narrowed.push_back(*std::move(own));
  }
  return narrowed;
}

struct SplitRange {
  AxisRange data;
  Bytes arena_bytes = 0;  // At the top, without pieces.
};

std::optional<SplitRange> range_to_split(const Stage& stage, Bytes least_bytes) {
  const Profile& own = stage.plan.profiles.front();
  if (stage.data_dims.size() != 1 || stage.plan.inner_nodes > 0 || !own.formulas)
    return std::nullopt;
  const ProfileResolver resolver(stage.plan, own);
  const auto dim = std::ranges::find(own.dims, stage.data_dims.front(), &DimRange::name);
  std::vector<DimSize> sizes;
  sizes.reserve(own.dims.size());
  for (const DimRange& each : own.dims) sizes.push_back({each.name, each.max});
  std::int64_t& size = sizes[dim - own.dims.begin()].size;
  const auto arena_bytes = [&]() -> Bytes {
    if (!choose_profile(stage.plan, sizes).ok()) return 0;
    return resolver.resolve(sizes).value_or(ResolvedSizes()).arena_bytes;
  };
  for (size = 1; size < dim->max && arena_bytes() < least_bytes;) size *= 2;
  if (size >= dim->max) return std::nullopt;
  const DimRange range{dim->name, size, std::min(dim->max, size * kWidthOfRange)};
  size = range.max;
  const std::optional<AxisRange> data = find_axis(range, stage.plan.input_shapes);
  return data ? std::optional(SplitRange{*data, arena_bytes()}) : std::nullopt;
}

bool is_amplified(const Model& model, const Profile& profile, const Stage& stage) {
  NameSet made;
  for (const TensorInfo& tensor : stage.plan.tensors) {
    if (tensor.origin == TensorOrigin::kNodeOutput) made.insert(tensor.name);
  }
  const auto is_in_stage = [&](const Node& node) {
    return std::ranges::any_of(node.outputs, [&](TensorId id) {
      return id != kNoTensor && made.contains(model.graph.tensors[id].name);
    });
  };
  return split::find_amplifier(model, profile, is_in_stage).has_value();
}

// A branch may define no name that the graph around it has. It captures that graph's initializers.
onnx::GraphProto as_branch(const onnx::GraphProto& stage, const std::string& prefix,
                           const ExpandedModel& whole) {
  onnx::GraphProto branch;
  branch.set_name(prefix);
  NameSet own;
  for (const onnx::TensorProto& tensor : stage.initializer()) {
    if (whole.is_initializer(tensor.name())) continue;
    own.insert(tensor.name());
    (*branch.add_initializer() = tensor).set_name(prefix + tensor.name());
  }
  for (const onnx::NodeProto& node : stage.node())
    own.insert(node.output().begin(), node.output().end());
  own.erase("");
  for (onnx::NodeProto node : stage.node()) {
    for (auto* names : {node.mutable_input(), node.mutable_output()}) {
      for (std::string& name : *names) {
        if (own.contains(name)) name.insert(0, prefix);
      }
    }
    *branch.add_node() = std::move(node);
  }
  for (const onnx::ValueInfoProto& output : stage.output())
    branch.add_output()->set_name(prefix + output.name());
  return branch;
}

class Splicer {
 public:
  explicit Splicer(const ExpandedModel& whole) : whole_(whole), model_(whole.proto()) {}

  void replace(const onnx::GraphProto& stage, const onnx::GraphProto& pieces,
               const std::vector<AxisRange>& ranges) {
    prefix_ = absl::StrCat("memplan's choice ", model_.graph().node_size(), "/");
    NameSet outputs;
    for (const onnx::ValueInfoProto& output : stage.output()) outputs.insert(output.name());
    for (onnx::NodeProto& node : *model_.mutable_graph()->mutable_node()) {
      for (std::string& name : *node.mutable_output()) {
        if (outputs.contains(name)) name.insert(0, prefix_ + "replaced/");
      }
    }
    std::string is_within;
    for (const AxisRange& range : ranges) {
      const std::string size = add("Gather", {add("Shape", {range.input}), number(range.axis)});
      const std::string own = add("And", {add("Less", {number(range.dim.min - 1), size}),
                                          add("Less", {size, number(range.dim.max + 1)})});
      is_within = is_within.empty() ? own : add("And", {is_within, own});
    }
    onnx::NodeProto& choice = *model_.mutable_graph()->add_node();
    choice.set_op_type("If");
    choice.add_input(is_within);
    for (const onnx::ValueInfoProto& output : stage.output()) choice.add_output(output.name());
    for (const auto& [name, graph] :
         {std::pair("then_branch", &pieces), std::pair("else_branch", &stage)}) {
      onnx::AttributeProto& branch = *choice.add_attribute();
      branch.set_name(name);
      branch.set_type(onnx::AttributeProto::GRAPH);
      *branch.mutable_g() =
          as_branch(*graph, prefix_ + (graph == &pieces ? "pieces/" : "whole/"), whole_);
    }
  }

  // Without the nodes that only the replaced outputs needed, and with producers before readers.
  absl::StatusOr<Model> finish(const ModelSource& source) {
    MEMPLAN_ASSIGN_OR_RETURN(const Model draft,
                             model_of(std::make_shared<onnx::ModelProto>(model_), source));
    const Graph& graph = draft.graph;
    std::vector<bool> is_read(graph.tensors.size());
    std::vector<onnx::NodeProto> from_the_end;
    for (const NodeId id : std::views::reverse(graph.file_order)) {
      bool is_needed = false;
      graph.nodes[id].for_each_output([&](TensorId output) {
        is_needed = is_needed || is_read[output] || graph.tensors[output].is_graph_output;
      });
      if (!is_needed) continue;
      graph.nodes[id].for_each_read([&](TensorId read) { is_read[read] = true; });
      from_the_end.push_back(model_.graph().node(static_cast<int>(id)));
    }
    model_.mutable_graph()->mutable_node()->Assign(from_the_end.rbegin(), from_the_end.rend());
    return model_of(std::make_shared<onnx::ModelProto>(std::move(model_)), source);
  }

 private:
  std::string next_name() const { return absl::StrCat(prefix_, model_.graph().node_size()); }

  std::string add(const char* op, std::initializer_list<std::string> inputs) {
    onnx::NodeProto& node = *model_.mutable_graph()->add_node();
    node.set_op_type(op);
    node.mutable_input()->Assign(inputs.begin(), inputs.end());
    node.add_output(next_name());
    return node.output(0);
  }

  std::string number(std::int64_t value) {
    onnx::TensorProto tensor;
    tensor.set_data_type(onnx::TensorProto::INT64);
    tensor.add_int64_data(value);
    onnx::NodeProto& node = *model_.mutable_graph()->add_node();
    node = constant_node(next_name(), std::move(tensor));
    return node.output(0);
  }

  const ExpandedModel& whole_;
  onnx::ModelProto model_;
  std::string prefix_;
};

}  // namespace

absl::StatusOr<std::optional<Model>> split_later_stages(const Model& model, PlanOptions sizes,
                                                        const DimValues& focus, Bytes least_bytes,
                                                        RunsInStages runs_in_stages,
                                                        ConfirmPieces confirm,
                                                        const Progress& report) {
  const std::vector<AxisRange> narrowed = narrow_to_focus(focus, sizes);
  MEMPLAN_ASSIGN_OR_RETURN(const ProfileDims profiles, profiles_of(sizes));
  MEMPLAN_ASSIGN_OR_RETURN(const ShapeInference inference, inference_for(model, sizes));
  MEMPLAN_ASSIGN_OR_RETURN(const PlanResult planned,
                           run_pipeline(inference, profiles, sizes, Purpose::kFinal));
  // The If would round float16 wherever the stage does.
  if (profiles.size() > 1 || !runs_in_stages(planned.schema)) return std::nullopt;
  const Profile& profile = planned.schema.profiles.front();
  MEMPLAN_ASSIGN_OR_RETURN(const auto whole, ExpandedModel::of(*model.proto));
  std::optional<Splicer> splicer;
  for (const Instruction& run : profile.blocks.front().instructions) {
    if (run.kind != Instruction::Kind::kRun) continue;
    const Stage& stage = profile.stages[run.stage];
    const std::optional<SplitRange> range = range_to_split(stage, least_bytes);
    if (!range || is_amplified(inference.model(), profile, stage)) continue;
    // ONNX Runtime will fold what `fold` would.
    PlanOptions goal{.shapes = stage.plan.input_shapes,
                     .allow = sizes.allow,
                     .outputs_in_arena = false,
                     .dim_ranges = stage.plan.profiles.front().dims,
                     .limits = stage.plan.profiles.front().limits,
                     .on_progress = report};
    goal.allow.add(Feature::kFold);
    *std::ranges::find(goal.dim_ranges, range->data.dim.name, &DimRange::name) = range->data.dim;
    goal.budget = range->arena_bytes / kWantedReduction;
    MEMPLAN_ASSIGN_OR_RETURN(onnx::ModelProto proto, whole->extract(profile, run));
    MEMPLAN_ASSIGN_OR_RETURN(Model own, model_of_stage(std::move(proto), model.source));
    const absl::StatusOr<FoundSplit> found =
        find_split(std::move(own), goal, kMostExtraWorkOfAStage, 1 - kMostShareAfterSplitting);
    if (!found.ok() || found->model.overridable.size() < found->original.overridable.size() ||
        static_cast<double>(largest_profile(found->after.schema).arena_bytes) >
            kMostShareAfterSplitting *
                static_cast<double>(largest_profile(found->before).arena_bytes))
      continue;
    if (!confirm(*found, {range->data.dim.name, range->data.dim.min})) continue;
    if (!splicer) splicer.emplace(*whole);
    std::vector<AxisRange> ranges = narrowed;
    ranges.push_back(range->data);
    splicer->replace(found->original.proto->graph(), found->model.proto->graph(), ranges);
  }
  if (!splicer) return std::nullopt;
  return splicer->finish(model.source);
}

}  // namespace memplan
