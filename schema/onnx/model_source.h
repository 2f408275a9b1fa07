#pragma once

#include <optional>
#include <string>

#include <absl/strings/string_view.h>

namespace memplan {

// Where a model's bytes are: in a file, or in memory that outlives the Model.
struct ModelSource {
  std::string path;
  std::optional<absl::string_view> bytes;  // In place of `path`.
  // Where external data lies if the model is in memory. If empty, that data counts as absent.
  std::string data_folder;
};

}  // namespace memplan
