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

enum class Seeds : std::uint8_t {
  // Those without a seed all get the same one. A rewritten graph then draws on its first run what
  // the original does.
  kFixed,
  kFresh,  // Each gets one that no other session is likely to have.
};
void seed_random_nodes(onnx::ModelProto& model, Seeds seeds = Seeds::kFixed);

}  // namespace memplan
