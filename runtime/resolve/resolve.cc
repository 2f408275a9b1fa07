#include <memplan/resolve.h>

#include "runtime/access.h"
#include "runtime/resolve/resolution.h"
#include "schema/arithmetic.h"
#include "schema/base/errors.h"

namespace memplan {

absl::StatusOr<DeviceResolvedMemSchema> resolve(const DeviceResolvedMemSchema& schema,
                                                absl::Span<const DimSize> dims) {
  return without_exceptions([&]() -> absl::StatusOr<DeviceResolvedMemSchema> {
    MEMPLAN_RETURN_IF_ERROR(validate_schema(schema));
    auto copy = std::make_shared<DeviceResolvedMemSchema>(schema);
    MEMPLAN_ASSIGN_OR_RETURN(const auto resolution, internal::ResolutionCache(copy).resolve(dims));
    copy->profiles = {resolution->profile()};
    return std::move(*copy);
  });
}

Bytes ResolvedPlan::arena_bytes() const { return resolution_->sizes().arena_bytes; }
const DeviceResolvedMemSchema& ResolvedPlan::schema() const {
  return *resolution_->prepared().schema;
}
const Profile& ResolvedPlan::ranged_profile() const { return resolution_->prepared().ranged; }

absl::StatusOr<ResolvedTensor> ResolvedPlan::tensor(TensorId tensor) const {
  if (!is_index(tensor, schema().tensors)) {
    return absl::OutOfRangeError(
        absl::StrCat("there is no tensor ", tensor, ": the plan has ", schema().tensors.size()));
  }
  const ProfileResolver& resolver = resolution_->resolver();
  const ResolvedSizes& sizes = resolution_->sizes();
  return ResolvedTensor{ranged_profile().tensors[tensor].dtype, resolver.shape_of(sizes, tensor),
                        resolver.bytes_of(sizes, tensor), resolver.offset_of(sizes, tensor),
                        resolver.is_exact(sizes, tensor)};
}

std::optional<std::vector<std::int64_t>> ResolvedPlan::values(TensorId tensor) const {
  if (!is_index(tensor, schema().tensors)) return std::nullopt;
  return resolution_->resolver().values_of(resolution_->sizes(), tensor);
}

absl::StatusOr<Resolver> Resolver::create(DeviceResolvedMemSchema schema) {
  return without_exceptions([&]() -> absl::StatusOr<Resolver> {
    MEMPLAN_RETURN_IF_ERROR(validate_schema(schema));
    Resolver resolver;
    resolver.cache_ = std::make_shared<internal::ResolutionCache>(
        std::make_shared<DeviceResolvedMemSchema>(std::move(schema)));
    return resolver;
  });
}

absl::StatusOr<ResolvedPlan> Resolver::resolve(absl::Span<const DimSize> dims) const {
  MEMPLAN_ASSIGN_OR_RETURN(auto resolution,
                           without_exceptions([&] { return cache_->resolve(dims); }));
  return internal::Access::resolved_plan(std::move(resolution));
}

}  // namespace memplan
