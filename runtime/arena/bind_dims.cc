// Finds the sizes of a plan's dims from the shapes of a request's inputs.
//
// An axis whose formula is exactly one dim gives that dim. A dim that the inputs have only within
// expressions gets the largest size at which no such axis exceeds what was fed, by bisection: with
// an axis of 32 * n, a size of 96 gives n = 3. The plan is resolved there, and every input is then
// held against its planned shape. Profiles are tried in order.

#include "runtime/arena/bind_dims.h"

#include <algorithm>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/choose_profile.h"
#include "schema/plan/describe.h"

namespace memplan::internal {
namespace {

FormulaId formula_of_axis(const Profile& profile, TensorId tensor, std::size_t axis) {
  if (!profile.formulas) return kNoFormula;
  const std::vector<FormulaId>& shape = profile.formulas->tensors[tensor].shape;
  return axis < shape.size() ? shape[axis] : kNoFormula;
}

class Binder {
 public:
  Binder(const DeviceResolvedMemSchema& schema, const Profile& profile,
         absl::Span<const FedShape> inputs)
      : schema_(schema), profile_(profile), inputs_(inputs), bound_by_(profile.dims.size()) {
    for (const DimRange& dim : profile.dims) ranges_.push_back({dim.min, dim.max});
  }

  absl::StatusOr<ResolvedPlan> bind(ResolutionCache& resolutions) {
    for (const FedShape& input : inputs_) MEMPLAN_RETURN_IF_ERROR(read_axes(input));
    std::vector<DimSize> dims;
    for (std::size_t dim = 0; dim < ranges_.size(); ++dim) {
      if (!profile_.dims[dim].expression.empty()) continue;
      narrow_to_largest_fit(ranges_[dim]);
      dims.push_back({profile_.dims[dim].name, ranges_[dim].low});
    }
    // What one profile derives, another may need to be given.
    if (schema_.profiles.size() > 1) add_derived(dims);
    MEMPLAN_ASSIGN_OR_RETURN(auto resolution, resolutions.resolve(dims));
    ResolvedPlan plan = ResolvedPlan(std::move(resolution));
    for (const FedShape& input : inputs_) MEMPLAN_RETURN_IF_ERROR(check(input, plan, dims));
    return plan;
  }

 private:
  std::string describe(const FedShape& input) const {
    return absl::StrCat("input ", quote(schema_.tensors[input.tensor].name), " is ",
                        format_shape(input.shape));
  }

  absl::Status read_axes(const FedShape& input) {
    const auto& planned = profile_.tensors[input.tensor].shape;
    if (planned && planned->size() != input.shape.size())
      return invalid(describe(input), ", and the plan has it of rank ", planned->size());
    for (std::size_t axis = 0; axis < input.shape.size(); ++axis) {
      const DimRange* dim = dim_of_axis(profile_, input.tensor, axis);
      const std::int64_t size = input.shape[axis];
      if (dim == nullptr || size == kUnknownDim) continue;
      if (size < dim->min || size > dim->max) {
        return absl::OutOfRangeError(absl::StrCat(describe(input), ", so ", printable(dim->name),
                                                  " is ", size, ", and the plan has ",
                                                  format_dims({*dim})));
      }
      const std::size_t index = dim - profile_.dims.data();
      if (bound_by_[index] != nullptr && ranges_[index].low != size)
        return invalid(describe(input), " and ", describe(*bound_by_[index]),
                       ", but they share the dim ", printable(dim->name));
      ranges_[index] = {size, size};
      bound_by_[index] = &input;
    }
    return absl::OkStatus();
  }

  bool needs_larger_inputs() const {
    std::vector<Interval> box;
    for (std::size_t dim = 0; dim < ranges_.size(); ++dim) {
      if (profile_.dims[dim].expression.empty()) box.push_back(ranges_[dim]);
    }
    box.insert(box.end(), profile_.formulas->data_dims.begin(), profile_.formulas->data_dims.end());
    std::vector<Interval> steps;
    if (!bound_steps(profile_.formulas->steps, box, steps).ok()) return true;
    for (const auto& [tensor, shape] : inputs_) {
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        const FormulaId formula = formula_of_axis(profile_, tensor, axis);
        if (formula != kNoFormula && shape[axis] != kUnknownDim && steps[formula].low > shape[axis])
          return true;
      }
    }
    return false;
  }

  // For a dim that inputs have only within expressions, such as 32*n.
  void narrow_to_largest_fit(Interval& range) const {
    Interval open = range;
    while (!is_point(open)) {
      const std::int64_t middle = open.high - (open.high - open.low) / 2;
      range = {middle, middle};
      open = needs_larger_inputs() ? Interval{open.low, middle - 1} : Interval{middle, open.high};
    }
    range = open;
  }

  void add_derived(std::vector<DimSize>& dims) const {
    const DimValues values = values_in(dims, profile_);
    for (const DimRange& dim : profile_.dims) {
      if (!dim.expression.empty()) dims.push_back({dim.name, values.at(dim.name)});
    }
  }

  absl::Status check(const FedShape& input, const ResolvedPlan& plan,
                     absl::Span<const DimSize> dims) const {
    MEMPLAN_ASSIGN_OR_RETURN(const ResolvedTensor planned, plan.tensor(input.tensor));
    const auto agrees = [&](std::int64_t given, std::int64_t dim) {
      return given == kUnknownDim || dim == kUnknownDim || given == dim ||
             (!planned.is_exact && given < dim);
    };
    if (!planned.shape || std::ranges::equal(input.shape, *planned.shape, agrees))
      return absl::OkStatus();
    return absl::OutOfRangeError(absl::StrCat(describe(input), ", and the plan has ",
                                              format_shape(*planned.shape),
                                              dims.empty() ? "" : " at ", format_sizes(dims)));
  }

  const DeviceResolvedMemSchema& schema_;
  const Profile& profile_;
  absl::Span<const FedShape> inputs_;
  absl::InlinedVector<Interval, 4> ranges_;  // What each of the profile's dims may still be.
  absl::InlinedVector<const FedShape*, 4> bound_by_;
};

}  // namespace

const DimRange* dim_of_axis(const Profile& profile, TensorId tensor, std::size_t axis) {
  const FormulaId formula = formula_of_axis(profile, tensor, axis);
  if (formula == kNoFormula || profile.formulas->steps[formula].op != FormulaOp::kDim)
    return nullptr;
  std::int64_t left = profile.formulas->steps[formula].value;
  for (const DimRange& dim : profile.dims) {
    if (!dim.expression.empty()) continue;
    if (left == 0) return &dim;
    --left;
  }
  return nullptr;
}

absl::StatusOr<ResolvedPlan> bind_dims(ResolutionCache& resolutions,
                                       absl::Span<const FedShape> inputs) {
  const DeviceResolvedMemSchema& schema = resolutions.schema();
  std::string problems;
  for (const Profile& profile : schema.profiles) {
    absl::StatusOr<ResolvedPlan> binding = Binder(schema, profile, inputs).bind(resolutions);
    if (binding.ok() || schema.profiles.size() == 1) return binding;
    absl::StrAppend(&problems, "\n  ", format_range(profile), ": ", binding.status().message());
  }
  return absl::OutOfRangeError("the inputs fit no profile of the plan:" + problems);
}

}  // namespace memplan::internal
