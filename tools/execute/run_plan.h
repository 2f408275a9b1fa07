#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include <memplan/schema.h>

namespace memplan::execute {

// Executes a model node by node with ONNX Runtime's CPU kernels, out of a host arena laid out by
// the plan. Every tensor must equal, bit for bit, that of a run with private buffers, and the
// outputs must be close to a whole-model run.
//
// Runs each profile's top and bottom corners, or only `dims` ("batch=2") if given, and returns a
// line about each run.
absl::StatusOr<std::vector<std::string>> run_plan(const std::string& model_path,
                                                  const DeviceResolvedMemSchema& schema,
                                                  const std::vector<std::string>& dims = {});

}  // namespace memplan::execute
