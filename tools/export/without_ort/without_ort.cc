#include <memplan/export.h>

#include "schema/base/errors.h"
#include "tools/export/cache_jobs.h"
#include "tools/export/compare_models.h"

namespace memplan {
namespace {

absl::Status unavailable() {
  return refused(
      "running a model needs ONNX Runtime, whose headers were not found when memplan was built");
}

}  // namespace

absl::StatusOr<std::vector<std::string>> verify_by_running(
    const std::string& /*model_path*/, const DeviceResolvedMemSchema& /*schema*/,
    const RunRequests& /*requests*/, const RunKernels& /*kernels*/) {
  return unavailable();
}

absl::StatusOr<std::vector<std::string>> run_session(const std::string& /*model_path*/,
                                                     const DeviceResolvedMemSchema& /*schema*/,
                                                     const RunRequests& /*requests*/,
                                                     const RunKernels& /*kernels*/,
                                                     int /*threads*/) {
  return unavailable();
}

absl::StatusOr<std::vector<std::vector<RecordedInput>>> sizes_to_record(
    const std::string& /*model_path*/, const RecordOptions& /*options*/) {
  return unavailable();
}

absl::StatusOr<std::vector<std::string>> running::compare_models(
    const running::ModelWithPlan& /*original*/, const running::ModelWithPlan& /*rewritten*/) {
  return unavailable();
}

absl::StatusOr<std::vector<std::string>> run_compiled(const std::string& /*folder*/,
                                                      const RunRequests& /*requests*/,
                                                      const RunKernels& /*kernels*/,
                                                      int /*threads*/) {
  return unavailable();
}

absl::StatusOr<CompileResult> compile_model(const std::string& /*model_path*/,
                                            const std::string& /*folder*/,
                                            const CompileOptions& /*options*/) {
  return unavailable();
}

absl::Status work_on_job(DescribeMiss /*describe_miss*/) { return unavailable(); }

absl::Status add_to_cache(const std::string& /*model_path*/, const CompileOptions& /*options*/) {
  return unavailable();
}

CacheEntryDescription describe_cache_entry(const std::string& /*folder*/) { return {}; }

absl::StatusOr<RecordResult> record_model(const std::string& /*model_path*/,
                                          const std::string& /*output_path*/,
                                          const RecordOptions& /*options*/) {
  return unavailable();
}

}  // namespace memplan
