#pragma once

#include <memplan/session.h>

#include "runtime/ort/provider.h"

namespace memplan::session {

absl::StatusOr<const OrtLibrary*> library_for(const SessionOptions& options);
Device device_for(const SessionOptions& options);
absl::StatusOr<Provider> provider_for(const SessionOptions& options);

}  // namespace memplan::session
