#include "tools/export/running/step_comparer.h"

#include <algorithm>

#include <absl/hash/hash.h>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/describe.h"

namespace memplan::running {
namespace {

using session::Role;
using session::RunTensors;
using session::TensorView;

constexpr const char* kDiffers = "differs from a run with private buffers";

absl::StatusOr<Digest> digest_of(const RunTensors& tensors, const TensorView& view) {
  std::string copy;
  absl::string_view bytes(reinterpret_cast<const char*>(view.data), view.bytes());
  if (view.is_on_gpu) {
    copy.resize(bytes.size());
    MEMPLAN_RETURN_IF_ERROR(
        tensors.program().provider().stream.copy(copy.data(), view.data, view.bytes()));
    bytes = copy;
  }
  // The spare bits after an odd number of 4-bit elements are anyone's.
  std::int64_t bits = bit_width(view.dtype);
  for (const std::int64_t dim : view.shape) bits *= dim;
  const int last_bits = bits % 8 == 0 ? 0 : bytes.back() & ((1 << bits % 8) - 1);
  return Digest{view.dtype,
                {view.shape.begin(), view.shape.end()},
                absl::HashOf(bytes.substr(0, bits / 8), last_bits)};
}

// Calls `visit` for each tensor that a step has made and that can be seen.
absl::Status for_each_output(const RunTensors& tensors, std::size_t step,
                             absl::Span<const TensorView> marked,
                             absl::FunctionRef<absl::Status(TensorId, const TensorView&)> visit) {
  const session::ProfileProgram& own = tensors.steps();
  for (const TensorId id : own.steps[step].writes)
    MEMPLAN_RETURN_IF_ERROR(visit(id, tensors.view(id)));
  for (std::size_t i = 0; i < marked.size(); ++i) {
    const TensorId id = own.bindings.marked[*own.steps[step].marked_node][i];
    if (!own.bindings.has_address(id)) {
      MEMPLAN_RETURN_IF_ERROR(visit(id, marked[i]));
    } else if (marked[i].bytes() > 0 && marked[i].data != tensors.view(id).data) {
      return absl::InternalError(quote(own.schema->tensors[id].name) +
                                 " was not written at the address that it is bound to");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status poison(const DeviceStream& stream, session::ByteRange bytes) {
  return stream.fill(bytes.data(), 0xff, std::ssize(bytes));
}

StepRecorder::StepRecorder(const RunTensors& tensors)
    : digests(tensors.steps().profile->tensors.size()), tensors_(tensors) {}

absl::Status StepRecorder::start() {
  for (TensorId id = 0; id < std::ssize(digests); ++id) {
    if (tensors_.steps().bindings.roles[id] != Role::kInput) continue;
    MEMPLAN_ASSIGN_OR_RETURN(digests[id], digest_of(tensors_, tensors_.view(id)));
  }
  return absl::OkStatus();
}

absl::Status StepRecorder::after(std::size_t step, absl::Span<const TensorView> marked) {
  return for_each_output(tensors_, step, marked, [&](TensorId id, const TensorView& view) {
    MEMPLAN_ASSIGN_OR_RETURN(digests[id], digest_of(tensors_, view));
    return absl::OkStatus();
  });
}

StepComparer::StepComparer(const RunTensors& tensors, const DeviceMemoryPool& pool,
                           Digests expected, bool has_state)
    : tensors_(tensors),
      own_(tensors.steps()),
      pool_(pool),
      expected_(std::move(expected)),
      has_state_(has_state),
      exists_(expected_.size()),
      aliases_(expected_.size()) {
  std::vector<bool> is_read(expected_.size());
  for (const session::Step& step : own_.steps) {
    for (const TensorId id : step.reads) is_read[id] = true;
  }
  for (const TensorId id : own_.to_place) {
    const bool is_used = is_read[id] || own_.schema->tensors[id].is_graph_output;
    if (own_.bindings.roles[id] != Role::kAlias || !is_used) continue;
    for (const TensorId source : own_.bindings.sources[id]) aliases_[source].push_back(id);
  }
}

absl::Status StepComparer::compare(TensorId id, const TensorView& view, const char* fault) const {
  if (!expected_[id]) return absl::OkStatus();
  MEMPLAN_ASSIGN_OR_RETURN(const Digest actual, digest_of(tensors_, view));
  if (actual == *expected_[id]) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat(quote(own_.schema->tensors[id].name), " ", fault));
}

// An alias holds its value as soon as all of its sources do.
absl::Status StepComparer::check_new(TensorId id, const TensorView& view) {
  MEMPLAN_RETURN_IF_ERROR(compare(id, view, kDiffers));
  exists_[id] = true;
  for (const TensorId alias : aliases_[id]) {
    if (std::ranges::all_of(own_.bindings.sources[alias],
                            [&](TensorId source) -> bool { return exists_[source]; }))
      MEMPLAN_RETURN_IF_ERROR(check_new(alias, tensors_.view(alias)));
  }
  return absl::OkStatus();
}

absl::Status StepComparer::start() {
  for (TensorId id = 0; id < std::ssize(expected_); ++id) {
    const Role role = own_.bindings.roles[id];
    if ((role == Role::kInput || role == Role::kComputed) && tensors_.view(id).is_set())
      MEMPLAN_RETURN_IF_ERROR(check_new(id, tensors_.view(id)));
  }
  return prepare_for(0);
}

absl::Status StepComparer::after(std::size_t step, absl::Span<const TensorView> marked) {
  const auto in_context = [&](std::size_t which, const absl::Status& status) {
    const std::optional<NodeId> node = own_.steps[which].marked_node;
    return node ? with_context(describe_node(*node, own_.schema->nodes[*node]), status) : status;
  };
  MEMPLAN_RETURN_IF_ERROR(poison_workspace(step));
  const auto check = [&](TensorId id, const TensorView& view) { return check_new(id, view); };
  MEMPLAN_RETURN_IF_ERROR(in_context(step, for_each_output(tensors_, step, marked, check)));
  MEMPLAN_RETURN_IF_ERROR(in_context(step, check_pieces(step)));
  if (step + 1 == own_.steps.size()) return check_end();
  MEMPLAN_RETURN_IF_ERROR(poison_dead(step));
  return in_context(step + 1, prepare_for(step + 1));
}

// ONNX Runtime's Concat copies every piece, where an engine would skip those in place. So each of
// those must be within the finished output as it was before.
absl::Status StepComparer::check_pieces(std::size_t step) const {
  const std::optional<NodeId> node = own_.steps[step].marked_node;
  if (!node) return absl::OkStatus();
  const NodeInfo& concat = own_.schema->nodes[*node];
  for (const std::int64_t index : own_.profile->nodes[*node].inputs_in_place) {
    const TensorId piece = concat.inputs[index];
    if (!own_.bindings.has_address(piece)) continue;
    const std::string fault =
        "is not at its place in " + quote(own_.schema->tensors[concat.outputs[0]].name);
    MEMPLAN_RETURN_IF_ERROR(compare(piece, tensors_.view(piece), fault.c_str()));
  }
  return absl::OkStatus();
}

absl::Status StepComparer::prepare_for(std::size_t step) const {
  MEMPLAN_RETURN_IF_ERROR(poison_workspace(step));
  for (const TensorId id : own_.steps[step].reads) {
    if (exists_[id])
      MEMPLAN_RETURN_IF_ERROR(
          compare(id, tensors_.view(id), "was overwritten before this node read it"));
  }
  return absl::OkStatus();
}

absl::Status StepComparer::check_end() const {
  for (TensorId id = 0; id < std::ssize(expected_); ++id) {
    const bool is_spent =
        has_state_ && std::ranges::count(own_.profile->states, id, &StatePair::input) > 0;
    const bool lasts =
        own_.schema->tensors[id].is_graph_output || own_.bindings.roles[id] == Role::kInput;
    if (lasts && !is_spent && own_.bindings.has_address(id))
      MEMPLAN_RETURN_IF_ERROR(
          compare(id, tensors_.view(id), "was overwritten before the end of the run"));
  }
  return absl::OkStatus();
}

// An engine's kernel may use its workspace at any moment of its step. In a step of several kernels
// that moment is not known.
absl::Status StepComparer::poison_workspace(std::size_t step) const {
  const session::Step& own = own_.steps[step];
  if (!own.marked_node || own.kernel_calls != 1) return absl::OkStatus();
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceTensor workspace,
                           pool_.workspace_for_node(*own.marked_node));
  return poison(tensors_.program().provider().stream,
                session::ByteRange(workspace.data_as<std::byte>(), workspace.bytes()));
}

// Those bytes of the step's tensors that the next step neither needs nor spans.
absl::Status StepComparer::poison_dead(std::size_t step) const {
  const std::vector<TensorId>& next = own_.steps[step + 1].live;
  std::vector<std::pair<std::byte*, std::byte*>> kept;
  for (const TensorId id : next) {
    const TensorView& view = tensors_.view(id);
    if (exists_[id]) kept.emplace_back(view.data, view.data + view.bytes());
  }
  kept.emplace_back(tensors_.arena().end(), tensors_.arena().end());
  std::ranges::sort(kept);
  const DeviceStream& stream = tensors_.program().provider().stream;
  for (const TensorId id : own_.steps[step].live) {
    if (std::ranges::binary_search(next, id)) continue;
    std::byte* start = tensors_.view(id).data;
    std::byte* const end = start + tensors_.view(id).bytes();
    for (const auto& [first, last] : kept) {
      if (std::byte* stop = std::min(first, end); stop > start)
        MEMPLAN_RETURN_IF_ERROR(poison(stream, absl::MakeSpan(start, stop)));
      start = std::max(start, last);
    }
  }
  return absl::OkStatus();
}

}  // namespace memplan::running
