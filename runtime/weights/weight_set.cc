// Holds each weight once on a device, whichever sessions read it.
//
// A process has one table from weights to their blocks. A new set takes over each block of which it
// reads all, since one of which it read little would hold more than its bill. The graphs of one
// compiled folder have one bill, and take any of each other's. What is left goes into new blocks in
// the order of reading, and a large weight, such as a table that two models share, into its own.
#include "runtime/weights/weight_set.h"

#include <set>

#include <memplan/soft_budget.h>

#include "runtime/weights/process_locks.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/compiled/stored_file.h"

namespace memplan::session {
namespace {

// Smaller blocks give way more finely, but cudaMalloc rounds each up to 2 MiB.
constexpr Bytes kLeastBytesOfABlock = Bytes{16} << 20;
constexpr Bytes kBlocksOfALargeModel = 12;

// Under ProcessLocks::serving. A child of fork() shares nothing, since its parent's runs never end.
std::vector<std::shared_ptr<WeightBlock>> blocks_on(
    const Device& device, const std::vector<std::shared_ptr<WeightBlock>>& added = {}) {
  static auto* const all = new std::vector<std::pair<pid_t, std::weak_ptr<WeightBlock>>>();
  std::erase_if(*all, [process = getpid()](const auto& entry) {
    return entry.first != process || entry.second.expired();
  });
  for (const auto& block : added) all->emplace_back(getpid(), block);
  std::vector<std::shared_ptr<WeightBlock>> found;
  for (const auto& [process, known] : *all) {
    if (auto block = known.lock(); block != nullptr && block->device == device)
      found.push_back(std::move(block));
  }
  return found;
}

WeightKey key_of(const StoredWeight& weight, const Device& device) {
  if (!device.is_cuda()) return {weight.file->identity(), weight.ranges.front().offset};
  const WeightKey key = wide_checksum_of_bytes(
      {reinterpret_cast<const char*>(weight.data), static_cast<std::size_t>(weight.bytes)});
  weight.let_go();
  return key;
}

}  // namespace

WeightSet::WeightSet(DeviceStream stream, DeviceStream uploads, std::vector<StoredWeight> weights,
                     Options options)
    : stream_(std::move(stream)),
      uploads_(std::move(uploads)),
      weights_(std::move(weights)),
      options_(std::move(options)),
      budgets_(budgets_for_weights(options_.budget)) {}

absl::StatusOr<std::shared_ptr<WeightSet>> WeightSet::create(const DeviceStream& stream,
                                                             std::vector<StoredWeight> weights,
                                                             Options options) {
  MEMPLAN_ASSIGN_OR_RETURN(DeviceStream uploads,
                           weights.empty() ? stream : DeviceStream::create(stream.device()));
  std::shared_ptr<WeightSet> made(
      new WeightSet(stream, std::move(uploads), std::move(weights), std::move(options)));
  for (const MemoryBudget& budget : made->budgets_) {
    auto charge = WeightCharge::take(budget, made->options_.fixed_bytes);
    const Overdraft overdraft;  // A soft budget refuses no session.
    if (!charge.ok()) charge = WeightCharge::take(budget, made->options_.fixed_bytes);
    MEMPLAN_RETURN_IF_ERROR(with_context("its weights", charge.status()));
    made->fixed_charges_.push_back(*std::move(charge));
  }
  made->find_blocks();
  for (const auto& block : made->blocks_) block->join(*made);
  return made;
}

void WeightSet::find_blocks() {
  const Device& device = stream_.device();
  std::map<WeightKey, WeightBlock*> block_of;
  Bytes all_bytes = 0;
  for (const StoredWeight& weight : weights_) {
    places_.push_back({weight.is_streamed ? WeightKey() : key_of(weight, device)});
    if (!weight.is_streamed) block_of[places_.back().key] = nullptr;
    all_bytes += weight.is_streamed ? 0 : weight.bytes;
  }
  std::vector<std::shared_ptr<WeightBlock>> known;  // The last owner must not end under the lock.
  const std::scoped_lock lock(process_locks().serving);
  known = blocks_on(device);
  for (const auto& block : known) {
    const std::vector<WeightKey> keys = block->keys();
    const auto is_needed = [&](const WeightKey& key) {
      return block_of.contains(key) && block_of[key] == nullptr;
    };
    const bool is_of_family = options_.family != nullptr && block->family == options_.family;
    if (is_of_family ? std::ranges::none_of(keys, is_needed)
                     : !std::ranges::all_of(keys, is_needed))
      continue;
    blocks_.push_back(block);
    for (const WeightKey& key : keys) block_of[key] = block.get();
  }
  const Bytes full = std::max(kLeastBytesOfABlock, all_bytes / kBlocksOfALargeModel);
  std::vector<std::shared_ptr<WeightBlock>> made;
  const auto new_block = [&] {
    return made
        .emplace_back(std::make_shared<WeightBlock>(device, options_.family, std::ssize(made)))
        .get();
  };
  WeightBlock* filling = nullptr;
  for (std::size_t i = 0; i < weights_.size(); ++i) {
    if (weights_[i].is_streamed) continue;
    WeightBlock*& block = block_of[places_[i].key];
    if (block == nullptr) {
      const bool is_alone = weights_[i].bytes >= kLeastBytesOfABlock;
      if (!is_alone && (filling == nullptr || filling->bytes() >= full)) filling = new_block();
      block = is_alone ? new_block() : filling;
      block->add(places_[i].key, weights_[i].bytes);
    }
    places_[i].block = block;
  }
  std::ranges::copy(made, std::back_inserter(blocks_));
  std::ranges::move(blocks_on(device, made), std::back_inserter(known));
}

WeightSet::~WeightSet() {
  for (const auto& block : blocks_) block->leave(*this);
}

void WeightSet::let_go(const WeightBlock& block) const {
  if (stream_.device().is_cuda()) {
    uploads_.synchronize().IgnoreError();
    stream_.synchronize().IgnoreError();
    return;
  }
  for (std::size_t i = 0; i < weights_.size(); ++i) {
    if (places_[i].block == &block) weights_[i].let_go();
  }
  if (options_.on_letting_go) options_.on_letting_go();
}

// All are pinned first, so that none makes room for another.
absl::StatusOr<WeightSet::Pin> WeightSet::pin() {
  const std::scoped_lock lock(mutex_);
  if (pins_ == 0 && !blocks_.empty()) {
    const std::int64_t time = next_request_time();
    for (const auto& block : blocks_) block->pin(time);
    is_awake_ = true;
    absl::Status status;
    for (const auto& block : blocks_) {
      if (status.ok()) status = without_exceptions([&] { return block->make_resident(budgets_); });
    }
    if (!status.ok()) {
      std::ranges::for_each(blocks_, &WeightBlock::unpin);
      Bytes bytes = options_.fixed_bytes;
      for (const auto& block : blocks_) bytes += block->bytes();
      return with_context("the " + format_bytes(bytes) + " of weights that it does not stream",
                          status);
    }
  }
  ++pins_;
  return Pin(this);
}

void WeightSet::unpin() {
  const std::scoped_lock lock(mutex_);
  if (--pins_ == 0) std::ranges::for_each(blocks_, &WeightBlock::unpin);
}

std::int64_t WeightSet::generation() const {
  std::int64_t sum = 0;
  for (const auto& block : blocks_) sum += block->evictions();
  return sum;
}

std::byte* WeightSet::address_of(std::size_t index) const {
  return places_[index].block->address_of(places_[index].key);
}

absl::StatusOr<DeviceEvent> WeightSet::fetch(std::size_t index, Bytes& fetched) {
  return places_[index].block->fetch(places_[index].key, weights_[index], uploads_, fetched);
}

// On the host, loading has just read the file, so its pages need no reading ahead.
absl::Status WeightSet::wake_unless_covered() {
  if (!budgets_.empty()) return absl::OkStatus();
  MEMPLAN_ASSIGN_OR_RETURN(const Pin pinned, pin());
  for (std::size_t i = 0; stream_.device().is_cuda() && i < weights_.size(); ++i) {
    if (weights_[i].is_streamed) continue;
    Bytes fetched = 0;
    MEMPLAN_ASSIGN_OR_RETURN(const DeviceEvent arrival, fetch(i, fetched));
    MEMPLAN_RETURN_IF_ERROR(uploads_.wait_for(arrival));
  }
  MEMPLAN_RETURN_IF_ERROR(uploads_.synchronize());
  woken_for_ = generation();
  return absl::OkStatus();
}

bool WeightSet::sleep() {
  const std::scoped_lock lock(mutex_);
  if (pins_ > 0) return false;
  is_awake_ = false;
  for (const StoredWeight& weight : weights_) weight.let_go();
  for (const auto& block : blocks_) block->evict_if_all_sleep();
  return true;
}

}  // namespace memplan::session
