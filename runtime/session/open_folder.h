#pragma once

#include <vector>

#include "runtime/execute/loaded_model.h"
#include "schema/compiled/manifest.h"

namespace memplan::session {

struct OpenFolder {
  std::vector<LoadedModel> variants;
  std::shared_ptr<WeightFile> weights;  // Null on a GPU, where only a run that fetches reads it.
};

// Refuses a folder that is damaged, or that does not suit the provider. With `renewed`, each
// variant there gets the confirmations that hold now.
absl::StatusOr<OpenFolder> open_folder(const std::string& folder, const Manifest& manifest,
                                       const Provider& provider,
                                       const std::optional<MemoryBudget>& budget,
                                       Manifest* renewed = nullptr);

}  // namespace memplan::session
