#pragma once

#include <map>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include <memplan/schema.h>

namespace memplan::execute {

// What to run on. With neither, each profile's corners, on seeded inputs.
struct Requests {
  std::vector<std::string> dims;  // "batch=2"
  std::string data_folder;        // See test_data.h.
};

// Which kernels to run.
struct Kernels {
  std::string device = "cpu";
  std::vector<std::string> custom_op_libraries;
  std::map<std::string, std::string> cuda_options;
};

// Runs the executor of Session under watch. Every tensor must equal, bit for bit, that of a run
// with private buffers, and the outputs must be close to a run without a plan. A plan with state
// also runs a short conversation. Returns a line about each run.
absl::StatusOr<std::vector<std::string>> run_plan(const std::string& model_path,
                                                  const DeviceResolvedMemSchema& schema,
                                                  const Requests& requests = {},
                                                  const Kernels& kernels = {});

// Runs a Session as a server would, and returns lines about the outputs, memory and time.
absl::StatusOr<std::vector<std::string>> run_session(const std::string& model_path,
                                                     const DeviceResolvedMemSchema& schema,
                                                     const Requests& requests,
                                                     const Kernels& kernels, int threads);

}  // namespace memplan::execute
