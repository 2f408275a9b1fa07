#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include <memplan/schema.h>

namespace memplan {
struct Model;
}

namespace memplan::running {

struct ModelWithPlan {
  const Model& model;
  const DeviceResolvedMemSchema& plan;
};

// Runs both as `verify --run` does, at each profile's corners, and compares their outputs. Returns
// a line about each run.
absl::StatusOr<std::vector<std::string>> compare_models(const ModelWithPlan& original,
                                                        const ModelWithPlan& rewritten);

}  // namespace memplan::running
