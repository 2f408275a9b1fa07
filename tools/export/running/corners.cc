#include "tools/export/running/corners.h"

#include <algorithm>

#include "planner/model/dim_text.h"
#include "runtime/ort/ort_values.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/choose_profile.h"
#include "schema/plan/made_up_data.h"

namespace memplan::running {
absl::StatusOr<Corners> narrowed_corners(const ShapeInference& inference,
                                         const DeviceResolvedMemSchema& schema, std::size_t index,
                                         absl::Span<const DimSize> sizes) {
  Profile range = schema.profiles[index];
  for (DimRange& dim : range.dims) {
    const auto* given = std::ranges::find(sizes, dim.name, &DimSize::name);
    if (given != sizes.end() && dim.expression.empty()) dim = {dim.name, given->size, given->size};
  }
  MEMPLAN_ASSIGN_OR_RETURN(DimSpace space, space_of(inference, schema, range));
  MEMPLAN_ASSIGN_OR_RETURN(const SymbolicShapes symbolic,
                           infer_symbolic_shapes(inference, std::move(space), {}));
  Corners corners{index, symbolic.witness};
  Point lowest = symbolic.witness.sizes;
  for (std::size_t i = 0; i < symbolic.space.first_data_dim(); ++i)
    lowest[i] = symbolic.space.independent()[i].min;
  const absl::StatusOr<DimPoint> bottom = symbolic.space.point(
      nearest_valid_point(symbolic.algebra->domain(), lowest).value_or(lowest));
  if (bottom.ok() && bottom->input_dims != symbolic.witness.input_dims) corners.bottom = *bottom;
  return corners;
}

absl::StatusOr<std::vector<Corners>> corners_of(const ShapeInference& inference,
                                                const DeviceResolvedMemSchema& schema,
                                                const std::vector<std::string>& dims) {
  std::vector<Corners> all;
  MEMPLAN_ASSIGN_OR_RETURN(const std::vector<DimRange> given, parse_dim_bindings(dims));
  MEMPLAN_ASSIGN_OR_RETURN(const std::vector<DimSize> sizes, single_sizes(given));
  if (!dims.empty()) {
    MEMPLAN_ASSIGN_OR_RETURN(const std::size_t index, choose_profile(schema, sizes));
    MEMPLAN_ASSIGN_OR_RETURN(all.emplace_back(), narrowed_corners(inference, schema, index, sizes));
    return all;
  }
  for (std::size_t index = 0; index < schema.profiles.size(); ++index) {
    MEMPLAN_ASSIGN_OR_RETURN(all.emplace_back(), narrowed_corners(inference, schema, index, {}));
  }
  return all;
}

absl::StatusOr<std::optional<Corners>> corners_at(const ShapeInference& inference,
                                                  const DeviceResolvedMemSchema& schema,
                                                  absl::Span<const DimSize> dims) {
  for (std::size_t index = 0; index < schema.profiles.size(); ++index) {
    const auto allows = [&](const DimRange& range) {
      const auto* given = std::ranges::find(dims, range.name, &DimSize::name);
      return given == dims.end() || (range.min <= given->size && given->size <= range.max);
    };
    if (!std::ranges::all_of(schema.profiles[index].dims, allows)) continue;
    MEMPLAN_ASSIGN_OR_RETURN(Corners corners, narrowed_corners(inference, schema, index, dims));
    return corners;
  }
  return std::nullopt;
}

absl::StatusOr<DeviceTensor> seeded_input(const std::string& name, DatumType dtype,
                                          ShapeView shape) {
  MEMPLAN_ASSIGN_OR_RETURN(DeviceTensor tensor, session::allocate_on_host(dtype, shape));
  std::ranges::copy(made_up_input(name, dtype, shape), tensor.data_as<char>());
  return tensor;
}

absl::StatusOr<Values> seeded_inputs(const ShapeInference& inference, const DimPoint& point) {
  MEMPLAN_ASSIGN_OR_RETURN(const Shapes shapes, inference.run(point));
  const Graph& graph = inference.graph();
  Values values(graph.tensors.size());
  for (const GraphInput& input : graph.inputs) {
    const TensorShape& shape = shapes[input.tensor];
    const std::string& name = graph.tensors[input.tensor].name;
    if (!input.is_tensor || !shape.is_sized())
      return refused("no value can be made up for input ", quote(name),
                     ", which is not a tensor of numbers");
    MEMPLAN_ASSIGN_OR_RETURN(values[input.tensor], seeded_input(name, shape.dtype, *shape.dims));
  }
  return values;
}

std::string label_of(const DimPoint& point) {
  return point.description.empty() ? "run" : "run at " + point.description;
}

}  // namespace memplan::running
