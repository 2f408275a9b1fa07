#include "runtime/device/cuda_graph.h"

#include <vector>

#include "runtime/device/cuda_calls.h"
#include "schema/base/errors.h"

namespace memplan::internal {
namespace {

class CudaGraph final : public CapturedGraph {
 public:
  CudaGraph(int ordinal, cudaGraphExec_t instance) : ordinal_(ordinal), instance_(instance) {}
  // CUDA lets launches that are queued run to their end.
  ~CudaGraph() override {
    cuda_call(ordinal_, "cudaGraphExecDestroy", cudart().cudaGraphExecDestroy, instance_)
        .IgnoreError();
  }

  absl::Status launch(Stream stream) override {
    return cuda_call(ordinal_, "cudaGraphLaunch", cudart().cudaGraphLaunch, instance_, stream);
  }

 private:
  int ordinal_;
  cudaGraphExec_t instance_;
};

absl::StatusOr<bool> stays_on_device(int ordinal, cudaGraphNode_t node) {
  cudaGraphNodeType type = cudaGraphNodeTypeEmpty;
  MEMPLAN_RETURN_IF_ERROR(
      cuda_call(ordinal, "cudaGraphNodeGetType", cudart().cudaGraphNodeGetType, node, &type));
  if (type != cudaGraphNodeTypeMemcpy) return type != cudaGraphNodeTypeHost;
  cudaMemcpy3DParms copy{};
  MEMPLAN_RETURN_IF_ERROR(cuda_call(ordinal, "cudaGraphMemcpyNodeGetParams",
                                    cudart().cudaGraphMemcpyNodeGetParams, node, &copy));
  MEMPLAN_ASSIGN_OR_RETURN(const MemoryKind source, cuda_memory_kind(ordinal, copy.srcPtr.ptr));
  MEMPLAN_ASSIGN_OR_RETURN(const MemoryKind target, cuda_memory_kind(ordinal, copy.dstPtr.ptr));
  return source == MemoryKind::kDevice && target == MemoryKind::kDevice;
}

absl::StatusOr<std::shared_ptr<CapturedGraph>> instantiate(int ordinal, cudaGraph_t graph) {
  std::size_t count = 0;
  MEMPLAN_RETURN_IF_ERROR(
      cuda_call(ordinal, "cudaGraphGetNodes", cudart().cudaGraphGetNodes, graph, nullptr, &count));
  std::vector<cudaGraphNode_t> nodes(count);
  if (count > 0) {
    MEMPLAN_RETURN_IF_ERROR(cuda_call(ordinal, "cudaGraphGetNodes", cudart().cudaGraphGetNodes,
                                      graph, nodes.data(), &count));
  }
  for (cudaGraphNode_t node : nodes) {
    MEMPLAN_ASSIGN_OR_RETURN(const bool is_replayable, stays_on_device(ordinal, node));
    if (!is_replayable) return refused("the captured work involves the host");
  }
  cudaGraphExec_t instance = nullptr;
  MEMPLAN_RETURN_IF_ERROR(cuda_call(ordinal, "cudaGraphInstantiate", cudart().cudaGraphInstantiate,
                                    &instance, graph, 0));
  return std::make_shared<CudaGraph>(ordinal, instance);
}

}  // namespace

// In thread-local mode a call that cannot be captured fails this capture, and other threads go on.
absl::StatusOr<std::shared_ptr<CapturedGraph>> capture_cuda_graph(
    int ordinal, Stream stream, absl::FunctionRef<absl::Status()> queue_work) {
  MEMPLAN_RETURN_IF_ERROR(cuda_call(ordinal, "cudaStreamBeginCapture",
                                    cudart().cudaStreamBeginCapture, stream,
                                    cudaStreamCaptureModeThreadLocal));
  absl::Status status = queue_work();
  cudaGraph_t graph = nullptr;
  status.Update(
      cuda_call(ordinal, "cudaStreamEndCapture", cudart().cudaStreamEndCapture, stream, &graph));
  absl::StatusOr<std::shared_ptr<CapturedGraph>> instance =
      status.ok() ? instantiate(ordinal, graph) : status;
  if (graph != nullptr)
    cuda_call(ordinal, "cudaGraphDestroy", cudart().cudaGraphDestroy, graph).IgnoreError();
  return instance;
}

}  // namespace memplan::internal
