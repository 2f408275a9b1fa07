#include "tools/export/compile/around_request.h"

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "tools/export/running/test_data.h"

namespace memplan::compiling {
namespace {

absl::StatusOr<std::vector<Dims>> first_request(const Model& model,
                                                const std::string& data_folder) {
  MEMPLAN_ASSIGN_OR_RETURN(const auto sets, running::read_test_data(data_folder, model));
  std::vector<Dims> shapes;
  for (const GraphInput& input : model.graph.inputs) {
    const ShapeView shape = sets.front().inputs[input.tensor].shape();
    shapes.emplace_back(shape.begin(), shape.end());
  }
  return shapes;
}

absl::StatusOr<std::vector<Dims>> shapes_of(const ServedRequest& request, const Graph& graph) {
  std::vector<Dims> shapes;
  for (const GraphInput& input : graph.inputs) {
    const std::string& name = graph.tensors[input.tensor].name;
    const auto given = std::ranges::find(request.inputs, name, &NamedValue::name);
    if (given == request.inputs.end()) return invalid("input ", quote(name), " is missing");
    shapes.emplace_back(given->value.shape.begin(), given->value.shape.end());
  }
  return shapes;
}

absl::Status check_names_of(const std::vector<DimRange>& given, const Graph& graph) {
  std::vector<std::string> names;
  for (const GraphInput& input : graph.inputs) {
    for (const DeclaredDim& dim : input.shape.value_or(std::vector<DeclaredDim>()))
      names.push_back(dim.name);
  }
  for (const DimRange& dim : given) {
    if (std::ranges::count(names, dim.name) == 0)
      return invalid("--dim: no input uses a dim ", quote(dim.name), suggestion(dim.name, names));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<SourceModel> plan_around_request(const ShapeInference& inference, PlanOptions sizes,
                                                const std::vector<DimRange>& given,
                                                const std::string& data_folder,
                                                const ServedRequest* served) {
  MEMPLAN_ASSIGN_OR_RETURN(const std::vector<Dims> request,
                           served != nullptr     ? shapes_of(*served, inference.graph())
                           : data_folder.empty() ? find_valid_request(inference, given)
                                                 : first_request(inference.model(), data_folder));
  MEMPLAN_ASSIGN_OR_RETURN(const FreeDims free, find_free_dims(inference, request));
  MEMPLAN_RETURN_IF_ERROR(check_names_of(given, inference.graph()));
  sizes.dims.clear();
  sizes.dim_ranges.clear();
  sizes.shapes = free.input_shapes(inference.graph());
  absl::StatusOr<SourceModel> source_model;
  for (const Reach reach : {Reach::kFar, Reach::kMiddle, Reach::kNear}) {
    FoundRanges found = find_ranges(inference, free, given, reach);
    for (DimRange& dim : found.dims) {
      const bool is_given = std::ranges::count(given, dim.name, &DimRange::name) > 0;
      if (!is_given && dim.min < dim.max) dim.min = std::min<std::int64_t>(dim.min, 1);
    }
    sizes.profile_ranges = {std::move(found.dims)};
    sizes.limits = std::move(found.limits);
    // How a state's lengths are planned depends on the ranges.
    MEMPLAN_ASSIGN_OR_RETURN(
        const ShapeInference ranged,
        sizes.state.empty() ? inference : inference_for(inference.model(), sizes));
    source_model = SourceModel::planned(ranged, sizes);
    if (source_model.ok() && source_model->plan.profiles.front().proved) break;
  }
  MEMPLAN_RETURN_IF_ERROR(source_model.status());
  source_model->near_focus = find_ranges(inference, free, given, Reach::kNear);
  for (const FreeDims::Dim& dim : free.dims) {
    const auto range = std::ranges::find(given, dim.name, &DimRange::name);
    const bool is_at_top = data_folder.empty() && range != given.end() && range->expression.empty();
    source_model->focus[dim.name] = is_at_top && sizes.limits.empty() ? range->max : dim.requested;
  }
  return source_model;
}

}  // namespace memplan::compiling
