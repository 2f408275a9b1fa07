#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include <memplan/device.h>
#include <memplan/resolve.h>

namespace memplan::session {

// How a tensor comes to be in a run.
enum class Role : std::uint8_t {
  kUnbound,   // Its node runs, and ONNX Runtime allocates it.
  kConstant,  // The session holds it.
  kInput,     // The request gives it.
  kWritten,   // Its node runs, and writes to the address that it is bound to.
  kAlias,     // Its node is left out, since other tensors' bytes are all that it holds.
  kComputed,  // Its node is left out, since the resolved plan has its contents.
};

// One profile of a plan, and what may be assumed of it.
struct BindingRules {
  const DeviceResolvedMemSchema& schema;
  const Profile& profile;
  Device device;
  std::vector<TensorGuarantee> guarantees;
  // The CPU provider computes float16 in float32, and keeps that from node to node unless the
  // tensor between them is bound. This binds such tensors all the same, and so rounds each.
  bool rounds_float16 = false;
  // Leaves no node out, and keeps the model's declarations, so that ONNX Runtime infers of a
  // subgraph just what it would without a plan.
  bool keeps_graph_as_given = false;
  // By TensorId: what ONNX Runtime turned out not to write, read or mark as planned.
  std::vector<bool> is_refused = std::vector<bool>(profile.tensors.size());
  std::vector<bool> is_unmarkable = is_refused;
  // As places_of_random_nodes() gives them, for the model's earlier stages.
  std::set<int> taken_random_places = {};
  // By TensorId: weights that each run is to give as inputs, so that they can move or leave. One
  // that is refused stays with ONNX Runtime.
  std::vector<bool> may_be_fed = is_refused;
};

struct Bindings {
  std::vector<Role> roles;  // By TensorId.
  // Likewise: the inputs and written tensors whose bytes it is. Each of those is its own source.
  std::vector<std::vector<TensorId>> sources;
  std::vector<bool> runs;                     // By NodeId.
  std::vector<std::vector<TensorId>> marked;  // Likewise: what its marker reads. None, no marker.

  bool has_address(TensorId id) const { return !sources[id].empty(); }
};

// Binds all that the rules allow. Refuses an order in which a node comes before its input.
absl::StatusOr<Bindings> bind_tensors(const BindingRules& rules);

}  // namespace memplan::session
