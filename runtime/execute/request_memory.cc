// Decides where a request's bytes come from.
//
// A request whose plan fits the set's arenas waits for a lease, which gives it its turn. It runs in
// that lease if all that it is expected to need fits there, and otherwise in one block of the pool.
//
// A plain graph needs what its plan says. A later stage's size shows only when it is reached, so
// such a request expects the most that any has needed. If each stage took a block of its own, the
// pool would keep them all, and the values between stages would break up the large one. Only under
// a budget does a stage take just what it needs.

#include "runtime/execute/request_memory.h"

#include <algorithm>

#include "schema/base/errors.h"
#include "schema/plan/stages.h"

namespace memplan::session {
namespace {

constexpr Bytes kLeastWorthTrimming = Bytes{1} << 20;

// So that sizes that creep upwards seldom need a new block.
Bytes with_headroom(Bytes bytes) { return bytes + bytes / 8; }

}  // namespace

absl::Status RequestMemory::wait_for_turn(const WaitLimit& limit) {
  if (plan_.arena_bytes() > arenas_.arena_bytes()) return absl::OkStatus();
  MEMPLAN_ASSIGN_OR_RETURN(lease_, arenas_.acquire_for(plan_, stream_, limit));
  return absl::OkStatus();
}

// Outputs that fill most of the arena would nearly double it, if they were copied out of it. After
// a decoder's prompt has left its outputs so, its tokens run in the pool too, since the arena and
// that block would otherwise both be resident.
bool RequestMemory::leave_outputs_in_place(Bytes output_bytes, bool has_state) {
  holds_outputs_ = lease_ && !has_stages_ && !arenas_.device().is_cuda() &&
                   2 * output_bytes > plan_.arena_bytes();
  if (holds_outputs_ && has_state && !arenas_.budget()) history_.has_moved_to_the_pool = true;
  return holds_outputs_;
}

// A stage that is larger than all before it needs larger scratch too. The pool's blocks would be
// too small, and one small allocation in each would keep them beside the new ones. Returns the
// largest.
Bytes RequestMemory::make_way_for(Bytes needed) {
  const Bytes largest = history_.largest_arena_bytes;
  if (needed <= with_headroom(largest)) return largest;
  history_.largest_arena_bytes = needed;
  block_ = {};
  if (needed >= kLeastWorthTrimming) arenas_.trim_pool();
  return needed;
}

absl::StatusOr<ByteRange> RequestMemory::arena_for(Bytes needed) {
  const Bytes largest = make_way_for(needed);
  const bool is_exact = !has_stages_ || arenas_.budget();
  const Bytes expected = is_exact ? needed : std::max(needed, largest);
  // Pages of the lease would stay resident beside the block that a later stage is likely to need.
  const bool awaits_data = !is_exact && has_data_dims(plan_.ranged_profile());
  const bool prefers_pool =
      block_ || awaits_data || holds_outputs_ || history_.has_moved_to_the_pool;
  if (lease_ && !prefers_pool && expected <= std::ssize(lease_->block())) return lease_->block();
  if (!block_ || block_.bytes() < needed) {
    block_ = {};
    const Bytes bytes = is_exact ? needed : with_headroom(largest);
    MEMPLAN_ASSIGN_OR_RETURN(block_, arenas_.allocate(DatumType::kUint8, {bytes}, stream_));
  }
  return ByteRange(block_.data_as<std::byte>(), block_.bytes());
}

void RequestMemory::end_stage() {
  if (arenas_.budget()) block_ = {};
}

}  // namespace memplan::session
