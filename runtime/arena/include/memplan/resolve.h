#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <memplan/schema.h>

// A ranged plan at one request's sizes, with no model. The smallest profile that contains the
// sizes is taken. Sizes outside the plan, or at which the model is invalid, are OutOfRange.
namespace memplan {

namespace internal {
class Resolution;
class ResolutionCache;
}  // namespace internal

// An ordinary plan with one exact profile. It copies the whole plan; a server wants a Resolver.
absl::StatusOr<DeviceResolvedMemSchema> resolve(const DeviceResolvedMemSchema& schema,
                                                absl::Span<const DimSize> dims);

// Its views last as long as the ResolvedPlan or a copy of it.
struct ResolvedTensor {
  DatumType dtype = DatumType::kUndefined;
  std::optional<ShapeView> shape;  // As TensorSlot::shape.
  Bytes bytes = 0;
  Bytes offset = 0;
  bool is_exact = true;  // If not, `shape` and `bytes` are upper bounds.
};

// Immutable, and cheap to copy. What does not depend on sizes, such as placements, sharing and the
// order, is in ranged_profile().
class ResolvedPlan {
 public:
  Bytes arena_bytes() const;
  // Where the weights of Profile::streamed have their window, which ends the arena.
  Bytes window_offset() const { return arena_bytes() - ranged_profile().window_bytes; }
  absl::StatusOr<ResolvedTensor> tensor(TensorId tensor) const;
  // The contents of a tensor of shape arithmetic, so that its node need not run. Nothing for any
  // other tensor.
  std::optional<std::vector<std::int64_t>> values(TensorId tensor) const;

  const DeviceResolvedMemSchema& schema() const;
  const Profile& ranged_profile() const;
  std::size_t profile_index() const { return &ranged_profile() - schema().profiles.data(); }
  absl::Span<const DimSize> dims() const;  // The size of each of the profile's dims.

  // An ordinary profile for these sizes alone. It is made on first use, which costs far more than
  // resolving.
  const Profile& exact_profile() const;

  // For the runtime's own layers, which alone have the type.
  explicit ResolvedPlan(std::shared_ptr<const internal::Resolution> resolution)
      : resolution_(std::move(resolution)) {}

 private:
  std::shared_ptr<const internal::Resolution> resolution_;
};

// What a ResolvedPlan tells of a tensor at every size of a profile, so that an engine can count on
// it before any request has come.
struct TensorGuarantee {
  bool has_exact_shape = false;
  bool has_values = false;
  // Set if the shape is exact, with kUnknownDim for each dim that changes.
  std::optional<std::vector<std::int64_t>> fixed_dims = std::nullopt;
};
// By TensorId. A profile of format 1 guarantees nothing.
std::vector<TensorGuarantee> guarantees_of(const Profile& profile);

struct FedShape {
  TensorId tensor = kNoTensor;
  ShapeView shape;  // kUnknownDim where any size will do.
};

// Resolves one plan for request after request, and remembers the latest sizes. Thread-safe;
// copies share everything.
class Resolver {
 public:
  static absl::StatusOr<Resolver> create(DeviceResolvedMemSchema schema);

  absl::StatusOr<ResolvedPlan> resolve(absl::Span<const DimSize> dims) const;
  // At the sizes that these graph inputs imply. A dim that they leave open gets its largest size.
  // An error names the input at fault.
  absl::StatusOr<ResolvedPlan> resolve_inputs(absl::Span<const FedShape> inputs) const;

  const DeviceResolvedMemSchema& schema() const;
  absl::StatusOr<TensorId> find_tensor(absl::string_view name) const;

 private:
  friend class ArenaSet;
  friend class DeviceMemoryPool;
  explicit Resolver(std::shared_ptr<internal::ResolutionCache> cache) : cache_(std::move(cache)) {}
  std::shared_ptr<internal::ResolutionCache> cache_;
};

}  // namespace memplan
