#include "runtime/engines/session/loaded_model.h"

#include <google/protobuf/arena.h>

#include "schema/base/errors.h"
#include "schema/onnx/weightless_parser.h"

namespace memplan::session {

absl::StatusOr<LoadedModel> load_model(const ModelSource& source, const Resolver& resolver,
                                       const Provider& provider, const LoadOptions& options) {
  if (!resolver.schema().profiles.front().formulas)
    return refused("the plan has no formulas, since it is of format 1; plan the model again");
  google::protobuf::Arena memory;
  auto& proto = *google::protobuf::Arena::Create<onnx::ModelProto>(&memory);
  MEMPLAN_RETURN_IF_ERROR(parse_without_weights(source, proto));
  const PlannedModel model(proto, source, resolver.schema());
  MEMPLAN_RETURN_IF_ERROR(model.check_match());
  MEMPLAN_ASSIGN_OR_RETURN(Signature signature, Signature::of(model, resolver, provider.device()));
  // A GPU gets copies of the weights, so nothing is gained by leaving them to ONNX Runtime.
  Constants constants(model, provider.device().is_cuda() ? "" : options.compiled_folder);
  MEMPLAN_ASSIGN_OR_RETURN(auto program,
                           Program::create(provider, model, constants, model.schema,
                                           {.is_replaceable = signature.is_replaceable,
                                            .confirmations = options.confirmations}));
  return LoadedModel{resolver, std::move(signature), std::move(program)};
}

}  // namespace memplan::session
