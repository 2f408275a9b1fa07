#include "tools/export/running/checked_stages.h"

#include <algorithm>

#include "runtime/bind/stage_rounding.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "tools/export/running/kernel_options.h"

namespace memplan::running {

absl::StatusOr<std::string> check_stages(const Model& model, const DeviceResolvedMemSchema& schema,
                                         const RunKernels& kernels, const Values& inputs,
                                         const Values& expected) {
  MEMPLAN_ASSIGN_OR_RETURN(const SessionOptions options, session_options_of(kernels, 1));
  if (!session::runs_in_stages(schema, *options.device))
    return "its stages were not run, since a Session would not";
  const absl::StatusOr<Session> session = Session::create(model.source.path, schema, options);
  if (absl::IsNotFound(session.status()))
    return "its stages were not run, since weights are absent";
  MEMPLAN_RETURN_IF_ERROR(session.status());
  std::vector<NamedValue> named;
  named.reserve(model.graph.inputs.size());
  for (const GraphInput& input : model.graph.inputs)
    named.push_back({schema.tensors[input.tensor].name, SessionValue::of(inputs[input.tensor])});
  MEMPLAN_ASSIGN_OR_RETURN(const std::vector<SessionValue> outputs, session->run_values(named));
  const auto is_repeatable = [](const Node& node) {
    return node.is_deterministic || node.is_custom;
  };
  if (!std::ranges::all_of(model.graph.nodes, is_repeatable))
    return "its stages ran, with other random draws";
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = session->output_names()[i];
    const DeviceTensor& whole =
        expected[std::ranges::find(schema.tensors, name, &TensorInfo::name) -
                 schema.tensors.begin()];
    if (!whole || !outputs[i].holds_numbers()) continue;
    MEMPLAN_RETURN_IF_ERROR(compare_values(outputs[i].owner, whole, tolerance_for(schema),
                                           "in stages, output " + quote(name) + " differs")
                                .status());
  }
  return "its stages gave the same outputs";
}

}  // namespace memplan::running
