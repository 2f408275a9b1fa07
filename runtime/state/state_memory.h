#pragma once

#include <vector>

#include <memplan/device_tensor.h>

#include "runtime/device/allocation.h"

namespace memplan::internal {

// A state's slots, side by side in one block that grows and shrinks at its end.
class StateMemory {
 public:
  // What a slot holds, and is to keep.
  struct Contents {
    std::size_t slot = 0;
    StridedRows rows;
    Bytes new_stride = 0;
    bool is_sparse = false;  // It is mostly zeros that have never been written.
  };

  // The slots never take more than `most_bytes` together.
  StateMemory(Allocation::Source source, Bytes most_bytes)
      : source_(std::move(source)), most_bytes_(most_bytes) {}

  // Gives the slots these sizes, and the contents their new strides, with zeros after each row. The
  // host is not charged for `untouched` bytes of them. On ResourceExhausted nothing has changed.
  absl::Status rearrange(const std::vector<Bytes>& slot_bytes,
                         const std::vector<Contents>& contents, Bytes untouched, Stream stream);
  void release();
  absl::Status hold_until_done(Stream stream) const { return block_.hold_until_done(stream); }

  const std::vector<Bytes>& slot_bytes() const { return slot_bytes_; }
  std::byte* data(std::size_t slot) const { return block_.data_as<std::byte>() + offsets_[slot]; }
  DeviceTensor view(std::size_t slot, DatumType dtype, ShapeView shape) const;
  Bytes held_bytes() const { return allocation_ != nullptr ? allocation_->charged_bytes() : 0; }
  const Allocation::Source& source() const { return source_; }
  Backend& backend() const { return *source_.backend; }

  // On the host these two touch no page that is to hold only zeros. The ranges must not overlap.
  absl::Status zero(std::byte* data, Bytes bytes, Stream stream) const;
  absl::Status copy_sparse(std::byte* to, const std::byte* from, Bytes bytes, Stream stream) const;
  // `rows` describes the source.
  absl::Status copy_rows(std::byte* to, Bytes to_stride, const std::byte* from, StridedRows rows,
                         bool is_sparse, Stream stream) const;

 private:
  struct Move {
    Bytes from = 0;
    Bytes to = 0;
    Bytes bytes = 0;
    bool is_sparse = false;
  };

  std::vector<Move> moves_for(const std::vector<Bytes>& offsets,
                              const std::vector<Contents>& contents) const;
  bool can_stay(Bytes bytes, const std::vector<Move>& moves) const;
  absl::Status move_within(Bytes bytes, Bytes untouched, const std::vector<Move>& moves,
                           Stream stream);
  absl::Status move_to_new_block(Bytes bytes, Bytes untouched, const std::vector<Move>& moves,
                                 Stream stream);
  absl::Status slide(const Move& move, Stream stream) const;

  Allocation::Source source_;
  Bytes most_bytes_;
  DeviceTensor block_;
  Allocation* allocation_ = nullptr;  // The block owns it.
  std::vector<Bytes> slot_bytes_;
  std::vector<Bytes> offsets_ = {0};  // Of each slot, and then of the end.
};

}  // namespace memplan::internal
