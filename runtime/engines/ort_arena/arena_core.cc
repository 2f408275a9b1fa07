#include "runtime/engines/ort_arena/arena_core.h"

#include <dlfcn.h>

#include <stdexcept>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "runtime/access.h"

namespace memplan::internal {
namespace {

constexpr Bytes kHostAlignment = 64;             // What ONNX Runtime's CPU kernels expect.
constexpr std::uint32_t kAllocatorVersion = 23;  // The one that added AllocOnStream and GetStats.
constexpr int kSurprisesBeforeReordering = 3;
constexpr int kMostReorderings = 8;
constexpr double kRevisionEffort = 0.03;  // A request waits for this.

struct ThreadRun {
  const OrtAllocator* allocator;
  std::weak_ptr<OrtRun> run;  // Weak, since it may be ended on another thread.
};

thread_local std::vector<ThreadRun> runs_of_thread;

std::shared_ptr<OrtRun> run_of(const OrtAllocator* allocator) {
  for (const ThreadRun& entry : runs_of_thread) {
    if (auto run = entry.allocator == allocator ? entry.run.lock() : nullptr) return run;
  }
  return nullptr;
}

OrtArenaCore& core_of(const OrtAllocator* allocator) {
  return *static_cast<OrtArenaCore*>(const_cast<OrtAllocator*>(allocator));
}

// A table of functions does not tell its version, but the library that it lies in does.
const OrtApiBase* base_of(const OrtApi& api) {
  Dl_info place{};
  if (dladdr(reinterpret_cast<void*>(api.CreateEnv), &place) == 0) return nullptr;
  void* library = dlopen(place.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  void* entry = library != nullptr ? dlsym(library, "OrtGetApiBase") : nullptr;
  return entry != nullptr ? reinterpret_cast<decltype(&OrtGetApiBase)>(entry)() : nullptr;
}

}  // namespace

absl::Status check_serves_cuda(const OrtApiBase& base) {
  const std::vector<std::string> numbers = absl::StrSplit(base.GetVersionString(), '.');
  std::uint32_t minor = 0;
  if (numbers.size() > 1 && absl::SimpleAtoi(numbers[1], &minor) && minor >= kAllocatorVersion)
    return absl::OkStatus();
  return refused("an OrtArena on CUDA needs ONNX Runtime 1.", kAllocatorVersion, " or later, not ",
                 base.GetVersionString(), ", which does not say on which stream memory is used");
}

OrtArenaCore::OrtArenaCore(const OrtApi& api, Backend* backend, const OrtArenaOptions& options)
    : OrtAllocator{},
      api_(api),
      backend_(backend),
      alignment_(backend->is_cuda() ? kDeviceAlignment : kHostAlignment),
      limit_(options.budget ? options.budget->limit_bytes() : -1),
      store_(options.max_recordings) {
  version = kAllocatorVersion;
  Alloc = [](OrtAllocator* self, std::size_t size) {
    return core_of(self).allocate(size, run_of(self), std::nullopt);
  };
  Reserve = [](OrtAllocator* self, std::size_t size) {
    return core_of(self).allocate(size, nullptr, std::nullopt);
  };
  Free = [](OrtAllocator* self, void* pointer) { core_of(self).free(pointer); };
  Info = [](const OrtAllocator* self) { return core_of(self).memory_info(); };
  GetStats = [](const OrtAllocator* self, OrtKeyValuePairs** pairs) noexcept -> OrtStatus* {
    core_of(self).api_.CreateKeyValuePairs(pairs);
    core_of(self).fill(*pairs);
    return nullptr;
  };
  if (backend->is_cuda()) {
    AllocOnStream = [](OrtAllocator* self, std::size_t size, OrtSyncStream* stream) {
      std::optional<Stream> named;
      if (stream != nullptr)
        named = static_cast<Stream>(core_of(self).api_.SyncStream_GetHandle(stream));
      return core_of(self).allocate(size, run_of(self), named);
    };
  }

  // A root of its own lets a full device, too, take idle arenas back.
  const auto budget = std::make_shared<Budget>(INT64_MAX, Access::budget(options.budget));
  const PoolOptions pool{.device = Access::device(backend), .alignment = alignment_};
  persistent_ = CachingAllocator::create(pool, budget, {.keeps_idle_segments = false});
  dynamic_ = CachingAllocator::create(pool, budget, {});
  outputs_ = CachingAllocator::create(pool, budget, {});
  shelf_ = std::make_shared<ArenaShelf>(
      Allocation::Source{.backend = backend, .budget = budget, .wants_huge_pages = true},
      options.arenas);
  budget->add_cache(shelf_);
}

absl::StatusOr<std::shared_ptr<OrtArenaCore>> OrtArenaCore::create(const OrtApi& api,
                                                                   const OrtArenaOptions& options,
                                                                   OrtMemType memory_type) {
  if (options.arenas < 1 || options.max_recordings < 1)
    return invalid("arenas and max_recordings must be 1 or more");
  MEMPLAN_ASSIGN_OR_RETURN(Backend * backend, backend_for(options.device));
  if (const OrtApiBase* base = backend->is_cuda() ? base_of(api) : nullptr)
    MEMPLAN_RETURN_IF_ERROR(check_serves_cuda(*base));
  auto core = std::make_shared<OrtArenaCore>(api, backend, options);
  MEMPLAN_RETURN_IF_ERROR(
      core->check(api.CreateMemoryInfo(backend->is_cuda() ? "Cuda" : "Cpu", OrtDeviceAllocator,
                                       backend->ordinal(), memory_type, &core->memory_info_)));
  return core;
}

OrtArenaCore::~OrtArenaCore() { api_.ReleaseMemoryInfo(memory_info_); }

absl::Status OrtArenaCore::check(OrtStatus* status) const {
  if (status == nullptr) return absl::OkStatus();
  const std::shared_ptr<OrtStatus> owner(status, api_.ReleaseStatus);
  return refused(api_.GetErrorMessage(status));
}

void OrtArenaCore::note_stream(OrtRun& run, Stream stream) {
  run.stream = stream;
  if (std::ranges::count(run.named_streams, stream) == 0) run.named_streams.push_back(stream);
  if (run.replay == nullptr || run.was_captured ||
      backend_->identify(stream).value_or(std::nullopt))
    return;
  // The graph will use these addresses long after the run, with no allocation to show it.
  run.was_captured = true;
  const absl::Status held = run.replay->storage().get()->hold_until_done(stream);
  if (!held.ok()) throw std::runtime_error(std::string(held.message()));
}

// Throws on failure, as ONNX Runtime's own allocators do: its kernels do not check for null, and it
// turns the exception into the run's error.
void* OrtArenaCore::allocate(std::size_t requested, const std::shared_ptr<OrtRun>& run,
                             std::optional<Stream> named) {
  if (requested == 0) return nullptr;
  Grant grant{.size = static_cast<Bytes>(std::min<std::size_t>(requested, INT64_MAX)),
              .stream = named.value_or(nullptr)};
  CachingAllocator* pool = run == nullptr          ? persistent_.get()
                           : run->known == nullptr ? outputs_.get()
                                                   : dynamic_.get();
  if (run != nullptr && run->recording_to_lease != nullptr)
    start_replay(*run, named.value_or(run->stream));
  std::int64_t match = kNoMatch;
  std::unique_lock lock(mutex_);
  if (run != nullptr) {
    if (named) note_stream(*run, *named);
    grant.stream = run->stream;
  }
  if (run != nullptr && run->replay != nullptr) {
    match = run->replay->advance();
    // Slots are reused in the host's order, which is the device's only within one stream.
    const bool is_on_first_stream =
        run->named_streams.empty() || run->named_streams.front() == run->stream;
    if (void* pointer = is_on_first_stream ? run->replay->take(match, grant.size) : nullptr) {
      ++counts_.replayed_allocations;
      grant.replay = run->replay;
      return hand_out(pointer, std::move(grant), run, match);
    }
    const bool is_output = run->replay->outlives_run(match);
    pool = is_output ? outputs_.get() : pool;
    run->unexpected += is_output && !run->replay->recording().holds_outputs ? 0 : 1;
  }
  lock.unlock();
  absl::StatusOr<DeviceTensor> memory = pool->allocate_opaque(grant.size, grant.stream);
  if (!memory.ok()) throw std::runtime_error(std::string(memory.status().message()));
  grant.memory = *memory;
  lock.lock();
  return hand_out(memory->data(), std::move(grant), run, match);
}

void* OrtArenaCore::hand_out(void* pointer, Grant grant, const std::shared_ptr<OrtRun>& run,
                             std::int64_t match) {
  if (run != nullptr) {
    grant.run = run;
    grant.index = run->trace.size();
    run->trace.push_back({grant.size, run->clock++});
    run->matches.push_back(match);
  }
  ++allocations_;
  in_use_ += grant.size;
  most_in_use_ = std::max(most_in_use_, in_use_);
  largest_allocation_ = std::max(largest_allocation_, grant.size);
  if (grants_.empty()) self_ = shared_from_this();
  grants_[pointer] = std::move(grant);
  return pointer;
}

void OrtArenaCore::free(void* pointer) {
  std::shared_ptr<OrtArenaCore> last;  // These two must outlive the lock.
  Grant grant;
  const std::scoped_lock lock(mutex_);
  const auto found = grants_.find(pointer);
  if (found == grants_.end()) return;
  grant = std::move(found->second);
  grants_.erase(found);
  if (grants_.empty()) last = std::move(self_);
  in_use_ -= grant.size;
  if (grant.replay) grant.replay->give_back(pointer);

  const std::shared_ptr<OrtRun> run = grant.run.lock();
  if (run == nullptr || run->arena == nullptr) return;
  run->trace[grant.index].freed = run->clock++;
  if (run->replay && !run->replay->note_free(run->matches[grant.index]))
    run->matches[grant.index] = kNoMatch;
  // ONNX Runtime frees as soon as the last use is queued, and does not say on which stream.
  for (Stream stream : run->named_streams) {
    if (grant.memory && stream != grant.stream) grant.memory.hold_until_done(stream).IgnoreError();
  }
}

absl::StatusOr<ArenaShelf::Loan> OrtArenaCore::borrow(const Recording& recording, Stream stream) {
  if (!recording.holds_outputs) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    return shelf_->borrow_growing(recording.arena_bytes, deadline, stream);
  }
  const Bytes held_before = outputs_->statistics().held_bytes;
  MEMPLAN_ASSIGN_OR_RETURN(DeviceTensor block,
                           outputs_->allocate_opaque(recording.arena_bytes, stream));
  // The new block serves all that the idle ones, which were too small, would.
  if (outputs_->statistics().held_bytes > held_before) outputs_->release_idle(/*may_wait=*/false);
  return ArenaShelf::Loan{Access::storage(block),
                          absl::MakeSpan(block.data_as<std::byte>(), recording.arena_bytes)};
}

void OrtArenaCore::start_replay(OrtRun& run, Stream stream) {
  const std::shared_ptr<const Recording> recording = std::exchange(run.recording_to_lease, nullptr);
  absl::StatusOr<ArenaShelf::Loan> loan = borrow(*recording, stream);
  if (!loan.ok() && !absl::IsDeadlineExceeded(loan.status()) &&
      !absl::IsResourceExhausted(loan.status()))
    throw std::runtime_error(std::string(loan.status().message()));
  const std::scoped_lock lock(mutex_);
  counts_.runs_without_arena += loan.ok() ? 0 : 1;
  if (loan.ok()) run.replay = std::make_shared<Replay>(recording, *std::move(loan));
}

absl::StatusOr<std::shared_ptr<OrtRun>> OrtArenaCore::begin(std::shared_ptr<Knowledge> known,
                                                            Stream stream, double pack_effort) {
  if (run_of(this) != nullptr) return refused("this thread is already in a run");
  auto run = std::make_shared<OrtRun>();
  run->stream = stream;
  if (known != nullptr) {
    const std::scoped_lock lock(mutex_);
    run->recording_to_lease = known->recording;
    if (known->recording == nullptr && known->is_warm) run->pack_effort = pack_effort;
  }
  run->known = std::move(known);
  std::erase_if(runs_of_thread, [](const ThreadRun& entry) { return entry.run.expired(); });
  runs_of_thread.push_back({this, run});
  run->arena = shared_from_this();
  return run;
}

std::optional<Trace> OrtArenaCore::learn_from(OrtRun& run) {
  Knowledge& known = *run.known;
  known.is_warm = true;
  if (run.replay == nullptr) {
    if (!run.trace.empty()) pool_is_oversized_ = true;
    return run.pack_effort > 0 ? std::optional(std::move(run.trace)) : std::nullopt;
  }
  ++counts_.replayed_runs;
  counts_.unexpected_allocations += run.unexpected;
  const bool went_as_recorded = run.unexpected == 0 && !run.replay->pins_its_lease();
  if (went_as_recorded) known.surprising_runs = 0;
  // If another run has revised it meanwhile, the matches are of no use.
  if (went_as_recorded || known.recording.get() != &run.replay->recording()) return std::nullopt;
  ++known.surprising_runs;
  // Each session of a branching CNN can have an order of its own, so the first change is not
  // doubted.
  const int surprises_needed = known.times_reordered == 0 ? 1 : kSurprisesBeforeReordering;
  const bool reorders = known.surprising_runs >= surprises_needed &&
                        known.times_reordered < kMostReorderings &&
                        !has_same_order(*known.recording, run.trace);
  // Small requests also have fewer allocations, so one surprise does not show a shorter sequence.
  const bool has_another_sequence =
      known.is_borrowed || known.surprising_runs >= kSurprisesBeforeReordering;
  const Adoption adoption = !reorders              ? Adoption::kLonger
                            : has_another_sequence ? Adoption::kAny
                                                   : Adoption::kAsLong;
  std::optional<Trace> revised =
      revise(*known.recording, std::move(run.trace), run.matches, adoption);
  if (!revised) return revised;
  known.surprising_runs = 0;
  known.is_borrowed &= !reorders;
  known.times_reordered += reorders ? 1 : 0;
  return revised;
}

absl::Status OrtArenaCore::end(OrtRun& run) {
  const std::shared_ptr<OrtArenaCore> core = run.arena;
  std::unique_lock lock(core->mutex_);
  run.arena = nullptr;
  if (run.known == nullptr) return absl::OkStatus();
  const std::shared_ptr<const Recording> before = run.known->recording;
  std::optional<Trace> trace = core->learn_from(run);
  std::shared_ptr<Replay> replay = std::move(run.replay);
  const bool is_kept = replay != nullptr && !replay->recording().holds_outputs &&
                       (run.was_captured || replay->pins_its_lease());
  // Blocks stay for what no slot takes, such as scratch that only some sizes need.
  const bool pool_is_outgrown =
      trace || (replay != nullptr && run.unexpected == 0 && core->pool_is_oversized_);
  lock.unlock();

  const bool was_replayed = replay != nullptr;
  if (was_replayed) {
    for (Stream stream : run.named_streams)
      replay->storage().get()->hold_until_done(stream).IgnoreError();
    if (is_kept) core->shelf_->write_off(replay->storage());
    replay.reset();
  }
  if (pool_is_outgrown) {
    core->dynamic_->release_idle(/*may_wait=*/trace.has_value());
    // The run's outputs may hold a block for now.
    core->pool_is_oversized_ = core->dynamic_->statistics().held_bytes > 0;
  }
  if (!trace) return absl::OkStatus();
  // A CUDA graph runs the model again while its outputs are live, so those cannot share slots.
  MEMPLAN_ASSIGN_OR_RETURN(Recording recording,
                           pack_trace(*std::move(trace), core->alignment_,
                                      was_replayed ? kRevisionEffort : run.pack_effort,
                                      /*may_hold_outputs=*/!core->is_cuda()));
  lock.lock();
  if (run.known->recording != before || (before != nullptr && !was_replayed))
    return absl::OkStatus();
  run.known->recording = std::make_shared<Recording>(std::move(recording));
  core->counts_.rerecordings += was_replayed ? 1 : 0;
  core->store_.trim();
  return absl::OkStatus();
}

std::shared_ptr<Knowledge> OrtArenaCore::knowledge_of(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  return store_.use(key);
}

std::shared_ptr<const Recording> OrtArenaCore::recording_of(const Knowledge& known) {
  const std::scoped_lock lock(mutex_);
  return known.recording;
}

void OrtArenaCore::put(const std::string& key, std::shared_ptr<const Recording> recording) {
  const std::scoped_lock lock(mutex_);
  *store_.use(key) = {std::move(recording), /*is_warm=*/true};
  store_.trim();
}

std::map<std::string, std::shared_ptr<const Recording>> OrtArenaCore::recordings_by_key() {
  const std::scoped_lock lock(mutex_);
  return store_.recordings();
}

void OrtArenaCore::watch(const std::shared_ptr<Knowledge>& known) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(watched_, [](const auto& other) { return other.expired(); });
  watched_.push_back(known);
}

void OrtArenaCore::shrink() {
  for (Cache* cache : std::initializer_list<Cache*>{shelf_.get(), dynamic_.get(), outputs_.get()})
    cache->release_idle(/*may_wait=*/false);
}

OrtArenaStats OrtArenaCore::stats() {
  const std::scoped_lock lock(mutex_);
  OrtArenaStats stats = counts_;
  const auto count = [&](const Recording& recording) {
    ++stats.recordings;
    stats.trace_peak_bytes = std::max(stats.trace_peak_bytes, recording.peak_bytes);
  };
  for (const auto& [key, recording] : store_.recordings()) count(*recording);
  for (const auto& watched : watched_) {
    if (const auto known = watched.lock(); known && known->recording) count(*known->recording);
  }
  stats.arena_bytes = shelf_->held_bytes();
  stats.peak_leased_bytes = shelf_->stats().peak_leased_bytes;
  stats.dynamic_bytes = dynamic_->statistics().held_bytes + outputs_->statistics().held_bytes;
  stats.persistent_bytes = persistent_->statistics().held_bytes;
  return stats;
}

void OrtArenaCore::fill(OrtKeyValuePairs* pairs) {
  const auto add = [&](const char* key, std::int64_t value) {
    api_.AddKeyValuePair(pairs, key, std::to_string(value).c_str());
  };
  const Bytes held = shelf_->held_bytes() + dynamic_->statistics().held_bytes +
                     outputs_->statistics().held_bytes + persistent_->statistics().held_bytes;
  const std::scoped_lock lock(mutex_);
  add("Limit", limit_);
  add("InUse", in_use_);
  add("MaxInUse", most_in_use_);
  add("TotalAllocated", held);
  add("NumAllocs", allocations_);
  add("MaxAllocSize", largest_allocation_);
}

}  // namespace memplan::internal
