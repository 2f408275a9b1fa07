#pragma once

#include <memplan/run_options.h>

#include "runtime/ort/stock_session.h"

namespace memplan::serving {

// Runs it with its inputs and outputs on the devices where a Session would have them.
absl::StatusOr<std::vector<SessionValue>> run_on_stock(const session::StockSession& stock,
                                                       absl::Span<const NamedValue> inputs,
                                                       const RunOptions& options);

}  // namespace memplan::serving
