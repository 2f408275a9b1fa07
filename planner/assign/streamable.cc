#include "planner/assign/streamable.h"

#include <map>
#include <set>

#include <absl/strings/match.h>

#include "schema/onnx/lookups.h"
#include "schema/plan/streaming.h"

namespace memplan {
namespace {

class WeightUses {
 public:
  WeightUses(const DeviceResolvedMemSchema& schema, const Profile& profile,
             const StreamingRules& rules)
      : schema_(schema), profile_(profile), uses_(schema.tensors.size()) {
    for (std::int64_t step = 0; step < std::ssize(profile.order); ++step) {
      const NodeId id = profile.order[step];
      const NodeInfo& node = schema.nodes[id];
      bool keeps = profile.nodes[id].action != NodeAction::kRun || rules.keeps_weights(node.op);
      for (const TensorId output : node.outputs) {
        if (output == kNoTensor) continue;
        uses_[output].producer = &node;
        keeps |= profile.tensors[output].placement == Placement::kConstant;
      }
      for (const TensorId input : node.inputs) {
        if (input == kNoTensor) continue;
        uses_[input].steps.push_back(step);
        uses_[input].must_stay |= keeps;
      }
      for (const TensorId captured : node.captures) uses_[captured].must_stay = true;
    }
  }

  bool is_weight(TensorId id) const {
    return schema_.tensors[id].origin == TensorOrigin::kInitializer ||
           (uses_[id].producer != nullptr && uses_[id].producer->is_constant());
  }

  std::optional<StreamedWeight> streamable(TensorId id) const {
    if (!may_leave(id)) return std::nullopt;
    const std::vector<std::int64_t>& steps = uses_[id].steps;
    return StreamedWeight{id, 0, 0, steps.front(), steps.back(), indices_of(id)};
  }

 private:
  struct Use {
    const NodeInfo* producer = nullptr;
    std::vector<std::int64_t> steps;
    bool must_stay = false;
  };

  bool may_leave(TensorId id) const {
    const TensorSlot& slot = profile_.tensors[id];
    return is_weight(id) && !uses_[id].must_stay && !uses_[id].steps.empty() &&
           !schema_.tensors[id].is_graph_output && slot.bytes > kLargestSmallConstant &&
           slot.shape && bit_width(slot.dtype) > 0;
  }

  // A plan has no attributes. But along any other axis, the output would start as the table does.
  bool is_along_first_axis(const NodeInfo& node) const {
    const auto& table = profile_.tensors[node.inputs[0]].shape;
    const auto& indices = profile_.tensors[node.inputs[1]].shape;
    const auto& output = profile_.tensors[node.outputs[0]].shape;
    return indices && output && !output->empty() && output->front() != table->front() &&
           output->size() + 1 == indices->size() + table->size() && output->front() != kUnknownDim;
  }

  // The graph input that has the same integers in the same order, but for one cast.
  TensorId input_behind(TensorId id) const {
    for (int casts = 0;; id = uses_[id].producer->inputs[0]) {
      const DatumType dtype = profile_.tensors[id].dtype;
      if (dtype != DatumType::kInt64 && dtype != DatumType::kInt32) return kNoTensor;
      if (schema_.tensors[id].origin == TensorOrigin::kGraphInput) return id;
      const NodeInfo* producer = uses_[id].producer;
      if (producer == nullptr || (only_casts(*producer) ? ++casts > 1 : !only_reshapes(*producer)))
        return kNoTensor;
    }
  }

  TensorId indices_of(TensorId id) const {
    const NodeInfo& node = schema_.nodes[profile_.order[uses_[id].steps.front()]];
    const std::optional<Lookup> lookup = lookup_of(node);
    const auto is_only_looked_up = [&](TensorId table) {
      const TensorSlot& slot = profile_.tensors[table];
      return may_leave(table) && uses_[table].steps.size() == 1 &&
             slot.shape->front() == profile_.tensors[id].shape->front() &&
             (bit_width(slot.dtype) >= 8 || slot.shape->back() * bit_width(slot.dtype) % 8 == 0) &&
             slot.bytes % slot.shape->front() == 0;
    };
    const bool is_table = lookup && std::ranges::count(lookup->tables, id) > 0 &&
                          std::ranges::all_of(lookup->tables, is_only_looked_up) &&
                          (!lookup->has_an_axis || is_along_first_axis(node));
    return is_table ? input_behind(node.inputs[lookup->indices]) : kNoTensor;
  }

  const DeviceResolvedMemSchema& schema_;
  const Profile& profile_;
  std::vector<Use> uses_;  // By TensorId.
};

}  // namespace

std::vector<ScheduledGraph> find_streamable(DeviceResolvedMemSchema& plan,
                                            const StreamingRules& rules) {
  std::vector<ScheduledGraph> graphs;
  for (Profile& profile : plan.profiles) {
    if (profile.stages.empty() || !rules.is_run_in_stages) {
      graphs.push_back({&plan, &profile});
      continue;
    }
    for (Stage& stage : profile.stages)
      graphs.push_back(
          {&stage.plan, &stage.plan.profiles.front(), absl::StrContains(stage.place, "/body/")});
  }
  std::set<std::string> staying;
  std::set<std::string> read_whole;
  for (ScheduledGraph& graph : graphs) {
    const WeightUses uses(*graph.schema, *graph.profile, rules);
    for (TensorId id = 0; id < std::ssize(graph.schema->tensors); ++id) {
      const std::optional<StreamedWeight> weight = uses.streamable(id);
      if (weight) graph.streamable.push_back(*weight);
      if (uses.is_weight(id) && !(weight && weight->is_gathered()))
        (weight ? read_whole : staying).insert(graph.schema->tensors[id].name);
    }
  }
  for (ScheduledGraph& graph : graphs) {
    // A node's tables are gathered from together, or not at all.
    std::set<std::int64_t> steps_without_rows;
    for (const StreamedWeight& weight : graph.streamable) {
      if (staying.contains(graph.name_of(weight)) || read_whole.contains(graph.name_of(weight)))
        steps_without_rows.insert(weight.is_gathered() ? weight.first_step : -1);
    }
    std::erase_if(graph.streamable, [&](const StreamedWeight& weight) {
      return staying.contains(graph.name_of(weight));
    });
    for (StreamedWeight& weight : graph.streamable) {
      if (steps_without_rows.contains(weight.first_step)) weight.indices = kNoTensor;
    }
    std::ranges::stable_sort(graph.streamable, {}, &StreamedWeight::first_step);
  }
  return graphs;
}

}  // namespace memplan
