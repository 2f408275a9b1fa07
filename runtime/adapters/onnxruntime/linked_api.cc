// The one function that names a symbol of ONNX Runtime, which ties a program to one release.

#include <onnxruntime_c_api.h>

#include <memplan/onnxruntime.h>

absl::StatusOr<memplan::OrtArena> memplan::OrtArena::create(const OrtArenaOptions& options) {
  const OrtApi* api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  if (api == nullptr)
    return absl::FailedPreconditionError(
        "ONNX Runtime is older than the headers that memplan was built with");
  return create(*api, options);
}
