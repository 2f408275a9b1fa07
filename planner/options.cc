#include "planner/options.h"

#include <algorithm>

#include "planner/model/dim_text.h"
#include "schema/base/errors.h"

namespace memplan {

absl::StatusOr<std::vector<std::vector<DimRange>>> profiles_of(const PlanOptions& options) {
  MEMPLAN_ASSIGN_OR_RETURN(std::vector<DimRange> common, parse_dim_bindings(options.dims));
  std::ranges::copy(options.dim_ranges, std::back_inserter(common));
  std::vector<std::vector<DimRange>> profiles;
  for (const std::string& text : options.profiles) {
    MEMPLAN_ASSIGN_OR_RETURN(profiles.emplace_back(), parse_dim_bindings({text}));
  }
  std::ranges::copy(options.profile_ranges, std::back_inserter(profiles));
  if (profiles.empty()) profiles.emplace_back();

  MEMPLAN_RETURN_IF_ERROR(check_dim_ranges(common));
  for (std::vector<DimRange>& own : profiles) {
    MEMPLAN_RETURN_IF_ERROR(check_dim_ranges(own));
    for (const DimRange& dim : common) {
      if (std::ranges::count(own, dim.name, &DimRange::name) == 0) own.push_back(dim);
    }
  }
  return profiles;
}

std::vector<std::string> input_shapes_of(const PlanOptions& options) {
  std::vector<std::string> texts = options.shapes;
  for (const InputShape& shape : options.input_shapes) {
    std::string& text = texts.emplace_back(shape.input + "=");
    for (const auto& dim : shape.dims)
      std::visit([&](const auto& value) { absl::StrAppend(&text, value, ","); }, dim);
  }
  return texts;
}

}  // namespace memplan
