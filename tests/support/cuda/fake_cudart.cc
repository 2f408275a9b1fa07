#include "tests/support/cuda/fake_cudart.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include <cuda.h>

// NOLINTBEGIN(readability-identifier-naming): CUDA's names.
struct CUgraphNode_st {
  void* to;
  void* from;
};
struct CUgraph_st {
  unsigned long long id = 0;
  bool is_valid = true;
  std::vector<std::function<void()>> work;
  std::vector<cudaUserObject_t> objects;
  std::vector<CUgraphNode_st> copies;
};
struct CUstream_st {
  unsigned long long id = 0;
  std::deque<std::function<void()>> queue;
  std::int64_t finished = 0;
  CUgraph_st* capture = nullptr;
  int polls = 0;
};
struct CUevent_st {
  CUstream_st* stream = nullptr;
  std::int64_t position = 0;
};
struct CUctx_st {
  int device = 0;
};
struct CUuserObject_st {
  void* pointer;
  cudaHostFn_t destroy;
};
// NOLINTEND(readability-identifier-naming)

namespace {

constexpr cudaError_t kStickyErrors[] = {cudaErrorIllegalAddress, cudaErrorContained,
                                         cudaErrorTensorMemoryLeak, cudaErrorMpsClientTerminated,
                                         cudaErrorExternalDevice};

struct Region {
  int device = 0;
  std::vector<std::uint8_t> bytes;
  std::size_t without_access = 0;  // Of its last bytes, which are mapped and no more.
};

struct World {
  std::recursive_mutex mutex;
  std::map<const std::uint8_t*, Region> regions;
  std::deque<CUstream_st> streams{1};  // The first is the default stream.
  std::deque<CUevent_st> events;
  std::map<std::string, std::int64_t> calls;
  std::set<int> contexts;
  std::vector<std::string> violations;
  unsigned long long next_id = 1;
  std::int64_t live_bytes = 0;
  std::int64_t capacity = INT64_MAX;
  int device_count = 2;
  std::int64_t countdown = 0;
  std::string failing_function;
  cudaError_t injected = cudaSuccess;
  cudaError_t sticky = cudaSuccess;
  bool is_shut_down = false;
  bool finishes_when_polled = false;
  std::map<const void*, std::size_t> pinned;
  bool has_virtual_memory = true;
};

World& world() {
  static auto* const instance = new World();
  return *instance;
}

thread_local int current_device = 0;
thread_local std::vector<int> devices_under_pushed_contexts;
thread_local cudaError_t last_error = cudaSuccess;
thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

CUstream_st& resolve(cudaStream_t stream) {
  const bool is_default =
      stream == nullptr || stream == cudaStreamLegacy || stream == cudaStreamPerThread;
  return is_default ? world().streams.front() : *stream;
}

void enqueue(cudaStream_t handle, std::function<void()> work) {
  CUstream_st& stream = resolve(handle);
  if (stream.capture != nullptr) return stream.capture->work.push_back(std::move(work));
  stream.queue.push_back(std::move(work));
}

template <typename Body>
cudaError_t call(const char* name, const Body& body) {
  World& w = world();
  const std::scoped_lock lock(w.mutex);
  if (w.is_shut_down) std::abort();
  ++w.calls[name];
  cudaError_t result = w.sticky;
  if (result == cudaSuccess && (w.failing_function.empty() || w.failing_function == name) &&
      --w.countdown == 0)
    result = w.injected;
  if (std::ranges::count(kStickyErrors, result) > 0) w.sticky = result;
  if (result == cudaSuccess) result = body();
  if (result != cudaSuccess && result != cudaErrorNotReady) last_error = result;
  return result;
}

cudaError_t invalidate(CUgraph_st& graph, const char* name) {
  graph.is_valid = false;
  world().violations.push_back(std::string(name) + " during capture");
  return cudaErrorStreamCaptureUnsupported;
}

// A call that CUDA forbids during any thread's capture, unless this thread is in relaxed mode.
template <typename Body>
cudaError_t unsafe_call(const char* name, const Body& body, bool even_if_relaxed = false) {
  return call(name, [&] {
    for (const CUstream_st& stream : world().streams) {
      if (stream.capture != nullptr &&
          (even_if_relaxed || capture_mode != cudaStreamCaptureModeRelaxed))
        return invalidate(*stream.capture, name);
    }
    return body();
  });
}

std::uint8_t* contents(const void* pointer, std::size_t bytes) {
  const auto* address = static_cast<const std::uint8_t*>(pointer);
  auto region = world().regions.upper_bound(address);
  if (region != world().regions.begin()) {
    --region;
    const std::size_t offset = address - region->first;
    if (offset + bytes <= region->second.bytes.size() - region->second.without_access)
      return region->second.bytes.data() + offset;
  }
  world().violations.emplace_back("work touched memory that is not allocated");
  return nullptr;
}

void run_until(CUstream_st& stream, std::int64_t position) {
  while (stream.finished < position && !stream.queue.empty()) {
    const std::function<void()> work = std::move(stream.queue.front());
    stream.queue.pop_front();
    ++stream.finished;
    work();
  }
}

// A real GPU gets on by itself, so where that is asked for, polling sees the work end in time.
cudaError_t poll(CUstream_st& stream, std::int64_t position) {
  constexpr int kPollsUntilDone = 3;
  if (world().finishes_when_polled && ++stream.polls % kPollsUntilDone == 0)
    run_until(stream, position);
  return stream.finished >= position ? cudaSuccess : cudaErrorNotReady;
}

bool is_pinned(const void* pointer) {
  const auto above = world().pinned.upper_bound(pointer);
  if (above == world().pinned.begin()) return false;
  const auto& [start, bytes] = *std::prev(above);
  return pointer < static_cast<const std::uint8_t*>(start) + bytes;
}

CUresult get_device(CUdevice* device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }

CUresult retain_context(CUcontext* context, CUdevice device) {
  static CUctx_st primary[] = {{0}, {1}};
  const std::scoped_lock lock(world().mutex);
  world().contexts.insert(device);
  *context = &primary[device];
  return CUDA_SUCCESS;
}

CUresult push_context(CUcontext context) {
  devices_under_pushed_contexts.push_back(std::exchange(current_device, context->device));
  return CUDA_SUCCESS;
}

CUresult pop_context(CUcontext* /*popped*/) {
  current_device = devices_under_pushed_contexts.back();
  devices_under_pushed_contexts.pop_back();
  return CUDA_SUCCESS;
}

// Virtual memory. A reserved range is one region, which may grow and shrink only at its end.
constexpr std::size_t kGranule = std::size_t{2} << 20;

CUresult misuse(const char* what) {
  world().violations.emplace_back(what);
  return CUDA_ERROR_INVALID_VALUE;
}

template <typename Body>
CUresult driver_call(const char* name, const Body& body) {
  return static_cast<CUresult>(call(name, [&] { return static_cast<cudaError_t>(body()); }));
}

// NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes addresses as integers.
std::uint8_t* pointer_to(CUdeviceptr address) { return reinterpret_cast<std::uint8_t*>(address); }

Region* region_that_ends_at(CUdeviceptr address) {
  auto region = world().regions.upper_bound(pointer_to(address));
  if (region == world().regions.begin()) return nullptr;
  --region;
  return region->first + region->second.bytes.size() == pointer_to(address) ? &region->second
                                                                            : nullptr;
}

CUresult get_attribute(int* value, CUdevice_attribute /*attribute*/, CUdevice /*device*/) {
  *value = world().has_virtual_memory ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult get_granularity(std::size_t* bytes, const CUmemAllocationProp* /*properties*/,
                         int /*option*/) {
  *bytes = kGranule;
  return CUDA_SUCCESS;
}

CUresult reserve_addresses(CUdeviceptr* start, std::size_t bytes, std::size_t /*alignment*/,
                           CUdeviceptr /*wanted*/, unsigned long long /*flags*/) {
  return driver_call("cuMemAddressReserve", [&] {
    if (bytes % kGranule != 0) return misuse("a reservation of part of a granule");
    *start = reinterpret_cast<CUdeviceptr>(
        mmap(nullptr, bytes + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    world().regions[pointer_to(*start)] = {current_device};
    return CUDA_SUCCESS;
  });
}

CUresult free_addresses(CUdeviceptr start, std::size_t bytes) {
  const std::scoped_lock lock(world().mutex);
  const auto region = world().regions.extract(pointer_to(start));
  if (region.empty() || !region.mapped().bytes.empty())
    return misuse("addresses are freed while they are mapped");
  munmap(pointer_to(start), bytes + 1);
  return CUDA_SUCCESS;
}

CUresult create_memory(CUmemGenericAllocationHandle* handle, std::size_t bytes,
                       const CUmemAllocationProp* /*properties*/, unsigned long long /*flags*/) {
  return driver_call("cuMemCreate", [&] {
    *handle = bytes;
    return std::cmp_greater(bytes, world().capacity - world().live_bytes) ? CUDA_ERROR_OUT_OF_MEMORY
                                                                          : CUDA_SUCCESS;
  });
}

CUresult release_memory(CUmemGenericAllocationHandle /*handle*/) { return CUDA_SUCCESS; }

CUresult map_memory(CUdeviceptr address, std::size_t bytes, std::size_t /*offset*/,
                    CUmemGenericAllocationHandle handle, unsigned long long /*flags*/) {
  return driver_call("cuMemMap", [&] {
    Region* region = region_that_ends_at(address);
    if (region == nullptr || bytes != handle || bytes % kGranule != 0)
      return misuse("a wrong cuMemMap");
    region->bytes.resize(region->bytes.size() + bytes, 0xcd);
    region->without_access += bytes;
    world().live_bytes += static_cast<std::int64_t>(bytes);
    return CUDA_SUCCESS;
  });
}

CUresult set_access(CUdeviceptr address, std::size_t bytes, const CUmemAccessDesc* /*access*/,
                    std::size_t /*count*/) {
  return driver_call("cuMemSetAccess", [&] {
    Region* region = region_that_ends_at(address + bytes);
    if (region == nullptr || bytes != region->without_access)
      return misuse("a wrong cuMemSetAccess");
    region->without_access = 0;
    return CUDA_SUCCESS;
  });
}

// As with cudaFree, work that is still queued on the memory is a violation when it runs.
CUresult unmap_memory(CUdeviceptr address, std::size_t bytes) {
  const std::scoped_lock lock(world().mutex);
  Region* region = region_that_ends_at(address + bytes);
  if (region == nullptr || bytes > region->bytes.size()) return misuse("a wrong cuMemUnmap");
  region->bytes.resize(region->bytes.size() - bytes);
  region->without_access -= std::min(region->without_access, bytes);
  world().live_bytes -= static_cast<std::int64_t>(bytes);
  return CUDA_SUCCESS;
}

void run_all() {
  for (CUstream_st& stream : world().streams) run_until(stream, INT64_MAX);
}

}  // namespace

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

cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* /*result*/) {
  static const std::map<std::string_view, void*> functions = {
      {"cuDeviceGet", reinterpret_cast<void*>(get_device)},
      {"cuDevicePrimaryCtxRetain", reinterpret_cast<void*>(retain_context)},
      {"cuCtxPushCurrent", reinterpret_cast<void*>(push_context)},
      {"cuDeviceGetAttribute", reinterpret_cast<void*>(get_attribute)},
      {"cuMemGetAllocationGranularity", reinterpret_cast<void*>(get_granularity)},
      {"cuMemAddressReserve", reinterpret_cast<void*>(reserve_addresses)},
      {"cuMemAddressFree", reinterpret_cast<void*>(free_addresses)},
      {"cuMemCreate", reinterpret_cast<void*>(create_memory)},
      {"cuMemRelease", reinterpret_cast<void*>(release_memory)},
      {"cuMemMap", reinterpret_cast<void*>(map_memory)},
      {"cuMemSetAccess", reinterpret_cast<void*>(set_access)},
      {"cuMemUnmap", reinterpret_cast<void*>(unmap_memory)},
      {"cuCtxPopCurrent", reinterpret_cast<void*>(pop_context)}};
  return call(__func__, [&] { return *function = functions.at(symbol), cudaSuccess; });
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
    world().regions[address] = {current_device, std::vector<std::uint8_t>(size, 0xcd)};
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

namespace memplan::fake {

std::int64_t calls() {
  const std::scoped_lock lock(world().mutex);
  std::int64_t total = 0;
  for (const auto& [name, count] : world().calls) total += count;
  return total;
}

std::int64_t calls(const std::string& function) {
  const std::scoped_lock lock(world().mutex);
  return world().calls[function];
}

std::int64_t live_bytes() {
  const std::scoped_lock lock(world().mutex);
  return world().live_bytes;
}

int device_of(const void* pointer) {
  const std::scoped_lock lock(world().mutex);
  const auto above = world().regions.upper_bound(static_cast<const std::uint8_t*>(pointer));
  if (above == world().regions.begin()) return -1;
  const auto& [start, region] = *std::prev(above);
  return pointer < start + region.bytes.size() ? region.device : -1;
}

bool has_context(int device) {
  const std::scoped_lock lock(world().mutex);
  return world().contexts.contains(device);
}

void fail_call(std::int64_t n, cudaError_t error, const std::string& function) {
  const std::scoped_lock lock(world().mutex);
  world().countdown = n;
  world().injected = error;
  world().failing_function = function;
  world().sticky = cudaSuccess;
}

void set_capacity(std::int64_t bytes) { world().capacity = bytes; }
void set_device_count(int count) { world().device_count = count; }
void set_has_virtual_memory(bool has) { world().has_virtual_memory = has; }
void shut_down() { world().is_shut_down = true; }

cudaStream_t create_stream() {
  const std::scoped_lock lock(world().mutex);
  return &world().streams.emplace_back(CUstream_st{world().next_id++});
}

void recreate_stream(cudaStream_t stream) {
  CUstream_st& old = world().streams.emplace_back(*stream);
  for (CUevent_st& event : world().events)
    event.stream = event.stream == stream ? &old : event.stream;
  *stream = {world().next_id++};
}

void queue_write(cudaStream_t stream, void* pointer, std::uint8_t value, std::int64_t bytes) {
  const std::scoped_lock lock(world().mutex);
  enqueue(stream, [=] {
    if (std::uint8_t* target = contents(pointer, bytes)) std::memset(target, value, bytes);
  });
}

std::uint8_t peek(const void* pointer) {
  const std::scoped_lock lock(world().mutex);
  const std::uint8_t* byte = contents(pointer, 1);
  return byte != nullptr ? *byte : 0;
}

void begin_capture(cudaStream_t stream) { stream->capture = new CUgraph_st{world().next_id++}; }

cudaGraph_t end_capture(cudaStream_t stream) {
  cudaGraph_t graph = std::exchange(stream->capture, nullptr);
  if (graph->is_valid) return graph;
  destroy(graph);
  return nullptr;
}

void launch(cudaGraph_t graph) {
  for (const auto& work : graph->work) work();
}

void destroy(cudaGraph_t graph) {
  for (cudaUserObject_t object : graph->objects) cudaUserObjectRelease(object, 1);
  delete graph;
}

void queue(cudaStream_t stream, std::function<void()> work) {
  const std::scoped_lock lock(world().mutex);
  enqueue(stream, std::move(work));
}

std::uint8_t* bytes_at(const void* pointer, std::size_t count) {
  const std::scoped_lock lock(world().mutex);
  return contents(pointer, count);
}

void finish_work_when_polled() { world().finishes_when_polled = true; }

void reset() {
  world().calls.clear();
  world().contexts.clear();
  world().violations.clear();
  current_device = 0;
  fail_call(0, cudaSuccess);
  set_capacity(INT64_MAX);
  set_device_count(2);
  set_has_virtual_memory(true);
}

void finish_all_work() {
  const std::scoped_lock lock(world().mutex);
  run_all();
}

std::vector<std::string> take_violations() {
  const std::scoped_lock lock(world().mutex);
  return std::exchange(world().violations, {});
}

}  // namespace memplan::fake
