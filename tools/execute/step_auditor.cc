#include "tools/execute/step_auditor.h"

#include <algorithm>

#include "schema/base/text.h"
#include "tools/execute/compare.h"

namespace memplan::execute {
namespace {

constexpr std::uintptr_t kVectorBytes = 64;

std::uintptr_t phase_of(const Value& value) {
  return value.bytes > 0 ? reinterpret_cast<std::uintptr_t>(value.data) % kVectorBytes : 0;
}

// A private copy of `contents` that is as far from a vector boundary as `model` is.
Value copy_with_phase(const Value& contents, const Value& model) {
  if (!contents.is_dense()) return contents;
  const Value room = session::allocate_value(DatumType::kUint8,
                                             {contents.bytes + static_cast<Bytes>(kVectorBytes)});
  std::byte* data = room.data + phase_of(model);
  session::copy_bytes(contents, data);
  return session::view_of(data, contents.dtype, contents.shape, room.owner);
}

}  // namespace

// NaN as a float, and -1 as an index.
void poison(absl::Span<std::byte> bytes) { std::ranges::fill(bytes, std::byte{0xff}); }

StepAuditor::StepAuditor(const Graph& graph, const verify::Liveness& liveness,
                         const session::Execution& execution, const DeviceMemoryPool& pool,
                         Values inputs, bool has_state)
    : graph_(graph),
      liveness_(liveness),
      execution_(execution),
      pool_(pool),
      profile_(pool.profile()),
      expected_(std::move(inputs)) {
  if (has_state) states_ = profile_.states;
  for (TensorId id = 0; id < std::ssize(graph.tensors); ++id) {
    const TensorOrigin origin = graph.tensors[id].origin;
    if (origin == TensorOrigin::kInitializer) expected_[id] = actual(id);
    if (origin == TensorOrigin::kGraphInput && profile_.tensors[id].placement == Placement::kArena)
      live_.insert(id);
  }
}

bool StepAuditor::is_state_input(TensorId id) const {
  if (states_.empty()) return false;
  while (profile_.tensors[id].sharing == Sharing::kView) id = profile_.tensors[id].alias_of;
  return std::ranges::count(states_, id, &StatePair::input) > 0;
}

absl::Status StepAuditor::compare(TensorId id, const char* fault) const {
  if (have_same_bits(expected_[id], actual(id))) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat(quote(graph_.tensors[id].name), " ", fault));
}

absl::Status StepAuditor::run_privately(const session::Step& step) {
  std::vector<Value*> inputs;
  inputs.reserve(step.call.feeds.size());
  for (const TensorId feed : step.call.feeds) inputs.push_back(&expected_[feed]);
  std::vector<Value*> outputs;
  graph_.nodes[step.node].for_each_output(
      [&](TensorId output) { outputs.push_back(&expected_[output]); });
  // Some kernels update a cache only where it is.
  Values caches(states_.size());
  for (std::size_t i = 0; i < states_.size(); ++i) {
    const StatePair& pair = states_[i];
    if (!pair.is_in_place || graph_.producers[pair.output] != step.node) continue;
    caches[i] = copy_with_phase(expected_[pair.input], actual(pair.input));
    expected_[pair.output] = caches[i];
    std::ranges::replace(inputs, &expected_[pair.input], &caches[i]);
  }
  return step.call.kernel->run(inputs, outputs);
}

absl::Status StepAuditor::before(const session::Step& step) {
  const Node& node = graph_.nodes[step.node];
  for (const TensorId input : liveness_.reads[step.node]) {
    if ((node.op == "Shape" || node.op == "Size") && is_state_input(input)) continue;
    MEMPLAN_RETURN_IF_ERROR(compare(input, "was overwritten before this node read it"));
  }
  return step.is_constant || !node.is_deterministic ? absl::OkStatus() : run_privately(step);
}

std::optional<ShapeView> StepAuditor::foresee_shape(TensorId tensor) const {
  return expected_[tensor].is_dense() ? std::optional<ShapeView>(expected_[tensor].shape)
                                      : std::nullopt;
}

// A kernel may use its workspace at any moment.
absl::Status StepAuditor::dirty_workspace(NodeId node) const {
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceTensor workspace, pool_.workspace_for_node(node));
  poison({workspace.data_as<std::byte>(), static_cast<std::size_t>(workspace.bytes())});
  return absl::OkStatus();
}

// Vectorized kernels round differently from other alignments, so where the plan's is under a
// vector's width the private run is repeated with the same misalignment.
absl::Status StepAuditor::on_placed(const session::Step& step) {
  MEMPLAN_RETURN_IF_ERROR(dirty_workspace(step.node));
  const Node& node = graph_.nodes[step.node];
  std::vector<TensorId> tensors = session::present_outputs(node);
  std::ranges::copy(liveness_.reads[step.node], std::back_inserter(tensors));
  const auto is_off = [&](TensorId tensor) {
    return phase_of(actual(tensor)) != phase_of(expected_[tensor]);
  };
  if (!node.is_deterministic || profile_.nodes[step.node].action != NodeAction::kRun ||
      std::ranges::none_of(tensors, is_off))
    return absl::OkStatus();
  for (const TensorId tensor : tensors) {
    const bool is_own_output = graph_.producers[tensor] == step.node;
    expected_[tensor] = is_own_output && !expected_[tensor].is_dense()
                            ? Value()
                            : copy_with_phase(expected_[tensor], actual(tensor));
  }
  return run_privately(step);
}

absl::Status StepAuditor::after(const session::Step& step) {
  const Node& node = graph_.nodes[step.node];
  std::vector<TensorId> tensors = session::present_outputs(node);
  for (const TensorId output : tensors) {
    // A second call would draw other numbers; the run of the whole model checks these.
    if (!node.is_deterministic) expected_[output] = copy_with_phase(actual(output), actual(output));
    if (step.is_constant) expected_[output] = actual(output);
    if (profile_.tensors[output].placement == Placement::kArena) note_live(output);
  }
  MEMPLAN_RETURN_IF_ERROR(dirty_workspace(step.node));
  for (const TensorId output : tensors)
    MEMPLAN_RETURN_IF_ERROR(compare(output, "differs from a run with private buffers"));
  std::ranges::copy(liveness_.reads[step.node], std::back_inserter(tensors));
  for (const TensorId tensor : tensors) {
    if (liveness_.last_needed[tensor] == step_) retire(tensor);
  }
  ++step_;
  return absl::OkStatus();
}

absl::Status StepAuditor::check_end() const {
  for (TensorId id = 0; id < std::ssize(expected_); ++id) {
    if (expected_[id].is_set() && !is_state_input(id))
      MEMPLAN_RETURN_IF_ERROR(compare(id, "was overwritten before the end of the run"));
  }
  return absl::OkStatus();
}

void StepAuditor::note_live(TensorId id) {
  live_.insert(id);
  const TensorSlot& slot = profile_.tensors[id];
  slots_were_exact_ &= slot.shape && std::ranges::equal(*slot.shape, expected_[id].shape) &&
                       slot.dtype == expected_[id].dtype;
}

// Poisons those of the tensor's bytes that no live tensor shares.
void StepAuditor::retire(TensorId id) {
  const Value& dead = actual(id);
  expected_[id] = {};
  if (live_.erase(id) == 0 || dead.bytes <= 0) return;
  std::byte* const end = dead.data + dead.bytes;
  std::vector<std::pair<std::byte*, std::byte*>> kept = {{end, end}};
  for (const TensorId other : live_) {
    const Value& value = actual(other);
    if (value.bytes > 0 && value.data < end)
      kept.emplace_back(value.data, value.data + value.bytes);
  }
  std::ranges::sort(kept);
  std::byte* next = dead.data;
  for (const auto& [first, last] : kept) {
    if (first > next) poison(absl::MakeSpan(next, first));
    next = std::max(next, last);
  }
}

}  // namespace memplan::execute
