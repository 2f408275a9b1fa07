#include <nlohmann/json.hpp>

#include "schema/base/errors.h"
#include "schema/base/files.h"
#include "schema/base/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/progress.h"

namespace memplan::cli {
namespace {

absl::Status list_sizes(const RecordArguments& arguments) {
  const auto sizes = execute::sizes_to_record(arguments.model, arguments.options);
  MEMPLAN_RETURN_IF_ERROR(with_context(printable(arguments.model), sizes.status()));
  nlohmann::json all = nlohmann::json::array();
  for (const std::vector<execute::RecordedInput>& inputs : *sizes) {
    nlohmann::json& own = all.emplace_back(nlohmann::json::array());
    for (const auto& [name, dtype, shape] : inputs)
      own.push_back({{"name", name}, {"dtype", static_cast<int>(dtype)}, {"shape", shape}});
  }
  print(all.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace) + "\n");
  return absl::OkStatus();
}

absl::StatusOr<execute::Recorded> record_with_progress(RecordArguments& arguments) {
  ProgressLine progress;
  arguments.options.on_progress = progress.reporter();
  return execute::record(arguments.model, arguments.options);
}

}  // namespace

absl::Status record(RecordArguments arguments) {
  if (arguments.lists_sizes) return list_sizes(arguments);
  MEMPLAN_RETURN_IF_ERROR(
      claim_output(arguments.output, files_of_model(arguments.model, arguments.output)));
  const absl::StatusOr<execute::Recorded> recorded = record_with_progress(arguments);
  MEMPLAN_RETURN_IF_ERROR(with_context(printable(arguments.model), recorded.status()));
  warn(recorded->warnings);
  if (!arguments.output.empty())
    MEMPLAN_RETURN_IF_ERROR(write_file_atomically(arguments.output, recorded->file_bytes));
  print(recorded->summary + (arguments.output.empty()
                                 ? "no file written; give -o FILE\n"
                                 : "wrote " + printable(arguments.output) + "\n"));
  return absl::OkStatus();
}

}  // namespace memplan::cli
