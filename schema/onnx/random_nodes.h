#pragma once

#include <onnx/onnx_pb.h>

// The nodes that draw random numbers, at any depth.
namespace memplan {

enum class Randomness : std::uint8_t {
  kNone,
  kUnseeded,
  kSeeded,  // Some such node has a seed, so each session of the model draws the same sequence.
};
Randomness randomness_of(const onnx::ModelProto& model);

// Gives those without a seed all the same one. A rewritten graph then draws on its first run what
// the original does.
void seed_random_nodes(onnx::ModelProto& model);

}  // namespace memplan
