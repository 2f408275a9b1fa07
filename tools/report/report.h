#pragma once

#include <string>

#include <memplan/planner.h>

#include "schema/plan/choose_profile.h"

// A plan for people and for scripts. Names from the model stay text in every form.
namespace memplan::report {

std::string summary_text(const DeviceResolvedMemSchema& schema);
// With what only the planner knows: subgraphs, and what features would save.
std::string summary_text(const PlanResult& result);
// The largest tensors live at the peak, a line each.
std::string peak_text(const DeviceResolvedMemSchema& schema, const Profile& profile);

// "3 dynamic tensors and ...", or nothing if everything is planned.
std::string unplanned_text(const DeviceResolvedMemSchema& schema, const Profile& profile);

std::string diff_text(const DeviceResolvedMemSchema& before, const DeviceResolvedMemSchema& after);

std::string plan_json(const PlanResult& result, std::optional<Bytes> budget = std::nullopt,
                      std::optional<Bytes> memory = std::nullopt);

// `title` heads the picture.
std::string svg_picture(const DeviceResolvedMemSchema& schema, const Profile& profile,
                        const std::string& title);
std::string html_page(const DeviceResolvedMemSchema& schema, const std::string& title);

}  // namespace memplan::report
