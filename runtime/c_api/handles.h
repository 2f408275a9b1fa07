#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include <absl/status/status.h>

// A handle is a number in a table, not an address, so that one that is stale or of the wrong kind
// is told from a good one without reading freed memory.
namespace memplan::c {

enum class Kind : std::uint8_t {
  kStatus = 1,
  kPlan,
  kBudget,
  kTensor,
  kPool,
  kArenaSet,
  kLease,
  kNamedPool,
  kTensorPool,
  kOptimizer,
  kState,
  kStateRun,
  kSession,
  kInferenceSession,
  kLedger,
  kPlace,
  kPause,
  kCancellation,
  kResults,
  kOrtArena,
  kOrtModel,
  kOrtRun,
};

// Thrown within the C interface, and turned into a status at its edge.
struct Failure {
  absl::Status status;
};

// Says what a handle type stands for: `Value`, and its `kKind`.
template <typename Handle>
struct HandleTraits;

template <typename Held, Kind kOwnKind>
struct HandleOf {
  using Value = Held;
  static constexpr Kind kKind = kOwnKind;
};

class HandleTable {
 public:
  // From the lowest bits up: the kind, the slot's index, and how often the slot has been used.
  using Id = std::uintptr_t;
  using Owner = std::unique_ptr<void, void (*)(void*)>;

  static Id add(Kind kind, Owner value);
  static bool remove(Id id);

  // Null unless `id` is live and of that kind. Takes no lock.
  static void* find(Id id, Kind kind) {
    const Slot* slot = slot_of(id);
    const bool is_live = slot != nullptr && slot->id.load(std::memory_order_acquire) == id;
    return is_live && kind_of(id) == kind ? slot->value : nullptr;
  }

  [[noreturn]] static void refuse(Id id, Kind wanted);

 private:
  static constexpr int kKindBits = 8;
  static constexpr int kIndexBits = 24;
  static constexpr Id kChunkSlots = 1 << 10;
  static constexpr Id kMostSlots = Id{1} << kIndexBits;

  struct Slot {
    std::atomic<Id> id = 0;
    void* value = nullptr;
    void (*destroy)(void*) = nullptr;
    std::uint32_t uses = 0;
    std::uint32_t next_free = 0;
  };

  static Kind kind_of(Id id) { return static_cast<Kind>(id); }
  static Id index_of(Id id) { return (id >> kKindBits) % kMostSlots; }
  static Slot* slot_of(Id id) {
    Slot* chunk = chunks[index_of(id) / kChunkSlots].load(std::memory_order_acquire);
    return chunk == nullptr ? nullptr : chunk + index_of(id) % kChunkSlots;
  }

  static inline std::array<std::atomic<Slot*>, kMostSlots / kChunkSlots> chunks{};
};

template <typename Handle, typename... Parts>
Handle* make_handle(Parts&&... parts) {
  using Value = HandleTraits<Handle>::Value;
  HandleTable::Owner value(new Value{std::forward<Parts>(parts)...},
                           [](void* held) { delete static_cast<Value*>(held); });
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it is never dereferenced.
  return reinterpret_cast<Handle*>(HandleTable::add(HandleTraits<Handle>::kKind, std::move(value)));
}

template <typename Handle>
HandleTraits<Handle>::Value* find(const Handle* handle) {
  return static_cast<HandleTraits<Handle>::Value*>(
      HandleTable::find(reinterpret_cast<HandleTable::Id>(handle), HandleTraits<Handle>::kKind));
}

template <typename Handle>
HandleTraits<Handle>::Value& value_of(const Handle* handle) {
  auto* value = find(handle);
  if (value == nullptr) [[unlikely]]
    HandleTable::refuse(reinterpret_cast<HandleTable::Id>(handle), HandleTraits<Handle>::kKind);
  return *value;
}

}  // namespace memplan::c
