#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "planner/read/model.h"

namespace memplan {

// Writes a model that was read from a file, copying its skipped weights from there a part at a
// time. ONNX allows external data only within the model's folder, so any that lies elsewhere is
// copied to that. Returns the copies.
absl::StatusOr<std::vector<std::string>> write_model(const Model& model, const std::string& path);

}  // namespace memplan
