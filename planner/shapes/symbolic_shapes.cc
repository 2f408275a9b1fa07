// A model's shapes over one whole profile.
//
// It picks a witness: the top corner, or under limits a large valid point. One traced run there
// gives every dim a formula. Each tensor's largest size is then proved over the domain, since the
// top corner need not be it: a Slice that keeps `10 - n` elements is largest at the bottom.

#include "planner/shapes/symbolic_shapes.h"

#include <algorithm>

#include "planner/model/sampling.h"
#include "planner/symbolic/bounds.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/arithmetic.h"
#include "schema/plan/describe.h"

namespace memplan {
namespace {

constexpr std::size_t kMostWitnessesTried = 8;

bool breaks_a_limit(const DimSpace& space, const DimPoint& point) {
  return std::ranges::any_of(space.limits(), [&](const std::string& limit) {
    return !limit_holds(limit, point.values).value_or(false);
  });
}

// Many models are valid only at multiples of their strides.
Point rounded_down(const DimSpace& space, Point point, std::int64_t multiple) {
  for (std::size_t i = 0; i < space.first_data_dim(); ++i) {
    const std::int64_t size = point[i] / multiple * multiple;
    if (size > 0 && size >= space.independent()[i].min) point[i] = size;
  }
  return point;
}

absl::StatusOr<DimPoint> find_witness(const ShapeInference& inference, const DimSpace& space,
                                      const Domain& domain) {
  absl::StatusOr<DimPoint> top = space.point(space.top_corner());
  if (space.limits().empty() || (top.ok() && !breaks_a_limit(space, *top))) return top;
  absl::Status failure;
  std::vector<Point> starts = sample_ranges(space.independent(), 1, Sampling::kSpotCheck).points;
  if (starts.size() > 1) starts.erase(starts.begin() + 1);  // The bottom corner says the least.
  starts.resize(std::min(starts.size(), kMostWitnessesTried));
  for (const Point& start : starts) {
    const std::optional<Point> within = nearest_valid_point(domain, start);
    for (const std::int64_t multiple : {1, 8, 32, 64, 224, 256}) {
      if (!within) break;
      absl::StatusOr<DimPoint> point = space.point(rounded_down(space, *within, multiple));
      if (!point.ok() || breaks_a_limit(space, *point)) continue;
      absl::Status status = inference.run(*point).status();
      if (status.ok()) return point;
      if (!absl::IsOutOfRange(status)) return status;
      failure.Update(status);
    }
  }
  if (!failure.ok()) return failure;
  return absl::OutOfRangeError("no size of " + format_dims(space.dims()) +
                               " was found that meets every --limit");
}

absl::Status raise_to_bound(TensorShape& shape, const TensorInfo& tensor) {
  if (!shape.is_dense() || shape.formulas.empty()) return absl::OkStatus();
  const std::optional<LargestShape> largest = largest_shape(shape.formulas);
  const Bytes bytes = largest ? tensor_bytes(shape.dtype, {largest->count}).value_or(-1) : -1;
  if (bytes < 0)
    return invalid("the size of ", quote(tensor.name), " overflows 64 bits within the range");
  shape.dims->assign(largest->dims.begin(), largest->dims.end());
  shape.bytes = bytes;
  return absl::OkStatus();
}

absl::Status add_workspaces(const ShapeInference& inference, const DimFormulas& formulas,
                            SymbolicShapes& symbolic) {
  for (const std::string* text : workspaces_of(inference.engine(), inference.graph())) {
    const absl::StatusOr<Formula> bytes = text != nullptr ? formulas.evaluate(*text) : Formula(0);
    if (!bytes.ok())
      return with_context("engine file: workspace_bytes " + quote(*text), bytes.status());
    const Interval range = bytes->is_known() ? range_of(*bytes) : Interval{-1, -1};
    if (range.low < 0 || range.high > kMaxBytes)
      return invalid("engine file: workspace_bytes ", quote(*text),
                     " is negative, too large or undefined within the range");
    symbolic.workspaces.push_back(*bytes);
    symbolic.workspace_bytes.push_back(range.high);
  }
  return absl::OkStatus();
}

std::vector<DimRange> reached_dims(const DimSpace& space, const DimFormulas& formulas) {
  std::vector<DimRange> dims = space.dims();
  for (DimRange& dim : dims) {
    if (dim.expression.empty()) continue;
    const Formula formula = formulas.values.at(dim.name);
    const Interval range = formula.is_known() ? range_of(formula) : Interval{0, kMaxBytes};
    dim.min = std::max<std::int64_t>(range.low, 0);
    dim.max = range.high;
  }
  return dims;
}

absl::StatusOr<SymbolicShapes> trace_profile(const ShapeInference& inference, DimSpace space,
                                             const std::set<std::string>& distrusted,
                                             std::int64_t most_work) {
  SymbolicShapes symbolic{std::move(space), std::make_unique<Algebra>()};
  symbolic.algebra->limit_work(most_work);
  Domain& domain = symbolic.algebra->domain();
  MEMPLAN_ASSIGN_OR_RETURN(DimFormulas formulas, symbolic.space.formulas(*symbolic.algebra));
  MEMPLAN_ASSIGN_OR_RETURN(symbolic.witness, find_witness(inference, symbolic.space, domain));
  symbolic.algebra->set_witness(symbolic.witness.sizes);
  MEMPLAN_ASSIGN_OR_RETURN(ShapeInference::Traced traced,
                           inference.trace(symbolic.witness, formulas, distrusted));
  for (DimRange& dim : traced.data_dims) symbolic.space.add_data_dim(std::move(dim));
  MEMPLAN_ASSIGN_OR_RETURN(symbolic.witness, symbolic.space.point(domain.witness()));
  symbolic.cost = traced.cost;
  symbolic.warnings = inference.contradictions(traced.shapes);
  std::ranges::move(traced.warnings, std::back_inserter(symbolic.warnings));
  symbolic.shapes = std::move(traced.shapes);
  for (std::size_t id = 0; id < symbolic.shapes.size(); ++id)
    MEMPLAN_RETURN_IF_ERROR(raise_to_bound(symbolic.shapes[id], inference.graph().tensors[id]));
  MEMPLAN_RETURN_IF_ERROR(add_workspaces(inference, formulas, symbolic));
  symbolic.dims = reached_dims(symbolic.space, formulas);
  return symbolic;
}

}  // namespace

bool SymbolicShapes::has_one_point() const {
  return std::ranges::all_of(algebra->domain().box(), is_point);
}

bool SymbolicShapes::depends_on_data(Formula size) const {
  if (size.term() == nullptr) return false;
  const DimSet& dims = algebra->domain().dims_of(size.term()->step);
  return !dims.empty() && std::cmp_greater_equal(dims.back(), space.first_data_dim());
}

const TensorShape* SymbolicShapes::first_sampled() const {
  const auto found = std::ranges::find_if(
      shapes, [](const TensorShape& shape) { return shape.is_sampled() && shape.is_sized(); });
  return found == shapes.end() ? nullptr : &*found;
}

absl::StatusOr<SymbolicShapes> infer_symbolic_shapes(const ShapeInference& inference,
                                                     DimSpace space,
                                                     const std::set<std::string>& distrusted,
                                                     std::int64_t most_work) {
  absl::StatusOr<SymbolicShapes> symbolic = trace_profile(inference, space, distrusted, most_work);
  if (!absl::IsOutOfRange(symbolic.status())) return symbolic;
  // What follows an If, or a size that engines disagree on, may be valid only for the smaller.
  space.leave_open_choices_unknown();
  return trace_profile(inference, std::move(space), distrusted, most_work);
}

internal::ProfileFormulas stored_formulas(const SymbolicShapes& symbolic) {
  Algebra& algebra = *symbolic.algebra;
  const Domain& domain = algebra.domain();
  internal::ProfileFormulas stored{
      .data_dims = {domain.box().begin() +
                        static_cast<std::ptrdiff_t>(symbolic.space.first_data_dim()),
                    domain.box().end()},
      .conditions = domain.conditions()};
  const auto varying_step = [&](Formula formula) {
    return formula.term() != nullptr ? formula.term()->step : kNoFormula;
  };
  for (const TensorShape& shape : symbolic.shapes) {
    internal::TensorFormulas& tensor = stored.tensors.emplace_back();
    tensor.is_sampled = shape.is_sampled();
    std::ranges::transform(shape.formulas, std::back_inserter(tensor.shape), varying_step);
    if (!shape.is_shape_arithmetic) continue;
    tensor.values.emplace();
    for (const Formula value : *shape.values) tensor.values->push_back(algebra.step_of(value));
  }
  for (const Formula bytes : symbolic.workspaces) stored.nodes.push_back({varying_step(bytes)});

  // Only the steps that are needed are kept, so all that name one are renumbered.
  std::vector<FormulaId*> uses;
  uses.reserve(stored.conditions.size() + stored.tensors.size() + stored.nodes.size());
  for (Condition& condition : stored.conditions) uses.push_back(&condition.formula);
  for (internal::TensorFormulas& tensor : stored.tensors) {
    for (FormulaId& dim : tensor.shape) uses.push_back(&dim);
    if (!tensor.values) continue;
    for (FormulaId& value : *tensor.values) uses.push_back(&value);
  }
  for (internal::NodeFormulas& node : stored.nodes) uses.push_back(&node.workspace_bytes);
  std::erase_if(uses, [](const FormulaId* use) { return *use == kNoFormula; });
  std::vector<FormulaId> roots;
  roots.reserve(uses.size());
  for (const FormulaId* use : uses) roots.push_back(*use);
  absl::flat_hash_map<FormulaId, FormulaId> new_ids;
  stored.steps = domain.extract(roots, new_ids);
  for (FormulaId* use : uses) *use = new_ids.at(*use);
  return stored;
}

}  // namespace memplan
