#pragma once

#include <optional>
#include <vector>

#include <absl/types/span.h>

#include <memplan/schema.h>

#include "schema/plan/formula_steps.h"

namespace memplan {

// One profile at one request's sizes. Read it through the ProfileResolver that made it.
struct ResolvedSizes {
  struct Kind {
    Bytes bytes = 0;
    bool is_exact = true;
  };

  std::vector<Interval> steps;
  std::vector<std::int64_t> dims;  // Of all kinds, one after another.
  std::vector<Kind> kinds;
  std::vector<Bytes> buffer_offsets;
  std::vector<Bytes> buffer_bytes;  // Padded.
  Bytes arena_bytes = 0;
};

// Sizes every buffer by its formulas, and lets it drop onto those under it in the stack. No buffer
// grows past its size in the profile, so neither does the arena.
//
// Borrows a valid schema, and one of its profiles that has formulas. Immutable.
class ProfileResolver {
 public:
  ProfileResolver(const DeviceResolvedMemSchema& schema, const Profile& profile);

  // `dims` must be in the profile. OutOfRange if the model is invalid at them.
  absl::StatusOr<ResolvedSizes> resolve(absl::Span<const DimSize> dims) const;

  Bytes offset_of(const ResolvedSizes& sizes, TensorId tensor) const {
    const Place& place = places_[tensor];
    return place.buffer == internal::kNotStacked
               ? place.offset
               : sizes.buffer_offsets[place.buffer] + place.offset;
  }
  Bytes bytes_of(const ResolvedSizes& sizes, TensorId tensor) const {
    const Place& place = places_[tensor];
    return place.kind == kFixed ? place.bytes : sizes.kinds[place.kind].bytes;
  }
  std::optional<ShapeView> shape_of(const ResolvedSizes& sizes, TensorId tensor) const;
  // False where the shape is only an upper bound.
  bool is_exact(const ResolvedSizes& sizes, TensorId tensor) const;
  std::optional<std::vector<std::int64_t>> values_of(const ResolvedSizes& sizes,
                                                     TensorId tensor) const;
  Bytes workspace_offset_of(const ResolvedSizes& sizes, NodeId node) const;
  Bytes workspace_bytes_of(const ResolvedSizes& sizes, NodeId node) const;

  Bytes live_peak(const ResolvedSizes& sizes) const;
  // An ordinary profile for these sizes alone.
  Profile to_profile(const ResolvedSizes& sizes, absl::Span<const DimSize> dims) const;

 private:
  static constexpr std::int32_t kFixed = -1;

  // Tensors with one type and the same formulas are sized together.
  struct Kind {
    TensorId example = 0;
    std::size_t first_dim = 0;
  };
  struct Place {
    std::int32_t kind = kFixed;
    std::int32_t buffer = internal::kNotStacked;
    Bytes offset = 0;  // Within the buffer, if it has one.
    Bytes bytes = 0;   // In the profile.
  };
  struct Buffer {
    Bytes fixed_bytes = 0;  // The end of its last member whose size never changes.
    std::vector<std::pair<std::int32_t, Bytes>> members;  // A kind, and its offset.
    std::vector<NodeId> workspaces;
  };
  // A buffer in one order of the stack, and the earlier ones that it must clear.
  struct Stacked {
    std::int32_t buffer = 0;
    std::vector<std::int32_t> supports;
  };
  using Order = std::vector<Stacked>;

  void find_members();
  Order with_supports(absl::Span<const std::int32_t> buffers) const;
  absl::Status size_kind(const Kind& kind, ResolvedSizes& sizes) const;
  void size_buffers(ResolvedSizes& sizes) const;
  Bytes stack(const Order& order, const std::vector<Bytes>& bytes, Bytes most,
              std::vector<Bytes>& offsets) const;
  absl::Status stack_buffers(ResolvedSizes& sizes) const;
  Bytes bytes_without_reuse(const Profile& resolved) const;

  const DeviceResolvedMemSchema& schema_;
  const Profile& profile_;
  const internal::ProfileFormulas& formulas_;
  std::vector<Kind> kinds_;
  std::size_t dim_count_ = 0;  // Of all kinds together.
  std::vector<Place> places_;  // By TensorId.
  std::vector<Buffer> buffers_;
  std::vector<Order> orders_;
};

}  // namespace memplan
