#pragma once

#include <optional>

#include "planner/find_split.h"
#include "tools/export/compile/source_model.h"

namespace memplan::compiling {

// Whether a stage's pieces may be used, from that size of its data dim on.
using ConfirmPieces = absl::FunctionRef<bool(const FoundSplit&, DimSize least)>;

// The model with each stage whose size the data decides in pieces, for the sizes at which its arena
// would be over `least_bytes`. Nothing if no stage gains from that. `focus` is as in Original.
absl::StatusOr<std::optional<Model>> split_later_stages(const Model& model, PlanOptions sizes,
                                                        const DimValues& focus, Bytes least_bytes,
                                                        const Device& device, ConfirmPieces confirm,
                                                        const Progress& report);

}  // namespace memplan::compiling
