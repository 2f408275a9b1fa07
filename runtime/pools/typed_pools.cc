#include <memplan/typed_pools.h>

#include <map>
#include <mutex>

#include "runtime/allocator/caching_allocator.h"
#include "schema/base/errors.h"

namespace memplan {

using internal::account_of;
using internal::CachingAllocator;

TensorPool TensorPool::keeping(std::int64_t idle_tensors, DatumType dtype,
                               const PoolOptions& options) {
  const CachingAllocator::Policy policy{.size_cache = {idle_tensors, idle_tensors},
                                        .keeps_idle_segments = false};
  return {dtype, CachingAllocator::create(
                     options, account_of(options.budget), policy,
                     idle_tensors < 0 ? invalid("max_pool_size is negative") : absl::OkStatus())};
}

TensorPool TensorPool::limited_to(Bytes limit, DatumType dtype, const PoolOptions& options) {
  const auto budget = std::make_shared<internal::Budget>(limit, account_of(options.budget));
  return {dtype, CachingAllocator::create(options, budget, {})};
}

absl::StatusOr<DeviceTensor> TensorPool::take(ShapeView shape, Stream stream, bool zeroed) const {
  return without_exceptions(
      [&] { return allocator_->allocate_tensor(dtype_, shape, stream, zeroed); });
}

absl::Status TensorPool::give_back(DeviceTensor& tensor, std::optional<Stream> stream) const {
  return allocator_->give_back(tensor.storage(), stream);
}

PoolStatistics TensorPool::statistics() const { return allocator_->statistics(); }
std::int64_t TensorPool::idle_tensors() const { return allocator_->cached_blocks(); }

void TensorPool::trim() const { allocator_->trim(); }

DefragmentationReport TensorPool::defragment() const {
  const auto start = std::chrono::steady_clock::now();
  const Bytes freed = allocator_->release_idle(/*may_wait=*/true);
  return {dtype_, std::chrono::steady_clock::now() - start, freed};
}

struct GlobalMemoryOptimizer::State {
  PoolOptions options;
  std::shared_ptr<internal::Budget> budget;
  CachingAllocator::Policy policy;
  absl::Status problem;
  std::mutex mutex;
  std::map<DatumType, TensorPool> pools;

  std::map<DatumType, TensorPool> snapshot() {
    const std::scoped_lock lock(mutex);
    return pools;
  }
};

GlobalMemoryOptimizer::GlobalMemoryOptimizer(const MemoryConfig& config)
    : state_(std::make_shared<State>()) {
  State& state = *state_;
  // Chosen now, so that it does not matter which thread first asks for a type.
  const absl::StatusOr<Device> device = config.device ? *config.device : Device::cuda();
  state.options = {.device = device.ok() ? std::optional(*device) : std::nullopt,
                   .alignment = config.alignment,
                   .keeps_idle_memory = config.keeps_idle_memory};
  state.problem = device.status();
  state.budget = std::make_shared<internal::Budget>(config.max_pool_bytes.value_or(INT64_MAX),
                                                    account_of(config.budget));
  state.policy.size_cache = {INT64_MAX, config.max_cached_per_size};
  if (config.max_cached_per_size < 0)
    state.problem.Update(invalid("max_cached_per_size is negative"));
  if (const std::optional<double> pressure = config.memory_pressure_threshold) {
    state.policy.pressure_threshold = *pressure;
    if (!(*pressure >= 0 && *pressure <= 1) || (!config.max_pool_bytes && !config.budget)) {
      state.problem.Update(invalid(
          "memory_pressure_threshold must be from 0 to 1, and needs max_pool_bytes or a budget"));
    }
  }
  if (!config.enable_pooling)
    state.policy = {.shares_segments = false, .keeps_idle_segments = false};
}

TensorPool GlobalMemoryOptimizer::get_pool(DatumType dtype) {
  State& state = *state_;
  const std::scoped_lock lock(state.mutex);
  if (!state.pools.contains(dtype)) {
    auto allocator =
        CachingAllocator::create(state.options, state.budget, state.policy, state.problem);
    state.pools.emplace(dtype, TensorPool(dtype, std::move(allocator)));
  }
  return state.pools.at(dtype);
}

std::vector<DefragmentationReport> GlobalMemoryOptimizer::global_defragmentation() {
  std::vector<DefragmentationReport> reports;
  for (const auto& [dtype, pool] : state_->snapshot()) reports.push_back(pool.defragment());
  return reports;
}

AggregateStats GlobalMemoryOptimizer::get_aggregate_stats() const {
  AggregateStats total;
  for (const auto& [dtype, each] : state_->snapshot()) {
    const PoolStatistics pool = each.statistics();
    ++total.pool_count;
    total.total_allocations += pool.total_allocations;
    total.total_deallocations += pool.total_deallocations;
    total.cache_hits += pool.cache_hits;
    total.cache_misses += pool.cache_misses;
    total.current_bytes += pool.current_bytes;
    total.held_bytes += pool.held_bytes;
  }
  total.hit_rate = static_cast<double>(total.cache_hits) /
                   static_cast<double>(std::max<std::int64_t>(total.total_allocations, 1));
  return total;
}

}  // namespace memplan
