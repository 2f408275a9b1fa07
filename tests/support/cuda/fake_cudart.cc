// The runtime's functions for memory, streams, events and graphs.

#include "tests/support/cuda/fake_cudart.h"

#include <sys/mman.h>

#include <cstring>

#include "tests/support/cuda/fake_world.h"

using namespace memplan::fake::inner;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "injected";
}
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaGetDeviceCount(int* count) {
  return call(__func__, [&] {
    return (*count = world().device_count) == 0 ? cudaErrorInsufficientDriver : cudaSuccess;
  });
}
cudaError_t cudaGetDevice(int* device) {
  return call(__func__, [&] { return *device = current_device, cudaSuccess; });
}
cudaError_t cudaSetDevice(int device) {
  return call(__func__, [&] {
    world().contexts.insert(device);
    current_device = device;
    return cudaSuccess;
  });
}

// Only sets a flag of the thread's, so no failure is injected.
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** pointer, std::size_t size) {
  return unsafe_call(__func__, [&] {
    if (size == 0) world().violations.emplace_back("cudaMalloc of 0 bytes");
    if (static_cast<std::int64_t>(size) > world().capacity - world().live_bytes)
      return cudaErrorMemoryAllocation;
    // Aligned to 256 and to nothing larger.
    auto* address = static_cast<std::uint8_t*>(
                        mmap(nullptr, size + 256, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) +
                    256;
    world().regions[address] = {current_device, std::vector<std::uint8_t>(size, 0xcd), 0,
                                world().next_id++};
    world().live_bytes += static_cast<std::int64_t>(size);
    *pointer = address;
    return cudaSuccess;
  });
}

// Work still queued on the memory is a violation when it runs, since CUDA does not promise to wait
// for it. An injected error is reported, but the memory is freed all the same.
cudaError_t cudaFree(void* pointer) {
  if (pointer == nullptr) return cudaSuccess;
  const std::scoped_lock lock(world().mutex);
  auto region = world().regions.extract(static_cast<std::uint8_t*>(pointer));
  if (region.empty())
    return world().violations.emplace_back("cudaFree of an unknown pointer"), cudaErrorInvalidValue;
  world().live_bytes -= std::ssize(region.mapped().bytes);
  munmap(static_cast<std::uint8_t*>(pointer) - 256, region.mapped().bytes.size() + 256);
  return unsafe_call(__func__, [] { return cudaSuccess; });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return call(__func__, [&] {
    attributes->device = memplan::fake::device_of(pointer);
    attributes->type = attributes->device >= 0 ? cudaMemoryTypeDevice
                       : is_pinned(pointer)    ? cudaMemoryTypeHost
                                               : cudaMemoryTypeUnregistered;
    return cudaSuccess;
  });
}

cudaError_t cudaMemsetAsync(void* pointer, int value, std::size_t bytes, cudaStream_t stream) {
  return call(__func__, [&] {
    return memplan::fake::queue_write(stream, pointer, value, static_cast<std::int64_t>(bytes)),
           cudaSuccess;
  });
}

cudaError_t cudaHostAlloc(void** pointer, std::size_t bytes, unsigned /*flags*/) {
  return cudaMallocHost(pointer, bytes);
}

cudaError_t cudaMallocHost(void** pointer, std::size_t size) {
  return unsafe_call(__func__, [&] {
    *pointer = std::aligned_alloc(256, (size + 255) / 256 * 256);
    world().pinned[*pointer] = size;
    return cudaSuccess;
  });
}
cudaError_t cudaFreeHost(void* pointer) {
  return call(__func__, [&] {
    run_all();
    world().pinned.erase(pointer);
    std::free(pointer);
    return cudaSuccess;
  });
}

// As in CUDA, pageable bytes are read at once, and a copy to them waits for its stream.
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  return call(__func__, [&] {
    const auto* first = static_cast<const std::uint8_t*>(from);
    const bool is_from_host = memplan::fake::device_of(from) < 0;
    const bool is_to_host = memplan::fake::device_of(to) < 0;
    const auto* target = static_cast<const std::uint8_t*>(to);
    if (first < target + bytes && target < first + bytes)
      world().violations.emplace_back("a copy between ranges that overlap");
    const bool is_staged = is_from_host && !is_pinned(from);
    const std::vector<std::uint8_t> staged(first, first + (is_staged ? bytes : 0));
    enqueue(stream, [=] {
      const std::uint8_t* source = is_staged      ? staged.data()
                                   : is_from_host ? first
                                                  : contents(from, bytes);
      void* written = is_to_host ? to : contents(to, bytes);
      if (source != nullptr && written != nullptr) std::memmove(written, source, bytes);
    });
    if (CUgraph_st* graph = resolve(stream).capture) {
      graph->copies.push_back({to, const_cast<void*>(from)});
    } else if (is_to_host && !is_pinned(to)) {
      run_until(resolve(stream), INT64_MAX);
    }
    return cudaSuccess;
  });
}

cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from,
                              std::size_t from_pitch, std::size_t width, std::size_t height,
                              cudaMemcpyKind kind, cudaStream_t stream) {
  for (std::size_t row = 0; row < height; ++row) {
    cudaMemcpyAsync(static_cast<char*>(to) + row * to_pitch,
                    static_cast<const char*>(from) + row * from_pitch, width, kind, stream);
  }
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return call(__func__, [&] { return *stream = memplan::fake::create_stream(), cudaSuccess; });
}
cudaError_t cudaStreamDestroy(cudaStream_t /*stream*/) {
  return call(__func__, [] { return cudaSuccess; });
}
cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return call(__func__, [&] {
    CUstream_st& own = resolve(stream);
    return poll(own, own.finished + std::ssize(own.queue));
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  return call(__func__, [&] { return memplan::fake::begin_capture(stream), cudaSuccess; });
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return call(__func__, [&] {
    *graph = memplan::fake::end_capture(stream);
    return *graph != nullptr ? cudaSuccess : cudaErrorStreamCaptureInvalidated;
  });
}

// Only copies are listed as nodes.
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, std::size_t* count) {
  *count = graph->copies.size();
  for (std::size_t i = 0; nodes != nullptr && i < *count; ++i) nodes[i] = &graph->copies[i];
  return cudaSuccess;
}
cudaError_t cudaGraphNodeGetType(cudaGraphNode_t /*node*/, cudaGraphNodeType* type) {
  return *type = cudaGraphNodeTypeMemcpy, cudaSuccess;
}
cudaError_t cudaGraphMemcpyNodeGetParams(cudaGraphNode_t node, cudaMemcpy3DParms* copy) {
  copy->dstPtr.ptr = node->to;
  copy->srcPtr.ptr = node->from;
  return cudaSuccess;
}

// The instance takes the graph's work and objects over.
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  *instance = reinterpret_cast<cudaGraphExec_t>(new CUgraph_st(std::exchange(*graph, {})));
  return cudaSuccess;
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream) {
  return call(__func__, [&] {
    for (const auto& work : reinterpret_cast<cudaGraph_t>(instance)->work) enqueue(stream, work);
    return cudaSuccess;
  });
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return memplan::fake::destroy(graph), cudaSuccess;
}
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
  return cudaGraphDestroy(reinterpret_cast<cudaGraph_t>(instance));
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return call(__func__, [&] {
    if (resolve(stream).capture != nullptr)
      return invalidate(*resolve(stream).capture, "cudaStreamSynchronize");
    return run_until(resolve(stream), INT64_MAX), cudaSuccess;
  });
}

cudaError_t cudaDeviceSynchronize() {
  return unsafe_call(__func__, [] { return run_all(), cudaSuccess; }, /*even_if_relaxed=*/true);
}

cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long* id) {
  return call(__func__, [&] {
    *id = resolve(stream).id;
    return resolve(stream).capture != nullptr
               ? invalidate(*resolve(stream).capture, "cudaStreamGetId")
               : cudaSuccess;
  });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** /*nodes*/,
                                     const cudaGraphEdgeData** /*edges*/, std::size_t* /*count*/) {
  return call(__func__, [&] {
    *graph = resolve(stream).capture;
    *id = *graph == nullptr ? 0 : (*graph)->id;
    *status = *graph == nullptr    ? cudaStreamCaptureStatusNone
              : (*graph)->is_valid ? cudaStreamCaptureStatusActive
                                   : cudaStreamCaptureStatusInvalidated;
    return cudaSuccess;
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return call(__func__, [&] {
    return *event = &world().events.emplace_back(&resolve(nullptr)), cudaSuccess;
  });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
  return call(__func__, [&] {
    CUstream_st& stream = resolve(handle);
    *event = {&stream, stream.finished + std::ssize(stream.queue)};
    return stream.capture != nullptr
               ? invalidate(*stream.capture, "cudaEventRecord for a later query")
               : cudaSuccess;
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return call(__func__, [&] {
    if (resolve(stream).capture != nullptr)
      return invalidate(*resolve(stream).capture, "cudaStreamWaitEvent for uncaptured work");
    resolve(stream).queue.emplace_back([mark = *event] { run_until(*mark.stream, mark.position); });
    return cudaSuccess;
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return unsafe_call(__func__, [&] { return poll(*event->stream, event->position); });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return unsafe_call(__func__,
                     [&] { return run_until(*event->stream, event->position), cudaSuccess; });
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t* object, void* pointer, cudaHostFn_t destroy,
                                 unsigned /*count*/, unsigned /*flags*/) {
  return call(__func__,
              [&] { return *object = new CUuserObject_st{pointer, destroy}, cudaSuccess; });
}

cudaError_t cudaUserObjectRelease(cudaUserObject_t object, unsigned /*count*/) {
  object->destroy(object->pointer);
  delete object;
  return cudaSuccess;
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object,
                                      unsigned /*count*/, unsigned /*flags*/) {
  return call(__func__, [&] { return graph->objects.push_back(object), cudaSuccess; });
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
