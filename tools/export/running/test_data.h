#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "planner/model/model.h"
#include "tools/export/running/compare.h"

namespace memplan::running {

// A request, and the outputs that are expected of it. Both are by TensorId.
struct TestData {
  std::string folder;
  Values inputs;
  Values outputs;
};

// Reads input_N.pb and output_N.pb from the folder, or from each test_data_set_N in it. A tensor
// goes by its name, or without one by its number.
absl::StatusOr<std::vector<TestData>> read_test_data(const std::string& folder, const Model& model);

// The largest error, or nothing if no output is expected.
absl::StatusOr<std::optional<double>> compare_with(const TestData& data, const Values& outputs,
                                                   const DeviceResolvedMemSchema& schema);

}  // namespace memplan::running
