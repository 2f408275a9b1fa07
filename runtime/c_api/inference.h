// What memplan_inference_* and memplan_binding_* share.
#pragma once

#include "runtime/c_api/run_arguments.h"
#include "runtime/serving/served_model.h"

namespace memplan::c {

template <>
struct HandleTraits<memplan_inference_session>
    : HandleOf<std::shared_ptr<serving::ServedModel>, Kind::kInferenceSession> {};

std::pair<ModelSource, InferenceOptions> model_and_options(
    const char* model_path, const memplan_inference_options* options);
void describe_ledger(const session::Ledger& ledger, memplan_inference_info* info);

}  // namespace memplan::c
