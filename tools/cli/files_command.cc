#include <filesystem>

#include <nlohmann/json.hpp>

#include "planner/model/model.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/compiled/stored_file.h"
#include "schema/onnx/external_files.h"
#include "tools/cli/commands.h"

namespace memplan::cli {
namespace {

namespace fs = std::filesystem;

void print_json(const nlohmann::json& json) {
  print(json.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace) + "\n");
}

// As ONNX Runtime has it, so that a model cannot have any other file copied.
bool lies_beside(const fs::path& model, const fs::path& location) {
  const auto is_within = [&](const fs::path& folder) {
    return *fs::canonical(model.parent_path() / location).lexically_relative(folder).begin() !=
           "..";
  };
  return location.is_relative() && std::ranges::count(location, "..") == 0 &&
         (is_within(fs::canonical(model.parent_path())) ||
          is_within(fs::canonical(model).parent_path()));
}

}  // namespace

absl::Status list_files(const std::string& model) {
  const absl::StatusOr<Model> read = read_model({model});
  MEMPLAN_RETURN_IF_ERROR(with_context(printable(model), read.status()));
  nlohmann::json files = nlohmann::json::array({model});
  for (const std::string& file : external_files(*read->proto, read->source)) {
    if (std::filesystem::exists(file)) files.push_back(file);
  }
  print_json(files);
  return absl::OkStatus();
}

absl::Status list_checksums(const std::string& model) {
  const absl::StatusOr<Model> read = read_model({model});
  MEMPLAN_RETURN_IF_ERROR(with_context(printable(model), read.status()));
  onnx::ModelProto proto = *read->proto;
  const fs::path path = fs::absolute(model);
  std::vector<std::string> names = {path.filename()};
  for (const std::string* location : external_locations(proto)) {
    if (std::ranges::count(names, *location) > 0) continue;
    if (!lies_beside(path, *location))
      return invalid(printable(model), ": its external data ", quote(*location),
                     " is outside its folder");
    names.push_back(*location);
  }
  nlohmann::json files = nlohmann::json::array();
  for (const std::string& name : names) {
    MEMPLAN_ASSIGN_OR_RETURN(const StoredFile file, describe_stored_file(path.parent_path(), name));
    files.push_back({{"name", name}, {"bytes", file.bytes}, {"checksum", file.checksum}});
  }
  print_json(files);
  return absl::OkStatus();
}

}  // namespace memplan::cli
