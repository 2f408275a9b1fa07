// The C interface to budgets, planned arenas and leases. As in every file here, a function's body
// runs inside `guarded` or `creating`, which turn what `must` and `required` throw into a status.

#include "runtime/c_api/boundary.h"
#include "schema/base/text.h"

namespace memplan::c {
namespace {

struct Pool {
  DeviceMemoryPool pool;
  std::optional<Stream> stream;  // Its lease's.

  Plan plan() const {
    std::optional<ResolvedPlan> resolved = pool.resolved();
    const Profile* ranged = resolved ? &resolved->ranged_profile() : &pool.profile();
    return {pool.resolver(), ranged, std::move(resolved)};
  }
};

struct StreamLease {
  Lease lease;
  Stream stream = nullptr;
};

ShapeView planned_shape(const ResolvedTensor& planned, const std::string& name) {
  if (!planned.shape || std::ranges::count(*planned.shape, kUnknownDim) > 0)
    must(refused(quote(name), " has no planned shape, so give one"));
  return *planned.shape;
}

}  // namespace

template <>
struct HandleTraits<memplan_pool> : HandleOf<Pool, Kind::kPool> {};
template <>
struct HandleTraits<memplan_lease> : HandleOf<StreamLease, Kind::kLease> {};

}  // namespace memplan::c

using namespace memplan;
using namespace memplan::c;

memplan_status* memplan_pool_from_plan(const memplan_plan* plan,
                                       const memplan_pool_options* options, memplan_pool** pool) {
  return creating(pool, [&] {
    DeviceResolvedMemSchema schema = value_of(plan).to_schema();
    const memplan_pool_options given = options_of(options);
    ArenaOptions arena{.device = device_of(given.device),
                       .features = features_of(given.features),
                       .budget = budget_of(given.budget),
                       .checked = given.checked != 0};
    if (given.expected_fingerprint != 0) arena.expected_fingerprint = given.expected_fingerprint;
    if (given.adopt != nullptr || given.adopt_bytes != 0)
      arena.adopt.emplace(static_cast<std::byte*>(given.adopt),
                          std::max<Bytes>(given.adopt_bytes, 0));
    return Pool{must(DeviceMemoryPool::from_schema(std::move(schema), arena))};
  });
}

memplan_status* memplan_pool_for_dims(const memplan_pool* pool, const memplan_dim* dims,
                                      size_t dim_count, memplan_pool** chosen) {
  return creating(chosen, [&] {
    const Pool& own = value_of(pool);
    return Pool{must(own.pool.for_dims(dims_of(dims, dim_count))), own.stream};
  });
}

memplan_status* memplan_pool_plan(const memplan_pool* pool, memplan_plan** plan) {
  return creating(plan, [&] { return value_of(pool).plan(); });
}

memplan_status* memplan_pool_tensor(const memplan_pool* pool, int64_t tensor, int32_t dtype,
                                    const int64_t* shape, int64_t rank, void* stream,
                                    memplan_tensor** result) {
  return creating(result, [&] {
    const Pool& own = value_of(pool);
    const Plan plan = own.plan();
    const ResolvedTensor planned = plan.tensor(tensor);
    const std::string& name = own.pool.schema().tensors[tensor].name;
    std::optional<Stream> taken_on = stream != nullptr ? stream_of(stream) : own.stream;
    if (!taken_on && plan.profile->tensors[tensor].placement == Placement::kDynamic)
      taken_on = nullptr;
    return Tensor{
        must(own.pool.tensor_for_name(
            name, dtype == 0 ? planned.dtype : static_cast<DatumType>(dtype),
            rank == MEMPLAN_PLANNED_SHAPE ? planned_shape(planned, name) : shape_of(shape, rank),
            taken_on.value_or(nullptr))),
        taken_on};
  });
}

memplan_status* memplan_pool_address_for_node(const memplan_pool* pool, int64_t node,
                                              int32_t output, int32_t dtype, const int64_t* shape,
                                              int64_t rank, void** address) {
  return guarded([&] {
    const DeviceMemoryPool& own = value_of(pool).pool;
    const auto type = static_cast<DatumType>(dtype);
    const ShapeView dims = shape_of(shape, rank);
    *required(address, "the place for the result") =
        must(output == 0 ? own.address_for_node(node, type, dims)
                         : own.address_for_node(node, output, type, dims));
  });
}

memplan_status* memplan_pool_workspace_for_node(const memplan_pool* pool, int64_t node,
                                                memplan_tensor** result) {
  return creating(result, [&] {
    const Pool& own = value_of(pool);
    return Tensor{must(own.pool.workspace_for_node(node)), own.stream};
  });
}

memplan_status* memplan_pool_begin_step(const memplan_pool* pool, int64_t node, void* stream) {
  return guarded([&] {
    const DeviceMemoryPool& own = value_of(pool).pool;
    must(node == MEMPLAN_END_OF_RUN ? own.end_run(stream_of(stream))
                                    : own.begin_step(node, stream_of(stream)));
  });
}

memplan_status* memplan_pool_hold_until_done(const memplan_pool* pool, void* stream) {
  return guarded([&] { must(value_of(pool).pool.hold_until_done(stream_of(stream))); });
}

memplan_status* memplan_pool_stats(const memplan_pool* pool, memplan_arena_stats* stats) {
  return guarded([&] {
    const ArenaStats own = value_of(pool).pool.stats();
    fill(stats, {.arena_bytes = own.arena_bytes,
                 .fallback_allocations = own.fallback_allocations,
                 .fallback_peak_bytes = own.fallback_peak_bytes});
  });
}

memplan_status* memplan_arena_set_create(const memplan_plan* const* plans, size_t plan_count,
                                         const memplan_arena_set_options* options,
                                         memplan_arena_set** set) {
  return creating(set, [&] {
    std::vector<DeviceResolvedMemSchema> schemas;
    for (const memplan_plan* plan : span_of(plans, plan_count, "the list of plans"))
      schemas.push_back(value_of(plan).to_schema());
    const memplan_arena_set_options given = options_of(options);
    return must(ArenaSet::create(
        std::move(schemas), {.arenas = given.arenas == 0 ? 1 : small_count(given.arenas, "arenas"),
                             .device = device_of(given.device),
                             .features = features_of(given.features),
                             .budget = budget_of(given.budget),
                             .min_block_bytes = given.min_block_bytes,
                             .checked = given.checked != 0,
                             .keeps_idle_memory = given.keeps_idle_memory != 0}));
  });
}

memplan_status* memplan_arena_set_trim(const memplan_arena_set* set) {
  return guarded([&] { value_of(set).trim(); });
}

memplan_status* memplan_arena_set_acquire(const memplan_arena_set* set, void* stream,
                                          double timeout_seconds, memplan_lease** lease) {
  return creating(lease, [&] {
    return StreamLease{
        must(value_of(set).acquire_until(deadline_of(timeout_seconds), stream_of(stream))),
        stream_of(stream)};
  });
}

memplan_status* memplan_arena_set_acquire_for(const memplan_arena_set* set, size_t model,
                                              const memplan_dim* dims, size_t dim_count,
                                              void* stream, double timeout_seconds,
                                              memplan_lease** lease) {
  return creating(lease, [&] {
    return StreamLease{
        must(value_of(set).acquire_for(model, dims_of(dims, dim_count), stream_of(stream),
                                       deadline_of(timeout_seconds))),
        stream_of(stream)};
  });
}

memplan_status* memplan_arena_set_stats(const memplan_arena_set* set, memplan_arena_stats* stats) {
  return guarded([&] {
    const ArenaSetStats own = value_of(set).stats();
    fill(stats, {.arena_bytes = own.arena_bytes,
                 .fallback_allocations = own.fallback_allocations,
                 .fallback_peak_bytes = own.fallback_peak_bytes,
                 .acquisitions = own.acquisitions,
                 .waits = own.waits,
                 .timeouts = own.timeouts,
                 .nanoseconds_waited = own.time_waited.count(),
                 .leased = own.leased,
                 .peak_leased = own.peak_leased,
                 .leased_bytes = own.leased_bytes,
                 .peak_leased_bytes = own.peak_leased_bytes});
  });
}

memplan_status* memplan_lease_pool(const memplan_lease* lease, size_t model,
                                   const memplan_dim* dims, size_t dim_count, memplan_pool** pool) {
  return creating(pool, [&] {
    const StreamLease& own = value_of(lease);
    return Pool{must(own.lease.pool(model, dims_of(dims, dim_count))), own.stream};
  });
}

memplan_status* memplan_lease_block(const memplan_lease* lease, void** data, int64_t* bytes,
                                    int64_t* arena_index) {
  return guarded([&] {
    const Lease& own = value_of(lease).lease;
    if (data == nullptr || bytes == nullptr || arena_index == nullptr)
      refuse_null("the place for a result");
    *data = own.block().data();
    *bytes = std::ssize(own.block());
    *arena_index = own.index();
  });
}
