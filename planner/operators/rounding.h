#pragma once

#include <onnx/onnx_pb.h>

#include "schema/onnx/proto_walk.h"

namespace memplan {

// What an operator does with the last bits of floats. One that is listed nowhere sums them.
struct Arithmetic {
  bool rounds = true;  // Its result depends on how it is computed.
  bool sums = true;
  bool steps = false;
};

// A node with subgraphs, or a call of a function, does all that any node within does.
Arithmetic arithmetic_of(const onnx::NodeProto& node, const FunctionTable& functions);

// Its truth values do not turn on the last bits of its input.
bool tells_only_of_overflow(const std::string& op);

}  // namespace memplan
