#include "runtime/triton/triton_api.h"

#include "schema/base/errors.h"

namespace memplan::triton {

absl::Status check(Error* error) {
  if (error == nullptr) return absl::OkStatus();
  absl::Status status = invalid(TRITONSERVER_ErrorMessage(error));
  TRITONSERVER_ErrorDelete(error);
  return status;
}

Error* error_for(const absl::Status& status) {
  const auto with = [&](ErrorCode code) {
    return TRITONSERVER_ErrorNew(code, std::string(status.message()).c_str());
  };
  switch (status.code()) {
    case absl::StatusCode::kOk: return nullptr;
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kFailedPrecondition:
    case absl::StatusCode::kOutOfRange: return with(ErrorCode::kInvalidArgument);
    case absl::StatusCode::kNotFound: return with(ErrorCode::kNotFound);
    case absl::StatusCode::kResourceExhausted:
    case absl::StatusCode::kUnavailable: return with(ErrorCode::kUnavailable);
    case absl::StatusCode::kUnimplemented: return with(ErrorCode::kUnsupported);
    case absl::StatusCode::kCancelled: return with(ErrorCode::kCancelled);
    default: return with(ErrorCode::kInternal);
  }
}

void warn(const std::string& text) {
  check(TRITONSERVER_LogMessage(LogLevel::kWarning, "memplan", 0, text.c_str())).IgnoreError();
}

}  // namespace memplan::triton
