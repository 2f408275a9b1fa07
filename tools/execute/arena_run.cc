#include "tools/execute/arena_run.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "planner/operators/sharing_traits.h"
#include "planner/verify/liveness.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/describe.h"

namespace memplan::execute {
namespace {

constexpr int kPoison = 0xff;  // NaN as a float, and -1 as an index.
constexpr std::uintptr_t kVectorBytes = 64;

void copy_bytes(const Value& from, std::byte* to) {
  if (from.bytes > 0) std::memmove(to, from.data(), from.bytes);
}

std::uintptr_t phase_of(const Value& value) {
  return reinterpret_cast<std::uintptr_t>(value.data()) % kVectorBytes;
}

// A private copy of `contents` that is as far from a vector boundary as `model` is.
Value copy_with_phase(const Value& contents, const Value& model) {
  if (contents.bytes <= 0) return contents;
  auto room = std::make_shared<Value>(
      allocate_tensor(DatumType::kUint8, {contents.bytes + static_cast<Bytes>(kVectorBytes)}));
  std::byte* data = room->data() + (phase_of(model) - phase_of(*room)) % kVectorBytes;
  copy_bytes(contents, data);
  return wrap_tensor(data, contents.dtype(), contents.shape, room);
}

class ArenaRun {
 public:
  ArenaRun(const Graph& graph, Kernels& kernels, const DeviceMemoryPool& pool,
           verify::Liveness liveness, const Values& start)
      : graph_(graph),
        kernels_(kernels),
        pool_(pool),
        profile_(pool.profile()),
        liveness_(std::move(liveness)),
        expected_(start),
        actual_(start) {}

  absl::StatusOr<ArenaResult> run() {
    for (const GraphInput& input : graph_.inputs) {
      if (!in_arena(input.tensor)) continue;
      const Value& value = expected_[input.tensor];
      MEMPLAN_ASSIGN_OR_RETURN(actual_[input.tensor],
                               wrap(pool_.tensor_for_name(graph_.tensors[input.tensor].name,
                                                          value.dtype(), value.shape)));
      copy_bytes(value, actual_[input.tensor].data());
      live_.insert(input.tensor);
    }
    for (std::int64_t step = 0; step < std::ssize(profile_.order); ++step) {
      const NodeId id = profile_.order[step];
      const absl::Status status = without_exceptions([&] { return run_node(id, step); });
      if (!status.ok())
        return with_context(absl::StrCat("step ", step, ", ", describe_node(id, graph_.nodes[id])),
                            status);
    }
    for (TensorId id = 0; id < std::ssize(graph_.tensors); ++id) {
      if (actual_[id].ort)
        MEMPLAN_RETURN_IF_ERROR(compare(id, "was overwritten before the end of the run"));
    }
    return ArenaResult{expected_, slots_were_exact_};
  }

 private:
  bool in_arena(TensorId id) const { return profile_.tensors[id].placement == Placement::kArena; }

  static absl::StatusOr<Value> wrap(const absl::StatusOr<DeviceTensor>& tensor) {
    MEMPLAN_RETURN_IF_ERROR(tensor.status());
    return wrap_tensor(tensor->data(), tensor->dtype(), tensor->shape(),
                       std::make_shared<DeviceTensor>(*tensor));
  }

  absl::Status compare(TensorId id, const char* fault) const {
    if (have_same_bits(expected_[id], actual_[id])) return absl::OkStatus();
    return absl::DataLossError(absl::StrCat(quote(graph_.tensors[id].name), " ", fault));
  }

  // Where the plan says that an output goes; empty if ONNX Runtime is to allocate it.
  absl::StatusOr<Value> destination(NodeId id, int output) const {
    const TensorId tensor = graph_.nodes[id].outputs[output];
    const TensorSlot& slot = profile_.tensors[tensor];
    const Value& like = expected_[tensor];
    if (like.bytes < 0) return Value();
    if (in_arena(tensor) ||
        (slot.placement == Placement::kDynamic && slot.sharing != Sharing::kView)) {
      return wrap(pool_.tensor_for_node(id, output, like.dtype(), like.shape));
    }
    if (slot.sharing != Sharing::kView) return allocate_tensor(like.dtype(), like.shape);
    const Value& source = actual_[slot.alias_of];
    if (slot.offset + like.bytes > source.bytes)
      return refused(quote(graph_.tensors[tensor].name), " is a view that does not fit its source");
    return wrap_tensor(source.data() + slot.offset, like.dtype(), like.shape,
                       std::make_shared<Value>(source));
  }

  absl::Status copy_concat_pieces(const Node& node, const NodeSlot& slot) {
    const Value& whole = actual_[node.outputs[0]];
    Bytes offset = 0;
    for (std::int64_t i = 0; i < std::ssize(node.inputs); ++i) {
      const Value& piece = actual_[node.inputs[i]];
      if (piece.bytes < 0 || offset + piece.bytes > whole.bytes)
        return refused("its inputs do not fit its output");
      if (std::ranges::count(slot.inputs_in_place, i) == 0)
        copy_bytes(piece, whole.data() + offset);
      offset += piece.bytes;
    }
    return absl::OkStatus();
  }

  // Does what the plan asks of an engine for a node that is not skipped.
  absl::Status compute(NodeId id, const std::vector<TensorId>& outputs) {
    const Node& node = graph_.nodes[id];
    // A kernel may use its workspace at any moment.
    MEMPLAN_ASSIGN_OR_RETURN(const DeviceTensor workspace, pool_.workspace_for_node(id));
    const auto dirty_workspace = [&] {
      std::fill_n(workspace.data_as<std::uint8_t>(), workspace.bytes(), kPoison);
    };
    dirty_workspace();
    if (!profile_.nodes[id].inputs_in_place.empty())
      return copy_concat_pieces(node, profile_.nodes[id]);

    std::vector<Value> targets;
    for (const TensorId output : outputs) {
      const Sharing sharing = profile_.tensors[output].sharing;
      const bool is_private = sharing == Sharing::kView ||
                              (sharing == Sharing::kInPlace && sharing_of(node).rereads_input);
      targets.push_back(is_private ? Value() : actual_[output]);
    }
    const std::vector<Value> results = kernels_.run_node(id, actual_, targets);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      Value& value = actual_[outputs[i]];
      if (!value.ort) value = results[i];
      if (!targets[i].ort && profile_.tensors[outputs[i]].sharing == Sharing::kInPlace)
        copy_bytes(results[i], value.data());
    }
    dirty_workspace();
    return absl::OkStatus();
  }

  // Vectorized kernels round differently from other alignments, so where the plan's is under a
  // vector's width the private run is repeated with the same misalignment.
  void match_alignment(NodeId id, const std::vector<TensorId>& outputs) {
    const auto is_off = [&](TensorId tensor) {
      return phase_of(actual_[tensor]) != phase_of(expected_[tensor]);
    };
    if (std::ranges::none_of(outputs, is_off) && std::ranges::none_of(liveness_.reads[id], is_off))
      return;
    for (const TensorId input : liveness_.reads[id])
      expected_[input] = copy_with_phase(expected_[input], actual_[input]);
    std::vector<Value> targets;
    targets.reserve(outputs.size());
    for (const TensorId output : outputs)
      targets.push_back(expected_[output].bytes < 0
                            ? Value()
                            : copy_with_phase(expected_[output], actual_[output]));
    targets = kernels_.run_node(id, expected_, targets);
    for (std::size_t i = 0; i < outputs.size(); ++i) expected_[outputs[i]] = targets[i];
  }

  absl::Status run_node(NodeId id, std::int64_t step) {
    const Node& node = graph_.nodes[id];
    for (const TensorId input : liveness_.reads[id])
      MEMPLAN_RETURN_IF_ERROR(compare(input, "was overwritten before this node read it"));
    std::vector<TensorId> outputs = node.outputs;
    std::erase(outputs, kNoTensor);
    const std::vector<Value> results = kernels_.run_node(id, expected_, {});
    for (std::size_t i = 0; i < outputs.size(); ++i) expected_[outputs[i]] = results[i];

    if (node.op == "Constant" || profile_.nodes[id].action == NodeAction::kFolded) {
      for (const TensorId output : outputs) actual_[output] = expected_[output];
    } else {
      for (int i = 0; i < std::ssize(node.outputs); ++i) {
        if (node.outputs[i] == kNoTensor) continue;
        MEMPLAN_ASSIGN_OR_RETURN(actual_[node.outputs[i]], destination(id, i));
        if (in_arena(node.outputs[i])) note_live(node.outputs[i]);
      }
      if (profile_.nodes[id].action == NodeAction::kRun) {
        match_alignment(id, outputs);
        MEMPLAN_RETURN_IF_ERROR(compute(id, outputs));
      }
    }
    for (const TensorId output : outputs)
      MEMPLAN_RETURN_IF_ERROR(compare(output, "differs from a run with private buffers"));
    std::ranges::copy(liveness_.reads[id], std::back_inserter(outputs));
    for (const TensorId tensor : outputs) {
      if (liveness_.last_needed[tensor] == step) retire(tensor);
    }
    return absl::OkStatus();
  }

  void note_live(TensorId id) {
    live_.insert(id);
    slots_were_exact_ &= profile_.tensors[id].shape == expected_[id].shape &&
                         profile_.tensors[id].dtype == expected_[id].dtype();
  }

  // Poisons those of the tensor's bytes that no live tensor shares.
  void retire(TensorId id) {
    const Value dead = std::exchange(actual_[id], {});
    expected_[id] = {};
    if (live_.erase(id) == 0 || dead.bytes <= 0) return;
    std::byte* const end = dead.data() + dead.bytes;
    std::vector<std::pair<std::byte*, std::byte*>> kept = {{end, end}};
    for (const TensorId other : live_) {
      const Value& value = actual_[other];
      if (value.bytes > 0 && value.data() < end)
        kept.emplace_back(value.data(), value.data() + value.bytes);
    }
    std::ranges::sort(kept);
    std::byte* next = dead.data();
    for (const auto& [first, last] : kept) {
      if (first > next) std::memset(next, kPoison, first - next);
      next = std::max(next, last);
    }
  }

  const Graph& graph_;
  Kernels& kernels_;
  const DeviceMemoryPool& pool_;
  const Profile& profile_;
  verify::Liveness liveness_;
  Values expected_;
  Values actual_;
  bool slots_were_exact_ = true;
  std::set<TensorId> live_;  // In the arena.
};

}  // namespace

absl::StatusOr<ArenaResult> run_in_arena(const Graph& graph, Kernels& kernels,
                                         const DeviceMemoryPool& pool, absl::Span<std::byte> arena,
                                         const Values& start) {
  std::ranges::fill(arena, std::byte{kPoison});
  MEMPLAN_ASSIGN_OR_RETURN(verify::Liveness liveness,
                           verify::derive_liveness(graph, pool.profile().order));
  return ArenaRun(graph, kernels, pool, std::move(liveness), start).run();
}

}  // namespace memplan::execute
