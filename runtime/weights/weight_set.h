#pragma once

#include <functional>

#include "runtime/weights/weight_block.h"

namespace memplan::session {

// The large weights of one loaded model, each by its index. Those that are not streamed lie in
// blocks, which are resident while a run has them pinned, and may be evicted between runs.
// Thread-safe.
class WeightSet final : BlockHolder {
 public:
  struct Options {
    std::optional<MemoryBudget> budget = std::nullopt;
    const void* family = nullptr;  // As in WeightBlock.
    Bytes fixed_bytes = 0;         // Of other weights, which ONNX Runtime holds for good.
    std::function<void()> on_letting_go = nullptr;
  };

  // `weights` are in the order in which they are first read. None is resident yet.
  static absl::StatusOr<std::shared_ptr<WeightSet>> create(const DeviceStream& stream,
                                                           std::vector<StoredWeight> weights,
                                                           Options options);
  ~WeightSet() override;

  struct Unpin {
    void operator()(WeightSet* set) const { set->unpin(); }
  };
  using Pin = std::unique_ptr<WeightSet, Unpin>;
  // ResourceExhausted if a budget has no room, even without the weights of idle sessions.
  absl::StatusOr<Pin> pin();

  // It changes whenever a block is evicted, so a run that has read all its weights under one number
  // finds them there under that number. These three need a pin.
  std::int64_t generation() const;
  std::byte* address_of(std::size_t index) const;  // On a GPU, as is the next.
  // Queues its upload, unless it is there. Adds what it uploads to `fetched`.
  absl::StatusOr<DeviceEvent> fetch(std::size_t index, Bytes& fetched);

  // Makes all resident now, unless a budget covers them. They then wait for their first run.
  absl::Status wake_unless_covered();
  bool was_woken_for(std::int64_t generation) const { return generation == woken_for_; }
  // Gives back the blocks that no session that is awake shares. False if a run has them pinned.
  bool sleep();

  const StoredWeight& stored(std::size_t index) const { return weights_[index]; }
  const DeviceStream& uploads() const { return uploads_; }  // The stream beside the kernels'.

 private:
  struct Place {
    WeightKey key;
    WeightBlock* block = nullptr;  // Null for one that is streamed.
  };

  WeightSet(DeviceStream stream, DeviceStream uploads, std::vector<StoredWeight> weights,
            Options options);

  bool is_awake() const override { return is_awake_; }
  const std::vector<MemoryBudget>& budgets() const override { return budgets_; }
  void let_go(const WeightBlock& block) const override;
  void find_blocks();
  void unpin();

  const DeviceStream stream_;
  const DeviceStream uploads_;
  const std::vector<StoredWeight> weights_;
  const Options options_;
  const std::vector<MemoryBudget> budgets_;
  std::vector<Place> places_;
  std::vector<std::shared_ptr<WeightBlock>> blocks_;
  std::vector<std::unique_ptr<WeightCharge>> fixed_charges_;
  std::atomic<bool> is_awake_ = false;
  std::atomic<std::int64_t> woken_for_ = -1;
  std::mutex mutex_;
  int pins_ = 0;
};

}  // namespace memplan::session
