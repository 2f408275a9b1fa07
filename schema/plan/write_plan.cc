#include <memplan/schema.h>

#include "plan_generated.h"
#include "schema/base/errors.h"
#include "schema/base/files.h"
#include "schema/plan/file_header.h"

namespace memplan {
namespace {

file::FormulaStep to_struct(const internal::FormulaStep& step) {
  return {static_cast<std::uint8_t>(step.op), step.operands[0], step.operands[1], step.operands[2],
          step.value};
}
file::DecidingConstant to_struct(const DecidingConstant& constant) {
  return {constant.index, constant.digest};
}
file::Interval to_struct(internal::Interval interval) { return {interval.low, interval.high}; }
file::NodeFormulas to_struct(const internal::NodeFormulas& node) {
  return {node.workspace_bytes, node.workspace_buffer};
}
file::StackedBuffer to_struct(const internal::StackedBuffer& buffer) {
  return {buffer.first_step, buffer.last_step, buffer.offset, buffer.alignment};
}

// Children are built in separate statements: argument order is unspecified in C++, and the bytes
// must not depend on the compiler.
class Writer {
 public:
  std::string finish(const DeviceResolvedMemSchema& schema) {
    file::FinishPlanBuffer(out_, write(schema, kStampedLater));
    std::string bytes(reinterpret_cast<const char*>(out_.GetBufferPointer()), out_.GetSize());
    seal_file(bytes, kFormatVersion);
    return bytes;
  }

 private:
  template <typename T>
  using Offset = flatbuffers::Offset<T>;

  Offset<flatbuffers::String> text(const std::string& value) {
    return value.empty() ? Offset<flatbuffers::String>() : out_.CreateString(value);
  }
  Offset<flatbuffers::Vector<std::int64_t>> numbers(const std::vector<std::int64_t>& values) {
    return values.empty() ? Offset<flatbuffers::Vector<std::int64_t>>() : out_.CreateVector(values);
  }

  Offset<flatbuffers::String> write(const std::string& value) { return out_.CreateString(value); }

  Offset<file::Feature> write(const std::pair<const Feature, FeatureSet::Operators>& entry) {
    const auto name = text(std::string(name_of(entry.first)));
    return file::CreateFeature(out_, name,
                               out_.CreateVectorOfStrings(std::vector<std::string>(
                                   entry.second.begin(), entry.second.end())));
  }

  Offset<file::Tensor> write(const TensorInfo& tensor) {
    return file::CreateTensor(out_, text(tensor.name), static_cast<std::uint8_t>(tensor.origin),
                              tensor.is_graph_output);
  }

  Offset<file::InitialState> write(const InitialState& state) {
    const auto shape = numbers(state.shape);
    return file::CreateInitialState(out_, state.input, shape, text(state.bytes));
  }

  Offset<file::State> write(const StatePair& pair) {
    return file::CreateState(out_, pair.input, pair.output, pair.is_in_place, pair.last_read_step,
                             pair.token_axis, pair.keeps_when_empty);
  }

  Offset<file::StageValue> write(const StageValue& value) {
    const auto name = text(value.name);
    const auto shape = value.shape ? out_.CreateVector(*value.shape) : numbers({});
    return file::CreateStageValue(out_, name, static_cast<std::int32_t>(value.dtype),
                                  value.is_sequence, shape);
  }

  Offset<file::Instruction> write(const Instruction& instruction) {
    const auto inputs = numbers(instruction.inputs);
    const auto outputs = numbers(instruction.outputs);
    const auto blocks = numbers(instruction.blocks);
    return file::CreateInstruction(out_, static_cast<std::uint8_t>(instruction.kind), inputs,
                                   outputs, instruction.stage, blocks,
                                   numbers(instruction.released));
  }

  Offset<file::Node> write(const NodeInfo& node) {
    const auto name = text(node.name);
    const auto op = text(node.op);
    const auto inputs = numbers(node.inputs);
    const auto outputs = numbers(node.outputs);
    return file::CreateNode(out_, name, op, inputs, outputs, numbers(node.captures));
  }

  Offset<file::TensorSlot> write(const TensorSlot& slot) {
    const auto shape = slot.shape ? out_.CreateVector(*slot.shape) : numbers({});
    return file::CreateTensorSlot(out_, static_cast<std::int32_t>(slot.dtype), shape, slot.bytes,
                                  static_cast<std::uint8_t>(slot.placement), slot.offset,
                                  static_cast<std::uint8_t>(slot.sharing), slot.alias_of,
                                  slot.first_step, slot.last_step, text(slot.cause));
  }

  Offset<file::NodeSlot> write(const NodeSlot& slot) {
    return file::CreateNodeSlot(out_, static_cast<std::uint8_t>(slot.action),
                                numbers(slot.inputs_in_place), slot.workspace_offset,
                                slot.workspace_bytes);
  }

  Offset<file::Dim> write(const DimRange& dim) {
    const auto name = text(dim.name);
    return file::CreateDim(out_, name, dim.min, dim.max, text(dim.expression));
  }

  Offset<file::Condition> write(const internal::Condition& condition) {
    return file::CreateCondition(out_, condition.formula, condition.allowed.low,
                                 condition.allowed.high, text(condition.reason));
  }

  Offset<file::TensorFormulas> write(const internal::TensorFormulas& tensor) {
    using Ids = Offset<flatbuffers::Vector<std::int32_t>>;
    const Ids shape = tensor.shape.empty() ? Ids() : out_.CreateVector(tensor.shape);
    const Ids values = tensor.values ? out_.CreateVector(*tensor.values) : Ids();
    return file::CreateTensorFormulas(out_, shape, values, tensor.is_sampled, tensor.buffer);
  }

  Offset<file::Formulas> write(const internal::ProfileFormulas& formulas);
  Offset<file::Plan> write(const DeviceResolvedMemSchema& schema, std::uint32_t header);
  Offset<file::Block> write(const Block& block);
  Offset<file::Stage> write(const Stage& stage);
  Offset<file::Profile> write(const Profile& profile);

  template <typename Value>
  auto structs(const std::vector<Value>& items)
      -> Offset<flatbuffers::Vector<const decltype(to_struct(items.front()))*>> {
    std::vector<decltype(to_struct(items.front()))> converted;
    converted.reserve(items.size());
    for (const Value& item : items) converted.push_back(to_struct(item));
    return out_.CreateVectorOfStructs(converted);
  }

  template <typename Range>
  auto list(const Range& items) -> Offset<flatbuffers::Vector<decltype(write(*items.begin()))>> {
    std::vector<decltype(write(*items.begin()))> offsets;
    offsets.reserve(items.size());
    for (const auto& item : items) offsets.push_back(write(item));
    return out_.CreateVector(offsets);
  }

  flatbuffers::FlatBufferBuilder out_;
};

flatbuffers::Offset<file::Formulas> Writer::write(const internal::ProfileFormulas& formulas) {
  const auto steps = structs(formulas.steps);
  const auto data_dims = structs(formulas.data_dims);
  const auto conditions = list(formulas.conditions);
  const auto tensors = list(formulas.tensors);
  const auto nodes = structs(formulas.nodes);
  const auto stack = structs(formulas.stack);
  const auto orders = formulas.other_orders.empty() ? 0 : out_.CreateVector(formulas.other_orders);
  return file::CreateFormulas(out_, steps, data_dims, conditions, tensors, nodes, stack, orders);
}

flatbuffers::Offset<file::Block> Writer::write(const Block& block) {
  const auto inputs = numbers(block.inputs);
  const auto outputs = numbers(block.outputs);
  return file::CreateBlock(out_, inputs, outputs, list(block.instructions));
}

flatbuffers::Offset<file::Stage> Writer::write(const Stage& stage) {
  const auto place = text(stage.place);
  const auto plan = write(stage.plan, /*header=*/0);
  return file::CreateStage(out_, place, plan, list(stage.data_dims));
}

flatbuffers::Offset<file::Profile> Writer::write(const Profile& profile) {
  const auto dims = list(profile.dims);
  const auto order = numbers(profile.order);
  const auto tensors = list(profile.tensors);
  const auto nodes = list(profile.nodes);
  const auto limits = list(profile.limits);
  const auto unproved_cause = text(profile.unproved_cause);
  const auto formulas = profile.formulas ? write(*profile.formulas) : Offset<file::Formulas>();
  const auto states = list(profile.states);
  const auto stages = profile.stages.empty() ? 0 : list(profile.stages);
  const auto blocks = profile.blocks.empty() ? 0 : list(profile.blocks);
  const auto values = profile.values.empty() ? 0 : list(profile.values);
  std::vector<file::StreamedWeight> weights;
  weights.reserve(profile.streamed.size());
  for (const auto& [tensor, offset, fetch, first, last, indices] : profile.streamed)
    weights.emplace_back(tensor, offset, fetch, first, last, indices);
  const auto streamed = weights.empty() ? 0 : out_.CreateVectorOfStructs(weights);
  return file::CreateProfile(out_, dims, profile.arena_bytes, profile.lower_bound_bytes,
                             profile.no_reuse_bytes, profile.folded_bytes, profile.optimal,
                             profile.order_optimal, order, tensors, nodes, limits, profile.proved,
                             unproved_cause, formulas, states, stages, blocks, values,
                             profile.window_bytes, streamed);
}

flatbuffers::Offset<file::Plan> Writer::write(const DeviceResolvedMemSchema& schema,
                                              std::uint32_t header) {
  const auto features = list(schema.features.entries());
  const auto tensors = list(schema.tensors);
  const auto nodes = list(schema.nodes);
  const auto profiles = list(schema.profiles);
  const auto input_shapes = list(schema.input_shapes);
  const auto engine_json = text(schema.engine_json);
  Offset<flatbuffers::Vector<const file::DecidingConstant*>> constants;
  if (schema.deciding_constants) constants = structs(*schema.deciding_constants);
  const auto initial_states = list(schema.initial_states);
  flatbuffers::Optional<std::int64_t> inner_tensors;
  if (schema.inner_tensors != schema.inner_nodes) inner_tensors = schema.inner_tensors;
  return file::CreatePlan(out_, header, header, header, schema.fingerprint, schema.alignment,
                          features, tensors, nodes, profiles, input_shapes, engine_json,
                          schema.bounds_dynamic, schema.inner_nodes, constants, initial_states,
                          inner_tensors);
}

}  // namespace

absl::StatusOr<std::string> serialize_schema(const DeviceResolvedMemSchema& schema) {
  return without_exceptions(
      [&]() -> absl::StatusOr<std::string> { return Writer().finish(schema); });
}

absl::Status save_schema(const DeviceResolvedMemSchema& schema, const std::string& path) {
  MEMPLAN_RETURN_IF_ERROR(validate_schema(schema));
  MEMPLAN_ASSIGN_OR_RETURN(const std::string bytes, serialize_schema(schema));
  return without_exceptions([&] { return write_file_atomically(path, bytes); });
}

}  // namespace memplan
