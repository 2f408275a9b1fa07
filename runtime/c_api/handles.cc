#include "runtime/c_api/handles.h"

#include <pthread.h>

#include <mutex>

#include "schema/base/errors.h"
#include "schema/base/fork_order.h"

namespace memplan::c {
namespace {

constexpr std::uint32_t kNoSlot = UINT32_MAX;

std::mutex mutex;
std::uint32_t slot_count = 0;
std::uint32_t first_free = kNoSlot;

[[gnu::constructor(kForkOrderOfHandles)]] void add_fork_handlers_of_handles() {
  pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
}

const char* name_of(Kind kind) {
  switch (kind) {
    case Kind::kStatus: return "memplan_status";
    case Kind::kPlan: return "memplan_plan";
    case Kind::kBudget: return "memplan_budget";
    case Kind::kTensor: return "memplan_tensor";
    case Kind::kPool: return "memplan_pool";
    case Kind::kArenaSet: return "memplan_arena_set";
    case Kind::kLease: return "memplan_lease";
    case Kind::kNamedPool: return "memplan_named_pool";
    case Kind::kTensorPool: return "memplan_tensor_pool";
    case Kind::kOptimizer: return "memplan_optimizer";
    case Kind::kState: return "memplan_state";
    case Kind::kStateRun: return "memplan_state_run";
    case Kind::kSession: return "memplan_session";
    case Kind::kInferenceSession: return "memplan_inference_session";
    case Kind::kLedger: return "memplan_ledger";
    case Kind::kPlace: return "memplan_place";
    case Kind::kPause: return "memplan_pause";
    case Kind::kCancellation: return "memplan_cancellation";
    case Kind::kResults: return "memplan_results";
    case Kind::kOrtArena: return "memplan_ort_arena";
    case Kind::kOrtModel: return "memplan_ort_model";
    case Kind::kOrtRun: return "memplan_ort_run";
  }
  return "handle";
}

}  // namespace

HandleTable::Id HandleTable::add(Kind kind, Owner value) {
  const std::scoped_lock lock(mutex);
  if (first_free == kNoSlot) {
    if (slot_count == kMostSlots) throw Failure{absl::ResourceExhaustedError("too many handles")};
    if (slot_count % kChunkSlots == 0) chunks[slot_count / kChunkSlots] = new Slot[kChunkSlots];
    first_free = slot_count++;
    slot_of(Id{first_free} << kKindBits)->next_free = kNoSlot;
  }
  Id id = Id{first_free} << kKindBits | static_cast<Id>(kind);
  Slot& slot = *slot_of(id);
  first_free = slot.next_free;
  ++slot.uses;
  id |= Id{slot.uses} << (kKindBits + kIndexBits);
  slot.destroy = value.get_deleter();
  slot.value = value.release();
  slot.id.store(id, std::memory_order_release);
  return id;
}

bool HandleTable::remove(Id id) {
  Owner value(nullptr, nullptr);  // Must outlive the lock: dropping it may wait for a device.
  const std::scoped_lock lock(mutex);
  Slot* slot = slot_of(id);
  if (slot == nullptr || slot->id != id) return false;
  slot->id = 0;
  value = Owner(slot->value, slot->destroy);
  slot->next_free = std::exchange(first_free, index_of(id));
  return true;
}

void HandleTable::refuse(Id id, Kind wanted) {
  if (id == 0) throw Failure{invalid("the ", name_of(wanted), " is null")};
  if (find(id, kind_of(id)) != nullptr)
    throw Failure{invalid("a ", name_of(kind_of(id)), " was given for a ", name_of(wanted))};
  throw Failure{invalid("the ", name_of(wanted), " has been freed, or never was one")};
}

}  // namespace memplan::c
