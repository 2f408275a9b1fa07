#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include <memplan/weight_budget.h>

#include "runtime/weights/stored_weight.h"

namespace memplan::session {

// On a GPU, a hash of the weight's contents. On the host, its file and its offset.
using WeightKey = std::pair<std::uint64_t, std::uint64_t>;

class WeightBlock;

// One of the sessions that read a block. It is called under the block's lock.
class BlockHolder {
 public:
  BlockHolder() = default;
  BlockHolder(const BlockHolder&) = delete;
  BlockHolder& operator=(const BlockHolder&) = delete;
  virtual ~BlockHolder() = default;

  virtual bool is_awake() const = 0;
  virtual const std::vector<MemoryBudget>& budgets() const = 0;
  // Ends its queued work on the block, and unmaps its pages of it.
  virtual void let_go(const WeightBlock& block) const = 0;
};

// Weights that come and go together: one allocation on a GPU, or pages of a file on the host. All
// sessions on the device that read them share it. Thread-safe.
class WeightBlock final : public Evictable, public std::enable_shared_from_this<WeightBlock> {
 public:
  // `rank` is its place among those that are first read by one session.
  WeightBlock(const Device& own_device, const void* own_family, std::int64_t rank)
      : device(own_device), family(own_family), rank_(rank) {}

  void add(const WeightKey& key, Bytes bytes);  // Only until it is shared.
  Bytes bytes() const { return bytes_; }
  std::vector<WeightKey> keys() const;

  void join(const BlockHolder& holder);
  void leave(const BlockHolder& holder);
  void evict_if_all_sleep();

  // Nothing evicts it between these two. `time` counts the process's requests.
  void pin(std::int64_t time);
  void unpin() { --pins_; }
  // These need a pin. The first charges those budgets, and on a GPU takes the memory.
  absl::Status make_resident(const std::vector<MemoryBudget>& budgets);
  std::byte* address_of(const WeightKey& key) const;
  // Uploads it, unless some session has done so since the block was last evicted.
  absl::StatusOr<DeviceEvent> fetch(const WeightKey& key, const StoredWeight& weight,
                                    const DeviceStream& stream, Bytes& fetched);

  std::int64_t evictions() const { return evictions_; }
  std::int64_t distance() const override;
  bool evict() override;

  const Device device;
  const void* const family;  // Graphs of one compiled folder have the same. It may be null.

 private:
  struct Member {
    Bytes offset = 0;
    std::optional<DeviceEvent> arrival;
  };

  bool evict_locked();

  const std::int64_t rank_;
  Bytes bytes_ = 0;
  std::atomic<int> pins_ = 0;  // It rises only under the lock.
  std::atomic<std::int64_t> last_use_ = 0;
  std::atomic<std::int64_t> interval_ = 0;  // Between uses, or 0 before the second.
  std::atomic<std::int64_t> evictions_ = 0;
  std::mutex mutex_;
  std::map<WeightKey, Member> members_;
  std::vector<const BlockHolder*> holders_;
  bool is_resident_ = false;
  std::vector<std::unique_ptr<WeightCharge>> charges_;
  DeviceTensor memory_;
};

std::int64_t next_request_time();

}  // namespace memplan::session
