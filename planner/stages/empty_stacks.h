#pragma once

#include <optional>
#include <string>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <onnx/onnx_pb.h>

namespace memplan::stages {

// By name, the shape that ONNX Runtime gives each stacked output of a Loop that makes no trips.
// No two tensors of the model may have one name.
using EmptyStacks = absl::flat_hash_map<std::string, std::vector<std::int64_t>>;
EmptyStacks find_empty_stacks(onnx::ModelProto model);

}  // namespace memplan::stages
