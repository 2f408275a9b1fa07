#pragma once

#include "planner/assign/weight_schedule.h"

namespace memplan {

// A profile that an engine runs from its first step to its last, such as a stage's.
struct ScheduledGraph {
  const DeviceResolvedMemSchema* schema = nullptr;
  Profile* profile = nullptr;
  bool is_repeated = false;                     // By a Loop or a Scan.
  std::vector<StreamedWeight> streamable = {};  // By their first steps, and so far without places.

  const std::string& name_of(const StreamedWeight& weight) const {
    return schema->tensors[weight.tensor].name;
  }
};

// They borrow the plan. A weight that several have is streamable alike in all, or in none.
std::vector<ScheduledGraph> find_streamable(DeviceResolvedMemSchema& plan,
                                            const StreamingRules& rules);

}  // namespace memplan
