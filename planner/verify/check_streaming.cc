// A weight is fetched at some time between its fetch step and its first reader, on another stream.
// So its place must be its own from that step until its last reader, whatever the plan records of
// its life. The readers come from liveness.h.
#include "planner/verify/check_streaming.h"

#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan::verify {
namespace {

bool has_integers_of(const Graph& graph, const Shapes& shapes, TensorId id, TensorId input,
                     bool may_cast = true) {
  if (id == kNoTensor ||
      (shapes[id].dtype != DatumType::kInt64 && shapes[id].dtype != DatumType::kInt32))
    return false;
  if (id == input || graph.producers[id] == kNoNode) return id == input;
  const Node& node = graph.nodes[graph.producers[id]];
  const bool keeps_them = node.op == "Reshape" || node.op == "Flatten" || node.op == "Squeeze" ||
                          node.op == "Unsqueeze" || node.op == "Identity" ||
                          (node.op == "Cast" && may_cast);
  return keeps_them &&
         has_integers_of(graph, shapes, node.input(0), input, may_cast && node.op != "Cast");
}

// Whether the node reads only those rows of its input number `input` that `indices` names.
bool reads_only_rows(const Graph& graph, const Shapes& shapes, const Node& node, std::size_t input,
                     TensorId indices) {
  const auto is_first_axis = [&](const char* attribute) {
    const std::vector<std::int64_t>* axis = node.attribute(attribute);
    return axis == nullptr || axis->front() == 0 ||
           axis->front() == -std::ssize(*shapes[node.inputs[0]].dims);
  };
  if (node.op == "com.microsoft:EmbedLayerNormalization")
    return input == 2 && has_integers_of(graph, shapes, node.input(0), indices);
  const bool is_lookup =
      (node.op == "Gather" && is_first_axis("axis")) ||
      (node.op == "com.microsoft:GatherBlockQuantized" && is_first_axis("gather_axis") &&
       shapes[node.inputs[input]].dims->front() == shapes[node.inputs[0]].dims->front());
  return is_lookup && input != 1 && has_integers_of(graph, shapes, node.input(1), indices);
}

absl::Status check_reader(const Graph& graph, const Shapes& shapes, const Profile& profile,
                          const StreamedWeight& weight, std::int64_t step) {
  if (step < weight.first_step || step > weight.last_step)
    return refused("is read at step ", step, ", outside its life");
  const Node& node = graph.nodes[profile.order[step]];
  bool outlives_the_step = profile.nodes[profile.order[step]].action != NodeAction::kRun;
  node.for_each_output([&](TensorId id) {
    outlives_the_step |= profile.tensors[id].placement == Placement::kConstant;
  });
  if (outlives_the_step) return refused("is viewed or folded at step ", step);
  bool needs_all = !node.subgraphs.empty();
  for (std::size_t i = 0; weight.is_gathered() && i < node.inputs.size(); ++i)
    needs_all |=
        node.inputs[i] == weight.tensor && !reads_only_rows(graph, shapes, node, i, weight.indices);
  if (weight.is_gathered() && needs_all)
    return refused("is read at step ", step, " beyond the rows that ",
                   quote(graph.tensors[weight.indices].name), " names");
  return absl::OkStatus();
}

}  // namespace

absl::Status check_streaming(const Graph& graph, const Shapes& shapes, const Liveness& liveness,
                             const Profile& profile) {
  const auto fault_of = [&](const StreamedWeight& weight, absl::string_view fault) {
    return refused("the streamed weight ", quote(graph.tensors[weight.tensor].name), " ", fault);
  };
  std::vector<const StreamedWeight*> by_tensor(graph.tensors.size());
  for (const StreamedWeight& weight : profile.streamed) {
    by_tensor[weight.tensor] = &weight;
    const NodeId producer = graph.producers[weight.tensor];
    if (graph.tensors[weight.tensor].is_graph_output ||
        (producer != kNoNode && !graph.nodes[producer].is_constant()))
      return fault_of(weight, "is an output, or is not stored in the model");
    const TensorSlot& slot = profile.tensors[weight.tensor];
    if (shapes[weight.tensor].bytes != slot.bytes ||
        !std::ranges::equal(*shapes[weight.tensor].dims, *slot.shape))
      return fault_of(weight, "has another size than planned");
  }
  for (std::int64_t step = 0; step < std::ssize(profile.order); ++step) {
    for (const TensorId read : liveness.reads[profile.order[step]]) {
      const absl::Status status = by_tensor[read] != nullptr
                                      ? check_reader(graph, shapes, profile, *by_tensor[read], step)
                                      : absl::OkStatus();
      if (!status.ok()) return fault_of(*by_tensor[read], status.message());
    }
  }
  std::vector<const StreamedWeight*> in_window;
  for (const StreamedWeight& weight : profile.streamed) {
    if (weight.is_gathered()) continue;
    std::erase_if(in_window, [&](const StreamedWeight* earlier) {
      return liveness.last_needed[earlier->tensor] < weight.fetch_step;
    });
    for (const StreamedWeight* earlier : in_window) {
      if (earlier->offset >= weight.offset + shapes[weight.tensor].bytes ||
          weight.offset >= earlier->offset + shapes[earlier->tensor].bytes)
        continue;
      return fault_of(weight, absl::StrCat("is fetched at step ", weight.fetch_step, " over ",
                                           quote(graph.tensors[earlier->tensor].name),
                                           ", which is needed until step ",
                                           liveness.last_needed[earlier->tensor]));
    }
    in_window.push_back(&weight);
  }
  return absl::OkStatus();
}

}  // namespace memplan::verify
