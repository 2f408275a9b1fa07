#include <memplan/schema.h>

#include <algorithm>
#include <iterator>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/arithmetic.h"
#include "schema/plan/describe.h"
#include "schema/plan/dim_expression.h"
#include "schema/plan/streaming.h"
#include "schema/plan/validate_formulas.h"
#include "schema/plan/validate_stages.h"

namespace memplan {
namespace {

absl::Status check_graph(const DeviceResolvedMemSchema& schema) {
  std::vector<bool> produced(schema.tensors.size());
  for (NodeId id = 0; id < std::ssize(schema.nodes); ++id) {
    const NodeInfo& node = schema.nodes[id];
    const auto check_ids = [&](const std::vector<TensorId>& tensors, bool may_be_absent) {
      for (const TensorId tensor : tensors) {
        if (is_index(tensor, schema.tensors) || (may_be_absent && tensor == kNoTensor)) continue;
        return invalid(describe_node(id, node), " names tensor ", tensor, " of ",
                       schema.tensors.size());
      }
      return absl::OkStatus();
    };
    MEMPLAN_RETURN_IF_ERROR(check_ids(node.inputs, /*may_be_absent=*/true));
    MEMPLAN_RETURN_IF_ERROR(check_ids(node.outputs, /*may_be_absent=*/true));
    MEMPLAN_RETURN_IF_ERROR(check_ids(node.captures, /*may_be_absent=*/false));
    for (const TensorId output : node.outputs) {
      if (output == kNoTensor) continue;
      if (produced[output])
        return invalid(quote(schema.tensors[output].name), " has two producers");
      produced[output] = true;
    }
  }
  for (std::size_t id = 0; id < produced.size(); ++id) {
    const TensorInfo& tensor = schema.tensors[id];
    if (tensor.origin > TensorOrigin::kNodeOutput ||
        produced[id] != (tensor.origin == TensorOrigin::kNodeOutput)) {
      return invalid("the origin of ", quote(tensor.name), " contradicts the nodes");
    }
  }
  return absl::OkStatus();
}

absl::Status check_range(Bytes offset, Bytes bytes, Bytes arena_bytes, Bytes alignment) {
  if (offset < 0 || bytes < 0 || offset > arena_bytes || bytes > arena_bytes - offset) {
    return invalid(bytes, " bytes at offset ", offset, " are out of bounds for an arena of ",
                   arena_bytes);
  }
  if (offset % alignment != 0) return invalid("offset ", offset, " is not aligned to ", alignment);
  return absl::OkStatus();
}

absl::Status check_slot(const TensorSlot& slot, const Profile& profile, Bytes alignment) {
  if (slot.placement > Placement::kDynamic || slot.sharing > Sharing::kInPlace) {
    return invalid("unknown placement or kind of sharing");
  }
  if (slot.sharing == Sharing::kNone ? slot.alias_of != kNoTensor
                                     : !is_index(slot.alias_of, profile.tensors)) {
    return invalid("alias_of ", slot.alias_of, " is out of bounds");
  }
  if (slot.first_step < 0 || slot.last_step < slot.first_step ||
      (slot.last_step > 0 && !is_index(slot.last_step, profile.order))) {
    return invalid("steps ", slot.first_step, " to ", slot.last_step, " are out of bounds");
  }
  const bool in_arena = slot.placement == Placement::kArena;
  return check_range(slot.offset, slot.bytes, in_arena ? profile.window_offset() : kMaxBytes,
                     in_arena ? alignment : 1);
}

absl::Status check_node_slot(const NodeSlot& slot, const NodeInfo& node, const Profile& profile,
                             Bytes alignment) {
  if (slot.action > NodeAction::kFolded) return invalid("unknown action");
  for (const std::int64_t input : slot.inputs_in_place) {
    if (!is_index(input, node.inputs)) return invalid("input ", input, " is out of bounds");
  }
  return with_context("workspace", check_range(slot.workspace_offset, slot.workspace_bytes,
                                               profile.window_offset(), alignment));
}

absl::Status check_states(const DeviceResolvedMemSchema& schema, const Profile& profile) {
  const auto is_same = [](const StatePair& a, const StatePair& b) {
    return a.input == b.input && a.output == b.output;
  };
  if (!std::ranges::equal(profile.states, schema.profiles.front().states, is_same))
    return invalid("its state differs from the first profile's");
  std::vector<bool> is_paired(schema.tensors.size());
  for (const StatePair& pair : profile.states) {
    for (const TensorId id : {pair.input, pair.output}) {
      if (!is_index(id, is_paired) || is_paired[id])
        return invalid("tensor ", id, " is out of bounds or twice in the state");
      is_paired[id] = true;
      const TensorSlot& slot = profile.tensors[id];
      if (slot.placement != Placement::kExternal || slot.sharing != Sharing::kNone || !slot.shape ||
          (pair.token_axis != kNoAxis && !is_index(pair.token_axis, *slot.shape)))
        return invalid(quote(schema.tensors[id].name), " cannot be state as it is planned");
    }
    if (schema.tensors[pair.input].origin != TensorOrigin::kGraphInput ||
        schema.tensors[pair.output].origin != TensorOrigin::kNodeOutput ||
        (pair.last_read_step != -1 && !is_index(pair.last_read_step, profile.order)))
      return invalid("the state of ", quote(schema.tensors[pair.input].name), " is malformed");
  }
  return absl::OkStatus();
}

absl::Status check_initial_state(const DeviceResolvedMemSchema& schema, const InitialState& state) {
  const Profile& profile = schema.profiles.front();
  if (std::ranges::count(profile.states, state.input, &StatePair::input) == 1) {
    const TensorSlot& slot = profile.tensors[state.input];
    if (slot.shape->size() == state.shape.size() &&
        tensor_bytes(slot.dtype, state.shape).value_or(-1) == std::ssize(state.bytes))
      return absl::OkStatus();
  }
  return invalid("the initial value of tensor ", state.input, " fits no state");
}

absl::Status check_profile(const DeviceResolvedMemSchema& schema, const Profile& profile) {
  for (const Bytes size : {profile.arena_bytes, profile.lower_bound_bytes, profile.no_reuse_bytes,
                           profile.folded_bytes, profile.window_bytes}) {
    if (size < 0 || size > kMaxBytes) return invalid("the size ", size, " is out of bounds");
  }
  if (profile.tensors.size() != schema.tensors.size() ||
      profile.nodes.size() != schema.nodes.size() || profile.order.size() != schema.nodes.size()) {
    return invalid("it does not list each tensor and node once");
  }
  for (const DimRange& dim : profile.dims) {
    if (dim.min < 0 || dim.max < dim.min)
      return invalid("dim ", quote(dim.name), " has an empty range");
  }
  std::vector<bool> seen(schema.nodes.size());
  for (const NodeId node : profile.order) {
    if (!is_index(node, seen) || seen[node])
      return invalid("node ", node, " is out of bounds or twice in the order");
    seen[node] = true;
    const absl::Status status =
        check_node_slot(profile.nodes[node], schema.nodes[node], profile, schema.alignment);
    if (!status.ok()) return with_context(describe_node(node, schema.nodes[node]), status);
  }
  for (std::size_t id = 0; id < schema.tensors.size(); ++id) {
    const absl::Status status = check_slot(profile.tensors[id], profile, schema.alignment);
    if (!status.ok()) return with_context("tensor " + quote(schema.tensors[id].name), status);
  }
  for (const std::string& limit : profile.limits)
    MEMPLAN_RETURN_IF_ERROR(parse_limit(limit).status());
  MEMPLAN_RETURN_IF_ERROR(check_states(schema, profile));
  MEMPLAN_RETURN_IF_ERROR(validate_streaming(schema, profile));
  MEMPLAN_RETURN_IF_ERROR(validate_stages(schema, profile));
  return profile.formulas ? validate_formulas(schema, profile) : absl::OkStatus();
}

}  // namespace

absl::Status validate_schema(const DeviceResolvedMemSchema& schema) {
  return without_exceptions([&] {
    MEMPLAN_RETURN_IF_ERROR(check_alignment(schema.alignment));
    if (schema.profiles.empty()) return invalid("the plan has no profile");
    MEMPLAN_RETURN_IF_ERROR(check_graph(schema));
    for (std::size_t i = 0; i < schema.profiles.size(); ++i) {
      MEMPLAN_RETURN_IF_ERROR(
          with_context(absl::StrCat("profile ", i), check_profile(schema, schema.profiles[i])));
    }
    for (const InitialState& state : schema.initial_states)
      MEMPLAN_RETURN_IF_ERROR(check_initial_state(schema, state));
    return absl::OkStatus();
  });
}

}  // namespace memplan
