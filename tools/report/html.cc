#include <nlohmann/json.hpp>

#include "report_assets.h"
#include "schema/plan/describe.h"
#include "tools/report/markup.h"
#include "tools/report/occupancy.h"
#include "tools/report/report.h"
#include "tools/report/stages.h"

namespace memplan::report {
namespace {

nlohmann::json region_json(const DeviceResolvedMemSchema& schema, const Profile& profile,
                           const Region& region) {
  nlohmann::json members = nlohmann::json::array();
  for (const TensorId id : region.tensors) {
    const TensorSlot& slot = profile.tensors[id];
    const bool is_weight = slot.placement == Placement::kConstant;
    const std::string relation =
        is_weight ? "a streamed weight"
        : slot.sharing == Sharing::kNone
            ? ""
            : (slot.sharing == Sharing::kView ? "view of " : "in place over ") +
                  printable(schema.tensors[slot.alias_of].name);
    members.push_back({{"name", printable(schema.tensors[id].name)},
                       {"type", describe_type(slot)},
                       {"offset", is_weight ? region.offset : slot.offset},
                       {"bytes", slot.bytes},
                       {"first", is_weight ? region.first_step : slot.first_step},
                       {"last", slot.last_step},
                       {"relation", relation}});
  }
  return {{"offset", region.offset},
          {"bytes", region.bytes},
          {"first", region.first_step},
          {"last", region.last_step},
          {"members", std::move(members)}};
}

nlohmann::json drawn_profile_json(const DeviceResolvedMemSchema& schema, const Profile& profile) {
  const Occupancy occupancy = occupancy_of(schema, profile);
  nlohmann::json regions = nlohmann::json::array();
  nlohmann::json steps = nlohmann::json::array();
  nlohmann::json peak = nlohmann::json::array();
  nlohmann::json dynamic = nlohmann::json::array();
  for (const Region& region : occupancy.regions)
    regions.push_back(region_json(schema, profile, region));
  for (const NodeId node : profile.order) steps.push_back(describe_node(node, schema.nodes[node]));
  for (const Holder& holder : occupancy.at_peak)
    peak.push_back(
        {{"name", printable(holder.name)}, {"detail", holder.detail}, {"region", holder.region}});
  for (const auto& [cause, tensors] : dynamic_by_cause(profile)) {
    nlohmann::json names = nlohmann::json::array();
    for (const TensorId id : tensors) names.push_back(printable(schema.tensors[id].name));
    dynamic.push_back({{"cause", printable(cause)}, {"names", std::move(names)}});
  }
  return {{"dims", format_dims(profile.dims)},
          {"arena", profile.arena_bytes},
          {"bound", profile.lower_bound_bytes},
          {"noReuse", profile.no_reuse_bytes},
          {"folded", profile.folded_bytes},
          {"optimal", profile.optimal},
          {"live", occupancy.live_bytes},
          {"peakStep", occupancy.peak_step},
          {"regions", std::move(regions)},
          {"steps", std::move(steps)},
          {"peak", std::move(peak)},
          {"dynamic", std::move(dynamic)},
          {"stages", stages_text(profile)}};
}

}  // namespace

std::string html_page(const DeviceResolvedMemSchema& schema, const std::string& title) {
  nlohmann::json data = {{"features", nlohmann::json::array()},
                         {"profiles", nlohmann::json::array()},
                         {"largest", &largest_profile(schema) - schema.profiles.data()}};
  for (const auto& entry : schema.features.entries())
    data["features"].push_back(name_of(entry.first));
  for (const Profile& profile : schema.profiles)
    data["profiles"].push_back(drawn_profile_json(schema, profile));
  for (const Profile& profile : schema.profiles) {
    for (std::size_t index = 0; index < profile.stages.size(); ++index) {
      const std::optional<DeviceResolvedMemSchema> own = plan_to_show(profile.stages[index]);
      if (!own) continue;
      nlohmann::json drawn = drawn_profile_json(*own, own->profiles.front());
      drawn["dims"] = absl::StrCat("stage ", index, ": ", format_dims(own->profiles.front().dims));
      drawn["stages"] = stages_text(profile);
      data["profiles"].push_back(std::move(drawn));
    }
  }
  // Without a "<", no name can end the script element.
  const std::string text = absl::StrReplaceAll(data.dump(), {{"<", "\\u003c"}});
  return absl::StrReplaceAll(kPageHtml, {{"{{title}}", escape_markup(title)},
                                         {"/*style*/", kPageCss},
                                         {"{{data}}", text},
                                         {"/*script*/", kPageJs}});
}

}  // namespace memplan::report
