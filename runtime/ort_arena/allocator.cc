// Serves stock ONNX Runtime's allocations from one arena, by replaying a recording of an earlier
// run.
//
// A session allocates and frees in the same sequence in every run. The first run warms up. The
// second is traced, and its allocations are packed like a plan's buffers. Each later run leases an
// arena of that size, and its k-th allocation gets the k-th slot if it fits. Whatever does not
// comes from a pool, so a wrong recording costs memory and never a wrong result. Such a run revises
// the recording.
//
// Allocations outside any run are weights, and have a pool of their own. So do outputs, which
// outlive their run and would otherwise keep its lease.

#include "runtime/ort_arena/allocator.h"

#include <stdexcept>

#include "runtime/ort/facts/ort_facts.h"
#include "schema/base/errors.h"

namespace memplan::ort_arena {
namespace {

constexpr Bytes kHostAlignment = 64;  // What ONNX Runtime's CPU kernels expect.
constexpr Bytes kCudaAlignment = 256;
constexpr double kRevisionEffort = 0.03;  // A request waits for this.

struct ThreadRun {
  const OrtAllocator* allocator;
  std::weak_ptr<RunState> run;  // Weak, since it may be ended on another thread.
};

thread_local std::vector<ThreadRun> runs_of_thread;

std::shared_ptr<RunState> run_of(const OrtAllocator* allocator) {
  for (const ThreadRun& entry : runs_of_thread) {
    if (auto run = entry.allocator == allocator ? entry.run.lock() : nullptr) return run;
  }
  return nullptr;
}

Allocator& allocator_of(const OrtAllocator* allocator) {
  return *static_cast<Allocator*>(const_cast<OrtAllocator*>(allocator));
}

// ONNX Runtime's own allocators throw on failure too. Its kernels do not check for null, and it
// turns the exception into the run's error.
void throw_if_error(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
}

DeviceTensor take_or_throw(const TensorPool& pool, Bytes size, Stream stream) {
  absl::StatusOr<DeviceTensor> memory = pool.take({size}, stream, /*zeroed=*/false);
  throw_if_error(memory.status());
  return *std::move(memory);
}

// Null if the allocation belongs in a pool.
void* take_slot(RunState& run, std::int64_t entry, Bytes size) {
  // Slots are reused in the host's order, which is the device's only within one stream.
  const bool is_on_first_stream =
      run.named_streams.empty() || run.named_streams.front() == run.stream;
  return run.replay != nullptr && is_on_first_stream ? run.replay->take(entry, size) : nullptr;
}

}  // namespace

Allocator::Allocator(const OrtApi& api, const PoolOptions& pools, GrowingArenas arenas,
                     const OrtArenaOptions& options)
    : OrtAllocator{},
      api_(api),
      device_(*pools.device),
      alignment_(pools.alignment),
      limit_(options.budget ? options.budget->limit_bytes() : -1),
      persistent_(TensorPool::keeping(0, DatumType::kUint8, pools)),
      dynamic_(TensorPool::limited_to(INT64_MAX, DatumType::kUint8, pools)),
      outputs_(TensorPool::limited_to(INT64_MAX, DatumType::kUint8, pools)),
      arenas_(std::move(arenas)),
      store_(options.max_recordings) {
  version = kAllocatorVersion;
  Alloc = [](OrtAllocator* self, std::size_t size) {
    return allocator_of(self).allocate(size, run_of(self), std::nullopt);
  };
  Reserve = [](OrtAllocator* self, std::size_t size) {
    return allocator_of(self).allocate(size, nullptr, std::nullopt);
  };
  Free = [](OrtAllocator* self, void* pointer) { allocator_of(self).free(pointer); };
  Info = [](const OrtAllocator* self) { return allocator_of(self).memory_info(); };
  GetStats = [](const OrtAllocator* self, OrtKeyValuePairs** pairs) noexcept -> OrtStatus* {
    allocator_of(self).api_.CreateKeyValuePairs(pairs);
    allocator_of(self).fill(*pairs);
    return nullptr;
  };
  if (is_cuda()) {
    AllocOnStream = [](OrtAllocator* self, std::size_t size, OrtSyncStream* stream) {
      std::optional<Stream> named;
      if (stream != nullptr)
        named = static_cast<Stream>(allocator_of(self).api_.SyncStream_GetHandle(stream));
      return allocator_of(self).allocate(size, run_of(self), named);
    };
  }
}

absl::StatusOr<std::shared_ptr<Allocator>> Allocator::create(const OrtApi& api,
                                                             const Device& device,
                                                             const OrtArenaOptions& options) {
  if (options.arenas < 1 || options.max_recordings < 1)
    return invalid("arenas and max_recordings must be 1 or more");
  // Under one budget, the pools and the arenas take each other's idle memory when the device is
  // full.
  const PoolOptions pools{device, options.budget.value_or(MemoryBudget(INT64_MAX)),
                          device.is_cuda() ? kCudaAlignment : kHostAlignment,
                          options.keeps_idle_memory};
  MEMPLAN_ASSIGN_OR_RETURN(
      GrowingArenas arenas,
      GrowingArenas::create(options.arenas, device, pools.budget, options.keeps_idle_memory));
  auto made = std::make_shared<Allocator>(api, pools, std::move(arenas), options);
  MEMPLAN_RETURN_IF_ERROR(take_status(
      made->api(),
      api.CreateMemoryInfo(device.is_cuda() ? "Cuda" : "Cpu", OrtDeviceAllocator, device.ordinal(),
                           options.keeps_other_allocator ? kOwnMemoryType : OrtMemTypeDefault,
                           &made->memory_info_)));
  return made;
}

Allocator::~Allocator() { api_.ReleaseMemoryInfo(memory_info_); }

void Allocator::note_stream(RunState& run, Stream stream) {
  run.stream = stream;
  if (std::ranges::count(run.named_streams, stream) == 0) run.named_streams.push_back(stream);
  if (run.replay == nullptr || run.was_captured || !device_.is_capturing(stream).value_or(true))
    return;
  // The graph will use these addresses long after the run, with no allocation to show it.
  run.was_captured = true;
  throw_if_error(run.replay->lease().hold_until_done(stream));
}

void* Allocator::allocate(std::size_t requested, const std::shared_ptr<RunState>& run,
                          std::optional<Stream> named) {
  if (requested == 0) return nullptr;
  const auto size = static_cast<Bytes>(std::min<std::size_t>(requested, INT64_MAX));
  if (run != nullptr) return allocate_in_run(size, run, named);
  const DeviceTensor memory = take_or_throw(persistent_, size, named.value_or(nullptr));
  const std::scoped_lock lock(mutex_);
  return hand_out(memory.data(), {.size = size, .memory = memory});
}

const TensorPool& Allocator::pool_for(const RunState& run, std::int64_t entry) const {
  const bool is_bound_input = run.tracked == nullptr;
  const bool is_output = run.replay != nullptr && run.replay->outlives_run(entry);
  return is_bound_input || is_output ? outputs_ : dynamic_;
}

void* Allocator::allocate_in_run(Bytes size, const std::shared_ptr<RunState>& run,
                                 std::optional<Stream> named) {
  if (run->recording_to_lease != nullptr) start_replay(*run, named.value_or(run->stream));
  std::unique_lock lock(mutex_);
  if (named) note_stream(*run, *named);
  LiveAllocation allocation{.size = size, .stream = run->stream, .run = run};
  const std::int64_t entry = run->replay != nullptr ? run->replay->advance() : kNoMatch;

  void* pointer = take_slot(*run, entry, size);
  if (pointer != nullptr) {
    ++counts_.replayed_allocations;
    allocation.replay = run->replay;
  } else {
    if (run->replay != nullptr && !run->replay->is_meant_for_pool(entry)) ++run->unexpected;
    const TensorPool& pool = pool_for(*run, entry);
    lock.unlock();  // The pool may wait for the device.
    allocation.memory = take_or_throw(pool, size, allocation.stream);
    pointer = allocation.memory.data();
    lock.lock();
  }

  allocation.index = run->trace.size();
  run->trace.push_back({size, run->clock++});
  run->matches.push_back(entry);
  return hand_out(pointer, std::move(allocation));
}

void* Allocator::hand_out(void* pointer, LiveAllocation allocation) {
  ++allocations_;
  in_use_ += allocation.size;
  most_in_use_ = std::max(most_in_use_, in_use_);
  largest_allocation_ = std::max(largest_allocation_, allocation.size);
  if (live_.empty()) self_ = shared_from_this();
  live_[pointer] = std::move(allocation);
  return pointer;
}

void Allocator::free(void* pointer) {
  std::shared_ptr<Allocator> last;  // These two must outlive the lock.
  LiveAllocation allocation;
  const std::scoped_lock lock(mutex_);
  const auto found = live_.find(pointer);
  if (found == live_.end()) return;
  allocation = std::move(found->second);
  live_.erase(found);
  if (live_.empty()) last = std::move(self_);
  in_use_ -= allocation.size;
  if (allocation.replay) allocation.replay->give_back(pointer);

  const std::shared_ptr<RunState> run = allocation.run.lock();
  if (run == nullptr || run->arena == nullptr) return;
  run->trace[allocation.index].freed = run->clock++;
  if (run->replay && !run->replay->note_free(run->matches[allocation.index]))
    run->matches[allocation.index] = kNoMatch;
  // ONNX Runtime frees as soon as the last use is queued, and does not say on which stream.
  for (Stream stream : run->named_streams) {
    if (allocation.memory && stream != allocation.stream)
      allocation.memory.hold_until_done(stream).IgnoreError();
  }
}

absl::StatusOr<DeviceTensor> Allocator::lease_for(const Recording& recording, Stream stream) {
  if (!recording.holds_outputs) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    return arenas_.acquire(recording.arena_bytes, stream, {deadline});
  }
  const Bytes held_before = outputs_.statistics().held_bytes;
  absl::StatusOr<DeviceTensor> block =
      outputs_.take({recording.arena_bytes}, stream, /*zeroed=*/false);
  // The new block serves all that the idle ones, which were too small, would.
  if (outputs_.statistics().held_bytes > held_before) outputs_.trim();
  return block;
}

void Allocator::start_replay(RunState& run, Stream stream) {
  const std::shared_ptr<const Recording> recording = std::exchange(run.recording_to_lease, nullptr);
  absl::StatusOr<DeviceTensor> lease = lease_for(*recording, stream);
  const bool is_short_of_room =
      absl::IsDeadlineExceeded(lease.status()) || absl::IsResourceExhausted(lease.status());
  if (!is_short_of_room) throw_if_error(lease.status());
  const std::scoped_lock lock(mutex_);
  if (is_short_of_room) {
    ++counts_.runs_without_arena;
  } else {
    run.replay = std::make_shared<Replay>(recording, *std::move(lease));
  }
}

absl::StatusOr<std::shared_ptr<RunState>> Allocator::begin(
    std::shared_ptr<TrackedRecording> tracked, Stream stream, double pack_effort) {
  if (run_of(this) != nullptr) return refused("this thread is already in a run");
  auto run = std::make_shared<RunState>();
  run->stream = stream;
  if (tracked != nullptr) {
    const std::scoped_lock lock(mutex_);
    run->recording_to_lease = tracked->recording;
    if (tracked->recording == nullptr && tracked->is_warm) run->pack_effort = pack_effort;
  }
  run->tracked = std::move(tracked);
  std::erase_if(runs_of_thread, [](const ThreadRun& entry) { return entry.run.expired(); });
  runs_of_thread.push_back({this, run});
  run->arena = shared_from_this();
  return run;
}

std::optional<Trace> Allocator::learn_from(RunState& run) {
  TrackedRecording& tracked = *run.tracked;
  tracked.is_warm = true;
  if (run.replay == nullptr) {
    if (!run.trace.empty()) pool_is_oversized_ = true;
    return run.pack_effort > 0 ? std::optional(std::move(run.trace)) : std::nullopt;
  }
  ++counts_.replayed_runs;
  counts_.unexpected_allocations += run.unexpected;
  const bool went_as_recorded = run.unexpected == 0 && !run.replay->pins_its_lease();
  if (went_as_recorded) tracked.surprising_runs = 0;
  // If another run has revised it meanwhile, the matches are of no use.
  if (went_as_recorded || tracked.recording.get() != &run.replay->recording()) return std::nullopt;
  return tracked.revise_after_surprise(std::move(run.trace), run.matches);
}

absl::Status Allocator::end(RunState& run) {
  const std::shared_ptr<Allocator> self = run.arena;
  std::unique_lock lock(self->mutex_);
  run.arena = nullptr;
  if (run.tracked == nullptr) return absl::OkStatus();
  const std::shared_ptr<const Recording> before = run.tracked->recording;
  std::optional<Trace> trace = self->learn_from(run);
  std::shared_ptr<Replay> replay = std::move(run.replay);
  const bool is_kept = replay != nullptr && !replay->recording().holds_outputs &&
                       (run.was_captured || replay->pins_its_lease());
  // Blocks stay for what no slot takes, such as scratch that only some sizes need.
  const bool pool_is_outgrown =
      trace || (replay != nullptr && run.unexpected == 0 && self->pool_is_oversized_);
  lock.unlock();

  const bool was_replayed = replay != nullptr;
  if (was_replayed) {
    for (Stream stream : run.named_streams) replay->lease().hold_until_done(stream).IgnoreError();
    if (is_kept) self->arenas_.write_off(replay->lease());
    replay.reset();
  }
  if (pool_is_outgrown) {
    if (trace) self->dynamic_.defragment();
    if (!trace) self->dynamic_.trim();
    // The run's outputs may hold a block for now.
    self->pool_is_oversized_ = self->dynamic_.statistics().held_bytes > 0;
  }
  if (!trace) return absl::OkStatus();
  // A CUDA graph runs the model again while its outputs are live, so those cannot share slots.
  MEMPLAN_ASSIGN_OR_RETURN(Recording recording,
                           pack_trace(*std::move(trace), self->alignment_,
                                      was_replayed ? kRevisionEffort : run.pack_effort,
                                      /*may_hold_outputs=*/!self->is_cuda()));
  lock.lock();
  if (run.tracked->recording != before || (before != nullptr && !was_replayed))
    return absl::OkStatus();
  run.tracked->recording = std::make_shared<Recording>(std::move(recording));
  self->counts_.rerecordings += was_replayed ? 1 : 0;
  self->store_.trim();
  return absl::OkStatus();
}

std::shared_ptr<TrackedRecording> Allocator::tracked_for(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  return store_.use(key);
}

std::shared_ptr<const Recording> Allocator::recording_of(const TrackedRecording& tracked) {
  const std::scoped_lock lock(mutex_);
  return tracked.recording;
}

void Allocator::put(const std::string& key, std::shared_ptr<const Recording> recording) {
  const std::scoped_lock lock(mutex_);
  *store_.use(key) = {std::move(recording), /*is_warm=*/true};
  store_.trim();
}

std::map<std::string, std::shared_ptr<const Recording>> Allocator::recordings_by_key() {
  const std::scoped_lock lock(mutex_);
  return store_.recordings();
}

void Allocator::watch(const std::shared_ptr<TrackedRecording>& tracked) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(watched_, [](const auto& other) { return other.expired(); });
  watched_.push_back(tracked);
}

void Allocator::trim() {
  arenas_.trim();
  dynamic_.trim();
  outputs_.trim();
}

OrtArenaStats Allocator::stats() {
  const std::scoped_lock lock(mutex_);
  OrtArenaStats stats = counts_;
  const auto count = [&](const Recording& recording) {
    ++stats.recordings;
    stats.trace_peak_bytes = std::max(stats.trace_peak_bytes, recording.peak_bytes);
  };
  for (const auto& [key, recording] : store_.recordings()) count(*recording);
  for (const auto& watched : watched_) {
    if (const auto tracked = watched.lock(); tracked && tracked->recording)
      count(*tracked->recording);
  }
  stats.arena_bytes = arenas_.held_bytes();
  stats.peak_leased_bytes = arenas_.stats().peak_leased_bytes;
  stats.dynamic_bytes = dynamic_.statistics().held_bytes + outputs_.statistics().held_bytes;
  stats.persistent_bytes = persistent_.statistics().held_bytes;
  return stats;
}

void Allocator::fill(OrtKeyValuePairs* pairs) {
  const auto add = [&](const char* key, std::int64_t value) {
    api_.AddKeyValuePair(pairs, key, std::to_string(value).c_str());
  };
  const Bytes held = arenas_.held_bytes() + dynamic_.statistics().held_bytes +
                     outputs_.statistics().held_bytes + persistent_.statistics().held_bytes;
  const std::scoped_lock lock(mutex_);
  add("Limit", limit_);
  add("InUse", in_use_);
  add("MaxInUse", most_in_use_);
  add("TotalAllocated", held);
  add("NumAllocs", allocations_);
  add("MaxAllocSize", largest_allocation_);
}

}  // namespace memplan::ort_arena
