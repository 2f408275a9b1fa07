#pragma once

#include <memplan/session.h>

#include "runtime/ort/provider.h"

namespace memplan::session {

absl::StatusOr<Provider> provider_for(const Device& device, const SessionOptions& options);

}  // namespace memplan::session
