#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include <memplan/device_tensor.h>
#include <memplan/schema.h>

#include "planner/model/graph.h"

namespace memplan::running {

using Values = std::vector<DeviceTensor>;  // By TensorId, and on the host.

// How far two sound runs of the plan's model may be apart, relative to a tensor's largest element.
double tolerance_for(const DeviceResolvedMemSchema& schema);

// The same for a model and a rewriting of it.
double tolerance_of_rewriting(const Graph& graph, const DeviceResolvedMemSchema& schema);

// The largest difference on that scale. If it is over `tolerance`, an error that starts with
// `differs`.
absl::StatusOr<double> compare_values(const DeviceTensor& actual, const DeviceTensor& expected,
                                      double tolerance, const std::string& differs);

// False if every element is 0 or not finite.
bool is_informative(const DeviceTensor& value);

}  // namespace memplan::running
