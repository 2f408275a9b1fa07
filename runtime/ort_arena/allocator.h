#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>
#include <onnxruntime_c_api.h>

#include <memplan/growing_arenas.h>
#include <memplan/onnxruntime.h>
#include <memplan/typed_pools.h>

#include "runtime/ort_arena/recording_store.h"
#include "runtime/ort_arena/replay.h"

namespace memplan::ort_arena {

// One run of one thread. Only its arena reads or writes it, under its lock.
class RunState {
 public:
  std::shared_ptr<Allocator> arena;           // Null once the run has ended.
  std::shared_ptr<TrackedRecording> tracked;  // Null where inputs are only being bound.
  // Its lease is taken at the first allocation, since the replay of a CUDA graph makes none.
  std::shared_ptr<const Recording> recording_to_lease;
  std::shared_ptr<Replay> replay;
  double pack_effort = 0;  // Of a first recording; 0 if this run is not to be one.

  Stream stream = nullptr;  // The one that ONNX Runtime named last, or the caller's.
  absl::InlinedVector<Stream, 2> named_streams;  // The arena serves only the first.
  bool was_captured = false;

  Trace trace;
  std::vector<std::int64_t> matches;  // For each of those.
  std::int64_t clock = 0;
  std::int64_t unexpected = 0;
};

inline constexpr int kAllocatorVersion = 23;  // The release that added AllocOnStream and GetStats.

// The allocator that ONNX Runtime calls. It lives for as long as anything that it gave out does.
class Allocator : public OrtAllocator, public std::enable_shared_from_this<Allocator> {
 public:
  static absl::StatusOr<std::shared_ptr<Allocator>> create(const OrtApi& api, const Device& device,
                                                           const OrtArenaOptions& options);
  Allocator(const OrtApi& api, const PoolOptions& pools, GrowingArenas arenas,
            const OrtArenaOptions& options);
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;
  ~Allocator();

  absl::StatusOr<std::shared_ptr<RunState>> begin(std::shared_ptr<TrackedRecording> tracked,
                                                  Stream stream, double pack_effort);
  static absl::Status end(RunState& run);

  std::shared_ptr<TrackedRecording> tracked_for(const std::string& key);
  std::shared_ptr<const Recording> recording_of(const TrackedRecording& tracked);
  void put(const std::string& key, std::shared_ptr<const Recording> recording);
  std::map<std::string, std::shared_ptr<const Recording>> recordings_by_key();
  // For a recording that no key has, so that the statistics count it.
  void watch(const std::shared_ptr<TrackedRecording>& tracked);
  absl::Status reserve(Bytes bytes) { return arenas_.reserve(bytes); }

  void trim();
  OrtArenaStats stats();
  const OrtApi& api() const { return api_; }
  const OrtMemoryInfo* memory_info() const { return memory_info_; }
  bool is_cuda() const { return device_.is_cuda(); }
  Bytes alignment() const { return alignment_; }

 private:
  // What to undo when ONNX Runtime frees a pointer.
  struct LiveAllocation {
    Bytes size = 0;
    DeviceTensor memory;             // From a pool,
    std::shared_ptr<Replay> replay;  // or from an arena.
    Stream stream = nullptr;
    std::weak_ptr<RunState> run;
    std::size_t index = 0;  // In the run's trace.
  };

  void* allocate(std::size_t requested, const std::shared_ptr<RunState>& run,
                 std::optional<Stream> named);
  void* allocate_in_run(Bytes size, const std::shared_ptr<RunState>& run,
                        std::optional<Stream> named);
  void free(void* pointer);
  absl::StatusOr<DeviceTensor> lease_for(const Recording& recording, Stream stream);
  void start_replay(RunState& run, Stream stream);
  // These four need the lock.
  void note_stream(RunState& run, Stream stream);
  const TensorPool& pool_for(const RunState& run, std::int64_t entry) const;
  void* hand_out(void* pointer, LiveAllocation allocation);
  std::optional<Trace> learn_from(RunState& run);
  void fill(OrtKeyValuePairs* pairs);

  const OrtApi& api_;
  const Device device_;
  const Bytes alignment_;
  const Bytes limit_;
  OrtMemoryInfo* memory_info_ = nullptr;
  const TensorPool persistent_;
  const TensorPool dynamic_;
  const TensorPool outputs_;  // Apart, so that none pins a large dynamic segment.
  const GrowingArenas arenas_;

  std::mutex mutex_;
  RecordingStore store_;
  std::vector<std::weak_ptr<TrackedRecording>> watched_;
  absl::flat_hash_map<void*, LiveAllocation> live_;
  std::shared_ptr<Allocator> self_;  // While any allocation is live.
  OrtArenaStats counts_;
  std::atomic<bool> pool_is_oversized_ = false;  // It has served what a recording now does.
  std::int64_t allocations_ = 0;
  Bytes in_use_ = 0;
  Bytes most_in_use_ = 0;
  Bytes largest_allocation_ = 0;
};

}  // namespace memplan::ort_arena
