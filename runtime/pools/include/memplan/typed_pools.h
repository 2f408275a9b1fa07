#pragma once

// Pools of typed tensors. What <memplan/pools.h> says of threads and streams holds here too.

#include <chrono>
#include <complex>
#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>
#include <vector>

#include <memplan/pools.h>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): CUDA's names.
struct __half;
struct __nv_bfloat16;
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace memplan {

// Half precision for code that does not include CUDA's own types, which work as well.
struct Float16 {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};

template <typename T>
constexpr DatumType datum_type_of() {
  using enum DatumType;
  if constexpr (std::is_same_v<T, bool>)
    return kBool;
  else if constexpr (std::is_same_v<T, float>)
    return kFloat32;
  else if constexpr (std::is_same_v<T, double>)
    return kFloat64;
  else if constexpr (std::is_same_v<T, Float16> || std::is_same_v<T, __half>)
    return kFloat16;
  else if constexpr (std::is_same_v<T, BFloat16> || std::is_same_v<T, __nv_bfloat16>)
    return kBFloat16;
  else if constexpr (std::is_same_v<T, std::complex<float>>)
    return kComplex64;
  else if constexpr (std::is_same_v<T, std::complex<double>>)
    return kComplex128;
  else {
    static_assert(std::is_integral_v<T> && sizeof(T) <= 8, "not an element type");
    if (std::is_signed_v<T>)
      return sizeof(T) == 1 ? kInt8 : sizeof(T) == 2 ? kInt16 : sizeof(T) == 4 ? kInt32 : kInt64;
    return sizeof(T) == 1 ? kUint8 : sizeof(T) == 2 ? kUint16 : sizeof(T) == 4 ? kUint32 : kUint64;
  }
}

struct MemoryPoolStats {
  std::int64_t available = 0;  // Idle tensors kept for reuse.
  std::int64_t in_use = 0;
  std::int64_t max_size = 0;
};

struct DefragmentationReport {
  DatumType dtype = DatumType::kUndefined;
  std::chrono::nanoseconds duration{0};
  Bytes bytes_freed = 0;  // Given back to the device.
};

// Tensors of an element type that is known only at run time. The typed pools below are made of it.
// Copies share the pool.
class TensorPool {
 public:
  // Keeps at most that many idle tensors, as MemoryPool does.
  static TensorPool keeping(std::int64_t idle_tensors, DatumType dtype, const PoolOptions& options);
  // Caches under a hard limit, as GpuMemoryPool does.
  static TensorPool limited_to(Bytes limit, DatumType dtype, const PoolOptions& options);

  absl::StatusOr<DeviceTensor> take(ShapeView shape, Stream stream, bool zeroed) const;
  absl::Status give_back(DeviceTensor& tensor, std::optional<Stream> stream) const;
  PoolStatistics statistics() const;
  std::int64_t idle_tensors() const;
  // Both give idle memory back to the device. The second first waits for work that is queued on it.
  void trim() const;
  DefragmentationReport defragment() const;

 private:
  friend class GlobalMemoryOptimizer;
  TensorPool(DatumType dtype, std::shared_ptr<internal::CachingAllocator> allocator)
      : dtype_(dtype), allocator_(std::move(allocator)) {}

  DatumType dtype_;
  std::shared_ptr<internal::CachingAllocator> allocator_;
};

// An n-dimensional tensor of T from a typed pool, given back when dropped.
template <typename T>
class PoolTensor {
 public:
  PoolTensor() = default;
  PoolTensor(PoolTensor&&) noexcept = default;
  PoolTensor& operator=(PoolTensor&&) noexcept = default;
  ~PoolTensor() = default;

  explicit operator bool() const { return static_cast<bool>(tensor_); }
  T* data() const { return tensor_.data_as<T>(); }
  ShapeView shape() const { return tensor_.shape(); }
  std::int64_t size() const { return tensor_.bytes() / (bit_width(datum_type_of<T>()) / 8); }
  // A copy of this keeps the memory out of the pool until it, too, is dropped.
  const DeviceTensor& tensor() const { return tensor_; }

 private:
  template <typename>
  friend class MemoryPool;
  template <typename>
  friend class AdvancedMemoryPool;

  static absl::StatusOr<PoolTensor> from(absl::StatusOr<DeviceTensor> tensor) {
    if (!tensor.ok()) return tensor.status();
    PoolTensor typed;
    typed.tensor_ = *std::move(tensor);
    return typed;
  }

  DeviceTensor tensor_;
};

// Keeps at most `max_pool_size` idle tensors for requests of the same size.
template <typename T>
class MemoryPool {
 public:
  explicit MemoryPool(std::int64_t max_pool_size, const PoolOptions& options = {})
      : max_size_(max_pool_size),
        pool_(TensorPool::keeping(max_pool_size, datum_type_of<T>(), options)) {}

  // Zeroed, also on reuse, so that one request's data cannot reach the next.
  absl::StatusOr<PoolTensor<T>> get_tensor(ShapeView shape, Stream stream = nullptr) {
    return PoolTensor<T>::from(pool_.take(shape, stream, true));
  }
  absl::StatusOr<PoolTensor<T>> get_uninitialized_tensor(ShapeView shape, Stream stream = nullptr) {
    return PoolTensor<T>::from(pool_.take(shape, stream, false));
  }

  // Empties the tensor. An empty tensor, or one from another pool, is an error and is left as it
  // is.
  absl::Status return_tensor(PoolTensor<T>& tensor, std::optional<Stream> stream = std::nullopt) {
    return pool_.give_back(tensor.tensor_, stream);
  }
  absl::Status return_tensor(PoolTensor<T>&& tensor, std::optional<Stream> stream = std::nullopt) {
    return return_tensor(tensor, stream);
  }

  MemoryPoolStats get_stats() const {
    return {pool_.idle_tensors(), pool_.statistics().active_allocations, max_size_};
  }
  // Drops the idle tensors; those in use are untouched.
  void clear() { pool_.defragment(); }

 private:
  std::int64_t max_size_;
  TensorPool pool_;
};

// A handle to one element type's pool in a GlobalMemoryOptimizer. Cheap to copy.
template <typename T>
class AdvancedMemoryPool {
 public:
  // Zeroed.
  absl::StatusOr<PoolTensor<T>> allocate(ShapeView shape, Stream stream = nullptr) {
    return PoolTensor<T>::from(pool_.take(shape, stream, true));
  }
  absl::StatusOr<PoolTensor<T>> allocate_uninitialized(ShapeView shape, Stream stream = nullptr) {
    return PoolTensor<T>::from(pool_.take(shape, stream, false));
  }

  absl::Status deallocate(PoolTensor<T>& tensor, std::optional<Stream> stream = std::nullopt) {
    return pool_.give_back(tensor.tensor_, stream);
  }
  absl::Status deallocate(PoolTensor<T>&& tensor, std::optional<Stream> stream = std::nullopt) {
    return deallocate(tensor, stream);
  }

  PoolStatistics get_stats() const { return pool_.statistics(); }
  // Waits for work queued on freed blocks, merges them, and releases every segment that is then
  // wholly free. Live blocks never move.
  DefragmentationReport defragment() { return pool_.defragment(); }

 private:
  friend class GlobalMemoryOptimizer;
  explicit AdvancedMemoryPool(TensorPool pool) : pool_(std::move(pool)) {}
  TensorPool pool_;
};

struct MemoryConfig {
  std::optional<Device> device;  // By default the current CUDA device.
  std::optional<MemoryBudget> budget;
  bool enable_pooling = true;            // If not, each tensor is a device allocation of its own.
  std::optional<Bytes> max_pool_bytes;   // A hard limit on all the pools together.
  std::int64_t max_cached_per_size = 8;  // Freed blocks kept whole; the others merge.
  Bytes alignment = 256;
  // From 0 to 1. While more than this share of the limit or the budget is held, a pool releases
  // its idle memory each time a tensor is given back.
  std::optional<double> memory_pressure_threshold;
  bool keeps_idle_memory = false;  // By default the host gets idle pages back within two seconds.
};

struct AggregateStats {
  std::int64_t pool_count = 0;
  std::int64_t total_allocations = 0;
  std::int64_t total_deallocations = 0;
  std::int64_t cache_hits = 0;
  std::int64_t cache_misses = 0;
  double hit_rate = 0;  // From 0 to 1.
  Bytes current_bytes = 0;
  Bytes held_bytes = 0;
};

// One pool for each element type, made on first use. Copies share the pools.
class GlobalMemoryOptimizer {
 public:
  GlobalMemoryOptimizer() : GlobalMemoryOptimizer(MemoryConfig{}) {}
  static GlobalMemoryOptimizer with_config(const MemoryConfig& config) {
    return GlobalMemoryOptimizer(config);
  }

  template <typename T>
  AdvancedMemoryPool<T> get_pool() {
    return AdvancedMemoryPool<T>(get_pool(datum_type_of<T>()));
  }

  TensorPool get_pool(DatumType dtype);
  std::vector<DefragmentationReport> global_defragmentation();
  AggregateStats get_aggregate_stats() const;

 private:
  struct State;
  explicit GlobalMemoryOptimizer(const MemoryConfig& config);
  std::shared_ptr<State> state_;
};

}  // namespace memplan
