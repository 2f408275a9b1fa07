#include <memplan/resolve.h>

#include <algorithm>

#include "runtime/arena/bind_dims.h"
#include "runtime/arena/resolution.h"
#include "schema/base/errors.h"
#include "schema/plan/arithmetic.h"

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
const Profile& ResolvedPlan::exact_profile() const { return resolution_->profile(); }
absl::Span<const DimSize> ResolvedPlan::dims() const { return resolution_->dims(); }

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

std::vector<TensorGuarantee> guarantees_of(const Profile& profile) {
  std::vector<TensorGuarantee> guarantees(profile.tensors.size());
  if (!profile.formulas) return guarantees;
  const auto named_dims = std::ranges::count(profile.dims, "", &DimRange::expression);
  std::vector<bool> depends_on_data;
  const auto any_depends = [&](absl::Span<const internal::FormulaId> formulas) {
    return std::ranges::any_of(formulas, [&](internal::FormulaId formula) {
      return formula != internal::kNoFormula && depends_on_data[formula];
    });
  };
  for (const internal::FormulaStep& step : profile.formulas->steps) {
    const bool is_data_dim = step.op == internal::FormulaOp::kDim && step.value >= named_dims;
    depends_on_data.push_back(is_data_dim || any_depends(step.operands));
  }
  for (std::size_t id = 0; id < guarantees.size(); ++id) {
    const TensorSlot& slot = profile.tensors[id];
    const internal::TensorFormulas& own = profile.formulas->tensors[id];
    const bool is_sized = slot.placement != Placement::kDynamic && slot.shape &&
                          internal::tensor_bytes_or_negative(slot.dtype, *slot.shape) >= 0;
    const bool is_exact = is_sized && !own.is_sampled && !any_depends(own.shape);
    guarantees[id] = {is_exact, is_exact && own.values && !any_depends(*own.values)};
    if (!is_exact) continue;
    std::vector<std::int64_t>& dims = guarantees[id].fixed_dims.emplace(*slot.shape);
    for (std::size_t axis = 0; axis < own.shape.size(); ++axis) {
      if (own.shape[axis] != internal::kNoFormula) dims[axis] = kUnknownDim;
    }
  }
  return guarantees;
}

absl::StatusOr<Resolver> Resolver::create(DeviceResolvedMemSchema schema) {
  return without_exceptions([&]() -> absl::StatusOr<Resolver> {
    MEMPLAN_RETURN_IF_ERROR(validate_schema(schema));
    return Resolver(std::make_shared<internal::ResolutionCache>(
        std::make_shared<DeviceResolvedMemSchema>(std::move(schema))));
  });
}

absl::StatusOr<ResolvedPlan> Resolver::resolve(absl::Span<const DimSize> dims) const {
  MEMPLAN_ASSIGN_OR_RETURN(auto resolution,
                           without_exceptions([&] { return cache_->resolve(dims); }));
  return ResolvedPlan(std::move(resolution));
}

absl::StatusOr<ResolvedPlan> Resolver::resolve_inputs(absl::Span<const FedShape> inputs) const {
  for (const FedShape& input : inputs) {
    if (!is_index(input.tensor, schema().tensors))
      return invalid("the plan has no tensor ", input.tensor);
  }
  return without_exceptions([&] { return internal::bind_dims(*cache_, inputs); });
}

absl::StatusOr<TensorId> Resolver::find_tensor(absl::string_view name) const {
  return cache_->find_tensor(name);
}

const DeviceResolvedMemSchema& Resolver::schema() const { return cache_->schema(); }

}  // namespace memplan
