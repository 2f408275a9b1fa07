#include "tools/export/compare_models.h"

#include <absl/strings/str_format.h>

#include "planner/operators/table.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "tools/export/running/checked_model.h"
#include "tools/export/running/compare.h"
#include "tools/export/running/corners.h"

namespace memplan::running {
namespace {

using Outputs = std::map<std::string, DeviceTensor>;

absl::StatusOr<ShapeInference> inference_of(const ModelWithPlan& planned) {
  return ShapeInference::create(planned.model, planned.plan.engine_json,
                                planned.plan.bounds_dynamic, look_up_operator);
}

absl::StatusOr<Outputs> outputs_of(const ModelWithPlan& planned, std::size_t profile,
                                   const DimPoint& point) {
  MEMPLAN_ASSIGN_OR_RETURN(const auto inference, inference_of(planned));
  MEMPLAN_ASSIGN_OR_RETURN(const Values inputs, seeded_inputs(inference, point));
  MEMPLAN_ASSIGN_OR_RETURN(const auto checked,
                           CheckedModel::open(planned.model, planned.plan, profile));
  LoopWatchdog watchdog(planned.model);
  MEMPLAN_ASSIGN_OR_RETURN(const CheckedModel::Result result, checked->run(inputs, &watchdog));
  Outputs outputs;
  for (std::size_t id = 0; id < result.outputs.size(); ++id) {
    if (result.outputs[id]) outputs[planned.plan.tensors[id].name] = result.outputs[id];
  }
  return outputs;
}

absl::StatusOr<std::string> compare_at(const ModelWithPlan& original,
                                       const ModelWithPlan& rewritten, std::size_t profile,
                                       const DimPoint& point, bool may_skip) {
  const absl::StatusOr<Outputs> expected = outputs_of(original, profile, point);
  if (may_skip && absl::IsOutOfRange(expected.status()))
    return absl::StrCat("skipped, since ", expected.status().message());
  MEMPLAN_RETURN_IF_ERROR(with_context("the original", expected.status()));
  const absl::StatusOr<Outputs> actual = outputs_of(rewritten, profile, point);
  MEMPLAN_RETURN_IF_ERROR(with_context("the split model", actual.status()));
  const double tolerance = tolerance_of_rewriting(original.model.graph, original.plan);
  double largest = 0;
  for (const auto& [name, value] : *expected) {
    MEMPLAN_ASSIGN_OR_RETURN(const double error, compare_values(actual->at(name), value, tolerance,
                                                                "output " + quote(name) +
                                                                    " of the split model differs"));
    largest = std::max(largest, error);
  }
  return largest == 0
             ? "the outputs are equal"
             : absl::StrFormat("the outputs are within %.1g of their largest element", largest);
}

}  // namespace

absl::StatusOr<std::vector<std::string>> compare_models(const ModelWithPlan& original,
                                                        const ModelWithPlan& rewritten) {
  MEMPLAN_ASSIGN_OR_RETURN(const auto inference, inference_of(original));
  MEMPLAN_ASSIGN_OR_RETURN(const std::vector<Corners> all,
                           corners_of(inference, original.plan, {}));
  std::vector<std::string> lines;
  for (const Corners& corners : all) {
    for (const bool is_bottom : {false, true}) {
      if (is_bottom && !corners.bottom) continue;
      const DimPoint& point = is_bottom ? *corners.bottom : corners.top;
      const absl::StatusOr<std::string> verdict =
          compare_at(original, rewritten, corners.profile, point, is_bottom);
      MEMPLAN_RETURN_IF_ERROR(with_context(label_of(point), verdict.status()));
      lines.push_back(absl::StrCat(label_of(point), ": ", *verdict));
    }
  }
  return lines;
}

}  // namespace memplan::running
