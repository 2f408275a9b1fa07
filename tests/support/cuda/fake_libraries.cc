// As much of cuBLAS and cuDNN as ONNX Runtime's float32 kernels call. The toolchain lacks their
// headers, so handles and descriptors are plain pointers here, and enums and statuses are ints.

#include <bit>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "tests/support/cuda/fake_cudart.h"
#include "tests/support/cuda/fake_kernels.h"

namespace {

struct Handle {
  cudaStream_t stream = nullptr;
};
using Pointer = const void*;

int queue_on(const Handle* handle, const char* name, std::vector<Pointer> inputs, Pointer output,
             Pointer workspace = nullptr) {
  memplan::fake::queue_kernel(handle->stream, name, std::move(inputs), {output, workspace});
  return 0;
}

// cuDNN's backend descriptors, with the attributes that are lists of numbers or pointers.
struct Descriptor : std::map<int, std::vector<std::int64_t>> {
  std::shared_ptr<bool> has_run = std::make_shared<bool>();  // For a plan.
};
enum Attribute : int {
  kHeuristicResults = 202,
  kEngine = 300,
  kWorkspaceSize = 402,
  kEngineCount = 802,
  kTensorIds = 1000,
  kTensorPointers = 1001,
  kWorkspace = 1003
};
enum AttributeType : int { kInt64 = 3, kPointer = 6, kInt32 = 23 };

// The start of cudnnConvolutionFwdAlgoPerf_t.
struct Algorithm {
  int number = 0;
  int status = 0;
  float time = 0;
  std::size_t workspace_bytes = 0;
  int determinism = 0;
  int math_type = 0;
};

constexpr std::int64_t kWorkspaceBytes = 4096;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-named-parameter, misc-unused-parameters)
extern "C" {

int cublasCreate_v2(Handle** handle) {
  *handle = new Handle();
  return 0;
}
int cublasLtCreate(Handle** handle) { return cublasCreate_v2(handle); }
int cudnnCreate(Handle** handle) { return cublasCreate_v2(handle); }

int cublasSetStream_v2(Handle* handle, cudaStream_t stream) {
  handle->stream = stream;
  return 0;
}
int cudnnSetStream(Handle* handle, cudaStream_t stream) {
  return cublasSetStream_v2(handle, stream);
}
int cudnnGetStream(const Handle* handle, cudaStream_t* stream) {
  *stream = handle->stream;
  return 0;
}
int cublasGetMathMode(Handle*, int* mode) {
  *mode = 0;
  return 0;
}

int cublasSgemm_v2(const Handle* handle, int, int, int, int, int, Pointer, Pointer a, int,
                   Pointer b, int, const float* beta, Pointer c, int) {
  return queue_on(handle, "gemm", {a, b, *beta != 0 ? c : nullptr}, c);
}
int cublasSgemmStridedBatched(const Handle* handle, int, int, int, int, int, Pointer, Pointer a,
                              int, long long, Pointer b, int, long long, const float* beta,
                              Pointer c) {
  return queue_on(handle, "batched_gemm", {a, b, *beta != 0 ? c : nullptr}, c);
}
int cublasSgeam(const Handle* handle, int, int, int, int, Pointer, Pointer a, int, Pointer, Pointer,
                int, Pointer c) {
  return queue_on(handle, "transpose", {a}, c);
}
int cublasScopy_v2(const Handle* handle, int, Pointer x, int, Pointer y) {
  return queue_on(handle, "copy", {x}, y);
}

std::size_t cudnnGetVersion() { return 91900; }
const char* cudnnGetErrorString(int) { return "the stand-in for cuDNN failed"; }

int cudnnBackendCreateDescriptor(int, Descriptor** descriptor) {
  *descriptor = new Descriptor();
  return 0;
}
int cudnnBackendDestroyDescriptor(const Descriptor* descriptor) {
  delete descriptor;
  return 0;
}
int cudnnBackendSetAttribute(Descriptor* descriptor, int attribute, int type, std::int64_t count,
                             const std::int64_t* values) {
  if (type == kInt64 || type == kPointer) (*descriptor)[attribute].assign(values, values + count);
  return 0;
}

// There is one engine for any graph of operations, and it has no notes and no knobs.
int cudnnBackendGetAttribute(Descriptor*, int attribute, int type, std::int64_t capacity,
                             std::int64_t* count, void* values) {
  const bool has_one = attribute == kHeuristicResults || attribute == kEngine || type == kInt64;
  if (count != nullptr) *count = has_one ? 1 : 0;
  if (capacity > 0 && type == kInt32) *static_cast<std::int32_t*>(values) = 0;
  if (capacity > 0 && type == kInt64) {
    const std::int64_t engines = attribute == kEngineCount ? 1 : 0;
    *static_cast<std::int64_t*>(values) = attribute == kWorkspaceSize ? kWorkspaceBytes : engines;
  }
  return 0;
}

// cuDNN's frontend numbers a graph's output after its inputs.
int cudnnBackendExecute(const Handle* handle, Descriptor* plan, Descriptor* tensors) {
  if (!std::exchange(*plan->has_run, true)) memplan::fake::note_call("new cuDNN plan");
  // A plan may own the code of its kernels.
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  cudaStreamIsCapturing(handle->stream, &capture);
  if (capture == cudaStreamCaptureStatusActive) {
    memplan::fake::queue(handle->stream, [life = std::weak_ptr(plan->has_run)] {
      if (life.expired())
        memplan::fake::note_violation("a graph replays a cuDNN plan that is gone");
    });
  }
  std::map<std::int64_t, Pointer> by_id;
  const auto as_pointer = [](std::int64_t bits) { return std::bit_cast<Pointer>(bits); };
  for (std::size_t i = 0; i < (*tensors)[kTensorIds].size(); ++i)
    by_id[(*tensors)[kTensorIds][i]] = as_pointer((*tensors)[kTensorPointers][i]);
  std::vector<Pointer> inputs;
  inputs.reserve(by_id.size());
  for (const auto& [id, pointer] : by_id) inputs.push_back(pointer);
  const Pointer output = inputs.back();
  inputs.pop_back();
  return queue_on(handle, "convolution", inputs, output, as_pointer((*tensors)[kWorkspace].at(0)));
}

// The older interface, which FusedConv has. Its one algorithm takes a workspace.
int cudnnGetConvolutionForwardWorkspaceSize(Handle*, Pointer, Pointer, Pointer, Pointer, int,
                                            std::size_t* bytes) {
  *bytes = kWorkspaceBytes;
  return 0;
}
int cudnnGetConvolutionForwardAlgorithm_v7(Handle*, Pointer, Pointer, Pointer, Pointer, int,
                                           int* count, Algorithm* found) {
  *count = 1;
  *found = {.workspace_bytes = kWorkspaceBytes};
  return 0;
}
int cudnnFindConvolutionForwardAlgorithmEx(Handle* handle, Pointer, Pointer, Pointer, Pointer,
                                           Pointer, Pointer, Pointer, int, int* count,
                                           Algorithm* found) {
  return cudnnGetConvolutionForwardAlgorithm_v7(handle, {}, {}, {}, {}, 1, count, found);
}
int cudnnConvolutionBiasActivationForward(const Handle* handle, Pointer, Pointer, Pointer x,
                                          Pointer, Pointer w, Pointer, int, Pointer workspace,
                                          std::size_t, Pointer, Pointer, Pointer, Pointer,
                                          Pointer bias, Pointer, Pointer, Pointer y) {
  return queue_on(handle, "fused_convolution", {x, w, bias}, y, workspace);
}

int cudnnAddTensor(const Handle* handle, Pointer, Pointer, Pointer x, Pointer, Pointer, Pointer y) {
  return queue_on(handle, "add_tensor", {x, y}, y);
}
int cudnnActivationForward(const Handle* handle, Pointer, Pointer, Pointer, Pointer x, Pointer,
                           Pointer, Pointer y) {
  return queue_on(handle, "activation", {x}, y);
}
int cudnnPoolingForward(const Handle* handle, Pointer, Pointer, Pointer, Pointer x, Pointer,
                        Pointer, Pointer y) {
  return queue_on(handle, "pooling", {x}, y);
}
int cudnnBatchNormalizationForwardInference(const Handle* handle, int, Pointer, Pointer, Pointer,
                                            Pointer x, Pointer, Pointer y) {
  return queue_on(handle, "batch_normalization", {x}, y);
}
int cudnnGetReductionIndicesSize(Handle*, Pointer, Pointer, Pointer, std::size_t* bytes) {
  *bytes = 0;
  return 0;
}
int cudnnGetReductionWorkspaceSize(Handle*, Pointer, Pointer, Pointer, std::size_t* bytes) {
  *bytes = kWorkspaceBytes;
  return 0;
}
int cudnnReduceTensor(const Handle* handle, Pointer, Pointer, std::size_t, Pointer workspace,
                      std::size_t, Pointer, Pointer, Pointer x, Pointer, Pointer, Pointer y) {
  return queue_on(handle, "reduction", {x}, y, workspace);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, readability-named-parameter, misc-unused-parameters)
