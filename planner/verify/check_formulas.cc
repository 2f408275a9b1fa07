#include "planner/verify/check_formulas.h"

#include <algorithm>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/describe.h"

namespace memplan {
namespace {

bool may_be_equal(std::int64_t a, std::int64_t b) {
  return a == b || a == kUnknownDim || b == kUnknownDim;
}

bool agrees(const TensorShape& traced, const TensorShape& actual,
            const std::vector<Interval>& steps) {
  if (traced.is_sampled() || traced.is_opaque) return true;
  if (traced.is_sized() && (!actual.is_sized() || traced.dtype != actual.dtype)) return false;
  const auto value_of = [&](Formula formula) {
    return formula.is_constant() ? formula.constant() : steps[formula.term()->step].low;
  };
  const auto is_dim = [&](Formula formula, std::int64_t dim) {
    return !formula.is_known() || may_be_equal(value_of(formula), dim);
  };
  if (traced.dims && actual.dims && !std::ranges::equal(traced.sizes(), *actual.dims, is_dim))
    return false;
  return !traced.values || !actual.values ||
         std::ranges::equal(*traced.values, *actual.values, {}, value_of, value_of);
}

}  // namespace

std::optional<TensorId> first_contradicted(const Graph& graph, const SymbolicShapes& symbolic,
                                           const DimPoint& point, const Shapes& shapes) {
  const Domain& domain = symbolic.algebra->domain();
  const std::vector<Interval> steps = domain.evaluate(point.sizes);
  const bool is_covered = domain.broken_condition(point.sizes) == nullptr;
  for (const NodeId id : graph.file_order) {
    for (const TensorId output : graph.nodes[id].outputs) {
      if (output == kNoTensor) continue;
      const TensorShape& traced = symbolic.shapes[output];
      const bool loses_size =
          !traced.is_sampled() && traced.is_sized() && !shapes[output].is_sized();
      if (is_covered ? !agrees(traced, shapes[output], steps) : loses_size) return output;
    }
  }
  return std::nullopt;
}

absl::Status check_resolved_shapes(const Graph& graph, const ProfileResolver& resolver,
                                   const ResolvedSizes& sizes, const Shapes& shapes) {
  for (TensorId id = 0; id < std::ssize(shapes); ++id) {
    const TensorShape& actual = shapes[id];
    const std::optional<ShapeView> shape = resolver.shape_of(sizes, id);
    if (actual.is_dense() && shape && resolver.is_exact(sizes, id) &&
        !std::ranges::equal(*shape, *actual.dims, may_be_equal)) {
      return refused(quote(graph.tensors[id].name), " resolves to ", format_shape(*shape),
                     ", but is ", format_shape(*actual.dims));
    }
    const auto values = actual.values ? resolver.values_of(sizes, id) : std::nullopt;
    if (values && !std::ranges::equal(*values, *actual.values, {}, {}, &Formula::constant))
      return refused(quote(graph.tensors[id].name), " resolves to values that it does not have");
  }
  return absl::OkStatus();
}

bool are_traced_formulas(const internal::ProfileFormulas& stored, const SymbolicShapes& symbolic) {
  const internal::ProfileFormulas traced = stored_formulas(symbolic);
  const auto same_tensor = [](const internal::TensorFormulas& a,
                              const internal::TensorFormulas& b) {
    return a.shape == b.shape && a.values == b.values && a.is_sampled == b.is_sampled;
  };
  constexpr auto kBytes = &internal::NodeFormulas::workspace_bytes;
  return stored.steps == traced.steps && stored.data_dims == traced.data_dims &&
         stored.conditions == traced.conditions &&
         std::ranges::equal(stored.tensors, traced.tensors, same_tensor) &&
         std::ranges::equal(stored.nodes, traced.nodes, {}, kBytes, kBytes);
}

}  // namespace memplan
