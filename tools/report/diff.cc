#include <algorithm>
#include <map>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "schema/base/text.h"
#include "schema/plan/describe.h"
#include "tools/report/occupancy.h"
#include "tools/report/report.h"
#include "tools/report/stages.h"

namespace memplan::report {
namespace {

constexpr std::size_t kMostChangesShown = 10;

std::string signed_bytes(Bytes change) { return (change > 0 ? "+" : "") + format_bytes(change); }

std::string change_text(Bytes before, Bytes after) {
  if (before == after) return format_bytes(after) + ", unchanged";
  const std::string percent =
      before == 0 ? ""
                  : absl::StrFormat(", %+.1f%%", 100.0 * static_cast<double>(after - before) /
                                                     static_cast<double>(before));
  return absl::StrCat(format_bytes(before), " -> ", format_bytes(after), " (",
                      signed_bytes(after - before), percent, ")");
}

// Exporters renumber tensors freely, so what is the same but for its name cancels out too.
std::vector<std::pair<Bytes, std::string>> peak_changes(std::vector<Holder> before,
                                                        const std::vector<Holder>& after) {
  std::multimap<std::string, Holder> by_name;
  for (Holder& holder : before) by_name.emplace(holder.name, std::move(holder));
  std::vector<std::pair<Bytes, std::string>> changes;
  std::vector<const Holder*> unmatched;
  for (const Holder& holder : after) {
    const auto old = by_name.find(holder.name);
    if (old == by_name.end()) {
      unmatched.push_back(&holder);
      continue;
    }
    if (old->second.bytes != holder.bytes)
      changes.emplace_back(
          holder.bytes - old->second.bytes,
          absl::StrCat(printable(holder.name), "  ", old->second.detail, " -> ", holder.detail));
    by_name.erase(old);
  }
  std::multimap<std::pair<std::string, Bytes>, std::string> by_kind;
  for (const auto& [name, holder] : by_name)
    by_kind.emplace(std::pair(holder.detail, holder.bytes), name);
  for (const Holder* holder : unmatched) {
    if (const auto old = by_kind.find({holder->detail, holder->bytes}); old != by_kind.end()) {
      by_kind.erase(old);
    } else {
      changes.emplace_back(holder->bytes, absl::StrCat(printable(holder->name), "  ",
                                                       holder->detail, ", new at the peak"));
    }
  }
  for (const auto& [kind, name] : by_kind)
    changes.emplace_back(
        -kind.second, absl::StrCat(printable(name), "  ", kind.first, ", no longer at the peak"));
  std::ranges::stable_sort(changes, std::greater(),
                           [](const auto& change) { return std::abs(change.first); });
  return changes;
}

std::string peak_diff(const DeviceResolvedMemSchema& before, const Profile& old,
                      const DeviceResolvedMemSchema& after, const Profile& now) {
  std::string out;
  const auto changes =
      peak_changes(occupancy_of(before, old).at_peak, occupancy_of(after, now).at_peak);
  if (!changes.empty()) out += "  at the peak:\n";
  for (std::size_t i = 0; i < std::min(changes.size(), kMostChangesShown); ++i)
    absl::StrAppendFormat(&out, "  %13s  %s\n", signed_bytes(changes[i].first), changes[i].second);
  if (changes.size() > kMostChangesShown)
    absl::StrAppend(&out, "    and ", changes.size() - kMostChangesShown, " smaller changes\n");
  return out;
}

// Empty if its arena is as large as before.
std::string stage_diff(const std::string& label, const Stage& old, const Stage& now) {
  const std::optional<DeviceResolvedMemSchema> before = plan_to_show(old);
  const std::optional<DeviceResolvedMemSchema> after = plan_to_show(now);
  if (!before || !after) return absl::StrCat("  ", label, " has no size to compare at\n");
  const Profile& was = before->profiles.front();
  const Profile& is = after->profiles.front();
  if (was.arena_bytes == is.arena_bytes) return "";
  const bool follows_data = !old.data_dims.empty() || !now.data_dims.empty();
  return absl::StrCat(
      "  ", label, follows_data ? absl::StrCat(", with data dims at ", kExampleSize) : "", "  ",
      change_text(was.arena_bytes, is.arena_bytes), "\n", peak_diff(*before, was, *after, is));
}

const Stage& largest_stage(const Profile& profile) {
  return *std::ranges::max_element(profile.stages, {}, [](const Stage& stage) {
    const std::optional<DeviceResolvedMemSchema> shown = plan_to_show(stage);
    return shown ? shown->profiles.front().arena_bytes : 0;
  });
}

// Stages pair up by position. If their number has changed, the largest speak for all, since stages
// take turns in the same bytes.
std::string stages_diff(const DeviceResolvedMemSchema& before, const Profile& old,
                        const DeviceResolvedMemSchema& after, const Profile& now) {
  if (old.stages.empty() && now.stages.empty()) return "";
  std::string out;
  const std::int64_t was_unplanned = count_unplanned_tensors(before, old);
  const std::int64_t is_unplanned = count_unplanned_tensors(after, now);
  if (was_unplanned != is_unplanned)
    absl::StrAppend(&out, "  unplanned    ", was_unplanned, " -> ", is_unplanned, " tensors\n");
  if (old.stages.size() == now.stages.size()) {
    for (std::size_t i = 0; i < now.stages.size(); ++i)
      out += stage_diff(absl::StrCat("stage ", i), old.stages[i], now.stages[i]);
    return out;
  }
  absl::StrAppend(&out, "  stages       ", old.stages.size(), " -> ", now.stages.size(), "\n");
  if (old.stages.empty() || now.stages.empty()) return out;
  return out + stage_diff("largest stage", largest_stage(old), largest_stage(now));
}

std::string profile_diff(const DeviceResolvedMemSchema& before, const Profile& old,
                         const DeviceResolvedMemSchema& after, const Profile& now) {
  std::string out = absl::StrCat("profile", now.dims.empty() ? "" : " ",
                                 old.dims == now.dims ? "" : format_dims(old.dims) + " -> ",
                                 format_dims(now.dims), "\n");
  absl::StrAppend(&out, "  arena        ", change_text(old.arena_bytes, now.arena_bytes), "\n");
  absl::StrAppend(&out, "  lower bound  ",
                  change_text(old.lower_bound_bytes, now.lower_bound_bytes), "\n");
  if (old.folded_bytes != now.folded_bytes)
    absl::StrAppend(&out, "  folded       ", change_text(old.folded_bytes, now.folded_bytes), "\n");
  const auto dynamic = [](const Profile& profile) {
    return std::ranges::count(profile.tensors, Placement::kDynamic, &TensorSlot::placement);
  };
  if (dynamic(old) != dynamic(now))
    absl::StrAppend(&out, "  dynamic      ", dynamic(old), " -> ", dynamic(now), " tensors\n");
  return out + peak_diff(before, old, after, now) + stages_diff(before, old, after, now);
}

}  // namespace

std::string diff_text(const DeviceResolvedMemSchema& before, const DeviceResolvedMemSchema& after) {
  std::string out = absl::StrCat(
      "allocation ",
      change_text(largest_profile(before).arena_bytes, largest_profile(after).arena_bytes), "\n");
  if (before.fingerprint != after.fingerprint)
    absl::StrAppend(&out, "the graph changed: ", before.nodes.size(), " -> ", after.nodes.size(),
                    " nodes\n");
  if (const absl::Status covered = before.features.covers(after.features); !covered.ok()) {
    const absl::string_view message = covered.message();
    absl::StrAppend(&out, "newly asked of the engine", message.substr(message.find(':')), "\n");
  }
  // Profiles pair up by their dims, and what is left of them by position.
  const auto has_twin_in = [](const DeviceResolvedMemSchema& other, const Profile& profile) {
    return std::ranges::find(other.profiles, profile.dims, &Profile::dims);
  };
  std::vector<const Profile*> spare;
  for (const Profile& old : before.profiles) {
    if (has_twin_in(after, old) == after.profiles.end()) spare.insert(spare.begin(), &old);
  }
  for (const Profile& now : after.profiles) {
    if (const auto twin = has_twin_in(before, now); twin != before.profiles.end()) {
      out += profile_diff(before, *twin, after, now);
    } else if (spare.empty()) {
      absl::StrAppend(&out, "profile ", format_dims(now.dims),
                      " is new: ", format_bytes(now.arena_bytes), "\n", peak_text(after, now));
    } else {
      out += profile_diff(before, *spare.back(), after, now);
      spare.pop_back();
    }
  }
  for (const Profile* old : spare)
    absl::StrAppend(&out, "profile ", format_dims(old->dims), " is gone\n");
  return out;
}

}  // namespace memplan::report
