#pragma once

#include "tools/export/compile/source_model.h"

namespace memplan::compiling {

// Plans for the widest found ranges over which every size has a formula, since a sampled size would
// get a slot for the top of its range in every request. The focus is the served request, or the
// first of `data_folder`, or else the top of the `given` ranges with the other dims small.
absl::StatusOr<SourceModel> plan_around_request(const ShapeInference& inference, PlanOptions sizes,
                                                const std::vector<DimRange>& given,
                                                const std::string& data_folder,
                                                const ServedRequest* served);

}  // namespace memplan::compiling
