#pragma once

#include <memplan/session.h>

#include "runtime/ort/provider.h"
#include "runtime/weights/process_locks.h"

namespace memplan::session {

absl::StatusOr<const OrtLibrary*> library_for(const SessionOptions& options);
Device device_for(const SessionOptions& options);
OwnThreads threads_of(const SessionOptions& options);
absl::StatusOr<Provider> provider_for(const SessionOptions& options);

}  // namespace memplan::session
