#include "runtime/adapters/session/execution.h"

#include <algorithm>
#include <cstring>

#include "runtime/access.h"
#include "runtime/arena/loaded_plan.h"
#include "schema/base/text.h"
#include "schema/describe.h"

namespace memplan::session {
namespace {

ByteRange range_of(const Value& value) {
  return {value.data, static_cast<std::size_t>(value.bytes)};
}

// Calls a kernel whose rows are independent on a few of them at a time, which keeps its scratch
// small and in the cache.
absl::Status run_by_rows(const Kernel& kernel, absl::Span<Value*> inputs, Value& output) {
  constexpr Bytes kPieceBytes = Bytes{512} << 10;
  const Value& whole = *inputs[0];
  if (whole.bytes <= kPieceBytes || whole.shape != output.shape)
    return kernel.run(inputs, {&output});
  const Bytes row_bytes = whole.shape.back() * bit_width(whole.dtype) / 8;
  const Bytes piece_bytes = round_up(kPieceBytes, row_bytes);
  for (Bytes start = 0; start < whole.bytes; start += piece_bytes) {
    const std::int64_t rows = std::min(piece_bytes, whole.bytes - start) / row_bytes;
    Value source = view_of(whole.data + start, whole.dtype, {rows, whole.shape.back()});
    Value target = view_of(output.data + start, output.dtype, source.shape);
    inputs[0] = &source;
    MEMPLAN_RETURN_IF_ERROR(kernel.run(inputs, {&target}));
  }
  return absl::OkStatus();
}

}  // namespace

Execution::Execution(const Program& program, std::size_t profile, const DeviceMemoryPool& pool,
                     ByteRange arena, const ResolvedPlan* plan)
    : program_(program),
      steps_(program.profiles[profile]),
      pool_(pool),
      schema_(pool.schema()),
      profile_(schema_.profiles[profile]),
      plan_(plan),
      fallback_(*internal::Access::plan(pool)->fallback),
      // Checked mode keeps guards in the dead bytes.
      memory_(internal::Access::is_checked(pool) ? ByteRange() : arena, fallback_),
      values_(schema_.tensors.size()) {}

absl::Status Execution::feed(TensorId input, Value value) {
  if (in_arena(input)) {
    MEMPLAN_ASSIGN_OR_RETURN(
        const DeviceTensor slot,
        pool_.tensor_for_name(schema_.tensors[input].name, value.dtype, value.shape));
    copy_bytes(value, slot.data());
    value = view_of(slot.data(), slot.dtype(), slot.shape());
    memory_.add_live(range_of(value));
  }
  values_[input] = std::move(value);
  return absl::OkStatus();
}

absl::Status Execution::use_state(const StateRun& state) {
  for (const StatePair& pair : profile_.states) {
    for (const TensorId id : {pair.input, pair.output}) {
      MEMPLAN_ASSIGN_OR_RETURN(const DeviceTensor tensor, state.tensor(id));
      values_[id] = view_of(tensor.data(), tensor.dtype(), tensor.shape());
    }
  }
  return absl::OkStatus();
}

absl::Status Execution::run(Observer* observer) {
  observer_ = observer;
  for (const Step& step : steps_.steps) {
    absl::Status status = pool_.begin_step(step.node);
    if (status.ok() && observer != nullptr) status = observer->before(step);
    if (status.ok() && !step.is_constant) status = run_step(step);
    if (status.ok() && observer != nullptr) status = observer->after(step);
    if (!status.ok()) {
      return with_context(absl::StrCat("step ", &step - steps_.steps.data(), ", ",
                                       describe_node(step.node, schema_.nodes[step.node])),
                          status);
    }
    for (const TensorId tensor : step.dying) retire(tensor);
  }
  return pool_.end_run();
}

void Execution::retire(TensorId tensor) {
  if (in_arena(tensor)) memory_.remove_live(range_of(values_[tensor]));
  values_[tensor] = {};
}

std::optional<ShapeView> Execution::exact_shape(TensorId tensor) const {
  if (profile_.tensors[tensor].placement == Placement::kDynamic) return std::nullopt;
  if (plan_ != nullptr) {
    const ResolvedTensor resolved = *plan_->tensor(tensor);
    if (resolved.is_exact) return resolved.shape;
  }
  return observer_ != nullptr ? observer_->foresee_shape(tensor) : std::nullopt;
}

absl::Status Execution::run_step(const Step& step) {
  const NodeInfo& node = schema_.nodes[step.node];
  const NodeSlot& slot = profile_.nodes[step.node];
  bool are_all_placed = true;
  for (int i = 0; i < std::ssize(node.outputs); ++i) {
    const TensorId output = node.outputs[i];
    if (output == kNoTensor || values_[output].is_set()) continue;
    const std::optional<ShapeView> shape = exact_shape(output);
    if (shape) MEMPLAN_RETURN_IF_ERROR(place(step.node, i, *shape));
    are_all_placed &= shape.has_value();
  }
  if (observer_ != nullptr) MEMPLAN_RETURN_IF_ERROR(observer_->on_placed(step));
  if (are_all_placed) {
    if (slot.action == NodeAction::kSkip) return absl::OkStatus();
    if (step.is_shape_arithmetic && write_shape_arithmetic(node)) return absl::OkStatus();
    if (!slot.inputs_in_place.empty()) return copy_pieces(node, slot);
  }
  return call_kernel(step);
}

absl::Status Execution::place(NodeId node, int output, ShapeView shape) {
  const TensorId id = schema_.nodes[node].outputs[output];
  const TensorSlot& slot = profile_.tensors[id];
  if (in_arena(id)) {
    MEMPLAN_ASSIGN_OR_RETURN(void* data,
                             output == 0 ? pool_.address_for_node(node, slot.dtype, shape)
                                         : pool_.address_for_node(node, output, slot.dtype, shape));
    values_[id] = view_of(data, slot.dtype, shape);
    memory_.add_live(range_of(values_[id]));
    return absl::OkStatus();
  }
  if (slot.sharing == Sharing::kView) return place_view(id, shape);
  MEMPLAN_ASSIGN_OR_RETURN(results_[id],
                           fallback_.allocate_tensor(slot.dtype, shape, nullptr, /*zeroed=*/false));
  values_[id] = view_of(results_[id]);
  return absl::OkStatus();
}

absl::Status Execution::place_view(TensorId view, ShapeView shape) {
  const TensorSlot& slot = profile_.tensors[view];
  const Value& source = value(slot.alias_of);
  values_[view] = view_of(source.data, slot.dtype, shape, source.owner);
  if (values_[view].bytes == 0) return absl::OkStatus();
  if (values_[view].bytes < 0 || slot.offset + values_[view].bytes > source.bytes)
    return refused(quote(schema_.tensors[view].name), " is a view that does not fit its source");
  values_[view].data += slot.offset;
  return absl::OkStatus();
}

absl::Status Execution::copy_pieces(const NodeInfo& concat, const NodeSlot& slot) {
  const Value& whole = values_[concat.outputs[0]];
  Bytes offset = 0;
  for (std::int64_t i = 0; i < std::ssize(concat.inputs); ++i) {
    const Value& piece = value(concat.inputs[i]);
    if (!piece.is_dense() || offset + piece.bytes > whole.bytes)
      return refused("its inputs do not fit its output");
    if (std::ranges::count(slot.inputs_in_place, i) == 0) copy_bytes(piece, whole.data + offset);
    offset += piece.bytes;
  }
  return absl::OkStatus();
}

bool Execution::write_shape_arithmetic(const NodeInfo& node) {
  absl::InlinedVector<std::pair<const Value*, std::vector<std::int64_t>>, 1> known;
  for (const TensorId output : node.outputs) {
    if (output == kNoTensor) continue;
    auto numbers = plan_ != nullptr ? plan_->values(output) : std::nullopt;
    const Value& target = values_[output];
    if (!numbers || std::ssize(*numbers) * bit_width(target.dtype) != target.bytes * 8)
      return false;
    known.emplace_back(&target, *std::move(numbers));
  }
  for (const auto& [target, numbers] : known) {
    const std::size_t width = bit_width(target->dtype) / 8;
    for (std::size_t i = 0; i < numbers.size(); ++i)
      std::memcpy(target->data + i * width, &numbers[i], width);
  }
  return true;
}

absl::Status Execution::call_kernel(const Step& step) {
  const NodeInfo& node = schema_.nodes[step.node];
  const Kernel* kernel = step.call.kernel.get();
  if (kernel == nullptr) return refused("the plan lacks sizes or values that its formulas promise");
  absl::InlinedVector<Value*, 8> inputs;
  // A constant has its OrtValue already, so nothing writes to it.
  for (const TensorId feed : step.call.feeds) inputs.push_back(const_cast<Value*>(&value(feed)));

  absl::InlinedVector<Value, 2> temporaries;
  temporaries.reserve(node.outputs.size());
  absl::InlinedVector<int, 2> indirect;
  absl::InlinedVector<Value*, 4> outputs;
  for (int i = 0; i < std::ssize(node.outputs); ++i) {
    const TensorId id = node.outputs[i];
    if (id == kNoTensor) continue;
    const Sharing sharing = profile_.tensors[id].sharing;
    const bool is_direct =
        values_[id].is_set() &&
        (sharing == Sharing::kNone || (sharing == Sharing::kInPlace && step.runs_in_place));
    if (!is_direct) indirect.push_back(i);
    outputs.push_back(is_direct ? &values_[id] : &temporaries.emplace_back());
  }

  ++kernel_calls_;
  memory_.begin_call(/*may_lend=*/indirect.empty() && !kernel->keeps_scratch);
  const absl::Status status = step.runs_by_rows && indirect.empty()
                                  ? run_by_rows(*kernel, absl::MakeSpan(inputs), *outputs[0])
                                  : kernel->run(inputs, outputs);
  if (!memory_.end_call() && status.ok()) {
    kernel->keeps_scratch = true;
    return absl::InternalError(
        "its kernel held on to scratch in the arena, and will get none again");
  }
  if (!status.ok()) return memory_.failure().ok() ? status : memory_.failure();
  for (std::size_t i = 0; i < indirect.size(); ++i)
    MEMPLAN_RETURN_IF_ERROR(settle(step.node, indirect[i], std::move(temporaries[i])));
  return absl::OkStatus();
}

// Puts an output that its kernel allocated where the plan has it.
absl::Status Execution::settle(NodeId node, int output, Value made) {
  const TensorId id = schema_.nodes[node].outputs[output];
  const TensorSlot& slot = profile_.tensors[id];
  if (!values_[id].is_set() && !in_arena(id)) {
    values_[id] = std::move(made);
    return absl::OkStatus();
  }
  if (!values_[id].is_set()) MEMPLAN_RETURN_IF_ERROR(place(node, output, made.shape));
  const Value& planned = values_[id];
  if (made.dtype != planned.dtype || made.shape != planned.shape) {
    return refused(quote(schema_.tensors[id].name), " is ", name_of(made.dtype),
                   format_shape(made.shape), ", and the plan has ", name_of(planned.dtype),
                   format_shape(planned.shape));
  }
  if (slot.sharing != Sharing::kView) copy_bytes(made, planned.data);
  return absl::OkStatus();
}

absl::StatusOr<DeviceTensor> Execution::result(TensorId output) {
  if (const auto found = results_.find(output); found != results_.end()) return found->second;
  const Value& own = value(output);
  if (!own.is_dense()) {
    return absl::UnimplementedError(
        absl::StrCat("output ", quote(schema_.tensors[output].name),
                     " is not a tensor of numbers; ask for the other outputs by name"));
  }
  // One output may be a view of another, and the caller may write to both.
  const auto overlaps = [&](const auto& entry) {
    const auto* start = entry.second.template data_as<std::byte>();
    return start < own.data + own.bytes && own.data < start + entry.second.bytes();
  };
  if (own_arena_ && in_arena(output) && std::ranges::none_of(results_, overlaps))
    return results_[output] = internal::Access::view_in(own_arena_, own.data, own.dtype, own.shape);
  MEMPLAN_ASSIGN_OR_RETURN(DeviceTensor copy, fallback_.allocate_tensor(own.dtype, own.shape,
                                                                        nullptr, /*zeroed=*/false));
  copy_bytes(own, copy.data());
  return copy;
}

}  // namespace memplan::session
