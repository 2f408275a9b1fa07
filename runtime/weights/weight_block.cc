// When a budget is full, the block goes whose next use is furthest off.
//
// That is guessed from the interval between its uses, counted in the process's requests. Among
// models that take turns, the one that has just run is the furthest, so the others stay, where
// evicting the least recently used would never find a model resident. A block that is long overdue
// is taken to be as far off as it is late, so a model that is no longer asked for goes first. Of
// one model, the blocks that are read last go first, since waking hides those best.
#include "runtime/weights/weight_block.h"

#include <ranges>

#include "schema/base/errors.h"
#include "schema/plan/arithmetic.h"

namespace memplan::session {
namespace {

constexpr Bytes kAlignmentInABlock = 256;
constexpr std::int64_t kMostRanks = 1 << 10;
constexpr std::int64_t kFarOff = std::int64_t{1} << 40;

std::atomic<std::int64_t> request_time = 0;

}  // namespace

std::int64_t next_request_time() { return ++request_time; }

void WeightBlock::add(const WeightKey& key, Bytes bytes) {
  members_[key].offset = bytes_;
  bytes_ += round_up(bytes, kAlignmentInABlock);
}

std::vector<WeightKey> WeightBlock::keys() const {
  return {std::views::keys(members_).begin(), std::views::keys(members_).end()};
}

void WeightBlock::join(const BlockHolder& holder) {
  const std::scoped_lock lock(mutex_);
  holders_.push_back(&holder);
}

void WeightBlock::leave(const BlockHolder& holder) {
  {
    const std::scoped_lock lock(mutex_);
    if (device.is_cuda()) holder.let_go(*this);
    std::erase(holders_, &holder);
    std::erase_if(charges_, [&](const auto& charge) {
      return std::ranges::none_of(holders_, [&](const BlockHolder* other) {
        return std::ranges::count(other->budgets(), charge->budget) > 0;
      });
    });
  }
  evict_if_all_sleep();
}

void WeightBlock::evict_if_all_sleep() {
  const std::scoped_lock lock(mutex_);
  if (std::ranges::none_of(holders_, &BlockHolder::is_awake)) evict_locked();
}

void WeightBlock::pin(std::int64_t time) {
  const std::scoped_lock lock(mutex_);
  ++pins_;
  const std::int64_t earlier = last_use_.exchange(time);
  if (earlier > 0)
    interval_ = std::max<std::int64_t>(
        interval_ > 0 ? (interval_ + time - earlier) / 2 : time - earlier, 1);
}

absl::Status WeightBlock::make_resident(const std::vector<MemoryBudget>& budgets) {
  const std::scoped_lock lock(mutex_);
  const auto is_charged = [&](const MemoryBudget& budget) {
    return std::ranges::count(charges_, budget, &WeightCharge::budget) > 0;
  };
  for (const MemoryBudget& budget : budgets) {
    if (is_charged(budget)) continue;
    MEMPLAN_ASSIGN_OR_RETURN(auto charge, WeightCharge::take(budget, bytes_, weak_from_this()));
    charges_.push_back(std::move(charge));
  }
  if (device.is_cuda() && !memory_) {
    MEMPLAN_ASSIGN_OR_RETURN(memory_, DeviceTensor::allocate(device, bytes_));
  }
  is_resident_ = true;
  return absl::OkStatus();
}

std::byte* WeightBlock::address_of(const WeightKey& key) const {
  return memory_.data_as<std::byte>() + members_.at(key).offset;
}

absl::StatusOr<DeviceEvent> WeightBlock::fetch(const WeightKey& key, const StoredWeight& weight,
                                               const DeviceStream& stream, Bytes& fetched) {
  const std::scoped_lock lock(mutex_);
  std::optional<DeviceEvent>& arrival = members_.at(key).arrival;
  if (arrival) return *arrival;
  absl::Status status = weight.upload(address_of(key), stream, /*keeps_pages=*/false);
  if (!status.ok()) {
    stream.synchronize().IgnoreError();  // Another session's stream may write it next.
    return status;
  }
  fetched += weight.bytes;
  return arrival.emplace(stream.mark());
}

std::int64_t WeightBlock::distance() const {
  const std::int64_t now = request_time;
  const std::int64_t off =
      interval_ > 0 ? std::abs(last_use_ + interval_ - now) : kFarOff - (now - last_use_);
  return off * kMostRanks + std::min(rank_, kMostRanks - 1);
}

// A thread that makes room may hold the lock of a block, but only of one that it has pinned.
bool WeightBlock::evict() {
  if (pins_ > 0) return false;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  return lock && evict_locked();
}

bool WeightBlock::evict_locked() {
  if (pins_ > 0 || (!is_resident_ && charges_.empty())) return false;
  for (const BlockHolder* holder : holders_) holder->let_go(*this);
  for (Member& member : std::views::values(members_)) member.arrival.reset();
  memory_ = {};
  charges_.clear();
  is_resident_ = false;
  ++evictions_;
  return true;
}

}  // namespace memplan::session
