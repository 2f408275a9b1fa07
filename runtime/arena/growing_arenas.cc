#include <memplan/growing_arenas.h>

#include "runtime/arena/growing_queue.h"
#include "schema/base/errors.h"
#include "schema/plan/arithmetic.h"

namespace memplan {

using internal::Allocation;
using internal::GrowingQueue;

absl::StatusOr<GrowingArenas> GrowingArenas::create(int arenas, const Device& device,
                                                    const std::optional<MemoryBudget>& budget,
                                                    bool keeps_idle_memory) {
  if (arenas < 1) return invalid("there must be at least one arena, not ", arenas);
  return without_exceptions([&]() -> absl::StatusOr<GrowingArenas> {
    // A budget of its own lets a full device, too, take idle arenas back.
    const auto account =
        std::make_shared<internal::Budget>(INT64_MAX, internal::account_of(budget));
    const auto queue = std::make_shared<GrowingQueue>(
        Allocation::Source{
            .backend = device.backend(), .budget = account, .wants_huge_pages = true},
        arenas, keeps_idle_memory);
    account->add_cache(queue);
    return GrowingArenas(queue);
  });
}

absl::StatusOr<DeviceTensor> GrowingArenas::acquire(Bytes bytes, Stream stream,
                                                    const WaitLimit& limit) const {
  if (bytes < 0 || bytes > kMaxBytes) return invalid("cannot lease ", bytes, " bytes");
  return without_exceptions([&]() -> absl::StatusOr<DeviceTensor> {
    MEMPLAN_ASSIGN_OR_RETURN(
        GrowingQueue::Leased leased,
        queue_->acquire_or_grow({.bytes = bytes, .limit = limit, .stream = stream}));
    return DeviceTensor(std::move(leased.storage), leased.block.data(), DatumType::kUint8, {bytes},
                        bytes);
  });
}

absl::Status GrowingArenas::reserve(Bytes bytes) const {
  if (bytes < 0 || bytes > kMaxBytes) return invalid("cannot reserve ", bytes, " bytes");
  return queue_->reserve(bytes);
}

void GrowingArenas::write_off(const DeviceTensor& lease) const {
  queue_->write_off(lease.storage().get());
}
void GrowingArenas::trim() const { queue_->trim(); }
Bytes GrowingArenas::held_bytes() const { return queue_->held_bytes(); }
ArenaSetStats GrowingArenas::stats() const { return queue_->stats(); }

}  // namespace memplan
