#include "planner/assign/survey.h"

#include <algorithm>

#include "planner/infer/valid_points.h"
#include "schema/base/errors.h"

namespace memplan {
namespace {

void keep_larger(TensorShape& kept, const TensorShape& other) {
  if (!kept.is_sized()) {
    if (kept.dims && (!other.dims || other.dims->size() != kept.dims->size())) kept.dims.reset();
  } else if (!other.is_sized() || other.bytes > kept.bytes) {
    kept.dtype = other.dtype;
    kept.dims = other.dims;
    kept.bytes = other.bytes;
    kept.cause = other.cause;
  }
}

}  // namespace

absl::StatusOr<Survey> survey_profile(const Subject& subject, const Study& study) {
  Survey survey{study.shapes};
  if (study.first_sampled() != nullptr) {
    const PointVisitor visit = [&](const DimPoint&, const Shapes& shapes) {
      for (std::size_t id = 0; id < shapes.size(); ++id) {
        if (survey.largest[id].is_sampled()) keep_larger(survey.largest[id], shapes[id]);
      }
      return absl::OkStatus();
    };
    MEMPLAN_RETURN_IF_ERROR(
        for_each_valid_point(subject, study, Sampling::kThorough, visit).status());
  }
  const auto sampled = std::ranges::find_if(survey.largest, [](const TensorShape& shape) {
    return shape.is_sampled() && shape.is_sized();
  });
  if (sampled != survey.largest.end()) survey.unproved_cause = sampled->gap;
  survey.opportunities = find_opportunities(subject.graph(), survey.largest);
  return survey;
}

}  // namespace memplan
