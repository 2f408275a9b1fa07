#pragma once

#include "planner/stages/empty_stacks.h"
#include "planner/stages/next_stage.h"
#include "planner/stages/staging.h"

namespace memplan::stages {

// Divides one profile into stages. staging.cc has the blocks, and instructions.cc what runs them.
class Stager {
 public:
  Stager(const ShapeInference& inference, const SymbolicShapes& symbolic,
         const ExpandedModel& expanded, const PlanStage& plan_stage, bool keeps_small_loops,
         Profile& profile);

  absl::Status run();

 private:
  struct Place {
    std::string name;
    bool is_in_loop = false;
  };

  // How far the profile has come. Values that are given up stay in it, unused.
  struct Mark {
    std::size_t stages = 0;
    std::size_t blocks = 0;
  };
  Mark mark() const { return {profile_.stages.size(), profile_.blocks.size()}; }
  void go_back_to(Mark mark);

  // Returns the block's index. Its inputs must be in scope.
  absl::StatusOr<std::int64_t> add_block(const onnx::GraphProto& graph, std::vector<ValueId> inputs,
                                         const Place& place);
  Names needs_of(const Round& round, const Names& outputs) const;
  absl::Status add_stage(const TracedPart& rest, const Round& round, const Names& outputs,
                         const Place& place, Block& block);
  ValueId define(const std::string& name, const TensorShape& shape, Axes axes);
  Axes axes_of_output(const TracedPart& rest, const std::string& name, const Axes& inner,
                      std::size_t outer_dims);

  absl::StatusOr<Instruction> instruction_for(const onnx::NodeProto& node, const TracedPart& rest,
                                              const Place& place);
  using Results = std::vector<Axes>;  // Of each output, as the subgraphs tell.
  absl::StatusOr<Results> add_branches(const onnx::NodeProto& node, const TracedPart& rest,
                                       const Place& place, Instruction& made);
  absl::StatusOr<Results> add_loop(const onnx::NodeProto& node, Instruction& made);
  absl::StatusOr<Results> add_scan(const onnx::NodeProto& node, Instruction& made);
  Results follow_members(const onnx::NodeProto& node, const Instruction& made);
  ValueId define_like(const std::string& name, ValueId example, Axes axes);
  absl::StatusOr<std::int64_t> add_body(const onnx::GraphProto& body,
                                        const std::vector<ValueId>& inputs,
                                        absl::Span<const ValueId> carried, int first_output);
  bool widen(ValueId carried, const Axes& next, std::set<std::string>& own_dims);
  absl::Status allow_no_trips(ValueId stacked);

  const ShapeInference& inference_;
  const SymbolicShapes& symbolic_;
  const ExpandedModel& expanded_;
  const PlanStage& plan_stage_;
  const bool keeps_small_loops_;
  Profile& profile_;
  ValueShapes shapes_;
  ModelParts parts_;
  absl::flat_hash_set<const onnx::NodeProto*> kept_whole_;
  // By a sequence's name: the axes of one of its members. All that can be joined are alike.
  absl::flat_hash_map<std::string, Axes> members_;
  std::optional<EmptyStacks> empty_stacks_;  // Found when a loop first needs them.
  std::size_t stages_tried_ = 0;
};

Nodes nodes_of(const onnx::GraphProto& graph);
Names outputs_of(const onnx::GraphProto& graph);

}  // namespace memplan::stages
