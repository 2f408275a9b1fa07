#include <algorithm>
#include <array>
#include <map>

#include <nlohmann/json.hpp>

#include "schema/plan/describe.h"
#include "schema/plan/profile_resolver.h"
#include "schema/plan/stages.h"
#include "tools/report/bill.h"
#include "tools/report/report.h"

namespace memplan::report {
namespace {

using Json = nlohmann::ordered_json;

Json name_or_null(const DeviceResolvedMemSchema& schema, TensorId id) {
  return id == kNoTensor ? Json() : Json(schema.tensors[id].name);
}

Json names_of(const DeviceResolvedMemSchema& schema, const std::vector<TensorId>& ids) {
  Json names = Json::array();
  for (const TensorId id : ids) names.push_back(name_or_null(schema, id));
  return names;
}

Json tensor_json(const DeviceResolvedMemSchema& schema, const TensorInfo& tensor,
                 const TensorSlot& slot) {
  constexpr std::array kSharings = {"none", "view", "in_place"};
  const bool has_offset = slot.placement == Placement::kArena || slot.sharing == Sharing::kView;
  Json json = Json::object();
  json["name"] = tensor.name;
  json["dtype"] = static_cast<int>(slot.dtype);
  json["shape"] = slot.shape ? Json(*slot.shape) : Json();
  json["bytes"] = slot.bytes;
  json["placement"] = name_of(slot.placement);
  json["offset"] = has_offset ? Json(slot.offset) : Json();
  json["alias_of"] = name_or_null(schema, slot.alias_of);
  json["sharing"] = kSharings[static_cast<std::size_t>(slot.sharing)];
  json["first_step"] = slot.first_step;
  json["last_step"] = slot.last_step;
  json["cause"] = slot.cause.empty() ? Json() : Json(slot.cause);
  return json;
}

Json dims_json(const std::vector<DimRange>& dims) {
  Json json = Json::array();
  for (const DimRange& dim : dims) {
    json.push_back({{"name", dim.name},
                    {"min", dim.min},
                    {"max", dim.max},
                    {"expression", dim.expression.empty() ? Json() : Json(dim.expression)}});
  }
  return json;
}

// The contents of shape arithmetic, by tensor name, for a profile of one size.
Json values_json(const DeviceResolvedMemSchema& schema, const Profile& profile) {
  std::map<std::string, std::vector<std::int64_t>> known;
  const auto is_exact = [](const DimRange& dim) { return dim.min == dim.max; };
  if (!profile.formulas || !std::ranges::all_of(profile.dims, is_exact)) return Json::object();
  const ProfileResolver resolver(schema, profile);
  const absl::StatusOr<ResolvedSizes> sizes = resolver.resolve({});
  for (TensorId id = 0; sizes.ok() && id < std::ssize(schema.tensors); ++id) {
    if (auto values = resolver.values_of(*sizes, id))
      known[schema.tensors[id].name] = *std::move(values);
  }
  return known;
}

Json graph_json(const DeviceResolvedMemSchema& schema) {
  Json nodes = Json::array();
  for (const NodeInfo& node : schema.nodes) {
    nodes.push_back({{"name", node.name},
                     {"op", node.op},
                     {"inputs", names_of(schema, node.inputs)},
                     {"outputs", names_of(schema, node.outputs)},
                     {"captures", names_of(schema, node.captures)}});
  }
  return nodes;
}

Json blocks_json(const Profile& profile) {
  const auto names = [&](const std::vector<ValueId>& ids) {
    Json list = Json::array();
    for (const ValueId id : ids)
      list.push_back(id == kNoValue ? Json() : Json(profile.values[id].name));
    return list;
  };
  Json blocks = Json::array();
  for (const Block& block : profile.blocks) {
    Json instructions = Json::array();
    for (const Instruction& instruction : block.instructions) {
      instructions.push_back({{"kind", name_of(instruction.kind)},
                              {"inputs", names(instruction.inputs)},
                              {"outputs", names(instruction.outputs)},
                              {"stage", instruction.stage < 0 ? Json() : Json(instruction.stage)},
                              {"blocks", instruction.blocks},
                              {"released", names(instruction.released)}});
    }
    blocks.push_back({{"inputs", names(block.inputs)},
                      {"outputs", names(block.outputs)},
                      {"instructions", std::move(instructions)}});
  }
  return blocks;
}

Json streamed_json(const DeviceResolvedMemSchema& schema, const Profile& profile) {
  Json list = Json::array();
  for (const StreamedWeight& weight : profile.streamed) {
    const bool has_place = !weight.is_gathered();
    list.push_back({{"name", schema.tensors[weight.tensor].name},
                    {"bytes", profile.tensors[weight.tensor].bytes},
                    {"offset", has_place ? Json(profile.window_offset() + weight.offset) : Json()},
                    {"fetch_step", weight.fetch_step},
                    {"first_step", weight.first_step},
                    {"last_step", weight.last_step},
                    {"indices", has_place ? Json() : Json(schema.tensors[weight.indices].name)}});
  }
  return list;
}

Json profile_json(const DeviceResolvedMemSchema& schema, const Profile& profile) {
  constexpr std::array kActions = {"run", "skip", "folded"};
  const Bill bill = bill_of(schema, profile);
  Json tensors = Json::array();
  Json nodes = Json::array();
  for (std::size_t id = 0; id < schema.tensors.size(); ++id) {
    if (schema.tensors[id].origin != TensorOrigin::kInitializer)
      tensors.push_back(tensor_json(schema, schema.tensors[id], profile.tensors[id]));
  }
  for (const NodeSlot& node : profile.nodes) {
    nodes.push_back({{"action", kActions[static_cast<std::size_t>(node.action)]},
                     {"inputs_in_place", node.inputs_in_place},
                     {"workspace_offset", node.workspace_offset},
                     {"workspace_bytes", node.workspace_bytes}});
  }
  Json states = Json::array();
  for (const StatePair& pair : profile.states) {
    states.push_back({{"input", schema.tensors[pair.input].name},
                      {"output", schema.tensors[pair.output].name},
                      {"in_place", pair.is_in_place}});
  }
  Json stages = Json::array();
  for (const Stage& stage : profile.stages) {
    stages.push_back({{"place", stage.place},
                      {"data_dims", stage.data_dims},
                      {"nodes", graph_json(stage.plan)},
                      {"profile", profile_json(stage.plan, stage.plan.profiles.front())}});
  }
  return {
      {"dims", dims_json(profile.dims)},
      {"limits", profile.limits},
      {"proved", profile.proved},
      {"unproved_cause", profile.unproved_cause.empty() ? Json() : Json(profile.unproved_cause)},
      {"arena_bytes", profile.arena_bytes},
      {"lower_bound_bytes", profile.lower_bound_bytes},
      {"no_reuse_bytes", profile.no_reuse_bytes},
      {"folded_bytes", profile.folded_bytes},
      {"weight_bytes", bill.weights.all},
      {"resident_weight_bytes", bill.weights.resident()},
      {"window_bytes", profile.window_bytes},
      {"streamed", streamed_json(schema, profile)},
      {"external_bytes", bill.external_bytes},
      {"state_bytes", bill.state_bytes},
      {"state_bytes_per_token", bill.state_bytes_per_token},
      {"states", std::move(states)},
      {"dynamic_tensors", bill.dynamic_tensors},
      {"unplanned_tensors", count_unplanned_tensors(schema, profile)},
      {"optimal", profile.optimal},
      {"order_optimal", profile.order_optimal},
      {"order", profile.order},
      {"tensors", std::move(tensors)},
      {"nodes", std::move(nodes)},
      {"values", values_json(schema, profile)},
      {"stages", std::move(stages)},
      {"blocks", blocks_json(profile)}};
}

}  // namespace

std::string plan_json(const PlanResult& result, std::optional<Bytes> budget,
                      std::optional<Bytes> memory) {
  const DeviceResolvedMemSchema& schema = result.schema;
  Json json = {
      {"format_version", kFormatVersion}, {"fingerprint", format_fingerprint(schema.fingerprint)},
      {"alignment", schema.alignment},    {"arena_bytes", largest_profile(schema).arena_bytes},
      {"features", Json::array()},        {"feature_operators", Json::object()},
      {"warnings", result.warnings},      {"estimates", Json::array()},
      {"nodes", graph_json(schema)},      {"profiles", Json::array()}};
  json["inner_nodes"] = schema.inner_nodes;
  if (budget) {
    json["budget_bytes"] = *budget;
    json["would_fit"] = dims_json(result.would_fit);
  }
  if (memory) {
    json["memory_bytes"] = *memory;
    json["total_bytes"] = arena_and_weights(schema);
    json["lowest_memory_bytes"] = result.lowest_memory;
  }
  for (const auto& [feature, operators] : schema.features.entries()) {
    json["features"].push_back(name_of(feature));
    json["feature_operators"][name_of(feature)] = operators;
  }
  for (const FeatureEstimate& estimate : result.estimates) {
    json["estimates"].push_back({{"features", estimate.features},
                                 {"peak_bytes", estimate.peak_bytes},
                                 {"folded_bytes", estimate.folded_bytes}});
  }
  for (const Profile& profile : schema.profiles)
    json["profiles"].push_back(profile_json(schema, profile));
  return json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

}  // namespace memplan::report
