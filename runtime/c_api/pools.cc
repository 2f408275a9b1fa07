#include <memplan/typed_pools.h>

#include "runtime/c_api/boundary.h"
#include "schema/plan/arithmetic.h"

namespace memplan::c {

template <>
struct HandleTraits<memplan_named_pool> : HandleOf<NamedTensorPool, Kind::kNamedPool> {};
template <>
struct HandleTraits<memplan_tensor_pool> : HandleOf<TensorPool, Kind::kTensorPool> {};
template <>
struct HandleTraits<memplan_optimizer> : HandleOf<GlobalMemoryOptimizer, Kind::kOptimizer> {};

namespace {

PoolOptions pool_options_of(const memplan_dynamic_options* options) {
  const memplan_dynamic_options given = options_of(options);
  PoolOptions pool{.device = device_of(given.device),
                   .budget = budget_of(given.budget),
                   .keeps_idle_memory = given.keeps_idle_memory != 0};
  if (given.alignment != 0) pool.alignment = given.alignment;
  must(check_alignment(pool.alignment));
  return pool;
}

DatumType element_type_of(std::int32_t dtype) {
  const auto type = static_cast<DatumType>(dtype);
  must(tensor_bytes(type, {}));
  return type;
}

Tensor of_block(DeviceTensor tensor) {
  const std::optional<Stream> stream = tensor.pool_stream();
  return {std::move(tensor), stream};
}

}  // namespace
}  // namespace memplan::c

using namespace memplan;
using namespace memplan::c;

memplan_status* memplan_named_pool_create(const memplan_dynamic_options* options,
                                          memplan_named_pool** pool) {
  return creating(pool, [&] { return NamedTensorPool(pool_options_of(options)); });
}

memplan_status* memplan_named_pool_allocate(const memplan_named_pool* pool, const char* name,
                                            int32_t dtype, const int64_t* shape, int64_t rank,
                                            void* stream, memplan_tensor** result) {
  return creating(result, [&] {
    return of_block(
        must(value_of(pool).allocate(required(name, "the name"), shape_of(shape, rank),
                                     static_cast<DatumType>(dtype), stream_of(stream))));
  });
}

memplan_status* memplan_named_pool_get(const memplan_named_pool* pool, const char* name,
                                       memplan_tensor** result) {
  return creating(result,
                  [&] { return of_block(must(value_of(pool).get(required(name, "the name")))); });
}

memplan_status* memplan_named_pool_release(const memplan_named_pool* pool, const char* name) {
  return guarded([&] { must(value_of(pool).release(required(name, "the name"))); });
}

memplan_status* memplan_named_pool_stats(const memplan_named_pool* pool, int64_t* tensor_count,
                                         int64_t* total_bytes) {
  return guarded([&] {
    const NamedTensorPool::Stats stats = value_of(pool).stats();
    if (tensor_count == nullptr || total_bytes == nullptr) refuse_null("the place for a result");
    *tensor_count = stats.tensor_count;
    *total_bytes = stats.total_bytes;
  });
}

memplan_status* memplan_gpu_memory_pool_create(int64_t max_memory_limit,
                                               const memplan_dynamic_options* options,
                                               memplan_tensor_pool** pool) {
  return creating(pool, [&] {
    return TensorPool::limited_to(max_memory_limit, DatumType::kUint8, pool_options_of(options));
  });
}

memplan_status* memplan_memory_pool_create(int32_t dtype, int64_t max_pool_size,
                                           const memplan_dynamic_options* options,
                                           memplan_tensor_pool** pool) {
  return creating(pool, [&] {
    return TensorPool::keeping(max_pool_size, element_type_of(dtype), pool_options_of(options));
  });
}

memplan_status* memplan_optimizer_create(const memplan_optimizer_config* config,
                                         const memplan_dynamic_options* options,
                                         memplan_optimizer** optimizer) {
  return creating(optimizer, [&] {
    const memplan_optimizer_config given = options_of(config);
    const PoolOptions pool = pool_options_of(options);
    MemoryConfig own{.device = pool.device,
                     .budget = pool.budget,
                     .enable_pooling = given.disable_pooling == 0,
                     .alignment = pool.alignment,
                     .keeps_idle_memory = pool.keeps_idle_memory};
    if (given.max_pool_bytes != nullptr) own.max_pool_bytes = *given.max_pool_bytes;
    if (given.max_cached_per_size != nullptr) own.max_cached_per_size = *given.max_cached_per_size;
    if (given.memory_pressure_threshold != nullptr)
      own.memory_pressure_threshold = *given.memory_pressure_threshold;
    return GlobalMemoryOptimizer::with_config(own);
  });
}

memplan_status* memplan_optimizer_get_pool(const memplan_optimizer* optimizer, int32_t dtype,
                                           memplan_tensor_pool** pool) {
  return creating(pool, [&] { return value_of(optimizer).get_pool(element_type_of(dtype)); });
}

memplan_status* memplan_tensor_pool_allocate(const memplan_tensor_pool* pool, const int64_t* shape,
                                             int64_t rank, int32_t zeroed, void* stream,
                                             memplan_tensor** result) {
  return creating(result, [&] {
    return of_block(
        must(value_of(pool).take(shape_of(shape, rank), stream_of(stream), zeroed != 0)));
  });
}

memplan_status* memplan_tensor_pool_statistics(const memplan_tensor_pool* pool,
                                               memplan_pool_statistics* statistics) {
  return guarded([&] {
    const PoolStatistics own = value_of(pool).statistics();
    fill(statistics, {.total_allocations = own.total_allocations,
                      .total_deallocations = own.total_deallocations,
                      .active_allocations = own.active_allocations,
                      .current_bytes = own.current_bytes,
                      .peak_bytes = own.peak_bytes,
                      .held_bytes = own.held_bytes,
                      .cached_bytes = own.cached_bytes,
                      .cache_hits = own.cache_hits,
                      .cache_misses = own.cache_misses,
                      .idle_tensors = value_of(pool).idle_tensors(),
                      .fragmentation_ratio = own.fragmentation_ratio,
                      .mean_allocation_bytes = own.mean_allocation_bytes});
  });
}

memplan_status* memplan_tensor_pool_defragment(const memplan_tensor_pool* pool,
                                               int64_t* bytes_freed) {
  return guarded([&] {
    required(bytes_freed, "the place for the result");
    *bytes_freed = value_of(pool).defragment().bytes_freed;
  });
}
