#include "runtime/ort/facts/ort_facts.h"

#include <cstdint>
#include <string>
#include <vector>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "schema/base/errors.h"

namespace memplan {

absl::Status take_status(const OrtApi& api, OrtStatus* status) {
  if (status == nullptr) return absl::OkStatus();
  const std::shared_ptr<OrtStatus> owner(status, api.ReleaseStatus);
  return refused(api.GetErrorMessage(status));
}

int minor_version_of(const OrtApiBase& base) {
  const std::vector<std::string> numbers = absl::StrSplit(base.GetVersionString(), '.');
  int minor = 0;
  return numbers.size() > 1 && absl::SimpleAtoi(numbers[1], &minor) ? minor : 0;
}

absl::StatusOr<const OrtApi*> api_of(const OrtApiBase& base) {
  constexpr std::uint32_t kOldestApi = 17;
  if (const OrtApi* api = base.GetApi(kOldestApi)) return api;
  return refused("memplan needs ONNX Runtime 1.", kOldestApi, " or later, not ",
                 base.GetVersionString());
}

}  // namespace memplan
