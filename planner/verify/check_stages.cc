// Steps through a profile's blocks beside the model's graphs, with a set of the values that exist.
//
// No two tensors of the expanded model have one name, and a stage's model is made of the model's
// own nodes. So a value is right if the instruction that makes it has the node, the inputs and the
// subgraphs that the model has for that name, and each value that it reads exists. An inner block
// may not release what it did not make, since the other branch or the next trip may need that.
//
// The shapes of values are not proved. A run holds them against each stage's plan before it starts.

#include "planner/verify/check_stages.h"

#include <algorithm>
#include <set>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/onnx/expanded_model.h"
#include "schema/onnx/proto_walk.h"

namespace memplan::verify {
namespace {

class StageChecker {
 public:
  StageChecker(const Model& model, const ExpandedModel& expanded, const Profile& profile,
               const StageVisitor& visit)
      : model_(model),
        expanded_(expanded),
        profile_(profile),
        visit_(visit),
        exists_(profile.values.size()),
        was_made_(profile.values.size()) {}

  absl::Status check_main() {
    for (const GraphInput& input : model_.graph.inputs)
      fed_.push_back(model_.graph.tensors[input.tensor].name);
    return check_block(profile_.blocks.front(), expanded_.proto().graph(), fed_);
  }

 private:
  const std::string& name(ValueId id) const { return profile_.values[id].name; }

  template <typename Names>
  bool are_named(const std::vector<ValueId>& ids, const Names& names) const {
    return std::ranges::equal(ids, names, [&](ValueId id, const std::string& wanted) {
      return id == kNoValue ? wanted.empty() : name(id) == wanted;
    });
  }

  absl::Status read(const std::vector<ValueId>& ids) const {
    for (const ValueId id : ids) {
      if (id != kNoValue && !exists_[id])
        return refused(quote(name(id)), " is read before it is made, or after it is released");
    }
    return absl::OkStatus();
  }

  absl::Status make(const std::vector<ValueId>& ids, std::set<ValueId>& own) {
    for (const ValueId id : ids) {
      if (was_made_[id]) return refused(quote(name(id)), " is made twice");
      was_made_[id] = exists_[id] = true;
      own.insert(id);
    }
    return absl::OkStatus();
  }

  absl::Status check_block(const Block& block, const onnx::GraphProto& graph,
                           const std::vector<std::string>& inputs) {
    std::vector<std::string> outputs;
    for (const onnx::ValueInfoProto& output : graph.output()) outputs.push_back(output.name());
    if (!are_named(block.inputs, inputs) || !are_named(block.outputs, outputs))
      return refused("a block takes or gives other values than its graph");
    std::set<ValueId> own;
    MEMPLAN_RETURN_IF_ERROR(make(block.inputs, own));
    for (const Instruction& instruction : block.instructions) {
      MEMPLAN_RETURN_IF_ERROR(read(instruction.inputs));
      MEMPLAN_RETURN_IF_ERROR(instruction.kind == Instruction::Kind::kRun
                                  ? check_run(instruction)
                                  : check_node(instruction));
      MEMPLAN_RETURN_IF_ERROR(make(instruction.outputs, own));
      for (const ValueId id : instruction.released) {
        if (own.erase(id) == 0)
          return refused(quote(name(id)), " is released twice, or by a block that did not make it");
        exists_[id] = false;
      }
    }
    MEMPLAN_RETURN_IF_ERROR(read(block.outputs));
    for (const ValueId id : own) exists_[id] = false;
    return absl::OkStatus();
  }

  absl::Status check_run(const Instruction& run) {
    const std::string context = absl::StrCat("stage ", run.stage);
    absl::StatusOr<onnx::ModelProto> proto = expanded_.extract(profile_, run);
    MEMPLAN_RETURN_IF_ERROR(with_context(context, proto.status()));
    for (const onnx::TensorProto& constant : proto->graph().initializer()) {
      if (std::ranges::count(fed_, constant.name()) > 0)
        return refused(context, " takes the input ", quote(constant.name()), " for a constant");
    }
    MEMPLAN_ASSIGN_OR_RETURN(Model model, model_of_stage(*std::move(proto), model_.source));
    for (const Node& node : model.graph.nodes) {
      if (node.is_deterministic) continue;
      for (const TensorId output : node.outputs) {
        if (output != kNoTensor && !drawn_.insert(model.graph.tensors[output].name).second)
          return refused(quote(model.graph.tensors[output].name),
                         " may be random, and is made twice");
      }
    }
    return with_context(context, visit_(profile_.stages[run.stage], std::move(model)));
  }

  absl::Status check_node(const Instruction& instruction) {
    constexpr std::array kOperators = {
        "", "If", "Loop", "Scan", "SequenceInsert", "ConcatFromSequence"};
    const onnx::NodeProto* node = expanded_.producer_of(name(instruction.outputs.front()));
    if (node == nullptr || qualified_op(*node) != kOperators[static_cast<int>(instruction.kind)] ||
        !are_named(instruction.inputs, node->input()) ||
        !are_named(instruction.outputs, node->output()))
      return refused("the instruction for ", quote(name(instruction.outputs.front())),
                     " is not the model's node");
    const std::vector<const onnx::GraphProto*> graphs = blocks_of(*node);
    for (std::size_t i = 0; i < graphs.size(); ++i) {
      if (graphs[i] == nullptr) return refused("a node lacks a subgraph");
      if (instruction.blocks[i] < 0) continue;
      MEMPLAN_RETURN_IF_ERROR(check_block(profile_.blocks[instruction.blocks[i]], *graphs[i],
                                          formal_inputs_of(*graphs[i])));
    }
    return absl::OkStatus();
  }

  const Model& model_;
  const ExpandedModel& expanded_;
  const Profile& profile_;
  const StageVisitor& visit_;
  std::vector<std::string> fed_;
  std::vector<bool> exists_;  // By ValueId.
  std::vector<bool> was_made_;
  std::set<std::string> drawn_;
};

}  // namespace

absl::Status check_stages(const Model& model, const Profile& profile, const StageVisitor& visit) {
  if (profile.stages.empty()) return absl::OkStatus();
  MEMPLAN_ASSIGN_OR_RETURN(const auto expanded, ExpandedModel::of(*model.proto));
  return StageChecker(model, *expanded, profile, visit).check_main();
}

}  // namespace memplan::verify
