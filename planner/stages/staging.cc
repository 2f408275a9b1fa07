// Divides a model into stages, each an ordinary model with an ordinary plan.
//
// A block is staged in rounds. A round traces the nodes that are left, as a model whose inputs are
// the values made so far. All that needs no unknown size and no subgraph's result becomes a stage,
// and the control flow that can then run becomes instructions, whose subgraphs are blocks in turn.
// What these make is described to the next round, and an axis that nothing tells gets a new dim.
//
// For `n = ReduceSum(d)  t = Range(0, n, 1)  y = Sin(t)`, the first stage ends with t. The second
// has the input t, of the shape [t_0], and plans y for any t_0.

#include <algorithm>

#include <absl/cleanup/cleanup.h>

#include "planner/stages/releases.h"
#include "planner/stages/stager.h"
#include "schema/base/errors.h"

namespace memplan::stages {
namespace {

// An engine may need a session, with threads and handles, for each. What is left after so many
// stays as it would be without stages.
constexpr std::size_t kMostStages = 64;
constexpr std::size_t kMostStagesTried = 512;  // Nested loops multiply the tries.

}  // namespace

Nodes nodes_of(const onnx::GraphProto& graph) {
  return {graph.node().pointer_begin(), graph.node().pointer_end()};
}

Names outputs_of(const onnx::GraphProto& graph) {
  Names names;
  for (const onnx::ValueInfoProto& output : graph.output()) names.push_back(output.name());
  return names;
}

Stager::Stager(const ShapeInference& inference, const SymbolicShapes& symbolic,
               const ExpandedModel& expanded, const PlanStage& plan_stage, bool keeps_small_loops,
               Profile& profile)
    : inference_(inference),
      symbolic_(symbolic),
      expanded_(expanded),
      plan_stage_(plan_stage),
      keeps_small_loops_(keeps_small_loops),
      profile_(profile),
      shapes_(symbolic, profile.values),
      parts_(inference, symbolic, expanded, shapes_, profile.values) {}

absl::Status Stager::run() {
  const Graph& graph = inference_.graph();
  std::vector<ValueId> inputs;
  for (const GraphInput& input : graph.inputs) {
    const std::string& name = graph.tensors[input.tensor].name;
    const TensorShape& shape = symbolic_.shapes[input.tensor];
    Axes axes;
    if (input.is_tensor && shape.dims) axes.emplace();
    for (std::size_t axis = 0; axes && axis < shape.dims->size(); ++axis) {
      std::optional<Axis> own = shapes_.traced_axis(name, axis, shape, symbolic_);
      if (!own) return refused("the dims of an input have no formula");
      axes->push_back(*std::move(own));
    }
    inputs.push_back(define(name, shape, std::move(axes)));
  }
  MEMPLAN_RETURN_IF_ERROR(add_block(expanded_.proto().graph(), inputs, {}).status());
  add_releases(profile_.blocks);
  return absl::OkStatus();
}

void Stager::go_back_to(Mark mark) {
  profile_.stages.resize(mark.stages);
  profile_.blocks.resize(mark.blocks);
}

ValueId Stager::define(const std::string& name, const TensorShape& shape, Axes axes) {
  const bool is_sequence = shape.member_dtype != DatumType::kUndefined;
  return parts_.in_scope[name] = shapes_.add(
             {name, is_sequence ? shape.member_dtype : shape.dtype, is_sequence}, std::move(axes));
}

// What the trace tells of an axis comes first, and then what a subgraph's stages tell.
Axes Stager::axes_of_output(const TracedPart& rest, const std::string& name, const Axes& inner,
                            std::size_t outer_dims) {
  const TensorShape& shape = rest.shape_of(name);
  const bool has_rank = shape.dims && !shape.is_sampled() && !shape.is_opaque;
  if (!has_rank && !inner) return std::nullopt;
  const std::size_t rank = has_rank ? shape.dims->size() : inner->size();
  std::vector<Axis> axes;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    std::optional<Axis> own =
        has_rank ? shapes_.traced_axis(name, axis, shape, rest.symbolic) : std::nullopt;
    if (own) {
      axes.push_back(*std::move(own));
    } else if (!inner || inner->size() != rank) {
      axes.push_back(shapes_.new_axis(name, axis, natural_range(rest, name, axis), true));
    } else if (const Axis& told = (*inner)[axis]; shapes_.has_only_first_dims(told, outer_dims)) {
      axes.push_back(told);
    } else {
      axes.push_back(shapes_.new_axis(name, axis, told.range, told.is_data));
    }
  }
  return axes;
}

// What an instruction or the block's end takes as a value, and is none yet. A loop also takes what
// would be costly to compute again on each trip.
Names Stager::needs_of(const Round& round, const Names& outputs) const {
  const bool is_last = round.instructions.empty() && round.later.empty();
  Names names = is_last ? outputs : Names();
  for (const onnx::NodeProto* node : round.instructions) {
    const bool is_loop =
        is_control_flow(*node) && kind_of_instruction(*node) != Instruction::Kind::kIf;
    for (const std::string& name : names_read_by(*node)) {
      const bool is_constant = parts_.is_portable(name) || expanded_.is_initializer(name);
      if (is_constant && (std::ranges::count(node->input(), name) > 0 ||
                          (is_loop && parts_.is_large_portable(name))))
        names.push_back(name);
    }
  }
  std::erase_if(names, [&](const std::string& name) { return parts_.in_scope.contains(name); });
  return names;
}

absl::Status Stager::add_stage(const TracedPart& rest, const Round& round, const Names& outputs,
                               const Place& place, Block& block) {
  Nodes after = round.instructions;
  after.insert(after.end(), round.later.begin(), round.later.end());
  const Names needed = needs_of(round, outputs);
  std::set<std::string> given(needed.begin(), needed.end());
  given.insert(round.unsized.begin(), round.unsized.end());
  const Names read_later = after.empty() ? Names() : parts_.part_of(after, outputs).outside;
  for (const onnx::NodeProto* node : round.stage) {
    for (const std::string& name : node->output()) {
      if (std::ranges::binary_search(read_later, name)) given.insert(name);
    }
  }
  if (given.empty()) return absl::OkStatus();

  const Names names(given.begin(), given.end());
  MEMPLAN_ASSIGN_OR_RETURN(const OpenPart part,
                           parts_.open(parts_.part_of(round.stage, names), names));
  ++stages_tried_;
  MEMPLAN_ASSIGN_OR_RETURN(DeviceResolvedMemSchema plan,
                           plan_stage_(part.inference, part.sizes.options));
  Instruction& run = block.instructions.emplace_back(
      Instruction{.inputs = part.inputs, .stage = std::ssize(profile_.stages)});
  profile_.stages.push_back({place.name, std::move(plan), part.sizes.data_dims});
  for (const std::string& name : names)
    run.outputs.push_back(define(name, rest.shape_of(name), axes_of_output(rest, name, {}, 0)));
  return absl::OkStatus();
}

absl::StatusOr<std::int64_t> Stager::add_block(const onnx::GraphProto& graph,
                                               std::vector<ValueId> inputs, const Place& place) {
  const std::int64_t index = std::ssize(profile_.blocks);
  profile_.blocks.emplace_back();
  const absl::Cleanup leave = [this, outer = parts_.in_scope] { parts_.in_scope = outer; };
  const Names outputs = outputs_of(graph);
  const auto is_made = [&](const std::string& name) { return parts_.in_scope.contains(name); };
  Block block{std::move(inputs)};
  for (Nodes left = nodes_of(graph); !std::ranges::all_of(outputs, is_made);) {
    MEMPLAN_ASSIGN_OR_RETURN(const TracedPart rest, parts_.trace(left, outputs));
    const bool may_divide =
        profile_.stages.size() < kMostStages && stages_tried_ < kMostStagesTried;
    Round round =
        choose_round(rest, {kept_whole_, may_divide, place.is_in_loop, keeps_small_loops_}, parts_);
    MEMPLAN_RETURN_IF_ERROR(add_stage(rest, round, outputs, place, block));
    left = std::move(round.later);
    for (const onnx::NodeProto* node : round.instructions) {
      const Mark before = mark();
      const bool has_inputs = std::ranges::all_of(
          node->input(), [&](const std::string& name) { return name.empty() || is_made(name); });
      absl::StatusOr<Instruction> made =
          has_inputs ? instruction_for(*node, rest, place) : absl::NotFoundError("");
      if (made.ok()) {
        block.instructions.push_back(*std::move(made));
        continue;
      }
      // As when a branch is valid only at some of the sizes. The node then runs within a stage.
      go_back_to(before);
      kept_whole_.insert(node);
      left.push_back(node);
    }
  }
  for (const std::string& name : outputs) block.outputs.push_back(parts_.in_scope.at(name));
  profile_.blocks[index] = std::move(block);
  return index;
}

absl::Status add_stages(const ShapeInference& inference, const SymbolicShapes& symbolic,
                        const PlanStage& plan_stage, bool keeps_small_loops, Profile& profile) {
  MEMPLAN_ASSIGN_OR_RETURN(const auto expanded, ExpandedModel::of(*inference.model().proto));
  return Stager(inference, symbolic, *expanded, plan_stage, keeps_small_loops, profile).run();
}

}  // namespace memplan::stages
