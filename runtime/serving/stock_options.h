#pragma once

#include <memplan/inference_session.h>

namespace memplan::serving {

// For options whose config entries and CUDA options were meant for a stock session. It drops those
// whose work a plan takes over, and reads memplan's own. Any other that a plan cannot follow leaves
// the session to stock.
absl::Status adopt_stock_options(InferenceOptions& options);

}  // namespace memplan::serving
