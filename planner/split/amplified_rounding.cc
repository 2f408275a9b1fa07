// Tells from the graph alone whether a model amplifies rounding.
//
// A sum of floats, or an approximated function, can come out one bit otherwise when it is fused or
// cut in another way. That is harmless until it meets a step, such as a quantization or an ArgMax,
// where a value near the edge falls to the other side. If the step's result is only handed out, the
// answer is still right to rounding. If it goes into a sum, every later value moves, and more steps
// fall: eight quantized layers end over 10% apart.
//
// So two marks flow through the graph. In
//
//   p = MatMul(x, w)   q = Round(p)   y = MatMul(q, w)
//
// p is marked as rounded, q as stepped, and the second product makes the Round an amplifier.

#include "planner/split/amplified_rounding.h"

#include <algorithm>

#include <onnx/onnx_pb.h>

#include "planner/operators/rounding.h"
#include "planner/operators/table.h"
#include "planner/shapes/fact.h"
#include "schema/onnx/proto_walk.h"

namespace memplan::split {
namespace {

// A tensor of no known type, such as a sequence, may hold them.
bool may_hold_fine_floats(DatumType dtype) {
  return dtype == DatumType::kFloat32 || dtype == DatumType::kFloat64 ||
         shapes::is_16_bit_float(dtype) || dtype == DatumType::kUndefined;
}

struct Marks {
  bool follows_data = false;  // Otherwise it is made of constants and shapes, which no cut changes.
  bool is_rounded = false;
  NodeId stepped_by = kNoNode;
};

}  // namespace

std::optional<NodeId> find_amplifier(const Model& model, const Profile& profile,
                                     absl::FunctionRef<bool(const Node&)> is_rewritten) {
  const Graph& graph = model.graph;
  const FunctionTable functions(*model.proto);
  std::vector<Marks> marks(graph.tensors.size());
  for (const GraphInput& input : graph.inputs) marks[input.tensor].follows_data = true;
  for (const NodeId id : graph.file_order) {
    const Node& node = graph.nodes[id];
    if (traits_of(node).measures_input || tells_only_of_overflow(node.op)) continue;
    Marks read{.follows_data = !node.is_deterministic};
    node.for_each_read([&](TensorId tensor) {
      read.follows_data |= marks[tensor].follows_data;
      read.is_rounded |= marks[tensor].is_rounded;
      read.stepped_by = std::max(read.stepped_by, marks[tensor].stepped_by);
    });
    const onnx::NodeProto& proto = model.proto->graph().node(static_cast<int>(id));
    const Arithmetic arithmetic = arithmetic_of(proto, functions);
    const bool adds_rounding = arithmetic.rounds && read.follows_data && is_rewritten(node);
    const bool has_nodes_within = !node.subgraphs.empty() || functions.called_by(proto) != nullptr;
    const bool meets_rounding = read.is_rounded || (has_nodes_within && adds_rounding);
    if (arithmetic.sums && read.stepped_by != kNoNode) return read.stepped_by;
    if (arithmetic.sums && arithmetic.steps && meets_rounding) return id;
    node.for_each_output([&](TensorId output) {
      // Whatever makes integers or truth values of floats is a step too.
      const bool is_fine = may_hold_fine_floats(profile.tensors[output].dtype);
      const bool is_step = meets_rounding && (arithmetic.steps || !is_fine);
      marks[output] = {read.follows_data, is_fine && (read.is_rounded || adds_rounding),
                       is_step ? id : read.stepped_by};
    });
  }
  return std::nullopt;
}

std::optional<NodeId> find_amplifier(const Model& model, const Profile& profile) {
  return find_amplifier(model, profile, [](const Node&) { return true; });
}

}  // namespace memplan::split
