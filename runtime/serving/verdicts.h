#pragma once

#include <absl/status/status.h>

// The two codes by which the parts of serving say that no open plan has served a request.
namespace memplan::serving {

inline absl::Status left_to_stock(absl::string_view reason) {
  return absl::UnimplementedError(reason);
}
inline bool is_left_to_stock(const absl::Status& status) { return absl::IsUnimplemented(status); }

inline absl::Status needs_preparing() { return absl::UnavailableError("no open plan takes it"); }

// Any failure is a reason for stock, but for the caller's own limit.
inline absl::Status unless_given_up(const absl::Status& status) {
  const bool stands = status.ok() || absl::IsCancelled(status) || absl::IsDeadlineExceeded(status);
  return stands ? status : left_to_stock(status.message());
}

}  // namespace memplan::serving
