#include <algorithm>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "schema/base/text.h"
#include "schema/plan/describe.h"
#include "schema/plan/stages.h"
#include "tools/report/bill.h"
#include "tools/report/occupancy.h"
#include "tools/report/report.h"
#include "tools/report/stages.h"

namespace memplan::report {
namespace {

constexpr std::size_t kMostRows = 5;

double ratio(Bytes a, Bytes b) {
  return b == 0 ? 1 : static_cast<double>(a) / static_cast<double>(b);
}

void add_row(std::string& out, const char* label, const std::string& text) {
  absl::StrAppendFormat(&out, "  %-13s %s\n", label, text);
}

std::string tensor_counts(const DeviceResolvedMemSchema& schema, const Profile& profile) {
  std::vector<std::string> parts;
  for (const Placement placement :
       {Placement::kArena, Placement::kExternal, Placement::kConstant, Placement::kDynamic}) {
    std::int64_t count = 0;
    for (std::size_t id = 0; id < schema.tensors.size(); ++id) {
      if (schema.tensors[id].origin != TensorOrigin::kInitializer &&
          profile.tensors[id].placement == placement)
        ++count;
    }
    if (count > 0) parts.push_back(absl::StrCat(count, " ", name_of(placement)));
  }
  return absl::StrJoin(parts, ", ");
}

std::string dynamic_text(const DeviceResolvedMemSchema& schema, const Profile& profile) {
  const auto groups = dynamic_by_cause(profile);
  std::string out = groups.empty()           ? ""
                    : profile.stages.empty() ? "  dynamic, left to the fallback pool:\n"
                                             : "  dynamic, unless it runs in stages:\n";
  for (std::size_t i = 0; i < std::min(groups.size(), kMostRows); ++i) {
    const auto& [cause, tensors] = groups[i];
    absl::StrAppend(&out, "    ", quote(schema.tensors[tensors[0]].name),
                    tensors.size() > 1 ? absl::StrCat(" and ", tensors.size() - 1, " more") : "",
                    ": ", printable(cause), "\n");
  }
  if (groups.size() > kMostRows)
    absl::StrAppend(&out, "    and ", groups.size() - kMostRows,
                    " more causes; see `memplan inspect --json`\n");
  return out;
}

std::string proof_text(const Profile& profile) {
  if (profile.proved) return "proved at every valid size";
  if (!profile.formulas) return "sampled, not proved: the plan is of format 1";
  return "sampled, not proved: " + printable(profile.unproved_cause);
}

std::string state_text(const Profile& profile, const Bill& bill) {
  return absl::StrCat(format_bytes(bill.state_bytes), " for each conversation",
                      bill.state_bytes_per_token > 0
                          ? ", " + format_bytes(bill.state_bytes_per_token) + " per token"
                          : "",
                      "; ", profile.states.size(), " pair(s), ",
                      std::ranges::count_if(profile.states, &StatePair::is_in_place), " in place");
}

std::string bill_text(const DeviceResolvedMemSchema& schema, const Profile& profile) {
  const Bill bill = bill_of(schema, profile);
  const std::string unplanned = unplanned_text(schema, profile);
  std::string out;
  add_row(out, "weights", format_bytes(bill.weights.all));
  if (bill.weights.resident() < bill.weights.all)
    add_row(out, "streamed", streaming_text(bill.weights, profile.window_bytes));
  add_row(out, "the caller's", format_bytes(bill.external_bytes) + " of inputs and outputs");
  if (!profile.states.empty()) add_row(out, "state", state_text(profile, bill));
  add_row(out, "in all",
          format_bytes(profile.arena_bytes + profile.folded_bytes + bill.weights.resident() +
                       bill.external_bytes + bill.state_bytes) +
              (unplanned.empty() ? "" : ", and what is unplanned"));
  if (!unplanned.empty())
    add_row(
        out, "unplanned",
        unplanned + (profile.stages.empty()
                         ? ""
                         : absl::StrCat("; in stages, ", count_unplanned_tensors(schema, profile),
                                        " tensor(s)")));
  return out;
}

std::string profile_text(const DeviceResolvedMemSchema& schema, const Profile& profile) {
  std::string out =
      absl::StrCat("profile", profile.dims.empty() ? "" : " ", format_range(profile), "\n");
  add_row(out, "arena",
          absl::StrCat(format_bytes(profile.arena_bytes), " (", profile.arena_bytes, " bytes)"));
  add_row(out, "lower bound",
          format_bytes(profile.lower_bound_bytes) +
              (profile.optimal
                   ? "; the packing is proved optimal"
                   : absl::StrFormat(
                         "; not proved optimal, gap %.2f%%",
                         100 * (ratio(profile.arena_bytes, profile.lower_bound_bytes) - 1))));
  if (schema.features.has(Feature::kReorder))
    add_row(
        out, "order",
        profile.order_optimal ? "no order can do better" : "the best found; not proved optimal");
  add_row(out, "without reuse",
          absl::StrFormat("%s (%.1fx)", format_bytes(profile.no_reuse_bytes),
                          ratio(profile.no_reuse_bytes, profile.arena_bytes)));
  if (schema.features.has(Feature::kFold))
    add_row(out, "folded",
            format_bytes(profile.folded_bytes) + " more, kept by the engine with the weights");
  const bool is_ranged =
      std::ranges::any_of(profile.dims, [](const DimRange& dim) { return dim.min < dim.max; });
  if (is_ranged || !profile.unproved_cause.empty()) add_row(out, "sizes", proof_text(profile));
  out += bill_text(schema, profile);
  add_row(out, "tensors", tensor_counts(schema, profile));
  return out + peak_text(schema, profile) + dynamic_text(schema, profile) + stages_text(profile);
}

}  // namespace

std::string unplanned_text(const DeviceResolvedMemSchema& schema, const Profile& profile) {
  std::vector<std::string> parts;
  if (const std::int64_t count = bill_of(schema, profile).dynamic_tensors; count > 0)
    parts.push_back(absl::StrCat(count, " dynamic tensor(s)"));
  if (schema.inner_nodes > 0)
    parts.push_back(absl::StrCat("the outputs of ", schema.inner_nodes,
                                 " node(s) inside subgraphs and functions"));
  return absl::StrJoin(parts, " and ");
}

std::string peak_text(const DeviceResolvedMemSchema& schema, const Profile& profile) {
  const Occupancy occupancy = occupancy_of(schema, profile);
  if (occupancy.at_peak.empty()) return "";
  std::string out = absl::StrCat("  live at the peak, step ", occupancy.peak_step);
  if (!profile.order.empty())
    absl::StrAppend(&out, ", ",
                    describe_node(profile.order[occupancy.peak_step],
                                  schema.nodes[profile.order[occupancy.peak_step]]));
  out += ":\n";
  for (std::size_t i = 0; i < std::min(occupancy.at_peak.size(), kMostRows); ++i) {
    const Holder& holder = occupancy.at_peak[i];
    absl::StrAppendFormat(&out, "  %12s  %s  %s\n", format_bytes(holder.bytes),
                          printable(holder.name), holder.detail);
  }
  if (occupancy.at_peak.size() > kMostRows)
    absl::StrAppend(&out, "    and ", occupancy.at_peak.size() - kMostRows, " smaller\n");
  return out;
}

std::string summary_text(const DeviceResolvedMemSchema& schema) {
  const auto append_name = [](std::string* out, const auto& entry) {
    absl::StrAppend(out, name_of(entry.first));
  };
  std::string out = absl::StrCat(schema.nodes.size(), " nodes, fingerprint ",
                                 format_fingerprint(schema.fingerprint), ", alignment ",
                                 schema.alignment, ", features: ",
                                 schema.features.entries().empty()
                                     ? "none"
                                     : absl::StrJoin(schema.features.entries(), ",", append_name),
                                 "\n");
  for (const Profile& profile : schema.profiles) out += profile_text(schema, profile);
  if (schema.profiles.size() > 1)
    absl::StrAppend(&out, "the profiles share one allocation of ",
                    format_bytes(largest_profile(schema).arena_bytes), "\n");
  return out;
}

std::string summary_text(const PlanResult& result) {
  std::string out = summary_text(result.schema);
  if (result.nodes_with_subgraphs > 0 && !has_stages(result.schema)) {
    absl::StrAppend(&out, "tensors inside the subgraphs of ", result.nodes_with_subgraphs,
                    " node(s) are left to the dynamic pools\n");
  }
  if (result.lowest_memory > 0 && result.lowest_memory < arena_and_weights(result.schema))
    absl::StrAppend(&out, "--memory can go down to ", limit_text(result.lowest_memory), "\n");
  const Profile& largest = largest_profile(result.schema);
  const Bytes peak = largest.lower_bound_bytes - largest.window_bytes;
  if (!result.estimates.empty()) out += "with --allow, the peak would be about:\n";
  for (const FeatureEstimate& estimate : result.estimates) {
    absl::StrAppendFormat(
        &out, "  %-19s %11s  %s%s\n", estimate.features, format_bytes(estimate.peak_bytes),
        estimate.peak_bytes < peak
            ? absl::StrFormat("saves %.1f%%", 100 * (1 - ratio(estimate.peak_bytes, peak)))
            : "saves nothing",
        estimate.folded_bytes > 0
            ? ", and moves " + format_bytes(estimate.folded_bytes) + " to the weights"
            : "");
  }
  return out;
}

}  // namespace memplan::report
