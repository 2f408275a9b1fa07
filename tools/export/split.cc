#include <memplan/export.h>

#include <cmath>

#include "planner/find_split.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/onnx/write_model.h"
#include "schema/plan/choose_profile.h"
#include "tools/export/compare_models.h"
#include "tools/export/output_files.h"

namespace memplan {

absl::StatusOr<SplitResult> split_model(const std::string& model_path,
                                        const std::string& output_path,
                                        const SplitOptions& options) {
  return without_exceptions([&]() -> absl::StatusOr<SplitResult> {
    if (!std::isfinite(options.max_extra_work) || options.max_extra_work < 0)
      return invalid("max_extra_work must be 0 or more, such as 0.1 for 10%");
    MEMPLAN_RETURN_IF_ERROR(
        check_not_an_input(output_path, files_of_model(model_path, output_path)));
    absl::StatusOr<FoundSplit> searched = without_exceptions([&]() -> absl::StatusOr<FoundSplit> {
      MEMPLAN_ASSIGN_OR_RETURN(Model model, read_model({model_path}));
      return find_split(std::move(model), options.plan, options.max_extra_work);
    });
    MEMPLAN_RETURN_IF_ERROR(with_context(printable(model_path), searched.status()));
    FoundSplit& found = *searched;
    SplitResult result{std::move(found.before), std::move(found.after), std::move(found.regions),
                       found.extra_work};
    result.is_within_budget =
        largest_profile(result.after.schema).arena_bytes <= options.plan.budget.value_or(INT64_MAX);
    if (!result.is_within_budget) return result;

    if (options.run && !result.regions.empty()) {
      if (options.plan.on_progress) options.plan.on_progress("running both models");
      MEMPLAN_ASSIGN_OR_RETURN(result.comparisons,
                               running::compare_models({found.original, result.before},
                                                       {found.model, result.after.schema}));
    }
    if (output_path.empty()) return result;
    MEMPLAN_ASSIGN_OR_RETURN(const std::vector<std::string> copies,
                             write_model(*found.model.proto, found.model.source, output_path));
    for (const std::string& copy : copies)
      result.after.warnings.push_back("copied the weights to " + printable(copy) +
                                      ", since ONNX allows none outside a model's folder");
    return result;
  });
}

}  // namespace memplan
