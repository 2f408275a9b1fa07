#include <nlohmann/json.hpp>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/progress.h"

namespace memplan::cli {
namespace {

absl::Status list_sizes(const RecordArguments& arguments) {
  MEMPLAN_ASSIGN_OR_RETURN(const auto sizes, sizes_to_record(arguments.model, arguments.options));
  nlohmann::json all = nlohmann::json::array();
  for (const std::vector<RecordedInput>& inputs : sizes) {
    nlohmann::json& own = all.emplace_back(nlohmann::json::array());
    for (const auto& [name, dtype, shape] : inputs)
      own.push_back({{"name", name}, {"dtype", static_cast<int>(dtype)}, {"shape", shape}});
  }
  print(all.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace) + "\n");
  return absl::OkStatus();
}

}  // namespace

absl::Status record(const RecordArguments& arguments) {
  if (arguments.lists_sizes) return list_sizes(arguments);
  MEMPLAN_RETURN_IF_ERROR(claim_output(arguments.output, {}));
  MEMPLAN_ASSIGN_OR_RETURN(
      const RecordResult recorded,
      record_model(arguments.model, arguments.output, ProgressLine().attach(arguments.options)));
  warn(recorded.warnings);
  print(recorded.summary + (arguments.output.empty()
                                ? "no file written; give -o FILE\n"
                                : "wrote " + printable(arguments.output) + "\n"));
  return absl::OkStatus();
}

}  // namespace memplan::cli
