#pragma once

#include <set>

#include <onnx/onnx_pb.h>

#include <memplan/schema.h>

#include "runtime/ort/ort_library.h"

// A custom operator that reads a node's outputs and computes nothing. It steers ONNX Runtime's
// order (see bound_graph.cc), and tells the run how far it has come.
namespace memplan::session {

inline constexpr const char* kMarkerDomain = "memplan";

// Gets the markers that run on the thread that made it, while it lasts.
class MarkerListener {
 public:
  MarkerListener();
  MarkerListener(const MarkerListener&) = delete;
  MarkerListener& operator=(const MarkerListener&) = delete;
  virtual ~MarkerListener();

  // An error ends the run.
  virtual absl::Status on_marker(NodeId node, OrtKernelContext& context) = 0;

 private:
  MarkerListener* outer_;
};

// The operator's definition, which must outlive the sessions that have it. It has a kernel for each
// provider, since ONNX Runtime moves the readers of small host tensors to the CPU.
class MarkerOperator {
 public:
  static absl::StatusOr<std::unique_ptr<MarkerOperator>> create(const OrtLibrary& ort,
                                                                bool is_for_cuda);
  OrtCustomOpDomain* domain() const { return domain_.get(); }
  // Under CUDA these run out of turn, on a stream of the CPU's.
  const std::set<NodeId>& nodes_marked_on_cpu() const { return definitions_[0].nodes; }

 private:
  struct Definition : OrtCustomOp {
    const char* provider = nullptr;
    mutable std::set<NodeId> nodes;  // Those whose markers have this kernel.
  };
  MarkerOperator() = default;
  static Definition define(const char* provider);

  std::vector<Definition> definitions_;
  Owned<OrtCustomOpDomain> domain_;
};

// The marker of `node`, so far without inputs.
onnx::NodeProto marker_of(NodeId node);
// The node that a marker stands after, or nothing for any other operator.
std::optional<NodeId> marked_node(const onnx::NodeProto& marker);
// Every release of ONNX Runtime lets a custom operator take these types.
bool is_markable(DatumType dtype);

}  // namespace memplan::session
