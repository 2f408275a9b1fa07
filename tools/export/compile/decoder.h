#pragma once

#include "tools/export/compile/source_model.h"

// What compiling works out by itself about a model with a state. Each adds to `findings` a line
// about what it has found.
namespace memplan::compiling {

// As --state takes them: the caches that are named as the usual exporters name them.
std::vector<std::string> find_caches(const Graph& graph, std::vector<std::string>& findings);

// Ties an unbound length, as a mask's is, to the dims whose sum it must be. If a table ends before
// that sum does, that becomes a limit.
absl::Status tie_total_length(const ShapeInference& inference, PlanOptions& sizes,
                              std::vector<std::string>& findings);

// Sets the original's `prompt`, where that can be proved.
void find_prompt_pieces(SourceModel& source_model, bool is_for_cuda);

}  // namespace memplan::compiling
