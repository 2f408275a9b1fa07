#pragma once

#include "runtime/session/session_core.h"

namespace memplan::session {

using Core = std::shared_ptr<internal::SessionCore>;

absl::StatusOr<Core> open_model(const ModelSource& source, const DeviceResolvedMemSchema& plan,
                                const SessionOptions& options,
                                const std::shared_ptr<Ledger>& ledger);
absl::StatusOr<Core> open_compiled(const std::string& folder, const SessionOptions& options,
                                   const std::shared_ptr<Ledger>& ledger);

}  // namespace memplan::session
