// Operators that choose some elements, so that the data may decide the size of their outputs.

#include <set>

#include "planner/operators/row.h"

namespace memplan::operators {
namespace {

void top_k_shape(Call& call) {
  std::optional<Dims> dims = call.in(0).dims;
  const std::optional<Number> k = call.has(1) ? call.scalar(1) : call.int_attribute("k", 0);
  if (dims) {
    std::int64_t& dim = (*dims)[normalize_axis(call.int_attribute("axis", -1), dims->size())];
    if (k && dim != kUnknownDim && *k > dim)
      throw InvalidModel(absl::StrCat("k is over the axis's size ", dim));
    dim = dim_from(k.value_or(kUnknownValue));
  }
  call.set(0, call.in(0).dtype, dims);
  call.set(1, DatumType::kInt64, dims);
}

void top_k_formula(FormulaCall& call) {
  Formulas dims = call.dims(0);
  Formula& dim = *axis_in(dims, call, -1);
  const Formula k = call.has(1) ? call.scalar(1) : call.int_attribute("k", 0);
  call.require_at_most(k, dim, "k is over the axis's size");
  dim = k.is_known() ? k : call.data_dependent(0, dim);
  for (const int output : {0, 1}) call.set(output, dims);
}

// How many of the first `limit` elements are not zero.
std::int64_t count_true(const Values* values, std::int64_t limit) {
  if (values == nullptr || limit == kUnknownDim || !std::ranges::all_of(*values, is_known))
    return kUnknownDim;
  return std::count_if(values->begin(), values->begin() + std::min(limit, std::ssize(*values)),
                       [](Number value) { return value != 0; });
}

void non_zero_shape(Call& call) {
  // ONNX gives a scalar no rows and ONNX Runtime one; the larger is the safe one.
  const std::int64_t rows = call.in(0).dims ? std::max(call.in(0).rank(), 1) : kUnknownDim;
  call.set(0, DatumType::kInt64, Dims{rows, count_true(call.values(0), kMaxValueCount)});
}

void non_zero_formula(FormulaCall& call) {
  if (call.rank(0) < 0) return call.set(0, {Formula(), Formula()});
  call.set(0, {std::max(call.rank(0), 1), call.data_dependent(0, product(call.dims(0)))});
}

Values non_zero_values(Call& call, int /*output*/) {
  const Fact& input = call.in(0);
  if (!input.values || input.rank() == 0) return {};
  Values values;
  for (int axis = 0; axis < input.rank(); ++axis) {
    const Values coordinates = tabulate(*input.dims, [&](const Dims& index) {
      return element_of(input, index) != 0 ? index[axis] : kUnknownValue;
    });
    std::ranges::copy_if(coordinates, std::back_inserter(values), is_known);
  }
  return values;
}

void compress_shape(Call& call) {
  const Fact& input = call.in(0);
  if (call.attribute("axis") == nullptr)
    return call.set(0, input.dtype, Dims{count_true(call.values(1), input.count())});
  call.set_like(0, 0);
  if (!input.dims) return;
  std::int64_t& dim =
      (*call.out().dims)[normalize_axis(call.int_attribute("axis", 0), input.rank())];
  dim = count_true(call.values(1), dim);
}

void compress_formula(FormulaCall& call) {
  Formulas dims =
      call.attribute("axis") != nullptr ? call.dims(0) : Formulas{product(call.dims(0))};
  Formula& dim = *axis_in(dims, call, 0);
  const Formula flags = call.dim(1, 0);
  dim = call.data_dependent(0, flags.is_known() && dim.is_known() ? min(dim, flags) : dim);
  call.set(0, dims);
}

void unique_shape(Call& call) {
  const Fact& input = call.in(0);
  const bool has_axis = call.attribute("axis") != nullptr;
  std::optional<Dims> dims = has_axis ? input.dims : Dims{input.count()};
  std::int64_t length = kUnknownDim;
  std::int64_t distinct = kUnknownDim;
  if (dims) {
    const std::size_t axis = normalize_axis(call.int_attribute("axis", 0), dims->size());
    length = (*dims)[axis];
    const Values* values = call.values(0);
    if (values != nullptr && !values->empty() && std::ranges::all_of(*values, is_known)) {
      const std::int64_t inner = product_of(ShapeView(*dims).subspan(axis + 1));
      std::vector<Values> slices(length);
      for (std::int64_t i = 0; i < std::ssize(*values); ++i)
        slices[i / inner % length].push_back((*values)[i]);
      distinct = std::ssize(std::set<Values>(slices.begin(), slices.end()));
    }
    (*dims)[axis] = distinct;
  }
  call.set(0, input.dtype, dims);
  call.set(1, DatumType::kInt64, Dims{distinct});
  call.set(2, DatumType::kInt64, Dims{length});
  call.set(3, DatumType::kInt64, Dims{distinct});
}

void unique_formula(FormulaCall& call) {
  Formulas dims =
      call.attribute("axis") != nullptr ? call.dims(0) : Formulas{product(call.dims(0))};
  Formula& dim = *axis_in(dims, call, 0);
  call.set(2, {dim});
  dim = call.data_dependent(0, dim);
  call.set(0, dims);
  for (const int output : {1, 3}) call.set(output, {dim});
}

// Unlike ONNX's, its second output has an entry for each element.
void contrib_unique_formula(FormulaCall& call) {
  for (const int output : {1, 2}) call.set_type(output, DatumType::kInt64);
  const Formula distinct = call.data_dependent(0, call.dim(0, 0));
  for (const int output : {0, 2}) call.set(output, {distinct});
  call.set(1, {call.dim(0, 0)});
}

// Scores are [batches, classes, boxes].
void non_max_suppression_formula(FormulaCall& call) {
  Formula per_class = call.dim(1, 2);
  const Formula most = call.has(2) ? call.scalar(2) : 0;
  if (most.is_known()) per_class = min(per_class, max(most, 0));
  call.set(0, {call.data_dependent(0, call.dim(1, 0) * call.dim(1, 1) * per_class), 3});
}

void remove_padding_formula(FormulaCall& call) {
  for (const int output : {1, 2, 3}) call.set_type(output, DatumType::kInt32);
  call.set(0, {call.data_dependent(0, call.dim(0, 0) * call.dim(0, 1)), call.dim(0, 2)});
  call.set(1, {call.dim(0, 0), call.dim(0, 1)});
  call.set(2, {call.dim(0, 0) + 1});
  call.set(3, {1});
}

void restore_padding_formula(FormulaCall& call) {
  call.set(0, {call.dim(1, 0), call.dim(1, 1), call.dim(0, 1)});
}

// A path through a matrix of costs, which may have a leading dim of 1.
void time_warp_formula(FormulaCall& call) {
  call.set_type(0, DatumType::kInt32);
  call.set(0, {2, call.data_dependent(0, call.dim(0, -2) + call.dim(0, -1))});
}

}  // namespace

constinit const Rows kSelectionRows = {
    {.names = "TopK",
     .shape = top_k_shape,
     .formula = top_k_formula,
     .traits = {.data_limit = DataLimit::kSameAxis}},
    {.names = "NonZero",
     .shape = non_zero_shape,
     .formula = non_zero_formula,
     .values = non_zero_values,
     .traits = {.data_limit = DataLimit::kFirstInput}},
    {.names = "Compress",
     .shape = compress_shape,
     .formula = compress_formula,
     .traits = {.data_limit = DataLimit::kFirstInput}},
    {.names = "Unique",
     .shape = unique_shape,
     .formula = unique_formula,
     .traits = {.data_limit = DataLimit::kFirstInput}},
    {.domain = kContrib, .names = "Unique", .formula = contrib_unique_formula},
    {.names = "NonMaxSuppression",
     .formula = non_max_suppression_formula,
     .traits = {.data_limit = DataLimit::kSecondInput}},
    {.domain = kContrib, .names = "RemovePadding", .formula = remove_padding_formula},
    {.domain = kContrib, .names = "RestorePadding", .formula = restore_padding_formula},
    {.domain = kContrib, .names = "DynamicTimeWarping", .formula = time_warp_formula},
};

}  // namespace memplan::operators
