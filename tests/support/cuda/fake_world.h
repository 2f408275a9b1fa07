#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <cuda_runtime_api.h>

// What the stand-in's runtime and driver share: its memory, its streams, and how a call is made.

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
  int device = 0;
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

namespace memplan::fake::inner {

inline constexpr cudaError_t kStickyErrors[] = {
    cudaErrorIllegalAddress, cudaErrorContained, cudaErrorTensorMemoryLeak,
    cudaErrorMpsClientTerminated, cudaErrorExternalDevice};

struct Region {
  int device = 0;
  std::vector<std::uint8_t> bytes;
  std::size_t without_access = 0;  // Of its last bytes, which are mapped and no more.
  unsigned long long id = 0;       // An address may be used again, and this is not.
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

inline World& world() {
  static auto* const instance = new World();
  return *instance;
}

inline thread_local int current_device = 0;
inline thread_local std::vector<int> devices_under_pushed_contexts;
inline thread_local cudaError_t last_error = cudaSuccess;
inline thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

inline CUstream_st& resolve(cudaStream_t stream) {
  const bool is_default =
      stream == nullptr || stream == cudaStreamLegacy || stream == cudaStreamPerThread;
  return is_default ? world().streams.front() : *stream;
}

inline void run_until(CUstream_st& stream, std::int64_t position) {
  while (stream.finished < position && !stream.queue.empty()) {
    const std::function<void()> work = std::move(stream.queue.front());
    stream.queue.pop_front();
    ++stream.finished;
    work();
  }
}

inline void enqueue(cudaStream_t handle, std::function<void()> work) {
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

inline cudaError_t invalidate(CUgraph_st& graph, const char* name) {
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

inline std::uint8_t* contents(const void* pointer, std::size_t bytes) {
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

// A real GPU gets on by itself, so where that is asked for, polling sees the work end in time.
inline cudaError_t poll(CUstream_st& stream, std::int64_t position) {
  constexpr int kPollsUntilDone = 3;
  if (world().finishes_when_polled && ++stream.polls % kPollsUntilDone == 0)
    run_until(stream, position);
  return stream.finished >= position ? cudaSuccess : cudaErrorNotReady;
}

inline bool is_pinned(const void* pointer) {
  const auto above = world().pinned.upper_bound(pointer);
  if (above == world().pinned.begin()) return false;
  const auto& [start, bytes] = *std::prev(above);
  return pointer < static_cast<const std::uint8_t*>(start) + bytes;
}

inline void run_all() {
  for (CUstream_st& stream : world().streams) run_until(stream, INT64_MAX);
}

}  // namespace memplan::fake::inner
