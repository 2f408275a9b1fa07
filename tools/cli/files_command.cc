#include <filesystem>

#include <nlohmann/json.hpp>

#include "planner/model/model.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/onnx/external_files.h"
#include "tools/cli/commands.h"

namespace memplan::cli {

absl::Status list_files(const std::string& model) {
  const absl::StatusOr<Model> read = read_model({model});
  MEMPLAN_RETURN_IF_ERROR(with_context(printable(model), read.status()));
  nlohmann::json files = nlohmann::json::array({model});
  for (const std::string& file : external_files(*read->proto, read->source)) {
    if (std::filesystem::exists(file)) files.push_back(file);
  }
  print(files.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace) +
        "\n");
  return absl::OkStatus();
}

}  // namespace memplan::cli
