#include "schema/base/errors.h"
#include "tools/export/compare_models.h"
#include "tools/export/record.h"
#include "tools/export/run_plan.h"

namespace memplan::execute {
namespace {

absl::Status unavailable() {
  return refused(
      "running a model needs ONNX Runtime, whose headers were not found when memplan was built");
}

}  // namespace

absl::StatusOr<std::vector<std::string>> run_plan(const std::string& /*model_path*/,
                                                  const DeviceResolvedMemSchema& /*schema*/,
                                                  const Requests& /*requests*/,
                                                  const Kernels& /*kernels*/) {
  return unavailable();
}

absl::StatusOr<std::vector<std::string>> run_session(const std::string& /*model_path*/,
                                                     const DeviceResolvedMemSchema& /*schema*/,
                                                     const Requests& /*requests*/,
                                                     const Kernels& /*kernels*/, int /*threads*/) {
  return unavailable();
}

absl::StatusOr<std::vector<std::vector<RecordedInput>>> sizes_to_record(
    const std::string& /*model_path*/, const RecordOptions& /*options*/) {
  return unavailable();
}

absl::StatusOr<std::vector<std::string>> compare_models(const PlannedModel& /*original*/,
                                                        const PlannedModel& /*rewritten*/) {
  return unavailable();
}

absl::StatusOr<Recorded> record(const std::string& /*model_path*/,
                                const RecordOptions& /*options*/) {
  return unavailable();
}

}  // namespace memplan::execute
