#include "tools/export/compile/decoder.h"

#include <numeric>
#include <set>

#include <absl/strings/strip.h>

#include "planner/advice/free_dims.h"
#include "planner/advice/ties.h"
#include "planner/options.h"
#include "planner/pipeline.h"
#include "planner/split/prompt_pieces.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan::compiling {
namespace {

// How an input's name starts, and how its output's then does.
constexpr std::array<std::pair<std::string_view, std::string_view>, 3> kCachePrefixes = {
    {{"past_key_values", "present"}, {"past", "present"}, {"past_", "new_"}}};

// Enough for the weights to be read in a small share of a piece's time.
constexpr std::int64_t kTokensAtOnceOnCpu = 128;
constexpr std::int64_t kTokensAtOnceOnCuda = 1024;

// The largest sum of the two dims at which the model is valid, if that is below their tops'.
std::optional<std::int64_t> longest_sum(const ShapeInference& inference, const DimSpace& space,
                                        const std::string& first_name,
                                        const std::string& second_name) {
  const std::vector<DimRange>& dims = space.independent();
  const auto first = std::ranges::find(dims, first_name, &DimRange::name);
  const auto second = std::ranges::find(dims, second_name, &DimRange::name);
  if (first == dims.end() || second == dims.end()) return std::nullopt;
  const auto is_valid = [&](std::int64_t sum) {
    Point sizes = space.top_corner();
    const std::int64_t own = std::min(first->max, sum - second->min);
    sizes[first - dims.begin()] = own;
    sizes[second - dims.begin()] = sum - own;
    const absl::StatusOr<DimPoint> point = space.point(sizes);
    return point.ok() && is_valid_at(inference, point->input_dims);
  };
  std::int64_t valid = first->min + second->min;
  std::int64_t invalid = first->max + second->max;
  if (is_valid(invalid) || !is_valid(valid)) return std::nullopt;
  while (invalid - valid > 1) {
    const std::int64_t middle = std::midpoint(valid, invalid);
    if (is_valid(middle)) {
      valid = middle;
    } else {
      invalid = middle;
    }
  }
  return valid;
}

}  // namespace

std::vector<std::string> find_caches(const Graph& graph, std::vector<std::string>& findings) {
  std::set<std::string> outputs;
  for (const TensorInfo& tensor : graph.tensors) {
    if (tensor.is_graph_output) outputs.insert(tensor.name);
  }
  std::vector<std::string> pairs;
  for (const GraphInput& input : graph.inputs) {
    const std::string& name = graph.tensors[input.tensor].name;
    for (const auto& [before, after] : kCachePrefixes) {
      const std::string partner = absl::StrCat(after, absl::StripPrefix(name, before));
      if (!name.starts_with(before) || name.find_first_of("*=") != std::string::npos ||
          outputs.erase(partner) == 0)
        continue;
      pairs.push_back(absl::StrCat(name, "=", partner));
      break;
    }
  }
  if (!pairs.empty())
    findings.push_back(absl::StrCat("a State holds the ", pairs.size(),
                                    " cache(s) that were found, such as ",
                                    printable(pairs.front())));
  return pairs;
}

absl::Status tie_total_length(const ShapeInference& inference, PlanOptions& sizes,
                              std::vector<std::string>& findings) {
  MEMPLAN_ASSIGN_OR_RETURN(const ProfileDims profiles, profiles_of(sizes));
  if (!sizes.shapes.empty()) return absl::OkStatus();
  const auto is_given = [&](const std::string& name) {
    return std::ranges::count(profiles.front(), name, &DimRange::name) > 0;
  };
  for (const DimRange& dim : find_fixed_dims(inference)) {
    if (is_given(dim.name) || profiles.front().empty()) continue;
    sizes.dim_ranges.push_back(dim);
    findings.push_back(printable(absl::StrCat(dim.name, " can only be ", dim.max)));
  }
  const auto request = find_valid_request(inference, profiles.front());
  const auto free = request.ok() ? find_free_dims(inference, *request) : request.status();
  const Graph& graph = inference.graph();
  for (std::size_t input = 0; free.ok() && input < graph.inputs.size(); ++input) {
    for (std::size_t axis = 0; axis < free->inputs[input].size(); ++axis) {
      const FreeDims::Axis& sum = free->inputs[input][axis];
      const std::string& name = graph.inputs[input].shape->at(axis).name;
      if (sum.dims.size() != 2 || name.empty()) continue;
      const std::string& first = free->dims[sum.dims[0]].name;
      const std::string& second = free->dims[sum.dims[1]].name;
      if (!is_given(first) || !is_given(second)) continue;
      if (!is_given(name) && std::ranges::count(sizes.dim_ranges, name, &DimRange::name) == 0) {
        sizes.dim_ranges.push_back({.name = name, .expression = free->expression_of(sum)});
        findings.push_back(
            printable(absl::StrCat(name, " is tied to ", sizes.dim_ranges.back().expression)));
      }
      MEMPLAN_ASSIGN_OR_RETURN(const ProfileDims tied, profiles_of(sizes));
      const absl::StatusOr<DimSpace> space = DimSpace::create(graph, {tied.front()});
      if (!space.ok() || tied.size() > 1 || !sizes.limits.empty()) continue;
      if (const std::optional<std::int64_t> most = longest_sum(inference, *space, first, second)) {
        sizes.limits.push_back(absl::StrCat(first, "+", second, "<=", *most));
        findings.push_back("the model is valid only where " + printable(sizes.limits.back()));
      }
    }
  }
  return absl::OkStatus();
}

void find_prompt_pieces(SourceModel& source_model, bool is_for_cuda) {
  const std::int64_t at_once = is_for_cuda ? kTokensAtOnceOnCuda : kTokensAtOnceOnCpu;
  const Profile& profile = source_model.plan.profiles.front();
  const auto grows = [](const StatePair& pair) {
    return !pair.is_in_place && pair.token_axis != kNoAxis;
  };
  if (std::ranges::none_of(profile.states, grows)) return;
  const absl::StatusOr<SymbolicShapes> symbolic =
      checked_shapes(source_model.inference, source_model.sizes);
  absl::StatusOr<split::PromptPieces> proved =
      symbolic.ok() ? split::prove_prompt_pieces(source_model.inference.model(), *symbolic)
                    : symbolic.status();
  if (source_model.plan.profiles.size() > 1) proved = refused("there are several profiles");
  if (!proved.ok()) {
    source_model.findings.push_back(
        absl::StrCat("a prompt runs whole, since ", proved.status().message()));
    return;
  }
  // Each piece must be within the ranges, as the next token would be.
  const DimRange& tokens = *std::ranges::find(profile.dims, proved->dim, &DimRange::name);
  if (tokens.max <= at_once || tokens.min > 1) return;
  source_model.prompt = {std::move(proved->inputs), std::move(proved->mask), at_once};
  source_model.prompt_dim = std::move(proved->dim);
}

}  // namespace memplan::compiling
