#pragma once

#include <cstddef>

#include <memplan/internal/storage.h>

#include "runtime/device/backend.h"

namespace memplan::internal {

class CachingAllocator;
class FreeIndex;

// Small blocks have segments of their own, so that one that is kept cannot pin a huge segment.
enum Tier : std::uint8_t { kSmall, kLarge, kTierCount };
inline Tier tier_of(Bytes size) { return size < Bytes{64} << 10 ? kSmall : kLarge; }

// A run of bytes in a segment. All bookkeeping is here on the host, none in the bytes themselves.
struct Block final : Storage {
  Device device() const override;
  absl::Status hold_until_done(Stream stream) override;
  std::optional<Stream> pool_stream() const override { return stream; }
  void on_last_release() noexcept override;

  std::byte* data = nullptr;
  Bytes size = 0;
  Block* left = nullptr;  // Neighbours in the segment.
  Block* right = nullptr;
  Tier tier = kSmall;  // Its segment's.
  bool is_listed_as_idle = false;

  // While free.
  FreeIndex* index = nullptr;
  Block* previous = nullptr;
  Block* next = nullptr;
  int size_class = 0;

  // While in use or waiting.
  CachingAllocator* owner = nullptr;
  Bytes requested = 0;
  Stream stream = nullptr;
  StreamId stream_id;
  Fences holds;

  bool is_whole_segment() const { return left == nullptr && right == nullptr; }
};

}  // namespace memplan::internal
