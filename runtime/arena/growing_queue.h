#pragma once

#include "runtime/arena/lease_queue.h"
#include "runtime/device/idle_memory.h"

namespace memplan::internal {

// A queue of leases that allocates its arenas as they are needed, and gives idle memory back.
class GrowingQueue final : public LeaseQueue, public Cache {
 public:
  // No arena is ever smaller than `least_bytes`.
  GrowingQueue(Allocation::Source source, int count, bool keeps_idle_memory, Bytes least_bytes = 0);
  ~GrowingQueue() override;

  absl::StatusOr<Leased> acquire_or_grow(const Request& request);
  absl::Status reserve(Bytes bytes);
  void write_off(const Storage* storage);
  void trim();
  Bytes held_bytes() const;

  Bytes release_idle(bool may_wait) override;
  Bytes cached_bytes() const override;
  bool give_back_unused() override;

 private:
  // These four need the lock.
  void note_use(const Extent& extent) override;
  bool is_idle(Arena& arena);
  Extent* claim_idle_arena(const Request& request);
  void give_gaps_back(Arena& arena, Bytes from);

  absl::Status replace(Arena& arena, Bytes bytes);
  bool is_worth_waiting_for(Bytes bytes) const;
  Bytes free_returned_arenas();

  const Bytes least_bytes_;
  std::list<Arena> set_aside_;
  RecentUse recent_;  // How far leases have reached, with the arenas laid end to end.
};

}  // namespace memplan::internal
