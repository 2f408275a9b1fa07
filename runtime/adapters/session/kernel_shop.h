#pragma once

#include <memory>
#include <string>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include <memplan/schema.h>

#include "planner/read/proto_walk.h"
#include "runtime/adapters/session/kernel.h"
#include "runtime/adapters/session/kernel_memory.h"
#include "runtime/adapters/session/weights.h"

namespace memplan::session {

// A model that matches its plan, and how to run it. All of it is borrowed while kernels are made.
struct Recipe {
  const OrtLibrary& ort;
  const onnx::ModelProto& model;
  const DeviceResolvedMemSchema& schema;
  const WeightReader& weights;
  bool has_one_thread = true;
  // The operators whose kernels may be given one buffer as input and output. Any other that the
  // plan has in place gets a temporary.
  FeatureSet::Operators run_in_place;
  // Every node gets a kernel, and every constant is kept.
  bool is_observed = false;
};

struct KernelCall {
  std::shared_ptr<const Kernel> kernel;
  std::vector<TensorId> feeds;  // What the kernel does not hold itself.
};

// Makes a model's kernels and constants. A weight that one kernel reads, or that a kernel
// prepacks, goes into that kernel; any other is held once and fed to its readers.
class KernelShop {
 public:
  static absl::StatusOr<KernelShop> open(const Recipe& recipe);

  // Equal nodes with the same weights share a kernel. Nodes must come in an order that can run.
  absl::StatusOr<KernelCall> make_call(NodeId id, const std::vector<bool>& is_constant);
  // Works out the outputs of a node that reads constants alone.
  absl::Status fold(NodeId id);

  absl::Status keep(TensorId constant);  // For use at run time.
  void drop_unless_kept(TensorId constant);
  Values take_constants() { return std::move(constants_); }

 private:
  struct Draft;

  explicit KernelShop(const Recipe& recipe);
  absl::Status find_constants();
  absl::Status unpack(TensorId id, onnx::GraphProto graph, const std::string& name);
  absl::Status load(TensorId constant);
  absl::StatusOr<onnx::TensorProto> as_initializer(TensorId constant,
                                                   const std::string& name) const;
  bool goes_into_kernel(TensorId constant, const NodeInfo& node, Bytes held) const;
  onnx::TypeProto type_of(TensorId tensor) const;
  absl::StatusOr<Draft> draft(NodeId id, const std::vector<bool>& is_constant) const;
  absl::StatusOr<std::shared_ptr<const Kernel>> build(Draft& draft) const;
  const TensorSlot& slot(TensorId id) const { return recipe_.schema.profiles.front().tensors[id]; }

  const Recipe& recipe_;
  FunctionTable functions_;
  std::shared_ptr<internal::CachingAllocator> prepacked_;
  std::vector<const onnx::TensorProto*> stored_;  // By TensorId, as are the next three.
  std::vector<int> readers_;
  std::vector<bool> is_kept_;
  Values constants_;
  absl::flat_hash_map<TensorId, onnx::TypeProto> types_;  // Of inputs, and as kernels give them.
  absl::flat_hash_map<std::string, std::shared_ptr<const Kernel>> kernels_;
};

template <typename Visit>
void for_each_read(const NodeInfo& node, const Visit& visit) {
  for (const auto* list : {&node.inputs, &node.captures}) {
    for (const TensorId tensor : *list) {
      if (tensor != kNoTensor) visit(tensor);
    }
  }
}

std::vector<TensorId> present_outputs(const NodeInfo& node);

}  // namespace memplan::session
