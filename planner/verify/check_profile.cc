// Checks a profile by running it on paper.
//
// A map holds the last write to each byte of the arena. At each step, every input must still be
// intact, which means that nothing else has written to its bytes since it was made. Then the
// outputs and the workspace are written, and the inputs are checked again. One that has been
// overwritten by now must be the input of an operator that the engine runs in place. A view writes
// nothing.
//
// If b = Relu(a) is planned at a's offset and a later step reads a, the check before that step
// finds b's write in a's bytes. The lifetimes come from liveness.h, and not from the plan.

#include "planner/verify/check_profile.h"

#include <algorithm>
#include <iterator>
#include <map>

#include "planner/symbolic/bounds.h"
#include "planner/verify/aliasing.h"
#include "planner/verify/check_states.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/describe.h"

namespace memplan::verify {
namespace {

using Step = std::int64_t;
constexpr TensorId kWorkspace = -2;

struct Write {
  TensorId tensor = kNoTensor;
  Step step = -2;
};

// The last write to each byte, as runs keyed by their first byte.
class WriteMap {
 public:
  void record(Bytes offset, Bytes size, Write write) {
    if (size == 0) return;
    const Write following = std::prev(runs_.upper_bound(offset + size))->second;
    runs_.erase(runs_.lower_bound(offset), runs_.upper_bound(offset + size));
    runs_[offset] = write;
    runs_[offset + size] = following;
  }

  // A write to the range, at `since` or later, by anything but `owner`.
  const Write* foreign(Bytes offset, Bytes size, TensorId owner, Step since) const {
    for (auto run = std::prev(runs_.upper_bound(offset));
         size > 0 && run != runs_.end() && run->first < offset + size; ++run) {
      if (run->second.step >= since && run->second.tensor != owner) return &run->second;
    }
    return nullptr;
  }

 private:
  std::map<Bytes, Write> runs_ = {{0, Write()}};
};

class Replay {
 public:
  Replay(const Graph& graph, const Shapes& shapes, const Liveness& liveness,
         const FeatureSet& features, const Profile& profile)
      : graph_(graph),
        shapes_(shapes),
        liveness_(liveness),
        features_(features),
        profile_(profile),
        is_constant_(graph.tensors.size()) {}

  absl::StatusOr<std::vector<UnprovedClaim>> run() {
    if (!features_.has(Feature::kReorder) && profile_.order != graph_.file_order) {
      return refused("the plan changes the node order without the reorder feature");
    }
    for (TensorId id = 0; id < std::ssize(graph_.tensors); ++id) {
      MEMPLAN_RETURN_IF_ERROR(check_slot(id));
      if (graph_.tensors[id].origin == TensorOrigin::kGraphInput) write(id, -1);
    }
    for (Step step = 0; step < std::ssize(profile_.order); ++step)
      MEMPLAN_RETURN_IF_ERROR(run_node(step));
    for (TensorId id = 0; id < std::ssize(graph_.tensors); ++id) {
      if (liveness_.last_needed[id] == std::ssize(profile_.order))
        MEMPLAN_RETURN_IF_ERROR(check_intact(id));
    }
    MEMPLAN_RETURN_IF_ERROR(check_states(graph_, shapes_, liveness_, profile_));
    return std::move(claims_);
  }

 private:
  const TensorSlot& slot(TensorId id) const { return profile_.tensors[id]; }
  bool in_arena(TensorId id) const { return slot(id).placement == Placement::kArena; }
  std::string name(TensorId id) const {
    return id == kWorkspace ? "its workspace" : quote(graph_.tensors[id].name);
  }
  std::string at(Step step) const {
    if (step < 0) return "before the first step";
    return absl::StrCat("at step ", step, ", ",
                        describe_node(profile_.order[step], graph_.nodes[profile_.order[step]]));
  }

  Bytes extent(TensorId id) const {
    return shapes_[id].is_sampled() ? slot(id).bytes : std::min(shapes_[id].bytes, slot(id).bytes);
  }

  // False only if the condition fails at every size. Otherwise what is unproved is noted as such.
  bool may_hold(Formula condition, const char* claim, TensorId id) {
    if (condition.is_constant()) return condition.constant() != 0;
    Proof proof = prove(condition);
    if (!proof.holds)
      claims_.push_back({absl::StrCat("that ", name(id), claim), std::move(proof.counterexample)});
    return true;
  }

  absl::Status check_size(TensorId id) {
    const TensorShape& shape = shapes_[id];
    if (shape.is_sampled()) {
      claims_.push_back({absl::StrCat("the size of ", name(id), ", since ", shape.gap)});
    } else if (shape.bytes > slot(id).bytes) {
      if (shape.is_fixed())
        return refused(name(id), " needs ", shape.bytes, " bytes, and its slot has ",
                       slot(id).bytes);
      claims_.push_back({"the size of " + name(id), largest_shape(shape.formulas)->at});
    }
    return absl::OkStatus();
  }

  absl::Status check_slot(TensorId id) {
    const TensorInfo& tensor = graph_.tensors[id];
    const TensorShape& shape = shapes_[id];
    is_constant_[id] = tensor.origin == TensorOrigin::kInitializer;
    const Placement placement = slot(id).placement;
    const bool is_callers = tensor.origin == TensorOrigin::kGraphInput || tensor.is_graph_output;
    if ((is_constant_[id] && placement != Placement::kConstant) ||
        (placement == Placement::kExternal && !is_callers && slot(id).sharing != Sharing::kView)) {
      return refused(name(id), " cannot be ", name_of(placement));
    }
    if (!in_arena(id)) return absl::OkStatus();
    if (!shape.is_sized())
      return refused(name(id), " has a slot, but its size is unknown: ", shape.cause);
    MEMPLAN_RETURN_IF_ERROR(check_size(id));
    if (shape.dtype != slot(id).dtype)
      return refused(name(id), " is ", name_of(shape.dtype), ", planned as ",
                     name_of(slot(id).dtype));
    if (slot(id).offset % std::clamp(bit_width(shape.dtype) / 8, 1, 8) != 0)
      return refused(name(id), " is misaligned for ", name_of(shape.dtype), " at offset ",
                     slot(id).offset);
    if (slot(id).first_step > std::max<Step>(liveness_.born[id], 0) ||
        slot(id).last_step < std::min(liveness_.last_needed[id], std::ssize(profile_.order) - 1)) {
      return refused("the lifetime recorded for ", name(id), " is too short");
    }
    return absl::OkStatus();
  }

  void write(TensorId id, Step step) {
    if (in_arena(id)) writes_.record(slot(id).offset, extent(id), {id, step});
  }

  absl::Status check_intact(TensorId id) const {
    const Write* clash = in_arena(id)
                             ? writes_.foreign(slot(id).offset, extent(id), id, liveness_.born[id])
                             : nullptr;
    if (clash == nullptr) return absl::OkStatus();
    const Step needed = liveness_.last_needed[id];
    return refused(
        at(clash->step), " writes ", name(clash->tensor), " over ", name(id),
        ", which is needed until ",
        needed == std::ssize(profile_.order) ? "the end" : absl::StrCat("step ", needed));
  }

  bool is_sound_view(const Node& node, std::size_t index) {
    const TensorId view = node.outputs[index];
    const TensorId source = node.input(0);
    if (source == kNoTensor || slot(view).alias_of != source ||
        slot(view).placement != slot(source).placement)
      return false;
    const bool is_cut = node.op == "Split" || node.op == "Slice";
    const bool may_be_part = is_cut && features_.has(Feature::kConcat, node.op);
    if (!may_be_part && !features_.has(Feature::kViews, node.op)) return false;
    const Bytes offset = slot(view).offset - (in_arena(source) ? slot(source).offset : 0);
    if (!may_hold(is_view_at(node, index, offset, shapes_), " is a view", view)) return false;
    return !is_cut || may_be_part ||
           may_hold(have_same_count(shapes_[view], shapes_[source]), " is a whole view", view);
  }

  // Writes the parts of a Concat's output that are not there yet.
  absl::Status write_concat(const Node& node, const NodeSlot& planned, Step step) {
    if (!features_.has(Feature::kConcat, node.op))
      return refused("pieces are in place without the concat feature");
    const TensorId whole = node.outputs[0];
    const auto misplaced = [&](TensorId piece) {
      return refused(name(piece), " is not at its place in ", name(whole));
    };
    if (!may_hold(pieces_are_unbroken(node, shapes_), " can be built in place", whole) ||
        !in_arena(whole))
      return misplaced(node.inputs[0]);
    Bytes copied_from = slot(whole).offset;
    const auto copy_up_to = [&](Bytes end) {
      if (end > copied_from) writes_.record(copied_from, end - copied_from, {whole, step});
    };
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const TensorId piece = node.inputs[i];
      if (std::ranges::count(planned.inputs_in_place, static_cast<std::int64_t>(i)) == 0) {
        if (planned.action == NodeAction::kSkip && shapes_[piece].bytes != 0)
          return refused("it is skipped, but ", name(piece), " must be copied");
        continue;
      }
      const Bytes offset = slot(piece).offset - slot(whole).offset;
      if (!in_arena(piece) ||
          !may_hold(piece_is_at(node, i, offset, shapes_), " is at its place", piece))
        return misplaced(piece);
      copy_up_to(slot(piece).offset);
      copied_from = slot(piece).offset + extent(piece);
    }
    copy_up_to(slot(whole).offset + extent(whole));
    return absl::OkStatus();
  }

  absl::Status write_outputs(const Node& node, const NodeSlot& planned, Step step) {
    const bool reads_constants =
        std::ranges::all_of(liveness_.reads[profile_.order[step]],
                            [&](TensorId id) -> bool { return is_constant_[id]; });
    const bool is_folded = planned.action == NodeAction::kFolded;
    if (is_folded && !(features_.has(Feature::kFold) && reads_constants && node.is_deterministic))
      return refused("it cannot be folded");
    if (!planned.inputs_in_place.empty()) return write_concat(node, planned, step);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const TensorId output = node.outputs[i];
      if (output == kNoTensor) continue;
      const bool is_view = slot(output).sharing == Sharing::kView;
      is_constant_[output] = is_folded || node.op == "Constant" || (is_view && reads_constants);
      if (is_view) {
        if (is_sound_view(node, i)) continue;
        return refused(name(output),
                       " is planned as a view, but its contents are not at that place");
      }
      if (planned.action == NodeAction::kSkip && shapes_[output].bytes != 0)
        return refused("it is skipped, but ", name(output), " must be computed");
      if (is_constant_[output] != (slot(output).placement == Placement::kConstant))
        return refused(name(output), " cannot be ", name_of(slot(output).placement));
      write(output, step);
    }
    return absl::OkStatus();
  }

  // Whether the node may destroy `input` as it runs.
  bool is_overwritten_safely(const Node& node, TensorId input) {
    const TensorId output = node.outputs.empty() ? kNoTensor : node.outputs[0];
    if (output == kNoTensor || slot(output).sharing != Sharing::kInPlace ||
        slot(output).offset != slot(input).offset)
      return false;
    if (!features_.has(Feature::kInplace, node.op) &&
        !features_.has(Feature::kInplaceNorm, node.op))
      return false;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == input &&
          !may_hold(is_read_in_step(node, i, shapes_), " can be written in place", output))
        return false;
    }
    return in_arena(output) && node.subgraphs.empty();
  }

  absl::Status run_node(Step step) {
    const NodeId id = profile_.order[step];
    const Node& node = graph_.nodes[id];
    const NodeSlot& planned = profile_.nodes[id];
    for (const TensorId input : liveness_.reads[id]) MEMPLAN_RETURN_IF_ERROR(check_intact(input));
    const absl::Status written = write_outputs(node, planned, step);
    if (!written.ok()) return with_context(at(step), written);
    writes_.record(planned.workspace_offset, planned.workspace_bytes, {kWorkspace, step});
    for (const TensorId output : node.outputs) {
      if (output != kNoTensor) MEMPLAN_RETURN_IF_ERROR(check_intact(output));
    }
    for (const TensorId input : liveness_.reads[id]) {
      absl::Status intact = check_intact(input);
      if (!intact.ok() && !is_overwritten_safely(node, input)) return intact;
    }
    return absl::OkStatus();
  }

  const Graph& graph_;
  const Shapes& shapes_;
  const Liveness& liveness_;
  const FeatureSet& features_;
  const Profile& profile_;
  std::vector<bool> is_constant_;
  WriteMap writes_;
  std::vector<UnprovedClaim> claims_;
};

}  // namespace

absl::Status check_identity(const Graph& graph, const DeviceResolvedMemSchema& schema) {
  if (schema.fingerprint != graph.fingerprint) {
    return refused("the plan is for another graph: its fingerprint is ",
                   format_fingerprint(schema.fingerprint), " and the model's is ",
                   format_fingerprint(graph.fingerprint));
  }
  const auto is_same = [](const NodeInfo& a, const NodeInfo& b) {
    return a.op == b.op && a.inputs == b.inputs && a.outputs == b.outputs &&
           a.captures == b.captures;
  };
  if (schema.tensors != graph.tensors || !std::ranges::equal(schema.nodes, graph.nodes, is_same)) {
    return refused("the plan lists other nodes or tensors than the model has");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<UnprovedClaim>> check_profile(const Graph& graph, const Shapes& shapes,
                                                         const Liveness& liveness,
                                                         const FeatureSet& features,
                                                         const Profile& profile) {
  return Replay(graph, shapes, liveness, features, profile).run();
}

}  // namespace memplan::verify
