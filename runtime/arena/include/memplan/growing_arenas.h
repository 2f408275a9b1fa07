#pragma once

#include <memory>
#include <optional>

#include <absl/status/statusor.h>

#include <memplan/arena_set.h>

namespace memplan {

namespace internal {
class GrowingQueue;
}

// Arenas for an engine that has no plan, and learns what a run needs as it goes. They start empty,
// and an idle one is replaced when a request does not fit. A budget that runs short takes idle ones
// back. Thread-safe; copies share the arenas.
class GrowingArenas {
 public:
  static absl::StatusOr<GrowingArenas> create(int arenas, const Device& device,
                                              const std::optional<MemoryBudget>& budget = {},
                                              bool keeps_idle_memory = false);

  // Uninitialized uint8, leased until the tensor and its copies are dropped and the work on
  // `stream` has run. Requests wait in order of arrival.
  absl::StatusOr<DeviceTensor> acquire(Bytes bytes, Stream stream = nullptr,
                                       const WaitLimit& limit = {}) const;
  // Replaces each idle arena that is smaller.
  absl::Status reserve(Bytes bytes) const;
  // Says that the lease may be held for ever, so its arena is replaced instead of waited for.
  void write_off(const DeviceTensor& lease) const;
  void trim() const;  // Gives the idle arenas back to the device.

  Bytes held_bytes() const;
  ArenaSetStats stats() const;

 private:
  explicit GrowingArenas(std::shared_ptr<internal::GrowingQueue> queue)
      : queue_(std::move(queue)) {}

  std::shared_ptr<internal::GrowingQueue> queue_;
};

}  // namespace memplan
