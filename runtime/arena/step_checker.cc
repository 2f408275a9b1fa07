#include "runtime/arena/step_checker.h"

#include <algorithm>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/describe.h"

namespace memplan::internal {
namespace {

constexpr std::uint8_t kGuardPattern = 0xa5;

// Engines need not mark the nodes that they have nothing to do for.
std::int64_t next_step(const DeviceResolvedMemSchema& schema, const Profile& profile,
                       std::int64_t step, NodeId wanted) {
  while (++step < std::ssize(profile.order)) {
    const NodeId node = profile.order[step];
    if (node == wanted ||
        (profile.nodes[node].action == NodeAction::kRun && !schema.nodes[node].is_constant()))
      break;
  }
  return step;
}

// The Concat in whose output a piece is placed after `tensor`, and so by its planned size.
std::optional<NodeId> concat_placed_by(const DeviceResolvedMemSchema& schema,
                                       const Profile& profile, TensorId tensor) {
  for (NodeId id = 0; id < std::ssize(profile.nodes); ++id) {
    const std::vector<TensorId>& inputs = schema.nodes[id].inputs;
    for (const std::int64_t piece : profile.nodes[id].inputs_in_place) {
      if (std::count(inputs.begin(), inputs.begin() + piece, tensor) > 0) return id;
    }
  }
  return std::nullopt;
}

}  // namespace

absl::Status StepChecker::begin_step(const DeviceResolvedMemSchema& schema, const Profile& profile,
                                     NodeId node, Stream stream) {
  const std::scoped_lock lock(mutex_);
  MEMPLAN_ASSIGN_OR_RETURN(const StreamId id, backend_->identify(stream));
  if (!id)
    return refused("checked mode reads device memory, so it cannot run during graph capture");
  MEMPLAN_RETURN_IF_ERROR(check_guards());
  const std::int64_t step = next_step(schema, profile, step_, node);
  const std::string name = describe_node(node, schema.nodes[node]);
  if (step >= std::ssize(profile.order))
    return refused(name, " is out of order: the run is over; call end_run()");
  const NodeId expected = profile.order[step];
  if (expected != node)
    return refused(name, " is out of order: step ", step, " is ",
                   describe_node(expected, schema.nodes[expected]));
  step_ = step;
  step_name_ = name;
  stream_ = stream;
  return absl::OkStatus();
}

absl::Status StepChecker::end_run(const DeviceResolvedMemSchema& schema, const Profile& profile,
                                  Stream stream) {
  const std::scoped_lock lock(mutex_);
  stream_ = stream;
  const std::int64_t step = next_step(schema, profile, std::exchange(step_, -1), -1);
  MEMPLAN_RETURN_IF_ERROR(check_guards());
  if (step >= std::ssize(profile.order)) return absl::OkStatus();
  return refused("the run ended before ",
                 describe_node(profile.order[step], schema.nodes[profile.order[step]]));
}

absl::Status StepChecker::on_tensor(const DeviceResolvedMemSchema& schema, const Profile& profile,
                                    TensorId tensor, Bytes bytes) {
  const std::scoped_lock lock(mutex_);
  const TensorInfo& info = schema.tensors[tensor];
  const TensorSlot& slot = profile.tensors[tensor];
  const bool is_live = step_ < 0 ? info.is_graph_output || info.origin == TensorOrigin::kGraphInput
                                 : slot.first_step <= step_ && step_ <= slot.last_step;
  if (!is_live) {
    return refused(quote(info.name), " lives from step ", slot.first_step, " to ", slot.last_step,
                   ", but is asked for ",
                   step_ < 0 ? "outside a run" : absl::StrCat("at step ", step_, ", ", step_name_));
  }
  const bool is_made_short = step_ == slot.first_step && bytes < slot.bytes;
  if (const auto concat =
          is_made_short ? concat_placed_by(schema, profile, tensor) : std::nullopt) {
    return refused(quote(info.name), " has ", bytes, " bytes, but the pieces of ",
                   describe_node(*concat, schema.nodes[*concat]), " are placed for ", slot.bytes,
                   "; a shape hint must be exact, and max_shape gives an upper bound");
  }
  if (step_ != slot.first_step || info.origin != TensorOrigin::kNodeOutput ||
      slot.sharing == Sharing::kView)
    return absl::OkStatus();
  return add_guard(schema, profile, tensor, slot.offset, bytes, quote(info.name));
}

absl::Status StepChecker::on_workspace(const DeviceResolvedMemSchema& schema,
                                       const Profile& profile, NodeId node) {
  const std::scoped_lock lock(mutex_);
  if (step_ < 0 || profile.order[step_] != node)
    return refused("the workspace of ", describe_node(node, schema.nodes[node]),
                   " is asked for outside its step");
  return add_guard(schema, profile, kNoTensor, profile.nodes[node].workspace_offset,
                   profile.nodes[node].workspace_bytes, "its workspace");
}

absl::Status StepChecker::add_guard(const DeviceResolvedMemSchema& schema, const Profile& profile,
                                    TensorId tensor, Bytes offset, Bytes bytes, std::string owner) {
  const Bytes start = offset + bytes;
  // A second request for the same tensor may come after the kernel; a larger one moves the end.
  const auto earlier = std::ranges::find(guards_, owner, &Guard::owner);
  if (earlier != guards_.end() && earlier->offset >= start) return absl::OkStatus();
  if (earlier != guards_.end()) guards_.erase(earlier);

  // The guard stops where the step may write, and the pattern where anything is alive.
  Bytes end = std::min<Bytes>(
      start + kGuardBytes, profile.window_bytes > 0 ? profile.window_offset() : std::ssize(arena_));
  Bytes dead_end = end;
  const auto stop_at = [&](Bytes other_offset, Bytes other_bytes, Bytes& limit) {
    if (other_bytes > 0 && other_offset + other_bytes > start)
      limit = std::clamp(other_offset, start, limit);
  };
  const NodeSlot& node = profile.nodes[profile.order[step_]];
  stop_at(node.workspace_offset, node.workspace_bytes, end);
  for (TensorId id = 0; id < std::ssize(profile.tensors); ++id) {
    const TensorSlot& other = profile.tensors[id];
    if (id == tensor || other.placement != Placement::kArena || other.first_step > step_ ||
        other.last_step < step_)
      continue;
    const bool is_written_now =
        other.first_step == step_ && schema.tensors[id].origin == TensorOrigin::kNodeOutput;
    stop_at(other.offset, other.bytes, is_written_now ? end : dead_end);
  }
  dead_end = std::min(dead_end, end);
  if (end == start) return absl::OkStatus();
  if (dead_end > start)
    MEMPLAN_RETURN_IF_ERROR(
        backend_->fill(&arena_[start], kGuardPattern, dead_end - start, stream_));
  Guard guard{std::move(owner), offset, start, std::vector<std::uint8_t>(end - start)};
  MEMPLAN_RETURN_IF_ERROR(
      backend_->copy(guard.contents.data(), &arena_[start], end - start, stream_));
  guards_.push_back(std::move(guard));
  return absl::OkStatus();
}

absl::Status StepChecker::check_guards() {
  for (const Guard& guard : std::exchange(guards_, {})) {
    std::vector<std::uint8_t> now(guard.contents.size());
    MEMPLAN_RETURN_IF_ERROR(
        backend_->copy(now.data(), &arena_[guard.offset], std::ssize(now), stream_));
    if (now == guard.contents) continue;
    return absl::DataLossError(absl::StrCat(step_name_, " wrote past the end of ", guard.owner,
                                            ", which has ", guard.offset - guard.owner_offset,
                                            " bytes"));
  }
  return absl::OkStatus();
}

}  // namespace memplan::internal
