#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <memplan/device.h>

namespace memplan::internal {

// What every allocation from a device is aligned to.
inline constexpr Bytes kDeviceAlignment = 256;
// For a wait on a device that something else must be able to end.
inline constexpr std::chrono::microseconds kPollInterval(50);

enum class MemoryKind : std::uint8_t { kDevice, kPinned, kPageable };

// A tensor as equal rows, such as a cache's heads, each of which may have room after it.
struct StridedRows {
  std::int64_t count = 1;
  Bytes bytes = 0;  // Of each.
  Bytes stride = 0;
};

// A point in a stream's work, or the end of a captured graph's life. Thread-safe.
class Fence {
 public:
  Fence() = default;
  Fence(const Fence&) = delete;
  Fence& operator=(const Fence&) = delete;
  virtual ~Fence() = default;

  virtual bool has_passed() = 0;
  // False if waiting cannot help, as for a graph that is still alive.
  virtual bool wait() = 0;
  // Whether only wait() can ever tell that it has passed.
  virtual bool needs_wait() const { return false; }
  // Work that is queued on the stream from now on comes after it.
  virtual absl::Status hold_up(Stream /*stream*/) {
    return wait() ? absl::OkStatus() : absl::UnavailableError("the device cannot be waited for");
  }
};

using Fences = std::vector<std::shared_ptr<Fence>>;

// Drops the fences that have passed, and returns whether that is all of them.
inline bool all_passed(Fences& fences) {
  std::erase_if(fences, [](const auto& fence) { return fence->has_passed(); });
  return fences.empty();
}

inline void add_fence(Fences& fences, std::shared_ptr<Fence> fence) {
  if (fence != nullptr && std::find(fences.begin(), fences.end(), fence) == fences.end())
    fences.push_back(std::move(fence));
}

// Unlike a stream's handle, its id is never reused. A capturing stream has none.
using StreamId = std::optional<std::uint64_t>;

struct StreamMark {
  StreamId stream;  // Work queued on this stream from now on comes after the fence.
  std::shared_ptr<Fence> fence;
};

class CapturedGraph {
 public:
  CapturedGraph() = default;
  CapturedGraph(const CapturedGraph&) = delete;
  CapturedGraph& operator=(const CapturedGraph&) = delete;
  virtual ~CapturedGraph() = default;

  virtual absl::Status launch(Stream stream) = 0;
};

// Addresses that are reserved, of which a first part has memory behind it.
class AddressRange {
 public:
  AddressRange() = default;
  AddressRange(const AddressRange&) = delete;
  AddressRange& operator=(const AddressRange&) = delete;
  virtual ~AddressRange() = default;

  virtual std::byte* data() const = 0;
  virtual Bytes granule() const = 0;
  // Takes memory or gives it back, so that the first `bytes` have it, in whole granules. No queued
  // work may use what is given back. If it fails, nothing has changed.
  virtual absl::Status back_with_memory(Bytes bytes) = 0;
};

// One device. Lives until the process ends. Thread-safe.
class Backend {
 public:
  Backend(bool is_cuda, int ordinal) : is_cuda_(is_cuda), ordinal_(ordinal) {}
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  bool is_cuda() const { return is_cuda_; }  // Only CUDA has streams.
  int ordinal() const { return ordinal_; }

  // `bytes` is positive. ResourceExhausted means that freeing memory may help; nothing else does.
  virtual absl::StatusOr<void*> allocate(Bytes bytes) = 0;
  virtual void release(void* pointer, Bytes bytes) = 0;
  // Null if the device cannot reserve addresses, or not so many.
  virtual std::unique_ptr<AddressRange> reserve(Bytes bytes) = 0;
  // Memory of another device is an error. To the host, all memory is its own.
  virtual absl::StatusOr<MemoryKind> kind_of(const void* pointer) = 0;

  virtual absl::Status fill(void* pointer, std::uint8_t value, Bytes bytes, Stream stream) = 0;
  // Within the device. `rows` describes the source, and no row overlaps another.
  virtual absl::Status copy_rows(std::byte* to, Bytes to_stride, const std::byte* from,
                                 StridedRows rows, Stream stream) = 0;
  // These serve DeviceStream, which describes them.
  virtual absl::Status copy(void* to, const void* from, Bytes bytes, Stream stream) = 0;
  virtual absl::Status upload(std::byte* to, const std::byte* from, Bytes bytes, Stream stream) = 0;
  virtual absl::StatusOr<std::shared_ptr<CUstream_st>> create_stream() = 0;
  virtual absl::Status synchronize(Stream stream) = 0;
  virtual absl::StatusOr<bool> is_idle(Stream stream) = 0;
  virtual absl::StatusOr<std::shared_ptr<CapturedGraph>> capture(
      Stream stream, absl::FunctionRef<absl::Status()> queue_work) = 0;

  virtual absl::StatusOr<StreamId> identify(Stream stream) = 0;
  // Cannot fail: if the stream is unusable, or is no longer the one `expected`, the fence stands
  // for all work on the device. The host's fence is null.
  virtual StreamMark mark(Stream stream, StreamId expected) = 0;
  // Work queued on `later` from now on comes after that now on `earlier`. Neither may be capturing.
  virtual absl::Status order_after(Stream later, Stream earlier) = 0;
  virtual absl::Status wait_for_device() = 0;
  virtual absl::Status while_current(absl::FunctionRef<absl::Status()> work) = 0;

 private:
  bool is_cuda_;
  int ordinal_;
};

// The device given, or else the current CUDA device.
absl::StatusOr<Backend*> backend_for(const std::optional<Device>& device);

}  // namespace memplan::internal
