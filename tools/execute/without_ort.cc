#include "schema/base/errors.h"
#include "tools/execute/run_plan.h"

namespace memplan::execute {

absl::StatusOr<std::vector<std::string>> run_plan(const std::string& /*model_path*/,
                                                  const DeviceResolvedMemSchema& /*schema*/,
                                                  const Requests& /*requests*/) {
  return refused(
      "running a model needs ONNX Runtime, whose headers were not found when memplan was built");
}

absl::StatusOr<std::vector<std::string>> run_session(const std::string& model_path,
                                                     const DeviceResolvedMemSchema& schema,
                                                     const Requests& requests, int /*threads*/) {
  return run_plan(model_path, schema, requests);
}

}  // namespace memplan::execute
