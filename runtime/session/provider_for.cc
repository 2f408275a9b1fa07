#include "runtime/session/provider_for.h"

#include "runtime/session/usable_cores.h"
#include "schema/base/errors.h"

namespace memplan::session {

absl::StatusOr<const OrtLibrary*> library_for(const SessionOptions& options) {
  return options.onnxruntime_api != nullptr ? OrtLibrary::of(options.onnxruntime_api)
                                            : OrtLibrary::open(options.onnxruntime);
}

Device device_for(const SessionOptions& options) {
  return options.arenas ? options.arenas->device() : options.device.value_or(Device::host());
}

OwnThreads threads_of(const SessionOptions& options) {
  if (device_for(options).is_cuda()) return OwnThreads::kNeeded;
  if (options.threads == 1) return OwnThreads::kNone;
  return options.runs_after_fork ? OwnThreads::kOnlyHelping : OwnThreads::kNeeded;
}

absl::StatusOr<Provider> provider_for(const SessionOptions& options) {
  const Device device = device_for(options);
  if (options.threads < 0) return invalid("a session cannot have ", options.threads, " threads");
  if (!device.is_cuda() && (options.cuda_graphs || !options.cuda_options.empty()))
    return invalid("CUDA graphs and CUDA options are for a session on CUDA, not on the host");
  MEMPLAN_ASSIGN_OR_RETURN(const OrtLibrary* ort, library_for(options));
  MEMPLAN_ASSIGN_OR_RETURN(DeviceStream stream, DeviceStream::create(device));
  return Provider{ort,
                  std::move(stream),
                  options.threads > 0 ? options.threads : usable_cores(),
                  options.custom_op_libraries,
                  options.cuda_options,
                  options.config_entries};
}

}  // namespace memplan::session
