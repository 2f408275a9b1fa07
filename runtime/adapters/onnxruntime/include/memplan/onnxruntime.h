#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <memplan/device.h>

struct OrtAllocator;

namespace memplan {

struct OrtArenaOptions {
  std::optional<Device> device;  // By default the current CUDA device.
  std::optional<MemoryBudget> budget;
  int arenas = 1;  // A run beyond this many waits up to a second, then uses the dynamic pool.
  int max_recordings = 64;  // The least recently used is dropped.
};

struct OrtArenaStats {
  std::int64_t recordings = 0;
  std::int64_t replayed_runs = 0;
  std::int64_t runs_without_arena = 0;
  std::int64_t replayed_allocations = 0;
  std::int64_t unexpected_allocations = 0;  // In a replayed run, but served by the dynamic pool.
  Bytes trace_peak_bytes = 0;               // The most that any recording has live at once.
  Bytes arena_bytes = 0;                    // All arenas together.
  Bytes dynamic_bytes = 0;                  // Held for outputs, first runs and the unexpected.
  Bytes persistent_bytes = 0;               // Allocated outside any run: the weights.
};

// An allocator for stock ONNX Runtime. The first run of each key warms up, the second is recorded
// and packed, and later ones are served from a leased arena. Thread-safe; copies share everything.
// It must outlive the environment it is registered with, and all sessions and values.
class OrtArena {
 public:
  // Marks the calling thread's allocations as one run, until it is destroyed on that thread.
  class Run {
   public:
    Run(Run&&) noexcept;
    Run& operator=(Run&&) = delete;
    ~Run();

   private:
    friend class OrtArena;
    struct State;
    explicit Run(std::unique_ptr<State> state);
    std::unique_ptr<State> state_;
  };

  static absl::StatusOr<OrtArena> create(const OrtArenaOptions& options = {});

  // For Ort::Env::RegisterAllocator. Sessions need "session.use_env_allocators" set to "1", and
  // the memory pattern off.
  OrtAllocator* allocator() const;

  // `key` names the model and its input shapes, as in "bert 4x128". A key that stands for too much
  // costs memory, never correctness. `stream` is the session's compute stream.
  absl::StatusOr<Run> begin_run(const std::string& key, Stream stream = nullptr) const;

  OrtArenaStats stats() const;

  // Loaded recordings are replayed from a key's first run on.
  absl::Status save_recordings(const std::string& path) const;
  absl::Status load_recordings(const std::string& path) const;
  // One recording as input for `memplan pack`.
  absl::Status export_csv(const std::string& key, const std::string& path) const;

 private:
  struct State;
  OrtArena() = default;
  std::shared_ptr<State> state_;
};

}  // namespace memplan
