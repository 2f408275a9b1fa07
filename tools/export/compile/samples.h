#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/export/compile/source_model.h"

// The requests on which a compiled folder is compared with its original.
namespace memplan::compiling {

// Those of `data_folder`, and last a made-up one of the first's sizes. Without a folder, made-up
// ones from the smallest size to the largest. They have one row more than `rows_at_once`, so that
// the rows are seen to be put together.
absl::StatusOr<std::vector<Sample>> samples_for(const SourceModel& source_model,
                                                const std::string& data_folder,
                                                std::int64_t rows_at_once);

// Two pieces and a few tokens, for empty caches and a batch of one.
std::optional<Sample> prompt_sample(const SourceModel& source_model);

}  // namespace memplan::compiling
