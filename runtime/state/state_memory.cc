// The block is a range of reserved addresses, with memory behind its first part. To grow, it takes
// more memory at its end, and slides its contents apart, so it never needs a second copy of them.
// Slots and rows keep their order. So what moves down goes first, from the front, and what moves up
// goes after that, from the back.
//
// Giving each head the addresses of its full length would save the sliding. But a GPU maps 2 MiB at
// a time, which is thousands of a head's tokens, and some kernels read a cache to its very end.
//
// Where addresses cannot be reserved, or are used up, the contents are copied to a new block.

#include "runtime/state/state_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <ranges>

#include "runtime/device/owned_storage.h"

namespace memplan::internal {
namespace {

constexpr Bytes kLeastReservation = Bytes{1} << 30;
constexpr Bytes kGrowthReservedFor = 16;
constexpr Bytes kLeastToReserveOnCuda = Bytes{1} << 20;  // cudaMalloc packs smaller ones together.
constexpr std::int64_t kMostCopiesForEachMove = 16;

bool is_zero(const std::byte* data, Bytes bytes) {
  return bytes == 0 || (data[0] == std::byte{0} && std::memcmp(data, data + 1, bytes - 1) == 0);
}

}  // namespace

absl::Status StateMemory::zero(std::byte* data, Bytes bytes, Stream stream) const {
  if (bytes == 0) return absl::OkStatus();
  if (backend().is_cuda()) return backend().fill(data, 0, bytes, stream);
  const auto clear = [](std::byte* part, Bytes size) {
    if (!is_zero(part, size)) std::memset(part, 0, size);
  };
  const Bytes page = getpagesize();
  const Bytes head =
      std::min(bytes, static_cast<Bytes>(-reinterpret_cast<std::uintptr_t>(data) & (page - 1)));
  const Bytes pages = (bytes - head) & -page;
  clear(data, head);
  if (pages > 0 && madvise(data + head, pages, MADV_DONTNEED) != 0) clear(data + head, pages);
  clear(data + head + pages, bytes - head - pages);
  return absl::OkStatus();
}

absl::Status StateMemory::copy_sparse(std::byte* to, const std::byte* from, Bytes bytes,
                                      Stream stream) const {
  if (backend().is_cuda()) return backend().copy(to, from, bytes, stream);
  MEMPLAN_RETURN_IF_ERROR(zero(to, bytes, stream));
  constexpr Bytes kPart = 1024;
  for (Bytes done = 0; done < bytes; done += kPart) {
    const Bytes size = std::min(kPart, bytes - done);
    if (!is_zero(from + done, size)) std::memcpy(to + done, from + done, size);
  }
  return absl::OkStatus();
}

absl::Status StateMemory::copy_rows(std::byte* to, Bytes to_stride, const std::byte* from,
                                    StridedRows rows, bool is_sparse, Stream stream) const {
  if (rows.count * rows.bytes == 0) return absl::OkStatus();
  if (rows.stride != rows.bytes || to_stride != rows.bytes)
    return backend().copy_rows(to, to_stride, from, rows, stream);
  return is_sparse ? copy_sparse(to, from, rows.count * rows.bytes, stream)
                   : backend().copy(to, from, rows.count * rows.bytes, stream);
}

// CUDA cannot copy between ranges that overlap, so there it goes in steps of the distance.
absl::Status StateMemory::slide(const Move& move, Stream stream) const {
  std::byte* base = block_.data_as<std::byte>();
  const Bytes step = backend().is_cuda() ? std::abs(move.to - move.from) : move.bytes;
  for (Bytes done = 0; done < move.bytes; done += step) {
    const Bytes size = std::min(step, move.bytes - done);
    const Bytes at = move.to < move.from ? done : move.bytes - done - size;
    MEMPLAN_RETURN_IF_ERROR(
        backend().copy(base + move.to + at, base + move.from + at, size, stream));
  }
  return absl::OkStatus();
}

std::vector<StateMemory::Move> StateMemory::moves_for(const std::vector<Bytes>& offsets,
                                                      const std::vector<Contents>& contents) const {
  std::vector<Move> moves;
  for (const auto& [slot, rows, new_stride, is_sparse] : contents) {
    if (rows.count * rows.bytes == 0) continue;
    if (rows.bytes == rows.stride && rows.stride == new_stride) {
      moves.push_back({offsets_[slot], offsets[slot], rows.count * rows.bytes, is_sparse});
      continue;
    }
    for (std::int64_t row = 0; row < rows.count; ++row)
      moves.push_back(
          {offsets_[slot] + row * rows.stride, offsets[slot] + row * new_stride, rows.bytes});
  }
  std::ranges::sort(moves, {}, &Move::from);
  return moves;
}

// A view that someone still holds must not lose its memory.
bool StateMemory::can_stay(Bytes bytes, const std::vector<Move>& moves) const {
  if (allocation_ == nullptr || bytes == 0) return false;
  const bool shrinks = bytes < offsets_.back();
  if (bytes != offsets_.back() &&
      (!allocation_->can_hold(bytes) || (shrinks && !block_.storage().is_only())))
    return false;
  std::int64_t copies = 0;
  for (const Move& move : moves)
    copies += move.to == move.from ? 0 : move.bytes / std::abs(move.to - move.from);
  return !backend().is_cuda() ||
         copies <= kMostCopiesForEachMove * (std::ssize(moves) + kMostCopiesForEachMove);
}

absl::Status StateMemory::move_within(Bytes bytes, Bytes untouched, const std::vector<Move>& moves,
                                      Stream stream) {
  const bool shrinks = bytes < offsets_.back();
  if (!shrinks && allocation_->can_hold(bytes))
    MEMPLAN_RETURN_IF_ERROR(allocation_->hold(bytes, untouched));
  for (const Move& move : moves) {
    if (move.to < move.from) MEMPLAN_RETURN_IF_ERROR(slide(move, stream));
  }
  for (const Move& move : std::views::reverse(moves)) {
    if (move.to > move.from) MEMPLAN_RETURN_IF_ERROR(slide(move, stream));
  }
  if (!shrinks) return absl::OkStatus();
  MEMPLAN_RETURN_IF_ERROR(backend().synchronize(stream));
  return allocation_->hold(bytes, untouched);
}

absl::Status StateMemory::move_to_new_block(Bytes bytes, Bytes untouched,
                                            const std::vector<Move>& moves, Stream stream) {
  const Bytes addresses = std::max(
      bytes, std::min(most_bytes_, std::max(kLeastReservation, kGrowthReservedFor * bytes)));
  const bool may_reserve =
      !backend().is_cuda() || (bytes >= kLeastToReserveOnCuda && bytes < most_bytes_);
  std::unique_ptr<Allocation> allocation =
      may_reserve && bytes > 0 ? Allocation::reserve(source_, addresses) : nullptr;
  if (allocation != nullptr) {
    MEMPLAN_RETURN_IF_ERROR(allocation->hold(bytes, untouched));
  } else {
    // Kernels refuse a null address, also for an empty tensor.
    MEMPLAN_ASSIGN_OR_RETURN(allocation,
                             Allocation::create(source_, std::max(bytes, kDeviceAlignment),
                                                Allocation::OnShortage::kReleaseIdleMemory));
  }
  allocation_ = allocation.get();
  const DeviceTensor old =
      std::exchange(block_, owned_tensor(source_.backend, std::move(allocation), bytes));
  absl::Status status;
  for (const auto& [from, to, size, is_sparse] : moves) {
    std::byte* target = block_.data_as<std::byte>() + to;
    const std::byte* source = old.data_as<std::byte>() + from;
    status.Update(is_sparse ? copy_sparse(target, source, size, stream)
                            : backend().copy(target, source, size, stream));
  }
  if (old) status.Update(old.hold_until_done(stream));
  return status;
}

absl::Status StateMemory::rearrange(const std::vector<Bytes>& slot_bytes,
                                    const std::vector<Contents>& contents, Bytes untouched,
                                    Stream stream) {
  const auto keeps_stride = [](const Contents& own) { return own.rows.stride == own.new_stride; };
  if (allocation_ != nullptr && slot_bytes == slot_bytes_ &&
      std::ranges::all_of(contents, keeps_stride))
    return move_within(offsets_.back(), untouched, {}, stream);

  std::vector<Bytes> offsets(slot_bytes.size() + 1);
  std::partial_sum(slot_bytes.begin(), slot_bytes.end(), offsets.begin() + 1);
  const std::vector<Move> moves = moves_for(offsets, contents);
  MEMPLAN_RETURN_IF_ERROR(can_stay(offsets.back(), moves)
                              ? move_within(offsets.back(), untouched, moves, stream)
                              : move_to_new_block(offsets.back(), untouched, moves, stream));
  slot_bytes_ = slot_bytes;
  offsets_ = std::move(offsets);
  for (const auto& [slot, rows, new_stride, is_sparse] : contents) {
    for (std::int64_t row = 0; new_stride > rows.bytes && row < rows.count; ++row)
      MEMPLAN_RETURN_IF_ERROR(
          zero(data(slot) + row * new_stride + rows.bytes, new_stride - rows.bytes, stream));
  }
  return absl::OkStatus();
}

void StateMemory::release() { *this = StateMemory(source_, most_bytes_); }

DeviceTensor StateMemory::view(std::size_t slot, DatumType dtype, ShapeView shape) const {
  return {block_.storage(), data(slot), dtype, shape, tensor_bytes_or_negative(dtype, shape)};
}

}  // namespace memplan::internal
