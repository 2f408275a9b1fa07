#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>
#include <onnxruntime_c_api.h>

#include <memplan/onnxruntime.h>

#include "runtime/allocator/caching_allocator.h"
#include "runtime/engines/ort_arena/recording_store.h"
#include "runtime/engines/ort_arena/replay.h"

namespace memplan::internal {

// One run of one thread. Only its arena reads or writes it, under its lock.
class OrtRun {
 public:
  std::shared_ptr<OrtArenaCore> arena;  // Null once the run has ended.
  std::shared_ptr<Knowledge> known;     // Null where inputs are only being bound.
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

// Refuses an ONNX Runtime that does not name the stream of each allocation.
absl::Status check_serves_cuda(const OrtApiBase& base);

// The allocator that ONNX Runtime calls. It lives for as long as anything that it gave out does.
class OrtArenaCore : public OrtAllocator, public std::enable_shared_from_this<OrtArenaCore> {
 public:
  // `memory_type` is what it is registered under.
  static absl::StatusOr<std::shared_ptr<OrtArenaCore>> create(
      const OrtApi& api, const OrtArenaOptions& options,
      OrtMemType memory_type = OrtMemTypeDefault);
  OrtArenaCore(const OrtApi& api, Backend* backend, const OrtArenaOptions& options);
  OrtArenaCore(const OrtArenaCore&) = delete;
  OrtArenaCore& operator=(const OrtArenaCore&) = delete;
  ~OrtArenaCore();

  absl::StatusOr<std::shared_ptr<OrtRun>> begin(std::shared_ptr<Knowledge> known, Stream stream,
                                                double pack_effort);
  static absl::Status end(OrtRun& run);

  std::shared_ptr<Knowledge> knowledge_of(const std::string& key);
  std::shared_ptr<const Recording> recording_of(const Knowledge& known);
  void put(const std::string& key, std::shared_ptr<const Recording> recording);
  std::map<std::string, std::shared_ptr<const Recording>> recordings_by_key();
  // For a recording that no key has, so that the statistics count it.
  void watch(const std::shared_ptr<Knowledge>& known);
  absl::Status reserve(Bytes bytes) { return shelf_->reserve(bytes); }

  void shrink();
  OrtArenaStats stats();
  const OrtApi& api() const { return api_; }
  absl::Status check(OrtStatus* status) const;  // Takes it over.
  const OrtMemoryInfo* memory_info() const { return memory_info_; }
  bool is_cuda() const { return backend_->is_cuda(); }
  Bytes alignment() const { return alignment_; }

 private:
  // What to undo when ONNX Runtime frees a pointer.
  struct Grant {
    Bytes size = 0;
    DeviceTensor memory;             // From a pool,
    std::shared_ptr<Replay> replay;  // or from an arena.
    Stream stream = nullptr;
    std::weak_ptr<OrtRun> run;
    std::size_t index = 0;  // In the run's trace.
  };

  void* allocate(std::size_t requested, const std::shared_ptr<OrtRun>& run,
                 std::optional<Stream> named);
  void note_stream(OrtRun& run, Stream stream);
  void* hand_out(void* pointer, Grant grant, const std::shared_ptr<OrtRun>& run,
                 std::int64_t match);
  void free(void* pointer);
  absl::StatusOr<ArenaShelf::Loan> borrow(const Recording& recording, Stream stream);
  void start_replay(OrtRun& run, Stream stream);
  std::optional<Trace> learn_from(OrtRun& run);
  void fill(OrtKeyValuePairs* pairs);

  const OrtApi& api_;
  Backend* const backend_;
  const Bytes alignment_;
  const Bytes limit_;
  OrtMemoryInfo* memory_info_ = nullptr;
  std::shared_ptr<CachingAllocator> persistent_;
  std::shared_ptr<CachingAllocator> dynamic_;
  std::shared_ptr<CachingAllocator> outputs_;  // Apart, so that none pins a large dynamic segment.
  std::shared_ptr<ArenaShelf> shelf_;

  std::mutex mutex_;
  RecordingStore store_;
  std::vector<std::weak_ptr<Knowledge>> watched_;
  absl::flat_hash_map<void*, Grant> grants_;
  std::shared_ptr<OrtArenaCore> self_;  // While there are grants.
  OrtArenaStats counts_;
  std::atomic<bool> pool_is_oversized_ = false;  // It has served what a recording now does.
  std::int64_t allocations_ = 0;
  Bytes in_use_ = 0;
  Bytes most_in_use_ = 0;
  Bytes largest_allocation_ = 0;
};

}  // namespace memplan::internal
