#include "planner/infer/subject.h"

#include "schema/base/errors.h"

namespace memplan {

absl::StatusOr<std::unique_ptr<const Subject>> Subject::open(Model model,
                                                             const std::string& engine_json,
                                                             bool bounds_dynamic) {
  MEMPLAN_ASSIGN_OR_RETURN(Engine engine, parse_engine(engine_json));
  MEMPLAN_RETURN_IF_ERROR(check_engine_names(engine, model.graph));
  std::unique_ptr<Subject> subject(new Subject(std::move(model), std::move(engine)));
  MEMPLAN_ASSIGN_OR_RETURN(
      subject->inference_,
      ShapeInference::create(subject->model_, subject->engine_, bounds_dynamic));
  return subject;
}

}  // namespace memplan
