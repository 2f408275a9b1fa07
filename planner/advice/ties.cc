#include "planner/advice/ties.h"

#include <algorithm>

#include "planner/shapes/wrong_size.h"

namespace memplan {
namespace {

constexpr std::size_t kMostDims = 6;
// No size is the sum of two others, in either row.
constexpr std::array<std::array<std::int64_t, kMostDims>, 2> kTrialSizes = {
    {{3, 5, 7, 11, 13, 17}, {13, 7, 11, 3, 17, 5}}};

class TieFinder {
 public:
  TieFinder(const ShapeInference& inference, DimOptions options)
      : inference_(inference), options_(std::move(options)) {
    options_.limits.clear();
    unbound_ = DimSpace::unbound_dims(inference.graph(), options_);
    // Small sizes keep index tensors small enough to be evaluated.
    for (DimRange& dim : options_.dims) dim.max = std::clamp<std::int64_t>(19, dim.min, dim.max);
  }

  std::map<std::string, std::string> find() {
    for (const DimRange& dim : find_fixed_dims(inference_)) {
      if (std::ranges::count(unbound_, dim.name) > 0) ties_[dim.name] = std::to_string(dim.max);
    }
    if (unbound_.size() + options_.dims.size() > kMostDims) return ties_;
    for (auto name = unbound_.rbegin(); name != unbound_.rend(); ++name) {
      if (ties_.contains(*name)) continue;
      for (const std::string& expression : candidates_for(*name)) {
        if (!is_tied(*name, expression)) continue;
        ties_[*name] = expression;
        break;
      }
    }
    return ties_;
  }

 private:
  std::vector<std::string> candidates_for(const std::string& name) const {
    std::vector<std::string> others = unbound_;
    for (const DimRange& dim : options_.dims) others.push_back(dim.name);
    std::erase_if(others, [&](const std::string& other) {
      const auto names = names_in_dim(other);
      const bool fits_in_expressions = names.ok() && std::ranges::count(*names, other) == 1;
      return other == name || ties_.contains(other) || !fits_in_expressions;
    });
    std::ranges::sort(others);
    // Sums first, since a dim that is bound to 0 makes a sum look like its other part.
    std::vector<std::string> candidates;
    for (std::size_t i = 0; i < others.size(); ++i) {
      for (std::size_t j = i + 1; j < others.size(); ++j)
        candidates.push_back(others[i] + "+" + others[j]);
    }
    candidates.insert(candidates.end(), others.begin(), others.end());
    return candidates;
  }

  bool is_valid(const std::string& name, const std::string& expression,
                const std::array<std::int64_t, kMostDims>& sizes) const {
    DimOptions trial = options_;
    for (std::size_t i = 0; i < unbound_.size(); ++i) {
      DimRange& dim = trial.dims.emplace_back(DimRange{unbound_[i], sizes[i], sizes[i]});
      if (dim.name == name) dim.expression = expression;
      if (ties_.contains(dim.name)) dim.expression = ties_.at(dim.name);
    }
    const absl::StatusOr<DimSpace> space = DimSpace::create(inference_.graph(), trial);
    const absl::StatusOr<DimPoint> point =
        space.ok() ? space->point(space->top_corner()) : space.status();
    const auto check = [](shapes::Call& call) {
      if (call.op().check != nullptr) call.op().check(call);
    };
    return point.ok() && inference_.run(*point, check).ok();
  }

  // Valid at that size and not at one less, whatever the other dims are.
  bool is_tied(const std::string& name, const std::string& expression) const {
    return std::ranges::all_of(kTrialSizes, [&](const auto& sizes) {
      return is_valid(name, expression, sizes) && !is_valid(name, expression + "-1", sizes);
    });
  }

  const ShapeInference& inference_;
  DimOptions options_;
  std::vector<std::string> unbound_;
  std::map<std::string, std::string> ties_;
};

}  // namespace

// Such a check holds at any sizes, so they need not be valid otherwise.
std::vector<DimRange> find_fixed_dims(const ShapeInference& inference) {
  const Graph& graph = inference.graph();
  std::vector<Dims> ones;
  for (const GraphInput& input : graph.inputs) {
    if (!input.shape) return {};
    Dims& dims = ones.emplace_back();
    for (const DeclaredDim& dim : *input.shape)
      dims.push_back(dim.size != kUnknownDim ? dim.size : 1);
  }
  std::vector<DimRange> fixed;
  const auto note = [&](shapes::Slot tensor, std::size_t axis, std::int64_t size) {
    const auto input = std::ranges::find(graph.inputs, tensor, &GraphInput::tensor);
    const std::string name = input != graph.inputs.end() ? input->shape->at(axis).name : "";
    if (!name.empty() && std::ranges::count(fixed, name, &DimRange::name) == 0)
      fixed.push_back({name, size, size});
  };
  const auto check = [&](shapes::Call& call) {
    try {
      if (call.op().check != nullptr) call.op().check(call);
    } catch (const shapes::WrongSize& error) {
      note(call.step().inputs[error.wanted.input], error.wanted.axis, error.wanted.size);
    } catch (const shapes::InvalidModel&) {
      return;
    }
  };
  inference.run({.input_dims = std::move(ones)}, check).IgnoreError();
  return fixed;
}

std::map<std::string, std::string> find_ties(const ShapeInference& inference,
                                             const DimOptions& options) {
  return TieFinder(inference, options).find();
}

}  // namespace memplan
