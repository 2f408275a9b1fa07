#pragma once

#include <absl/status/statusor.h>
#include <onnx/onnx_pb.h>

namespace memplan {

// The same model without functions. A tensor within a function, an If, a Loop or a Scan is renamed
// after its place, as "#3/body/x" is x in the body of node 3. Such a node's outputs all get names.
absl::StatusOr<onnx::ModelProto> inline_functions(const onnx::ModelProto& model);

}  // namespace memplan
