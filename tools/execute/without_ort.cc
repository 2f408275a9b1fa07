#include "schema/base/errors.h"
#include "tools/execute/run_plan.h"

namespace memplan::execute {

absl::StatusOr<std::vector<std::string>> run_plan(const std::string& /*model_path*/,
                                                  const DeviceResolvedMemSchema& /*schema*/,
                                                  const std::vector<std::string>& /*dims*/) {
  return refused("--run needs ONNX Runtime, whose headers were not found when memplan was built");
}

}  // namespace memplan::execute
