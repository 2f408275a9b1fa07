#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/export/compile/source_model.h"

// The requests on which a compiled folder is compared with its original.
namespace memplan::compiling {

// Those of `data_folder`, and last a made-up one of the first's sizes. Without a folder, a server's
// request if that is cheap, and made-up ones from the smallest size to the largest cheap one. They
// have one row more than `rows_at_once`, so that the rows are seen to be put together. With
// `bills_the_top`, the largest size runs too.
absl::StatusOr<std::vector<Sample>> samples_for(const SourceModel& source_model,
                                                const std::string& data_folder,
                                                std::int64_t rows_at_once, bool bills_the_top);

// Two pieces and a few tokens, for empty caches and a batch of one.
std::optional<Sample> prompt_sample(const SourceModel& source_model);

}  // namespace memplan::compiling
