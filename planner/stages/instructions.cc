// Stages the subgraphs of an If, a Loop or a Scan, and works out the shapes of what it gives.
//
// Each branch is planned for its own shapes, and the If's output gets a new dim on an axis where
// they differ. If the dims decide the condition, a branch is planned only for the sizes that take
// it. A body has one plan for all trips. It is staged with the shapes that its carried values start
// with, and an axis that comes out otherwise gets a new dim, until none does. So a value that
// starts as [1, 4] and gains a row on each trip is planned as [rows, 4].

#include <algorithm>

#include <absl/cleanup/cleanup.h>

#include "planner/stages/stager.h"
#include "planner/symbolic/bounds.h"
#include "schema/base/errors.h"
#include "schema/onnx/axis_attributes.h"

namespace memplan::stages {
namespace {

using Kind = Instruction::Kind;

constexpr int kFirstCarriedInput = 2;  // After the trip count and the condition.

// Expanding has named a subgraph's tensors after its place.
std::string place_of(const onnx::GraphProto& graph, const std::string& attribute) {
  Names names = formal_inputs_of(graph);
  for (const onnx::NodeProto& node : graph.node())
    names.insert(names.end(), node.output().begin(), node.output().end());
  for (const std::string& name : names) {
    const std::size_t found = name.rfind("/" + attribute + "/");
    if (found != std::string::npos) return name.substr(0, found + attribute.size() + 2);
  }
  return attribute + "/";
}

// Unknown unless the dims decide it.
Formula truth_of(const TensorShape& condition) {
  return condition.values && condition.values->size() == 1 ? condition.values->front() : Formula();
}

// ONNX Runtime gives a body its trip and its condition as the body declares them.
Axes counter_axes(const onnx::ValueInfoProto& declared) {
  const bool is_list = declared.type().tensor_type().shape().dim_size() > 0;
  return is_list ? std::vector{fixed_axis(1)} : std::vector<Axis>();
}

}  // namespace

ValueId Stager::define_like(const std::string& name, ValueId example, Axes axes) {
  StageValue value = profile_.values[example];
  value.name = name;
  return parts_.in_scope[name] = shapes_.add(std::move(value), std::move(axes));
}

absl::StatusOr<Stager::Results> Stager::add_branches(const onnx::NodeProto& node,
                                                     const TracedPart& rest, const Place& place,
                                                     Instruction& made) {
  const Formula truth = truth_of(rest.shape_of(node.input(0)));
  std::optional<Results> common;
  for (const bool is_then : {true, false}) {
    made.blocks.push_back(-1);
    const Formula is_taken = is_then ? truth : opposite(truth);
    if (is_taken.is_known() && only_value(is_taken) == 0) continue;
    const auto within_branch = shapes_.narrow_to(is_taken, rest.symbolic);
    const onnx::GraphProto& branch = *blocks_of(node)[is_then ? 0 : 1];
    if (branch.output_size() != node.output_size()) return invalid("a branch lacks an output");
    const Place own{place_of(branch, is_then ? "then_branch" : "else_branch"), place.is_in_loop};
    MEMPLAN_ASSIGN_OR_RETURN(made.blocks.back(), add_block(branch, {}, own));
    Results results;
    for (const ValueId id : profile_.blocks[made.blocks.back()].outputs)
      results.push_back(shapes_.axes_of(id));
    for (int i = 0; common && i < node.output_size(); ++i) {
      const Axes& other = (*common)[i];
      if (!other || (results[i] && results[i]->size() != other->size())) results[i].reset();
      for (std::size_t axis = 0; results[i] && axis < other->size(); ++axis) {
        Axis& a = (*results[i])[axis];
        const Axis& b = (*other)[axis];
        const Interval either{std::min(a.range.low, b.range.low),
                              std::max(a.range.high, b.range.high)};
        a = a.text == b.text
                ? Axis{a.text, either, a.is_data}
                : shapes_.new_axis(node.output(i), axis, either, a.is_data || b.is_data);
      }
    }
    common = std::move(results);
  }
  return *std::move(common);
}

// Whether any axis had to change, for the value to hold `next` too.
bool Stager::widen(ValueId carried, const Axes& next, std::set<std::string>& own_dims) {
  Axes axes = shapes_.axes_of(carried);
  if (!axes) return false;
  bool has_changed = !next || next->size() != axes->size();
  if (has_changed) axes.reset();
  for (std::size_t axis = 0; axes && axis < axes->size(); ++axis) {
    Axis& own = (*axes)[axis];
    if (shapes_.are_same(own, (*next)[axis]) || own_dims.contains(own.text)) continue;
    own = shapes_.new_axis(profile_.values[carried].name, axis, std::nullopt, /*is_data=*/true);
    own_dims.insert(own.text);
    has_changed = true;
  }
  shapes_.set_axes(carried, std::move(axes));
  return has_changed;
}

absl::StatusOr<std::int64_t> Stager::add_body(const onnx::GraphProto& body,
                                              const std::vector<ValueId>& inputs,
                                              absl::Span<const ValueId> carried, int first_output) {
  std::set<std::string> own_dims;
  while (true) {
    const Mark before = mark();
    MEMPLAN_ASSIGN_OR_RETURN(const std::int64_t block,
                             add_block(body, inputs, {place_of(body, "body"), true}));
    Results results;
    for (const ValueId id : profile_.blocks[block].outputs) results.push_back(shapes_.axes_of(id));
    bool has_changed = false;
    for (std::size_t i = 0; i < carried.size(); ++i)
      has_changed |= widen(carried[i], results[first_output + i], own_dims);
    if (!has_changed) return block;
    go_back_to(before);
  }
}

absl::StatusOr<Stager::Results> Stager::add_loop(const onnx::NodeProto& node, Instruction& made) {
  const onnx::GraphProto& body = *blocks_of(node).front();
  const Names formals = formal_inputs_of(body);
  if (std::ssize(formals) != node.input_size() || node.input_size() < kFirstCarriedInput ||
      body.output_size() != node.output_size() + 1)
    return invalid("a body takes or gives the wrong number of values");
  const absl::Cleanup leave = [this, outer = parts_.in_scope] { parts_.in_scope = outer; };
  std::vector<ValueId> inputs = {
      define(formals[0], {.dtype = DatumType::kInt64}, counter_axes(body.input(0))),
      define(formals[1], {.dtype = DatumType::kBool}, counter_axes(body.input(1)))};
  for (std::size_t i = kFirstCarriedInput; i < formals.size(); ++i)
    inputs.push_back(define_like(formals[i], made.inputs[i], shapes_.axes_of(made.inputs[i])));
  const auto carried = absl::MakeConstSpan(inputs).subspan(kFirstCarriedInput);
  MEMPLAN_ASSIGN_OR_RETURN(made.blocks.emplace_back(),
                           add_body(body, inputs, carried, /*first_output=*/1));
  for (int i = 0; i < std::ssize(carried); ++i)
    members_[node.output(i)] = Axes(members_[body.output(i + 1).name()]);
  Results results;
  for (const ValueId id : carried) results.push_back(shapes_.axes_of(id));
  for (int i = static_cast<int>(carried.size()); i < node.output_size(); ++i) {
    Axes& axes =
        results.emplace_back(shapes_.axes_of(profile_.blocks[made.blocks[0]].outputs[i + 1]));
    if (!axes) return invalid("only the engine knows what shape it gives after no trips");
    axes->insert(axes->begin(), shapes_.new_axis(node.output(i), 0, std::nullopt, true));
  }
  return results;
}

// After no trips, an engine gives 0 on each axis of the value that varies, or [0] if its rank does.
// So it must vary wherever ONNX Runtime gives that.
absl::Status Stager::allow_no_trips(ValueId stacked) {
  Axes axes = shapes_.axes_of(stacked);
  if (axes && !axes->empty() && axes->front().range.low > 0) return absl::OkStatus();
  if (!empty_stacks_) empty_stacks_ = find_empty_stacks(expanded_.proto());
  const std::string& name = profile_.values[stacked].name;
  const std::vector<std::int64_t>& empty = empty_stacks_->at(name);
  if (axes && axes->size() != empty.size()) axes.reset();
  if (!axes && empty.size() > 1) return invalid("its body declares another rank than it gives");
  for (std::size_t axis = 1; axis < empty.size(); ++axis) {
    Axis& own = (*axes)[axis];
    if (own.range == Interval{empty[axis], empty[axis]}) continue;
    if (empty[axis] > 0) return invalid("its body declares a size that may be another");
    own = shapes_.new_axis(name, axis, Interval{0, own.range.high}, own.is_data);
  }
  shapes_.set_axes(stacked, std::move(axes));
  return absl::OkStatus();
}

absl::StatusOr<Stager::Results> Stager::add_scan(const onnx::NodeProto& node, Instruction& made) {
  MEMPLAN_ASSIGN_OR_RETURN(const ScanLayout layout, scan_layout_of(node));
  const onnx::GraphProto& body = *blocks_of(node).front();
  const Names formals = formal_inputs_of(body);
  if (std::ssize(formals) != node.input_size() || body.output_size() != node.output_size() ||
      std::ranges::count(made.inputs, kNoValue) > 0)
    return invalid("a body takes or gives the wrong number of values");
  const absl::Cleanup leave = [this, outer = parts_.in_scope] { parts_.in_scope = outer; };
  std::vector<ValueId> inputs;
  Axis length;
  for (std::size_t i = 0; i < formals.size(); ++i) {
    Axes axes = shapes_.axes_of(made.inputs[i]);
    if (i >= layout.carried) {
      const auto axis =
          axes ? layout.inputs[i - layout.carried].axis_in(axes->size()) : std::nullopt;
      if (!axis) return invalid("the axis that is scanned is not known");
      length = (*axes)[*axis];
      axes->erase(axes->begin() + *axis);
    }
    inputs.push_back(define_like(formals[i], made.inputs[i], std::move(axes)));
  }
  const auto carried = absl::MakeConstSpan(inputs).first(layout.carried);
  MEMPLAN_ASSIGN_OR_RETURN(made.blocks.emplace_back(),
                           add_body(body, inputs, carried, /*first_output=*/0));
  Results results;
  for (const ValueId id : carried) results.push_back(shapes_.axes_of(id));
  for (const ScanLayout::Sweep& sweep : layout.outputs) {
    const ValueId element = profile_.blocks[made.blocks[0]].outputs[results.size()];
    Axes& axes = results.emplace_back(shapes_.axes_of(element));
    const auto axis = axes ? sweep.axis_in(axes->size() + 1) : std::nullopt;
    if (!axis) return invalid("the axis that is stacked is not known");
    axes->insert(axes->begin() + *axis, length);
  }
  return results;
}

// For a node that appends to a sequence, or joins one.
Stager::Results Stager::follow_members(const onnx::NodeProto& node, const Instruction& made) {
  if (made.kind == Kind::kAppend) {
    members_[node.output(0)] = shapes_.axes_of(made.inputs[1]);
    return Results(1);
  }
  Axes axes = members_[node.input(0)];
  const Joining joining = joining_of(node);
  const std::int64_t rank = axes ? std::ssize(*axes) + (joining.is_new_axis ? 1 : 0) : 0;
  if (joining.axis < -rank || joining.axis >= rank) return Results(1);
  const std::int64_t axis = (joining.axis + rank) % rank;
  if (joining.is_new_axis) axes->emplace(axes->begin() + axis);
  (*axes)[axis] = shapes_.new_axis(node.output(0), axis, std::nullopt, /*is_data=*/true);
  return {axes};
}

absl::StatusOr<Instruction> Stager::instruction_for(const onnx::NodeProto& node,
                                                    const TracedPart& rest, const Place& place) {
  Instruction made{*kind_of_instruction(node)};
  if (std::ranges::count(blocks_of(node), nullptr) > 0) return invalid("it lacks a subgraph");
  for (const std::string& name : node.input())
    made.inputs.push_back(name.empty() ? kNoValue : parts_.in_scope.at(name));
  const std::size_t outer_dims = shapes_.dims_made();
  MEMPLAN_ASSIGN_OR_RETURN(const Results results,
                           made.kind == Kind::kIf     ? add_branches(node, rest, place, made)
                           : made.kind == Kind::kLoop ? add_loop(node, made)
                           : made.kind == Kind::kScan ? add_scan(node, made)
                                                      : follow_members(node, made));
  for (int i = 0; i < node.output_size(); ++i) {
    const std::string& name = node.output(i);
    made.outputs.push_back(
        define(name, rest.shape_of(name), axes_of_output(rest, name, results[i], outer_dims)));
    if (made.kind == Kind::kLoop && i >= node.input_size() - kFirstCarriedInput)
      MEMPLAN_RETURN_IF_ERROR(allow_no_trips(made.outputs.back()));
  }
  return made;
}

}  // namespace memplan::stages
