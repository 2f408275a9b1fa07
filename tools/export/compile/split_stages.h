#pragma once

#include <optional>

#include "tools/export/compile/original.h"

namespace memplan::compiling {

// The model with each stage whose size the data decides in pieces, for the sizes at which its arena
// would be over `least_bytes`. Nothing if no stage gains from that. `focus` is as in Original.
absl::StatusOr<std::optional<Model>> split_later_stages(const Model& model, PlanOptions sizes,
                                                        const DimValues& focus, Bytes least_bytes,
                                                        const Device& device,
                                                        const Progress& report);

}  // namespace memplan::compiling
