#include "runtime/bind/bound_graph.h"

#include <algorithm>
#include <ranges>

#include "runtime/ort/kernel_facts.h"
#include "schema/base/errors.h"
#include "schema/onnx/lookups.h"
#include "schema/onnx/proto_walk.h"
#include "schema/onnx/small_models.h"
#include "schema/plan/streaming.h"

// ONNX Runtime lets a caller choose the address of a graph's inputs and outputs only. So each
// written tensor becomes an output, and each alias or computed tensor an input. For
//
//   a = Exp(x)   v = Reshape(a, dims)   y = Softmax(v)
//
// the graph takes x and v, gives a and y, and has no Reshape. The run passes one address for a and
// v.
//
// That is right only in the plan's order, which the C API has no way to ask for. ONNX Runtime runs
// a depth-first walk from the graph's leaves, the last leaf first. Here each node gets a marker,
// which is a leaf, and the nodes are written in reverse. None of that is documented, so
// confirm_order.cc holds the result against what ONNX Runtime then makes of it.

namespace memplan::session {
namespace {

// Between two nodes that it computes in float32, ONNX Runtime drops the casts. Under another name
// the tensor is written, and so rounded, before it is read.
std::string written_name(const BindingRules& rules, const Bindings& bindings, TensorId id) {
  const bool is_cut = rules.rounds_float16 && bindings.roles[id] == Role::kWritten &&
                      rules.profile.tensors[id].dtype == DatumType::kFloat16;
  return rules.schema.tensors[id].name + (is_cut ? " as memplan rounds it" : "");
}

// ONNX Runtime makes initializers of the Constant nodes before it numbers the rest.
bool is_numbered(const onnx::NodeProto& node) { return !is_constant_node(node); }
int next_place(const NodeList& nodes) {
  return static_cast<int>(std::ranges::count_if(nodes, is_numbered));
}

// A lookup's tables are fed together or not at all, since they share its indices.
void add_fed_weights(const BindingRules& rules, const Bindings& bindings,
                     GraphInterface& interface) {
  std::set<TensorId> fed;
  for (const TensorId id : interface.constants) {
    if (rules.may_be_fed[id] && !rules.is_refused[id]) fed.insert(id);
  }
  for (const StreamedWeight& table : rules.profile.streamed) {
    const NodeId id = rules.profile.order[table.first_step];
    const NodeInfo& node = rules.schema.nodes[id];
    const std::optional<Lookup> lookup = lookup_of(node);
    const auto is_ready = [&](TensorId own) {
      const StreamedWeight* planned = find_streamed(rules.profile, own);
      return fed.contains(own) && planned != nullptr && planned->indices == table.indices;
    };
    if (!table.is_gathered() || std::ranges::count(interface.lookups, id, &FedLookup::node) > 0)
      continue;
    if (!lookup || !bindings.runs[id] || !std::ranges::all_of(lookup->tables, is_ready) ||
        !rules.guarantees[node.inputs[lookup->indices]].has_exact_shape) {
      fed.erase(table.tensor);
      continue;
    }
    interface.lookups.push_back(
        {id,
         lookup->indices,
         {node.inputs[lookup->indices], absl::StrCat("memplan's rows for node ", id)},
         table.indices,
         lookup->tables});
  }
  interface.fed_weights.assign(fed.begin(), fed.end());
}

class GraphWriter {
 public:
  GraphWriter(const BoundGraphParts& parts, onnx::GraphProto& graph)
      : parts_(parts), model_(parts.model), graph_(graph) {
    const onnx::GraphProto& original = model_.proto.graph();
    for (const auto* list : {&original.input(), &original.output(), &original.value_info()}) {
      for (const onnx::ValueInfoProto& value : *list)
        declared_.emplace(model_.find(value.name()), &value.type());
    }
    for (const Port& fetch : parts.interface.fetches) written_names_[fetch.tensor] = fetch.name;
  }

  absl::Status write(bool without_weights) {
    for (const Port& feed : parts_.interface.feeds) {
      const auto& dims = parts_.fixed_dims[feed.tensor];
      const bool keeps_type = !dims || parts_.rules.keeps_graph_as_given;
      if (parts_.bindings.roles[feed.tensor] == Role::kInput && keeps_type) {
        declare(*graph_.add_input(), feed.tensor, feed.name);
      } else {
        add_tensor_input(graph_, feed.name, parts_.rules.profile.tensors[feed.tensor].dtype, dims);
      }
    }
    for (const TensorId id : parts_.interface.constants) {
      const bool is_input =
          parts_.constants.is_large(id) && (without_weights || parts_.interface.is_fed(id));
      MEMPLAN_RETURN_IF_ERROR(parts_.constants.add_to(graph_, id, is_input));
      if (parts_.is_replaceable[id] && !is_input) declare(*graph_.add_input(), id, model_.name(id));
    }
    for (const FedLookup& lookup : parts_.interface.lookups) {
      const auto& [id, name] = lookup.indices;
      add_tensor_input(graph_, name, parts_.rules.profile.tensors[id].dtype, parts_.fixed_dims[id]);
    }
    for (const NodeId id : std::views::reverse(parts_.rules.profile.order)) {
      if (parts_.bindings.runs[id]) MEMPLAN_RETURN_IF_ERROR(add_node(id));
    }
    for (const Port& fetch : parts_.interface.fetches) graph_.add_output()->set_name(fetch.name);
    // ONNX Runtime refuses a graph that has no node.
    if (graph_.node().empty()) add_idle_node();
    return absl::OkStatus();
  }

 private:
  void declare(onnx::ValueInfoProto& value, TensorId id, const std::string& name) const {
    value.set_name(name);
    *value.mutable_type() = *declared_.at(id);
    // Declared sizes go stale, and a plan's --shape overrides them.
    if (parts_.rules.keeps_graph_as_given || !value.type().tensor_type().has_shape()) return;
    for (auto& dim : *value.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim())
      dim.Clear();
  }

  void add_idle_node() {
    onnx::TensorProto& flag = *graph_.add_initializer();
    flag.set_name(absl::StrCat("memplan's flag ", graph_.node_size()));
    flag.set_data_type(onnx::TensorProto::INT64);
    flag.add_int64_data(0);
    onnx::NodeProto& node = *graph_.add_node();
    node.set_op_type("Shape");
    node.add_input(flag.name());
    node.add_output(absl::StrCat("memplan's idle output ", graph_.node_size()));
  }

  const std::string& name_when_written(TensorId id) const {
    const auto found = written_names_.find(id);
    return found != written_names_.end() ? found->second : model_.name(id);
  }

  absl::Status add_node(NodeId id) {
    if (!parts_.bindings.marked[id].empty()) {
      onnx::NodeProto& marker = *graph_.add_node();
      marker = marker_of(id);
      for (const TensorId output : parts_.bindings.marked[id])
        marker.add_input(name_when_written(output));
    }
    while (is_random_op(model_.node(id).op_type()) &&
           parts_.rules.taken_random_places.contains(next_place(graph_.node())))
      add_idle_node();
    onnx::NodeProto& node = *graph_.add_node();
    node = model_.node(id);
    node.clear_doc_string();
    node.clear_metadata_props();
    for (const FedLookup& lookup : parts_.interface.lookups) {
      if (lookup.node == id) node.set_input(static_cast<int>(lookup.input), lookup.indices.name);
    }
    if (parts_.interface.head && parts_.interface.head->node == id)
      node.set_input(0, kInputOfTheHead);
    const NodeInfo& info = model_.schema.nodes[id];
    for (int i = 0; i < node.output_size(); ++i) {
      const TensorId output = info.outputs[i];
      if (output == kNoTensor) continue;
      node.set_output(i, name_when_written(output));
      // A custom operator may leave its types to what the model declares.
      if ((is_custom_op(info.op) || parts_.rules.keeps_graph_as_given) &&
          declared_.contains(output))
        declare(*graph_.add_value_info(), output, node.output(i));
    }
    if (!parts_.rules.device.is_cuda() && info.outputs.size() == 1 && info.outputs[0] != kNoTensor)
      make_rowwise(node, parts_.rules.profile.tensors[info.outputs[0]].dtype,
                   largest_bytes(info.outputs[0]));
    return model_.embed(node);
  }

  // In any profile, so that profiles with one order have one graph.
  Bytes largest_bytes(TensorId id) const {
    Bytes largest = 0;
    for (const Profile& profile : model_.schema.profiles)
      largest = std::max(largest, profile.tensors[id].bytes);
    return largest;
  }

  const BoundGraphParts& parts_;
  const ParsedModel& model_;
  onnx::GraphProto& graph_;
  absl::flat_hash_map<TensorId, const onnx::TypeProto*> declared_;
  absl::flat_hash_map<TensorId, std::string> written_names_;
};

}  // namespace

FixedDims fixed_dims_of(const DeviceResolvedMemSchema& plan) {
  FixedDims common;
  for (const Profile& profile : plan.profiles) {
    std::vector<TensorGuarantee> guarantees = guarantees_of(profile);
    for (std::size_t id = 0; id < guarantees.size(); ++id) {
      const auto& own = guarantees[id].fixed_dims;
      if (common.size() == id) common.push_back(own);
      if (!own || !common[id] || own->size() != common[id]->size()) common[id].reset();
      for (std::size_t axis = 0; common[id] && axis < own->size(); ++axis) {
        if ((*own)[axis] != (*common[id])[axis]) (*common[id])[axis] = kUnknownDim;
      }
    }
  }
  return common;
}

GraphInterface interface_of(const BindingRules& rules, const Bindings& bindings) {
  const DeviceResolvedMemSchema& schema = rules.schema;
  GraphInterface interface;
  const std::optional<Head>& head = interface.head = find_head(rules, bindings);
  std::vector<bool> is_read(schema.tensors.size());
  for (NodeId id = 0; id < std::ssize(schema.nodes); ++id) {
    if (!bindings.runs[id]) continue;
    for (const TensorId tensor : reads_of(schema.nodes[id])) {
      if (!head || head->node != id || head->input != tensor) is_read[tensor] = true;
    }
  }
  for (TensorId id = 0; id < std::ssize(schema.tensors); ++id) {
    const auto& [name, origin, is_output] = schema.tensors[id];
    const Role role = bindings.roles[id];
    const std::string written = written_name(rules, bindings, id);
    const bool is_fetched = role == Role::kWritten || (is_output && !bindings.has_address(id));
    const bool is_from_outside =
        role == Role::kInput || role == Role::kAlias || role == Role::kComputed || written != name;
    const bool is_needed = is_read[id] || (is_fetched && role != Role::kWritten);
    if (is_fetched) interface.fetches.push_back({id, written});
    if (is_from_outside && is_needed) interface.feeds.push_back({id, name});
    if (head && head->input == id) interface.feeds.push_back({id, kInputOfTheHead});
    if (role == Role::kConstant && is_needed) interface.constants.push_back(id);
  }
  add_fed_weights(rules, bindings, interface);
  return interface;
}

std::set<int> places_of_random_nodes(const onnx::GraphProto& graph) {
  std::set<int> places;
  int place = 0;
  for (const onnx::NodeProto& node : graph.node()) {
    if (is_random_op(node.op_type())) places.insert(place);
    place += is_numbered(node) ? 1 : 0;
  }
  return places;
}

absl::StatusOr<onnx::ModelProto> write_bound_graph(const BoundGraphParts& parts,
                                                   bool without_weights) {
  MEMPLAN_ASSIGN_OR_RETURN(onnx::ModelProto model, parts.model.empty_copy());
  for (const char* domain : {kMarkerDomain, kRowwiseDomain}) {
    onnx::OperatorSetIdProto& own = *model.add_opset_import();
    own.set_domain(domain);
    own.set_version(1);
  }
  MEMPLAN_RETURN_IF_ERROR(GraphWriter(parts, *model.mutable_graph()).write(without_weights));
  return model;
}

}  // namespace memplan::session
