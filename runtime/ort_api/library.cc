#include "runtime/ort_api/library.h"

#include <cstdio>

#include <absl/strings/str_cat.h>

namespace memplan::ort_api {

OrtStatus* Library::status_for(const absl::Status& status) const {
  if (status.ok()) return nullptr;
  const std::optional<absl::Cord> own = status.GetPayload(session::kOwnError);
  if (!own) {
    return api.CreateStatus(absl::IsInvalidArgument(status) ? ORT_INVALID_ARGUMENT : ORT_FAIL,
                            absl::StrCat("memplan: ", status.message()).c_str());
  }
  const std::string text(*own);
  return api.CreateStatus(static_cast<OrtErrorCode>(std::stoi(text)), &text[text.find(' ') + 1]);
}

void warn(absl::string_view message) { std::fputs(absl::StrCat(message, "\n").c_str(), stderr); }

}  // namespace memplan::ort_api
