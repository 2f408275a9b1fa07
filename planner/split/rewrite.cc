// Builds the split model. It copies the nodes in the plan's order, and writes each region in the
// place of its last member. A Shape of a tensor that now exists only in pieces is computed from the
// inputs' shapes instead. Last, it drops what only the replaced nodes had needed.

#include "planner/split/rewrite.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include "planner/split/guard.h"
#include "planner/split/region_writer.h"
#include "schema/onnx/deciding_constants.h"
#include "schema/onnx/proto_walk.h"

namespace memplan::split {
namespace {

using Names = absl::flat_hash_set<std::string>;

std::string unused_prefix(const onnx::ModelProto& model) {
  const std::string bytes = model.SerializeAsString();
  int number = 1;
  while (bytes.find(absl::StrCat("split", number, "_")) != std::string::npos) ++number;
  return absl::StrCat("split", number, "_");
}

void add_reads(const onnx::NodeProto& node, Names& names) {
  names.insert(node.input().begin(), node.input().end());
  for_each_subgraph(node, [&](const onnx::GraphProto& inner) {
    for (const onnx::ValueInfoProto& output : inner.output()) names.insert(output.name());
    for (const onnx::NodeProto& each : inner.node()) add_reads(each, names);
  });
}

template <typename List, typename Predicate>
void keep_if(List& list, const Predicate& is_kept) {
  list.erase(std::stable_partition(list.begin(), list.end(), is_kept), list.end());
}

// A caller may replace an initializer that is also an input. Where the cuts may rest on its values
// or its shape, it stops being an input, so that feeding it fails.
void fix_deciding_defaults(const ScheduledGraph& scheduled, onnx::GraphProto& graph) {
  const ConstantSet read = scheduled.inference().constants_read();
  const onnx::GraphProto& old = scheduled.model().proto->graph();
  Names fixed;
  for (const GraphInput& input : scheduled.model().overridable) {
    const bool was_read = input.tensor < old.initializer_size() &&
                          read.contains(&old.initializer(static_cast<int>(input.tensor)));
    if (input.may_be_resized() || was_read)
      fixed.insert(scheduled.graph().tensors[input.tensor].name);
  }
  keep_if(*graph.mutable_input(),
          [&](const onnx::ValueInfoProto& input) { return !fixed.contains(input.name()); });
}

// What nothing read before either is left alone.
void remove_unread(const Graph& old, onnx::GraphProto& graph) {
  std::vector<bool> was_read(old.tensors.size());
  for (const Node& node : old.nodes)
    node.for_each_read([&](TensorId tensor) { was_read[tensor] = true; });
  Names needed;
  for (std::size_t id = 0; id < was_read.size(); ++id) {
    if (!was_read[id] || old.tensors[id].is_graph_output) needed.insert(old.tensors[id].name);
  }
  for (const onnx::ValueInfoProto& input : graph.input()) needed.insert(input.name());
  const auto is_needed = [&](const std::string& name) {
    return !name.empty() && needed.contains(name);
  };
  Names defined;
  for (auto node = graph.mutable_node()->rbegin(); node != graph.mutable_node()->rend(); ++node) {
    if (!node->output().empty() && std::ranges::none_of(node->output(), is_needed)) node->Clear();
    add_reads(*node, needed);
    defined.insert(node->output().begin(), node->output().end());
  }
  keep_if(*graph.mutable_node(), [](const onnx::NodeProto& node) { return node.has_op_type(); });
  keep_if(*graph.mutable_initializer(),
          [&](const onnx::TensorProto& tensor) { return is_needed(tensor.name()); });
  for (const onnx::TensorProto& tensor : graph.initializer()) defined.insert(tensor.name());
  keep_if(*graph.mutable_value_info(),
          [&](const onnx::ValueInfoProto& info) { return defined.contains(info.name()); });
}

}  // namespace

Rewritten rewrite(ScheduledGraph& scheduled, const std::vector<Region>& regions, bool is_guarded) {
  const Graph& old = scheduled.graph();
  const auto proto = std::make_shared<onnx::ModelProto>(*scheduled.model().proto);
  proto->mutable_graph()->clear_node();
  NodeWriter writer(scheduled.model(), scheduled.symbolic(), scheduled.reach(),
                    unused_prefix(*scheduled.model().proto), *proto->mutable_graph());
  Rewritten result{proto, {}, is_guarded};
  // An engine drops a guard along with code that is dead. So until one stands in a region that the
  // outputs need, all that rests on the formulas gets one.
  const std::vector<bool> indispensable = find_indispensable(old);
  Guard guard(writer, old, scheduled.symbolic());
  const auto gate_for = [&](bool is_indispensable) -> Gate {
    return [&, is_indispensable](const std::string& tensor, std::size_t rank) {
      if (result.is_guarded) return tensor;
      result.is_guarded = is_indispensable;
      return guard.protect(tensor, rank);
    };
  };
  const auto is_indispensable = [&](const Region::Member& member) {
    return indispensable[member.node];
  };

  std::vector<const Region*> region_of(old.nodes.size());
  for (const Region& region : regions) {
    for (const Region::Member& member : region.members) region_of[member.node] = &region;
  }
  const auto is_in_pieces = [&](TensorId tensor) {
    return old.producers[tensor] != kNoNode && region_of[old.producers[tensor]] != nullptr;
  };
  for (const NodeId id : scheduled.assignment().layout.order) {
    const Node& node = old.nodes[id];
    if (const Region* region = region_of[id]) {
      const int failures = writer.failures();
      if (id == region->members.front().node)
        write_region(scheduled, *region,
                     gate_for(std::ranges::all_of(region->members, is_indispensable)), writer);
      if (writer.failures() > failures) result.failed_regions.push_back(region - regions.data());
    } else if (const Formulas* dims = scheduled.shape_read_by(id);
               dims != nullptr && is_in_pieces(node.inputs[0])) {
      writer.add("Identity", {gate_for(false)(writer.list(*dims), /*rank=*/1)})
          .set_output(0, old.tensors[node.outputs[0]].name);
    } else {
      writer.add_copy(scheduled.model().proto->graph().node(static_cast<int>(id)));
    }
  }
  fix_deciding_defaults(scheduled, *proto->mutable_graph());
  remove_unread(old, *proto->mutable_graph());
  return result;
}

}  // namespace memplan::split
