#include <memplan/pools.h>

#include <mutex>

#include "runtime/allocator/caching_allocator.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan {

using internal::CachingAllocator;

struct NamedTensorPool::State {
  std::shared_ptr<CachingAllocator> allocator;
  std::mutex mutex;
  std::map<std::string, DeviceTensor> tensors;

  static absl::Status unknown(const std::string& name) {
    return absl::NotFoundError("the pool has no tensor named " + quote(name));
  }
};

NamedTensorPool::NamedTensorPool(const PoolOptions& options) : state_(std::make_shared<State>()) {
  state_->allocator = CachingAllocator::create(options, internal::account_of(options.budget), {});
}

absl::StatusOr<DeviceTensor> NamedTensorPool::allocate(const std::string& name, ShapeView shape,
                                                       DatumType dtype, Stream stream) {
  return without_exceptions([&]() -> absl::StatusOr<DeviceTensor> {
    const std::scoped_lock lock(state_->mutex);
    if (state_->tensors.contains(name))
      return absl::AlreadyExistsError("the pool already has a tensor named " + quote(name));
    MEMPLAN_ASSIGN_OR_RETURN(DeviceTensor tensor, state_->allocator->allocate_tensor(
                                                      dtype, shape, stream, /*zeroed=*/true));
    return state_->tensors[name] = std::move(tensor);
  });
}

absl::StatusOr<DeviceTensor> NamedTensorPool::get(const std::string& name) const {
  const std::scoped_lock lock(state_->mutex);
  const auto found = state_->tensors.find(name);
  if (found == state_->tensors.end()) return State::unknown(name);
  return found->second;
}

absl::Status NamedTensorPool::release(const std::string& name, std::optional<Stream> stream) {
  const std::scoped_lock lock(state_->mutex);
  const auto found = state_->tensors.find(name);
  if (found == state_->tensors.end()) return State::unknown(name);
  MEMPLAN_RETURN_IF_ERROR(state_->allocator->give_back(found->second.storage(), stream));
  state_->tensors.erase(found);
  return absl::OkStatus();
}

NamedTensorPool::Stats NamedTensorPool::stats() const {
  const std::scoped_lock lock(state_->mutex);
  Stats stats{.tensor_count = std::ssize(state_->tensors)};
  for (const auto& [name, tensor] : state_->tensors)
    stats.total_bytes += stats.bytes_by_name[name] = tensor.bytes();
  return stats;
}

absl::StatusOr<Device> NamedTensorPool::device() const { return state_->allocator->device(); }

absl::Status GpuMemoryChunk::hold_until_done(Stream stream) const {
  return *this ? storage_.get()->hold_until_done(stream) : refused("the chunk is empty");
}

GpuMemoryPool::GpuMemoryPool(Bytes max_memory_limit, const PoolOptions& options)
    : limit_(max_memory_limit),
      allocator_(CachingAllocator::create(
          options, std::make_shared<internal::Budget>(limit_, internal::account_of(options.budget)),
          {})) {}

absl::StatusOr<GpuMemoryChunk> GpuMemoryPool::allocate(Bytes size_bytes, Stream stream) {
  absl::Status status;
  internal::Block* block = allocator_->allocate(size_bytes, stream, status);
  if (block == nullptr) return status;
  return GpuMemoryChunk(block, block->data, size_bytes);
}

absl::Status GpuMemoryPool::deallocate(GpuMemoryChunk& chunk, std::optional<Stream> stream) {
  return allocator_->give_back(chunk.storage_, stream);
}

PoolStatistics GpuMemoryPool::get_statistics() const { return allocator_->statistics(); }

double GpuMemoryPool::get_memory_usage_percentage() const {
  return limit_ <= 0 ? 0
                     : 100.0 * static_cast<double>(get_statistics().current_bytes) /
                           static_cast<double>(limit_);
}

double GpuMemoryPool::get_cache_efficiency() const {
  const PoolStatistics statistics = get_statistics();
  return static_cast<double>(statistics.cache_hits) /
         static_cast<double>(std::max<std::int64_t>(statistics.total_allocations, 1));
}

}  // namespace memplan
