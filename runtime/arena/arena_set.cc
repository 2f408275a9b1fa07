// A set joins three parts: the loaded plans, the queue that leases the arenas' bytes, and one pool
// for whatever the plans leave dynamic. A lease by size resolves its plan first, and so asks the
// queue only for the bytes of that request.

#include <memplan/arena_set.h>

#include <memplan/weight_budget.h>
#include "runtime/arena/arena_set_state.h"
#include "runtime/arena/loaded_plan.h"
#include "runtime/arena/step_checker.h"
#include "schema/base/errors.h"
#include "schema/plan/describe.h"

namespace memplan {

using internal::LeaseQueue;
using internal::StepChecker;
using Deadline = std::chrono::steady_clock::time_point;

namespace {

absl::Status check_model(const internal::ArenaSetState& set, std::size_t model) {
  if (model < set.plans.size()) return absl::OkStatus();
  return absl::OutOfRangeError(
      absl::StrCat("there is no plan ", model, ": the set has ", set.plans.size()));
}

absl::StatusOr<std::shared_ptr<const internal::Resolution>> resolve_in(
    const internal::ArenaSetState& set, std::size_t model, absl::Span<const DimSize> dims) {
  MEMPLAN_RETURN_IF_ERROR(check_model(set, model));
  return without_exceptions([&] { return set.plans[model]->resolutions->resolve(dims); });
}

}  // namespace

absl::StatusOr<ArenaSet> ArenaSet::create(std::vector<DeviceResolvedMemSchema> plans,
                                          const ArenaSetOptions& options) {
  return without_exceptions([&]() -> absl::StatusOr<ArenaSet> {
    if (options.arenas < 1) return invalid("a set needs at least one arena, not ", options.arenas);
    if (options.min_block_bytes < 0 || options.min_block_bytes > kMaxBytes)
      return invalid("min_block_bytes cannot be ", options.min_block_bytes);
    auto state = std::make_shared<internal::ArenaSetState>();
    MEMPLAN_ASSIGN_OR_RETURN(state->backend, internal::backend_for(options.device));
    internal::Allocation::Source source{.backend = state->backend,
                                        .budget = internal::account_of(options.budget),
                                        .wants_huge_pages = true,
                                        .frees = state->frees};
    for (const DeviceResolvedMemSchema& plan : plans)
      source.alignment = std::max(source.alignment, plan.alignment);
    state->fallback = internal::CachingAllocator::create(
        {.device = Device(state->backend),
         .alignment = source.alignment,
         .keeps_idle_memory = options.keeps_idle_memory},
        source.budget, {.wants_huge_pages = true, .frees = state->frees});
    state->budget = options.budget;
    state->arena_bytes = options.min_block_bytes;
    state->guard_bytes = options.checked ? StepChecker::kGuardBytes : 0;
    for (DeviceResolvedMemSchema& schema : plans) {
      auto plan = internal::LoadedPlan::load(std::move(schema), options.features, std::nullopt,
                                             state->fallback);
      MEMPLAN_RETURN_IF_ERROR(
          with_context(absl::StrCat("plan ", state->plans.size()), plan.status()));
      state->arena_bytes =
          std::max(state->arena_bytes, state->plans.emplace_back(*std::move(plan))->arena_bytes);
    }
    const Bytes guarded = state->arena_bytes + state->guard_bytes;
    state->queue = std::make_shared<internal::GrowingQueue>(source, options.arenas,
                                                            options.keeps_idle_memory, guarded);
    // Models take turns under such a budget, so an arena is there only until another needs its
    // room.
    if (budgets_for_weights(options.budget).empty()) {
      MEMPLAN_RETURN_IF_ERROR(state->queue->reserve(guarded));
    } else {
      source.budget->add_cache(state->queue);
    }
    ArenaSet set;
    set.state_ = std::move(state);
    return set;
  });
}

absl::StatusOr<Lease> ArenaSet::lease(Bytes bytes, bool is_by_size, const WaitLimit& limit,
                                      Stream stream) const {
  return without_exceptions([&]() -> absl::StatusOr<Lease> {
    const Bytes guarded = bytes + state_->guard_bytes;
    MEMPLAN_ASSIGN_OR_RETURN(
        LeaseQueue::Leased leased,
        state_->queue->acquire_or_grow({guarded, /*is_whole=*/!is_by_size, limit, stream}));
    Lease lease;
    lease.set_ = state_;
    lease.storage_ = std::move(leased.storage);
    lease.block_ = leased.block.first(bytes);
    lease.index_ = leased.arena;
    lease.is_by_size_ = is_by_size;
    if (state_->guard_bytes > 0)
      lease.checker_ = std::make_shared<StepChecker>(state_->backend, leased.block);
    return lease;
  });
}

absl::StatusOr<Lease> ArenaSet::acquire_for(std::size_t model, absl::Span<const DimSize> dims,
                                            Stream stream, Deadline deadline) const {
  MEMPLAN_ASSIGN_OR_RETURN(const auto resolution, resolve_in(*state_, model, dims));
  return lease(resolution->sizes().arena_bytes, /*is_by_size=*/true, {deadline}, stream);
}

absl::StatusOr<Lease> ArenaSet::acquire_for(const ResolvedPlan& plan, Stream stream,
                                            const WaitLimit& limit) const {
  if (plan.arena_bytes() > state_->arena_bytes)
    return invalid("the plan needs ", plan.arena_bytes(), " bytes, and the set's arenas have ",
                   state_->arena_bytes);
  return lease(plan.arena_bytes(), /*is_by_size=*/true, limit, stream);
}

absl::StatusOr<Lease> ArenaSet::acquire_until(Deadline deadline, Stream stream) const {
  return lease(state_->arena_bytes, /*is_by_size=*/false, {deadline}, stream);
}
absl::StatusOr<Lease> ArenaSet::acquire(Stream stream) const {
  return acquire_until(Deadline::max(), stream);
}
absl::StatusOr<Lease> ArenaSet::try_acquire(Stream stream) const {
  return acquire_until(Deadline::min(), stream);
}

absl::StatusOr<Resolver> ArenaSet::resolver(const DeviceResolvedMemSchema& plan) const {
  for (const auto& own : state_->plans) {
    if (*own->schema == plan) return Resolver({own, own->resolutions.get()});
  }
  return invalid("the set of arenas was not made with this plan");
}

absl::StatusOr<DeviceTensor> ArenaSet::allocate(DatumType dtype, ShapeView shape,
                                                Stream stream) const {
  return without_exceptions(
      [&] { return state_->fallback->allocate_tensor(dtype, shape, stream, /*zeroed=*/false); });
}

void ArenaSet::trim() const {
  state_->queue->trim();
  state_->fallback->trim();
}
void ArenaSet::trim_pool() const { state_->fallback->release_idle(/*may_wait=*/false); }

Bytes ArenaSet::arena_bytes() const { return state_->arena_bytes; }
Device ArenaSet::device() const { return Device(state_->backend); }
const std::optional<MemoryBudget>& ArenaSet::budget() const { return state_->budget; }

ArenaSetStats ArenaSet::stats() const {
  ArenaSetStats stats = state_->queue->stats();
  const PoolStatistics fallback = state_->fallback->statistics();
  stats.arena_bytes = state_->arena_bytes;
  stats.device_frees = *state_->frees;
  stats.fallback_allocations = fallback.total_allocations;
  stats.fallback_peak_bytes = fallback.peak_bytes;
  return stats;
}

absl::StatusOr<DeviceMemoryPool> Lease::pool(std::size_t model,
                                             absl::Span<const DimSize> dims) const {
  if (storage_.get() == nullptr) return refused("the lease has been released");
  MEMPLAN_RETURN_IF_ERROR(check_model(*set_, model));
  DeviceMemoryPool pool(set_->plans[model], storage_, block_.data(), checker_);
  if (is_by_size_) {
    MEMPLAN_ASSIGN_OR_RETURN(auto resolution, resolve_in(*set_, model, dims));
    if (resolution->sizes().arena_bytes > std::ssize(block_)) {
      return absl::OutOfRangeError(
          absl::StrCat("plan ", model, " needs ", resolution->sizes().arena_bytes, " bytes at ",
                       format_sizes(dims), ", and the lease has ", block_.size()));
    }
    pool.select(std::move(resolution));
    return pool;
  }
  if (dims.empty() && pool.schema().profiles.size() == 1) return pool;
  return pool.for_dims(dims);
}

absl::Status Lease::release(std::optional<Stream> stream) {
  if (storage_.get() == nullptr) return refused("the lease has already been released");
  if (stream) LeaseQueue::move_to_stream(storage_, *stream);
  storage_ = internal::StorageRef();
  return absl::OkStatus();
}

}  // namespace memplan
