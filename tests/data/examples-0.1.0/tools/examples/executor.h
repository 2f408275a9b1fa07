#pragma once

// A toy engine for graphs of Add, Mul and Neg over one float input of shape [n].

#include <algorithm>
#include <vector>

#include <memplan/device_memory_pool.h>

namespace example {

inline const memplan::FeatureSet kSupported = {memplan::Feature::kInplace,
                                               memplan::Feature::kReorder};

// Returns the last node's output, which stays valid for as long as it is held.
inline absl::StatusOr<memplan::DeviceTensor> execute(const memplan::DeviceMemoryPool& pool,
                                                     const std::vector<float>& input) {
  const std::int64_t count = std::ssize(input);
  std::vector<const float*> data(pool.schema().tensors.size(), input.data());
  absl::StatusOr<memplan::DeviceTensor> output;
  for (const memplan::NodeId id : pool.order()) {
    const memplan::NodeInfo& node = pool.schema().nodes[id];
    if (absl::Status status = pool.begin_step(id); !status.ok()) return status;
    output = pool.tensor_for_node(id, memplan::DatumType::kFloat32, {count});
    if (!output.ok()) return output;
    const float* a = data[node.inputs.front()];
    const float* b = data[node.inputs.back()];
    std::transform(a, a + count, b, output->data_as<float>(), [op = node.op[0]](float x, float y) {
      return op == 'A' ? x + y : op == 'M' ? x * y : -x;
    });
    data[node.outputs[0]] = output->data_as<float>();
  }
  if (absl::Status status = pool.end_run(); !status.ok()) return status;
  return output;
}

}  // namespace example
