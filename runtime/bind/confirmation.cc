#include "runtime/bind/confirmation.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "runtime/ort/step_marker.h"

namespace memplan::session {
namespace {

std::vector<TensorId> ids_that_are_set(const std::vector<bool>& flags) {
  std::vector<TensorId> ids;
  for (TensorId id = 0; id < std::ssize(flags); ++id) {
    if (flags[id]) ids.push_back(id);
  }
  return ids;
}

bool set_flags(const std::vector<TensorId>& ids, std::vector<bool>& flags) {
  for (const TensorId id : ids) {
    if (id < 0 || id >= std::ssize(flags)) return false;
    flags[id] = true;
  }
  return true;
}

}  // namespace

std::uint64_t key_of(const onnx::ModelProto& bound_graph, const Provider& provider) {
  std::map<std::string, std::string> entries = provider.config_entries;
  entries.erase(kDrawsOtherNoise);
  return checksum_of_bytes(
      absl::StrCat(checksum_of_bytes(bound_graph.SerializeAsString()), " ", provider.ort->version(),
                   provider.device().is_cuda() ? " cuda " : " cpu ",
                   absl::StrJoin(provider.cuda_options, " ", absl::PairFormatter("=")), " ",
                   absl::StrJoin(provider.custom_op_libraries, " "),
                   absl::StrJoin(entries, " ", absl::PairFormatter("="))));
}

// It keeps only what confirm_order() reads.
Confirmation confirmation_of(const BindingRules& settled, std::uint64_t key,
                             onnx::GraphProto actual) {
  onnx::GraphProto nodes;
  nodes.mutable_node()->Swap(actual.mutable_node());
  const auto has_subgraph = [](const onnx::AttributeProto& attribute) {
    return attribute.has_g() || attribute.graphs_size() > 0;
  };
  for (onnx::NodeProto& node : *nodes.mutable_node()) {
    node.clear_name();
    if (!marked_node(node) && std::ranges::none_of(node.attribute(), has_subgraph))
      node.clear_attribute();
  }
  return {key, settled.keeps_graph_as_given, ids_that_are_set(settled.is_refused),
          ids_that_are_set(settled.is_unmarkable), nodes.SerializeAsString()};
}

bool apply_confirmation(const Confirmation& confirmation, BindingRules& rules) {
  rules.keeps_graph_as_given |= confirmation.keeps_graph_as_given;
  return set_flags(confirmation.refused, rules.is_refused) &&
         set_flags(confirmation.unmarkable, rules.is_unmarkable);
}

}  // namespace memplan::session
