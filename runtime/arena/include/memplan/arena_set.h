#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include <memplan/device_memory_pool.h>
#include <memplan/device_stream.h>

namespace memplan {

struct ArenaSetOptions {
  int arenas = 1;                // Each serves one whole lease, or as many leases by size as fit.
  std::optional<Device> device;  // By default the current CUDA device.
  FeatureSet features;
  std::optional<MemoryBudget> budget;
  Bytes min_block_bytes = 0;  // For users of Lease::block() that need more than the plans do.
  bool checked = false;
  bool keeps_idle_memory = false;  // By default the host gets idle pages back within two seconds.
};

struct ArenaSetStats {
  Bytes arena_bytes = 0;  // Of each arena.
  std::int64_t acquisitions = 0;
  std::int64_t waits = 0;     // Acquisitions that found no arena ready.
  std::int64_t timeouts = 0;  // Those that gave up, try_acquire() included.
  std::chrono::nanoseconds time_waited{0};
  int leased = 0;
  int peak_leased = 0;
  std::int64_t fallback_allocations = 0;
  Bytes fallback_peak_bytes = 0;
  Bytes leased_bytes = 0;
  Bytes peak_leased_bytes = 0;
  // Of arenas and of the pool's memory. After one, an address may belong to another allocation.
  std::int64_t device_frees = 0;
};

namespace internal {
struct ArenaSetState;
}

// One request's use of an arena, or of a part of one. Dropping it releases it on the stream it was
// acquired on.
class Lease {
 public:
  Lease(Lease&&) noexcept = default;
  Lease& operator=(Lease&&) noexcept = default;
  ~Lease() = default;

  // The arena as laid out by the set's plan number `model`. Use one layout at a time. A lease by
  // size resolves the plan at `dims`, and refuses a layout that is larger than itself.
  absl::StatusOr<DeviceMemoryPool> pool(std::size_t model,
                                        absl::Span<const DimSize> dims = {}) const;

  // The lease's bytes, as TensorRT's user-managed context memory takes it; empty once released.
  absl::Span<std::byte> block() const {
    return storage_.get() != nullptr ? block_ : absl::Span<std::byte>();
  }
  // From 0 to `arenas` - 1. An arena's address never changes, so captured graphs can be kept by
  // index. A lease by size may lie anywhere in its arena.
  int index() const { return index_; }

  // The arena goes to another request once the stream's work has run and every pool and tensor
  // from this lease is dropped.
  absl::Status release(std::optional<Stream> stream = std::nullopt);

 private:
  friend class ArenaSet;
  Lease() = default;

  std::shared_ptr<const internal::ArenaSetState> set_;
  internal::StorageRef storage_;
  absl::Span<std::byte> block_;
  int index_ = 0;
  bool is_by_size_ = false;
  std::shared_ptr<internal::StepChecker> checker_;
};

// Arenas that several models share: memory is the largest plan times the requests in flight.
// Thread-safe; waiting requests are served in order of arrival, so small ones never starve a large
// one. Copies share the arenas.
class ArenaSet {
 public:
  // Allocates every arena now.
  static absl::StatusOr<ArenaSet> create(std::vector<DeviceResolvedMemSchema> plans,
                                         const ArenaSetOptions& options = {});

  absl::StatusOr<Lease> acquire(Stream stream = nullptr) const;
  // These fail with DeadlineExceeded.
  absl::StatusOr<Lease> acquire_until(std::chrono::steady_clock::time_point deadline,
                                      Stream stream = nullptr) const;
  absl::StatusOr<Lease> try_acquire(Stream stream = nullptr) const;

  // A lease of only what plan number `model` needs at `dims`, so that an arena serves one large
  // request or many small ones. Its pool is `pool(model, dims)`.
  absl::StatusOr<Lease> acquire_for(std::size_t model, absl::Span<const DimSize> dims,
                                    Stream stream = nullptr,
                                    std::chrono::steady_clock::time_point deadline =
                                        std::chrono::steady_clock::time_point::max()) const;

  // The same for sizes that resolver() has resolved.
  absl::StatusOr<Lease> acquire_for(const ResolvedPlan& plan, Stream stream = nullptr,
                                    const WaitLimit& limit = {}) const;

  // That of the set's own copy of `plan`. It is an error if the set was not made with that plan.
  absl::StatusOr<Resolver> resolver(const DeviceResolvedMemSchema& plan) const;
  // Uninitialized memory of the fallback pool, under the set's budget: for outputs and scratch.
  absl::StatusOr<DeviceTensor> allocate(DatumType dtype, ShapeView shape,
                                        Stream stream = nullptr) const;
  // Gives the idle memory of that pool back to the device.
  void trim_pool() const;
  // The same for the pool and the arenas. An idle arena is freed, and allocated again by its next
  // lease, unless it has ever been leased whole. Such an arena keeps its address, and only the host
  // can take its pages back.
  void trim() const;

  Bytes arena_bytes() const;  // Of each arena.
  Device device() const;
  const std::optional<MemoryBudget>& budget() const;
  ArenaSetStats stats() const;

 private:
  ArenaSet() = default;
  absl::StatusOr<Lease> lease(Bytes bytes, bool is_by_size, const WaitLimit& limit,
                              Stream stream) const;

  std::shared_ptr<const internal::ArenaSetState> state_;
};

}  // namespace memplan
