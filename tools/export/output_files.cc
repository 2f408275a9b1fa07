#include "tools/export/output_files.h"

#include <filesystem>

#include "planner/model/model.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/onnx/external_files.h"

namespace memplan {

absl::Status check_not_an_input(const std::string& output, const std::vector<std::string>& inputs) {
  for (const std::string& input : inputs) {
    std::error_code either_is_absent;
    if (std::filesystem::equivalent(input, output, either_is_absent))
      return invalid(printable(output), ": the output would overwrite an input");
  }
  return absl::OkStatus();
}

std::vector<std::string> files_of_model(const std::string& model, const std::string& output) {
  std::vector<std::string> files = {model};
  // Usually the output is new or an earlier plan, and the model need not be read twice.
  std::error_code is_absent;
  if (!std::filesystem::is_regular_file(output, is_absent) || load_schema(output).ok())
    return files;
  if (const absl::StatusOr<Model> read = read_model({model}); read.ok())
    std::ranges::copy(external_files(*read->proto, read->source), std::back_inserter(files));
  return files;
}

}  // namespace memplan
