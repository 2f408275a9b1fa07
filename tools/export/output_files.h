#pragma once

#include <string>
#include <vector>

#include <absl/status/status.h>

// Keeps a command from writing over what it reads.
namespace memplan {

absl::Status check_not_an_input(const std::string& output, const std::vector<std::string>& inputs);
// The model, and if `output` could be one of them, its external files.
std::vector<std::string> files_of_model(const std::string& model, const std::string& output);

}  // namespace memplan
