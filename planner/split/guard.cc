#include "planner/split/guard.h"

#include <set>

#include <absl/strings/str_join.h>

#include "schema/describe.h"

namespace memplan::split {
namespace {

constexpr const char* kGuardName = "memplan_guard";

struct Bound {
  std::string size;
  Interval allowed;
};

std::vector<Bound> bounds_of(NodeWriter& writer, const Graph& graph, const Study& study) {
  std::vector<Bound> bounds;
  std::set<std::string> named;
  for (const GraphInput& input : graph.inputs) {
    const TensorShape& shape = study.shapes[input.tensor];
    for (std::size_t axis = 0; shape.dims && axis < shape.dims->size(); ++axis) {
      const bool is_declared = input.shape && axis < input.shape->size();
      const DeclaredDim declared = is_declared ? (*input.shape)[axis] : DeclaredDim();
      const Formula size = shape.sizes()[axis];
      const bool is_new = declared.name.empty() || named.insert(declared.name).second;
      if (size.is_known() && size != declared.size && is_new)
        bounds.push_back(
            {writer.dim_of(input.tensor, static_cast<std::int64_t>(axis)), size.bounds()});
    }
  }
  return bounds;
}

// 1 where a limit is broken. The planner can show a comparison to be 0 within limits, but no
// quotient.
std::vector<std::string> breaches_of(NodeWriter& writer, const Region& region) {
  std::vector<std::string> breaches;
  for (const Condition& limit : region.limits()) {
    const std::string value = writer.step(limit.formula);
    const Interval allowed = intersection(limit.allowed, region.bounds(limit.formula));
    breaches.push_back(writer.is_less(value, writer.constant({allowed.low})));
    breaches.push_back(writer.is_less(writer.constant({allowed.high}), value));
  }
  return breaches;
}

}  // namespace

// A size's distance from either end, over the number of allowed sizes, is 0 within the range. At
// least one is more outside it, and Gather refuses that as an index.
std::string add_guard(NodeWriter& writer, const Graph& graph, const Study& study,
                      const std::string& tensor, std::size_t rank) {
  std::vector<std::string> indices = breaches_of(writer, study.algebra->region());
  for (const auto& [size, allowed] : bounds_of(writer, graph, study)) {
    const std::string count = writer.constant({allowed.high - allowed.low + 1});
    const std::string above = writer.result_of("Sub", {size, writer.constant({allowed.low})});
    const std::string below = writer.result_of("Sub", {writer.constant({allowed.high}), size});
    for (const std::string& distance : {above, below})
      indices.push_back(writer.result_of("Div", {distance, count}));
  }
  if (indices.empty()) return tensor;
  std::vector<std::string> ranges = study.space.limits();
  ranges.insert(ranges.begin(), format_dims(study.space.dims()));
  onnx::NodeProto& check = writer.add("Gather", {writer.constant({0}), writer.joined(indices)});
  check.set_name(writer.new_name("this model was split for " + absl::StrJoin(ranges, ", ")));
  // To Reshape, zeros mean the dims that it is given.
  const std::string zeros = writer.result_of(
      "Gather", {check.output(0), writer.constant(std::vector<std::int64_t>(rank))});
  onnx::NodeProto& guard = writer.add("Reshape", {tensor, zeros});
  guard.set_name(writer.new_name(kGuardName));
  return guard.output(0);
}

bool is_guard(const Node& node) { return node.name.ends_with(kGuardName); }

}  // namespace memplan::split
