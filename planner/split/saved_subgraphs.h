#pragma once

#include <onnx/onnx_pb.h>

namespace memplan::split {

// ONNX Runtime saves some optimized subgraphs with a name that is defined twice, and then refuses
// to load them. Returns whether anything had to change.
bool repair_saved_subgraphs(onnx::GraphProto& graph);

}  // namespace memplan::split
