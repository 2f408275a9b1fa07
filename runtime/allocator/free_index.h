#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "runtime/allocator/block.h"

namespace memplan::internal {

// Free blocks by size, with constant-time operations: two-level segregated fit (Masmano et al.).
// Each power of two is cut into 32 classes, and two levels of bitmaps say which hold a block.
class FreeIndex {
 public:
  bool empty() const { return rows_ == 0; }
  Block* any() const { return first_from(0); }

  void insert(Block* block) {
    const int size_class = class_of(block->size);
    block->size_class = size_class;
    block->index = this;
    block->previous = nullptr;
    block->next = std::exchange(heads_[size_class], block);
    if (block->next != nullptr) block->next->previous = block;
    columns_[size_class / kColumns] |= 1U << (size_class % kColumns);
    rows_ |= std::uint64_t{1} << (size_class / kColumns);
  }

  void remove(Block* block) {
    const int size_class = block->size_class;
    block->index = nullptr;
    if (block->next != nullptr) block->next->previous = block->previous;
    Block*& link = block->previous != nullptr ? block->previous->next : heads_[size_class];
    link = block->next;
    if (heads_[size_class] != nullptr) return;
    columns_[size_class / kColumns] &= ~(1U << (size_class % kColumns));
    if (columns_[size_class / kColumns] == 0)
      rows_ &= ~(std::uint64_t{1} << (size_class / kColumns));
  }

  // Of the request's own class it tries only the first block.
  Block* find(Bytes size) const {
    const int size_class = class_of(size);
    Block* head = heads_[size_class];
    return head != nullptr && head->size >= size ? head : first_from(size_class + 1);
  }

  // Tries them all, which is cheaper than growing.
  Block* find_thoroughly(Bytes size) const {
    for (Block* block = heads_[class_of(size)]; block != nullptr; block = block->next) {
      if (block->size >= size) return block;
    }
    return find(size);
  }

  Bytes largest() const {
    if (empty()) return 0;
    const int row = std::bit_width(rows_) - 1;
    Bytes largest = 0;
    for (Block* block = heads_[row * kColumns + std::bit_width(columns_[row]) - 1];
         block != nullptr; block = block->next)
      largest = std::max(largest, block->size);
    return largest;
  }

 private:
  static constexpr int kColumnBits = 5;
  static constexpr int kColumns = 1 << kColumnBits;
  static constexpr int kRows = 58;  // Sizes under 2^62.

  static int class_of(Bytes size) {
    const int shift = std::bit_width(static_cast<std::uint64_t>(size) | kColumns) - 1 - kColumnBits;
    return shift * kColumns + static_cast<int>(size >> shift);
  }

  Block* first_from(int size_class) const {
    int row = size_class / kColumns;
    std::uint32_t columns = columns_[row] & (~0U << (size_class % kColumns));
    if (columns == 0) {
      const std::uint64_t rows = rows_ & (~std::uint64_t{1} << row);
      if (rows == 0) return nullptr;
      row = std::countr_zero(rows);
      columns = columns_[row];
    }
    return heads_[row * kColumns + std::countr_zero(columns)];
  }

  std::uint64_t rows_ = 0;
  std::array<std::uint32_t, kRows> columns_{};
  std::array<Block*, std::size_t{kRows} * kColumns> heads_{};
};

}  // namespace memplan::internal
