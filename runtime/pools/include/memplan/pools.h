#pragma once

// Pools for tensors outside the graph. The typed ones are in <memplan/typed_pools.h>.
//
// All pools are thread-safe, and what they hand out stays valid after the pool is gone. Memory is
// ready for work queued on the stream it was taken on. It is given back on the stream named, or
// else on the one it was taken on, which must still exist by then. A pool whose device or options
// are unusable says so on every allocation.

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <memplan/device_tensor.h>
#include <memplan/pool_options.h>

namespace memplan {

namespace internal {
class CachingAllocator;
}

// Tensors by name.
class NamedTensorPool {
 public:
  struct Stats {
    Bytes total_bytes = 0;
    std::int64_t tensor_count = 0;
    std::map<std::string, Bytes> bytes_by_name;
  };

  explicit NamedTensorPool(const Device& device)
      : NamedTensorPool(PoolOptions{.device = device, .budget = {}}) {}
  explicit NamedTensorPool(const PoolOptions& options = {});

  // Zeroed. A name that is in use is an error.
  absl::StatusOr<DeviceTensor> allocate(const std::string& name, ShapeView shape, DatumType dtype,
                                        Stream stream = nullptr);
  absl::StatusOr<DeviceTensor> get(const std::string& name) const;
  // Frees the name at once, and the memory when the last copy of its tensor is dropped.
  absl::Status release(const std::string& name, std::optional<Stream> stream = std::nullopt);

  Stats stats() const;
  absl::StatusOr<Device> device() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// The named pool above, not GpuMemoryPool below.
using GPUMemoryPool = NamedTensorPool;

// Uninitialized bytes from a GpuMemoryPool, given back when dropped.
class GpuMemoryChunk {
 public:
  GpuMemoryChunk() = default;
  GpuMemoryChunk(GpuMemoryChunk&&) noexcept = default;
  GpuMemoryChunk& operator=(GpuMemoryChunk&&) noexcept = default;
  ~GpuMemoryChunk() = default;

  explicit operator bool() const { return storage_.get() != nullptr; }
  void* data() const { return *this ? data_ : nullptr; }
  Bytes size() const { return *this ? size_ : 0; }
  // As for DeviceTensor.
  absl::Status hold_until_done(Stream stream) const;

 private:
  friend class GpuMemoryPool;
  GpuMemoryChunk(internal::Storage* storage, void* data, Bytes size)
      : storage_(storage), data_(data), size_(size) {}

  internal::StorageRef storage_;
  void* data_ = nullptr;
  Bytes size_ = 0;
};

// Cached chunks under a hard limit on the bytes held.
class GpuMemoryPool {
 public:
  explicit GpuMemoryPool(Bytes max_memory_limit, const PoolOptions& options = {});

  absl::StatusOr<GpuMemoryChunk> allocate(Bytes size_bytes, Stream stream = nullptr);
  // Empties the chunk. An empty chunk, or one from another pool, is an error and is left as it is.
  absl::Status deallocate(GpuMemoryChunk& chunk, std::optional<Stream> stream = std::nullopt);
  absl::Status deallocate(GpuMemoryChunk&& chunk, std::optional<Stream> stream = std::nullopt) {
    return deallocate(chunk, stream);
  }

  PoolStatistics get_statistics() const;
  double get_memory_usage_percentage() const;  // Live bytes, from 0 to 100 of the limit.
  double get_cache_efficiency() const;         // The share of hits, from 0 to 1.

 private:
  Bytes limit_;
  std::shared_ptr<internal::CachingAllocator> allocator_;
};

}  // namespace memplan
