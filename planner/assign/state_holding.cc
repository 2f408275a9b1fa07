// Decides how each state pair is held.
//
// The input's and the output's formulas may differ on one axis, along which the state then grows.
// If they differ on none, and the output's producer is an operator that updates caches and is the
// input's last reader, one buffer serves as both. Otherwise the output needs bytes of its own, and
// the input's are free after its last read.
//
// A merged decoder gives an empty tensor in place of a cache that has not changed. Such a pair has
// a branch that is always empty, and another whose length owes nothing to the input's; only that
// one tells whether it grows. Any other empty output, as of a window that is drained, is a value.

#include "planner/assign/state_holding.h"

#include <algorithm>
#include <set>

#include <absl/container/flat_hash_map.h>

#include "planner/model/sampling.h"
#include "planner/operators/table.h"
#include "planner/symbolic/bounds.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/describe.h"

namespace memplan {
namespace {

struct Reads {
  std::int64_t last_step = -1;
  int count_at_last_step = 0;
};

// Of each tensor's contents, directly or through views.
std::vector<Reads> find_reads(const Graph& graph, const Profile& profile) {
  std::vector<Reads> reads(graph.tensors.size());
  for (std::int64_t step = 0; step < std::ssize(profile.order); ++step) {
    const Node& node = graph.nodes[profile.order[step]];
    if (traits_of(node).measures_input) continue;
    node.for_each_read([&](TensorId tensor) {
      while (profile.tensors[tensor].sharing == Sharing::kView)
        tensor = profile.tensors[tensor].alias_of;
      Reads& own = reads[tensor];
      own = {step, own.last_step == step ? own.count_at_last_step + 1 : 1};
    });
  }
  return reads;
}

bool updates_cache(const Node& node, const StatePair& pair) {
  const SharingTraits& traits = sharing_of(node);
  std::size_t output = traits.first_cache_output;
  for (std::size_t input = 0; input < node.inputs.size() && output < node.outputs.size(); ++input) {
    if (!has_input(traits.cache_inputs, input)) continue;
    if (node.inputs[input] == pair.input && node.outputs[output] == pair.output) return true;
    ++output;
  }
  return false;
}

std::int64_t token_axis_of_cache(const Node& node, std::int64_t rank) {
  const std::vector<std::int64_t>* named = node.attribute("axis");
  const std::int64_t axis = named != nullptr && !named->empty() ? named->front() : -2;
  return sharing_of(node).has_token_axis && rank >= 2 ? (axis + rank) % rank : kNoAxis;
}

using AxisSet = std::set<std::int64_t>;

struct PairSizes {
  Dims before;
  Dims after;

  bool takes_empty() const { return std::ranges::count(before, 0) > 0; }
  bool gives_empty() const { return std::ranges::count(after, 0) > 0; }
};

// Nothing where the model is invalid.
std::optional<PairSizes> sizes_at(const Point& point, const Domain& domain,
                                  const TensorShape& input, const TensorShape& output) {
  if (domain.broken_condition(point) != nullptr) return std::nullopt;
  const std::vector<Interval> steps = domain.evaluate(point);
  const auto sizes_of = [&](const TensorShape& shape) {
    Dims sizes;
    for (const Formula size : shape.sizes())
      sizes.push_back(size.is_constant() ? size.constant() : steps[size.term()->step].low);
    return sizes;
  };
  return PairSizes{sizes_of(input), sizes_of(output)};
}

// Nothing unless an empty output stands for an unchanged cache.
std::optional<AxisSet> axes_changed_unless_empty(const SymbolicShapes& symbolic,
                                                 const TensorShape& input,
                                                 const TensorShape& output) {
  const Domain& domain = symbolic.algebra->domain();
  const std::vector<DimRange>& dims = symbolic.space.independent();
  std::vector<Point> points = sample_ranges(dims, 1, Sampling::kSpotCheck).points;
  points.push_back(domain.witness());
  bool is_ever_empty = false;
  AxisSet changed;
  for (const Point& point : points) {
    // The least choice is the branch with fewer elements.
    Point smaller = point;
    for (std::size_t dim = symbolic.space.first_data_dim(); dim < dims.size(); ++dim)
      smaller[dim] = dims[dim].min;
    if (const auto sizes = sizes_at(smaller, domain, input, output);
        sizes && !sizes->takes_empty()) {
      if (!sizes->gives_empty()) return std::nullopt;
      is_ever_empty = true;
    }
    const std::optional<PairSizes> sizes = sizes_at(point, domain, input, output);
    if (!sizes || sizes->gives_empty()) continue;
    for (std::int64_t axis = 0; axis < std::ssize(sizes->before); ++axis) {
      if (sizes->before[axis] == sizes->after[axis]) continue;
      changed.insert(axis);
      const Term* length = input.sizes()[axis].term();
      if (length == nullptr) continue;
      Point shortest = point;
      for (const int dim : domain.dims_of(length->step)) shortest[dim] = dims[dim].min;
      const std::optional<PairSizes> other = sizes_at(shortest, domain, input, output);
      if (other && other->after[axis] != sizes->after[axis]) return std::nullopt;
    }
  }
  return is_ever_empty ? std::optional(changed) : std::nullopt;
}

// Also sets whether the pair keeps what it has when its output is empty.
absl::StatusOr<std::int64_t> growing_axis(const Node& producer, const SymbolicShapes& symbolic,
                                          const Shapes& shapes, StatePair& pair) {
  const TensorShape& input = shapes[pair.input];
  const TensorShape& output = shapes[pair.output];
  for (const TensorShape* shape : {&input, &output}) {
    if (!shape->is_dense() || shape->is_sampled())
      return invalid("its size is not known: ", shape->is_sampled() ? shape->gap : shape->cause);
  }
  if (input.dtype != output.dtype || input.dims->size() != output.dims->size()) {
    return invalid(name_of(output.dtype), format_shape(*output.dims), " cannot be fed back as ",
                   name_of(input.dtype), format_shape(*input.dims));
  }
  const Formulas before = input.sizes();
  const Formulas after = output.sizes();
  const std::optional<AxisSet> changed = traits_of(producer).runs_subgraph_once
                                             ? axes_changed_unless_empty(symbolic, input, output)
                                             : std::nullopt;
  pair.keeps_when_empty = changed.has_value();
  std::int64_t found = kNoAxis;
  for (std::int64_t axis = 0; axis < std::ssize(before); ++axis) {
    if (changed ? !changed->contains(axis) : always(equal(before[axis], after[axis]))) continue;
    if (found != kNoAxis) {
      return invalid("its axes ", found, " and ", axis,
                     " can both differ from its input's, and only one axis may differ\n  if they "
                     "are always the same, tie the input's dims to the output's, as in --dim a=b");
    }
    found = axis;
  }
  return found;
}

// Inputs that share a dim must agree on it in the next run too. Where the data decides that, the
// run does.
absl::Status check_shared_dims(const Graph& graph, const SymbolicShapes& symbolic,
                               const Shapes& shapes) {
  absl::flat_hash_map<const Term*, std::pair<TensorId, Formula>> next_sizes;
  for (const StatePair& pair : graph.states) {
    const Formulas before = shapes[pair.input].sizes();
    const Formulas after = shapes[pair.output].sizes();
    for (std::size_t axis = 0; axis < before.size(); ++axis) {
      if (before[axis].term() == nullptr || symbolic.depends_on_data(after[axis])) continue;
      const auto [other, size] =
          next_sizes.try_emplace(before[axis].term(), pair.output, after[axis]).first->second;
      if (always(equal(size, after[axis]))) continue;
      return invalid("the states ", quote(graph.tensors[other].name), " and ",
                     quote(graph.tensors[pair.output].name), " may differ on axis ", axis,
                     " of the latter, where their inputs share a dim\n  give ",
                     quote(graph.tensors[pair.input].name), " a dim of its own with --shape");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<StatePair>> hold_states(const Graph& graph,
                                                   const SymbolicShapes& symbolic,
                                                   const Shapes& shapes, const Profile& profile) {
  std::vector<StatePair> pairs = graph.states;
  if (pairs.empty()) return pairs;
  const std::vector<Reads> reads = find_reads(graph, profile);
  for (StatePair& pair : pairs) {
    const Node& producer = graph.nodes[graph.producers[pair.output]];
    const absl::StatusOr<std::int64_t> axis = growing_axis(producer, symbolic, shapes, pair);
    MEMPLAN_RETURN_IF_ERROR(
        with_context("the state " + quote(graph.tensors[pair.output].name), axis.status()));
    const Reads& read = reads[pair.input];
    pair.last_read_step = read.last_step;
    pair.is_in_place = *axis == kNoAxis && updates_cache(producer, pair) &&
                       read.count_at_last_step == 1 &&
                       read.last_step == profile.tensors[pair.output].first_step;
    pair.token_axis = pair.is_in_place
                          ? token_axis_of_cache(producer, std::ssize(*shapes[pair.input].dims))
                          : *axis;
  }
  MEMPLAN_RETURN_IF_ERROR(check_shared_dims(graph, symbolic, shapes));
  return pairs;
}

bool can_start_empty(const std::vector<StatePair>& pairs, const Shapes& shapes) {
  return std::ranges::all_of(pairs, [&](const StatePair& pair) {
    return pair.is_in_place || pair.token_axis == kNoAxis ||
           range_of(shapes[pair.input].sizes()[pair.token_axis]).low == 0;
  });
}

}  // namespace memplan
