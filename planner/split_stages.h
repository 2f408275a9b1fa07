#pragma once

#include <optional>

#include "planner/find_split.h"
#include "planner/verify/verify_plan.h"

namespace memplan {

// Whether a stage's pieces may be used, from that size of its data dim on.
using ConfirmPieces = absl::FunctionRef<bool(const FoundSplit&, DimSize least)>;

using RunsInStages = absl::FunctionRef<bool(const DeviceResolvedMemSchema&)>;

// The model with each stage whose size the data decides in pieces, for the sizes at which its arena
// would be over `least_bytes`. Nothing if no stage gains from that. `focus` has the sizes of one
// request, if the ranges were found around it.
absl::StatusOr<std::optional<Model>> split_later_stages(const Model& model, PlanOptions sizes,
                                                        const DimValues& focus, Bytes least_bytes,
                                                        RunsInStages runs_in_stages,
                                                        ConfirmPieces confirm,
                                                        const Progress& report);

}  // namespace memplan
