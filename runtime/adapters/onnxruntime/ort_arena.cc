#include <memplan/onnxruntime.h>

#include <mutex>
#include <stdexcept>

#include <absl/container/flat_hash_map.h>
#include <onnxruntime_c_api.h>

#include "runtime/access.h"
#include "runtime/adapters/onnxruntime/recording_store.h"
#include "runtime/adapters/onnxruntime/replay.h"
#include "runtime/allocator/caching_allocator.h"
#include "schema/base/files.h"
#include "schema/base/text.h"

namespace memplan {
namespace {

using internal::Access;
using internal::CachingAllocator;
using internal::Replay;
using Trace = std::vector<internal::TraceEntry>;

constexpr Bytes kHostAlignment = 64;  // What ONNX Runtime's CPU kernels expect.
constexpr int kSurprisesBeforeRecordingAgain = 3;
constexpr int kMostRecordingsOfOneKey = 8;

struct Recorder {
  Trace entries;
  std::int64_t clock = 0;
};

// What to undo when ONNX Runtime frees a pointer.
struct Grant {
  DeviceTensor memory;             // From a pool,
  std::shared_ptr<Replay> replay;  // or from an arena.
  std::weak_ptr<Recorder> recorder;
  std::size_t entry = 0;
};

struct ActiveRun {
  const void* owner = nullptr;
  ActiveRun* outer = nullptr;
  Stream stream = nullptr;
  std::shared_ptr<Replay> replay;
  std::shared_ptr<Recorder> recorder;
};

thread_local ActiveRun* innermost_run = nullptr;

ActiveRun* run_of(const void* owner) {
  ActiveRun* run = innermost_run;
  while (run != nullptr && run->owner != owner) run = run->outer;
  return run;
}

}  // namespace

struct OrtArena::State : OrtAllocator {
  State(const OrtApi& api, int max_recordings) : OrtAllocator{}, api(api), store(max_recordings) {
    version = ORT_API_VERSION;
    Alloc = [](OrtAllocator* self, std::size_t size) {
      return static_cast<State*>(self)->allocate(size, run_of(self));
    };
    Reserve = [](OrtAllocator* self, std::size_t size) {
      return static_cast<State*>(self)->allocate(size, nullptr);
    };
    Free = [](OrtAllocator* self, void* pointer) { static_cast<State*>(self)->free(pointer); };
    Info = [](const OrtAllocator* self) -> const OrtMemoryInfo* {
      return static_cast<const State*>(self)->memory_info;
    };
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { api.ReleaseMemoryInfo(memory_info); }

  // Throws on failure, as ONNX Runtime's own allocators do: its kernels do not check for null, and
  // it turns the exception into the run's error.
  void* allocate(std::size_t requested, ActiveRun* run) {
    if (requested == 0) return nullptr;
    const auto size = static_cast<Bytes>(std::min<std::size_t>(requested, INT64_MAX));
    CachingAllocator* pool = run != nullptr ? dynamic.get() : persistent.get();
    if (run != nullptr && run->replay) {
      const std::scoped_lock lock(mutex);
      if (run->replay->next_outlives_run()) pool = outputs.get();
      if (void* pointer = run->replay->take(size)) {
        grants[pointer].replay = run->replay;
        ++counts.replayed_allocations;
        return pointer;
      }
    }
    absl::StatusOr<DeviceTensor> memory =
        pool->allocate_opaque(size, run != nullptr ? run->stream : nullptr);
    if (!memory.ok()) throw std::runtime_error(std::string(memory.status().message()));
    const std::scoped_lock lock(mutex);
    Grant& grant = grants[memory->data()] = {*memory};
    if (run != nullptr && run->recorder) {
      grant.recorder = run->recorder;
      grant.entry = run->recorder->entries.size();
      run->recorder->entries.push_back({size, run->recorder->clock++});
    }
    return memory->data();
  }

  void free(void* pointer) {
    Grant grant;  // Gives its memory back after the lock is released.
    const std::scoped_lock lock(mutex);
    const auto found = grants.find(pointer);
    if (found == grants.end()) return;
    grant = std::move(found->second);
    grants.erase(found);
    if (grant.replay) grant.replay->give_back(pointer);
    if (const auto recorder = grant.recorder.lock())
      recorder->entries[grant.entry].freed = recorder->clock++;
  }

  absl::Status finish(const std::string& key, ActiveRun& run) {
    std::unique_lock lock(mutex);
    internal::RecordingStore::Entry& known = store.use(key);
    known.is_warm = true;
    if (run.replay) {
      ++counts.replayed_runs;
      counts.unexpected_allocations += run.replay->unexpected();
      known.surprising_runs = run.replay->unexpected() > 0 ? known.surprising_runs + 1 : 0;
      if (known.surprising_runs >= kSurprisesBeforeRecordingAgain &&
          known.times_recorded < kMostRecordingsOfOneKey)
        known.recording = nullptr;
    }
    if (!run.recorder) {
      const bool went_as_recorded = run.replay && run.replay->unexpected() == 0;
      lock.unlock();
      // The recorded run's outputs kept some of its memory from being released then.
      if (went_as_recorded) dynamic->release_idle(/*may_wait=*/false);
      return absl::OkStatus();
    }
    Trace trace = std::exchange(run.recorder, nullptr)->entries;
    lock.unlock();
    dynamic->release_idle(/*may_wait=*/true);
    MEMPLAN_ASSIGN_OR_RETURN(internal::Recording recording,
                             internal::pack_trace(std::move(trace), alignment));
    lock.lock();
    store.put(key, std::make_shared<internal::Recording>(std::move(recording)));
    return absl::OkStatus();
  }

  internal::Recordings recordings() {
    const std::scoped_lock lock(mutex);
    return store.recordings();
  }

  const OrtApi& api;
  OrtMemoryInfo* memory_info = nullptr;
  Bytes alignment = 0;
  std::shared_ptr<CachingAllocator> persistent;
  std::shared_ptr<CachingAllocator> dynamic;
  std::shared_ptr<CachingAllocator> outputs;  // Apart, so that none pins a large dynamic segment.
  std::shared_ptr<internal::ArenaShelf> shelf;
  std::mutex mutex;
  internal::RecordingStore store;
  absl::flat_hash_map<void*, Grant> grants;
  OrtArenaStats counts;
};

struct OrtArena::Run::State {
  std::shared_ptr<OrtArena::State> arena;
  std::string key;
  ActiveRun active;
};

OrtArena::Run::Run(std::unique_ptr<State> state) : state_(std::move(state)) {
  state_->active.outer = std::exchange(innermost_run, &state_->active);
}
OrtArena::Run::Run(Run&&) noexcept = default;

OrtArena::Run::~Run() {
  if (!state_) return;
  ActiveRun** link = &innermost_run;
  while (*link != nullptr && *link != &state_->active) link = &(*link)->outer;
  if (*link != nullptr) *link = state_->active.outer;
  // If packing fails, the next run is simply recorded again.
  without_exceptions([&] {
    return state_->arena->finish(state_->key, state_->active);
  }).IgnoreError();
}

absl::StatusOr<OrtArena> OrtArena::create(const OrtArenaOptions& options) {
  return without_exceptions([&]() -> absl::StatusOr<OrtArena> {
    if (options.arenas < 1 || options.max_recordings < 1)
      return invalid("arenas and max_recordings must be 1 or more");
    MEMPLAN_ASSIGN_OR_RETURN(internal::Backend * backend, internal::backend_for(options.device));
    const OrtApi* api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    if (api == nullptr)
      return refused("ONNX Runtime is older than the headers that memplan was built with");
    auto state = std::make_shared<State>(*api, options.max_recordings);
    if (OrtStatus* error =
            api->CreateMemoryInfo(backend->is_cuda() ? "Cuda" : "Cpu", OrtDeviceAllocator,
                                  backend->ordinal(), OrtMemTypeDefault, &state->memory_info)) {
      const std::string message = api->GetErrorMessage(error);
      api->ReleaseStatus(error);
      return refused(message);
    }
    state->alignment = backend->is_cuda() ? internal::kDeviceAlignment : kHostAlignment;
    const PoolOptions pool{.device = Access::device(backend), .alignment = state->alignment};
    const auto budget = Access::budget(options.budget);
    state->persistent = CachingAllocator::create(pool, budget, {.keeps_idle_segments = false});
    state->dynamic = CachingAllocator::create(pool, budget, {});
    state->outputs = CachingAllocator::create(pool, budget, {});
    state->shelf = std::make_shared<internal::ArenaShelf>(
        internal::Allocation::Source{backend, budget}, options.arenas);
    OrtArena arena;
    arena.state_ = std::move(state);
    return arena;
  });
}

OrtAllocator* OrtArena::allocator() const { return state_.get(); }

absl::StatusOr<OrtArena::Run> OrtArena::begin_run(const std::string& key, Stream stream) const {
  return without_exceptions([&]() -> absl::StatusOr<Run> {
    if (run_of(allocator()) != nullptr) return refused("this thread is already in a run");
    std::unique_lock lock(state_->mutex);
    const internal::RecordingStore::Entry known = state_->store.use(key);
    lock.unlock();
    ActiveRun active{.owner = allocator(), .stream = stream};
    if (known.recording) {
      // An arena may be held by a value that the caller keeps, so this must not wait for ever.
      const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
      auto loan = state_->shelf->borrow(known.recording->arena_bytes, deadline, stream);
      if (!absl::IsDeadlineExceeded(loan.status())) MEMPLAN_RETURN_IF_ERROR(loan.status());
      if (loan.ok()) active.replay = std::make_shared<Replay>(known.recording, *std::move(loan));
    } else if (known.is_warm) {
      active.recorder = std::make_shared<Recorder>();
    }
    return Run(std::make_unique<Run::State>(Run::State{state_, key, std::move(active)}));
  });
}

OrtArenaStats OrtArena::stats() const {
  const std::scoped_lock lock(state_->mutex);
  OrtArenaStats stats = state_->counts;
  for (const auto& [key, recording] : state_->store.recordings()) {
    ++stats.recordings;
    stats.trace_peak_bytes = std::max(stats.trace_peak_bytes, recording->peak_bytes);
  }
  stats.runs_without_arena = state_->shelf->stats().timeouts;
  stats.arena_bytes = state_->shelf->held_bytes();
  stats.dynamic_bytes =
      state_->dynamic->statistics().held_bytes + state_->outputs->statistics().held_bytes;
  stats.persistent_bytes = state_->persistent->statistics().held_bytes;
  return stats;
}

absl::Status OrtArena::save_recordings(const std::string& path) const {
  return without_exceptions([&] {
    return write_file_atomically(path, internal::format_recordings(state_->recordings()));
  });
}

absl::Status OrtArena::load_recordings(const std::string& path) const {
  return without_exceptions([&] {
    MEMPLAN_ASSIGN_OR_RETURN(const std::string text, read_file(path));
    const absl::StatusOr<internal::Recordings> recordings =
        internal::parse_recordings(text, state_->alignment);
    MEMPLAN_RETURN_IF_ERROR(with_context(printable(path), recordings.status()));
    const std::scoped_lock lock(state_->mutex);
    for (const auto& [key, recording] : *recordings) state_->store.put(key, recording);
    return absl::OkStatus();
  });
}

absl::Status OrtArena::export_csv(const std::string& key, const std::string& path) const {
  return without_exceptions([&] {
    const internal::Recordings recordings = state_->recordings();
    if (!recordings.contains(key))
      return absl::NotFoundError("there is no recording of " + quote(key));
    return write_file_atomically(path, internal::format_trace_csv(*recordings.at(key)));
  });
}

}  // namespace memplan
