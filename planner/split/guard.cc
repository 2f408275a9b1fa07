#include "planner/split/guard.h"

#include <ranges>

#include <absl/strings/str_join.h>

#include "planner/operators/table.h"
#include "schema/plan/describe.h"

// The check is a Gather from a list of one element, which refuses an index of 1 or more. Each index
// is 0 for the inputs that the model was split for, and otherwise at least one is positive.
namespace memplan::split {
namespace {

constexpr const char* kGuardName = "memplan_guard";

class Indices {
 public:
  explicit Indices(NodeWriter& writer) : writer_(writer) {}

  void require_equal(const std::string& size, const std::string& expected) {
    names.push_back(writer_.result_of("Sub", {size, expected}));
    names.push_back(writer_.result_of("Sub", {expected, size}));
  }

  // A size's distance from either end, over the number of allowed sizes, is 0 within the range.
  void require_within(const std::string& size, Interval allowed) {
    const std::string count = writer_.constant({allowed.high - allowed.low + 1});
    const std::string above = writer_.result_of("Sub", {size, writer_.constant({allowed.low})});
    const std::string below = writer_.result_of("Sub", {writer_.constant({allowed.high}), size});
    for (const std::string& distance : {above, below})
      names.push_back(writer_.result_of("Div", {distance, count}));
  }

  // The planner can show a comparison to be 0 within limits, but no quotient.
  void require_limit(const Condition& limit, const Domain& domain) {
    const std::string value = writer_.step(limit.formula);
    const Interval allowed = intersection(limit.allowed, domain.bounds(limit.formula));
    names.push_back(writer_.is_less(value, writer_.constant({allowed.low})));
    names.push_back(writer_.is_less(writer_.constant({allowed.high}), value));
  }

  // Engines hold an input to its declared rank and numbers, but not to the names of its dims.
  void require_shape(const GraphInput& input, const TensorShape& shape) {
    const Formulas sizes = shape.sizes();
    if (!input.shape || input.shape->size() != shape.dims->size()) {
      require_equal(writer_.result_of("Shape", {writer_.shape_of(input.tensor)}),
                    writer_.constant({std::ssize(*shape.dims)}));
    }
    for (std::int64_t axis = 0; axis < std::ssize(*shape.dims); ++axis) {
      const Formula size = sizes[axis];
      const bool is_declared =
          input.shape && axis < std::ssize(*input.shape) && size == (*input.shape)[axis].size;
      if (is_declared || !size.is_known()) continue;
      const std::string actual = writer_.dim_of(input.tensor, axis);
      const FormulaReach::Source* source =
          size.is_constant() ? nullptr : writer_.reach().source_of(size.term()->core);
      const bool gives_the_dim =
          source != nullptr && source->input == input.tensor && source->axis == axis;
      if (gives_the_dim) require_within(actual, size.bounds());
      if (gives_the_dim && source->scale == 1) continue;
      require_equal(actual, size.is_constant() ? writer_.constant({size.constant()})
                                               : writer_.step(size.term()->step));
    }
  }

  std::vector<std::string> names;

 private:
  NodeWriter& writer_;
};

bool reads_data_of(const Node& node, std::size_t input) {
  return !traits_of(node).measures_input && !has_input(traits_of(node).unread_inputs, input);
}

}  // namespace

std::string Guard::add_check() {
  Indices indices(writer_);
  const Domain& domain = symbolic_.algebra->domain();
  for (const Condition& limit : domain.limits()) indices.require_limit(limit, domain);
  for (const GraphInput& input : graph_.inputs) {
    const TensorShape& shape = symbolic_.shapes[input.tensor];
    // No engine holds a sequence's members to their declared shapes, and the formulas rest on
    // those.
    if (!input.is_tensor) writer_.give_up();
    if (input.is_tensor && shape.dims) indices.require_shape(input, shape);
  }
  if (indices.names.empty()) return "";
  std::vector<std::string> ranges = symbolic_.space.limits();
  ranges.insert(ranges.begin(), format_dims(symbolic_.space.dims()));
  onnx::NodeProto& check =
      writer_.add("Gather", {writer_.constant({0}), writer_.joined(indices.names)});
  check.set_name(writer_.new_name("this model was split for " + absl::StrJoin(ranges, ", ")));
  return check.output(0);
}

std::string Guard::protect(const std::string& tensor, std::size_t rank) {
  if (!check_) {
    const int failures = writer_.failures();
    check_ = add_check();
    failures_of_check_ = writer_.failures() - failures;
  }
  if (failures_of_check_ > 0) writer_.give_up();
  if (check_->empty()) return tensor;
  // To Reshape, zeros mean the dims that it is given.
  const std::string zeros =
      writer_.result_of("Gather", {*check_, writer_.constant(std::vector<std::int64_t>(rank))});
  onnx::NodeProto& guard = writer_.add("Reshape", {tensor, zeros});
  guard.set_name(writer_.new_name(kGuardName));
  return guard.output(0);
}

bool is_guard(const Node& node) { return node.name.ends_with(kGuardName); }

// What a subgraph captures does not count, since its branch may be one that is never taken.
std::vector<bool> find_indispensable(const Graph& graph) {
  std::vector<bool> is_needed(graph.tensors.size());
  std::vector<bool> indispensable(graph.nodes.size());
  for (const NodeId id : std::views::reverse(graph.file_order)) {
    const Node& node = graph.nodes[id];
    node.for_each_output([&](TensorId output) {
      if (is_needed[output] || graph.tensors[output].is_graph_output) indispensable[id] = true;
    });
    for (std::size_t i = 0; indispensable[id] && i < node.inputs.size(); ++i) {
      if (node.inputs[i] != kNoTensor && reads_data_of(node, i)) is_needed[node.inputs[i]] = true;
    }
  }
  return indispensable;
}

}  // namespace memplan::split
