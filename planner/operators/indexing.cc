// Operators that read or write elements by index.

#include "planner/operators/row.h"
#include "planner/symbolic/bounds.h"

namespace memplan::operators {
namespace {

void gather_formula(FormulaCall& call) {
  Formulas dims = call.dims(0);
  const Formulas indices = call.dims(1);
  dims.insert(dims.erase(axis_in(dims, call, 0)), indices.begin(), indices.end());
  call.set(0, dims);
}

// An index from a tensor, counted from the back if negative; nullopt if unknown or out of range.
std::optional<std::int64_t> checked_index(Number index, std::int64_t dim) {
  if (!(index >= -dim && index < dim)) return std::nullopt;
  return to_int(index < 0 ? index + dim : index);
}

template <bool kIsElementwise>
Values gather_values(Call& call, int /*output*/) {
  const Fact& data = call.in(0);
  if (!data.values || !call.in(1).values) return {};
  const auto axis = static_cast<std::ptrdiff_t>(axis_of(call));
  return tabulate(*call.out().dims, [&](Dims index) {
    const auto first = index.begin() + axis;
    const auto last = first + (kIsElementwise ? 1 : call.in(1).rank());
    const auto picked = checked_index(
        element_of(call.in(1), kIsElementwise ? index : Dims(first, last)), data.dim(axis));
    if (!picked) return kUnknownValue;
    index.insert(index.erase(first, last), *picked);
    return element_of(data, index);
  });
}

Flow gather_flow(const FlowCall& call) {
  const int beyond = call.axis() - call.axis_attribute(0);
  if (beyond < 0) return BlockFlow(call).cut(0, call.axis()).done();
  if (beyond < call.rank(1)) return BlockFlow(call).cut(1, beyond).done();
  return BlockFlow(call).cut(0, call.axis() - call.rank(1) + 1).done();
}

// Only along its indices, since the table's other axes are in blocks.
Flow gather_block_quantized_flow(const FlowCall& call) {
  const std::int64_t axis = call.int_attribute("gather_axis", 0);
  const auto beyond = static_cast<int>(call.axis() - (axis < 0 ? axis + call.rank(0) : axis));
  if (beyond < 0 || beyond >= call.rank(1)) return std::nullopt;
  return BlockFlow(call).cut(1, beyond).never_empty().done();
}

void like_second_input(FormulaCall& call) { call.set(0, call.dims(1)); }

void gather_nd_formula(FormulaCall& call) {
  const Formulas data = call.dims(0);
  Formulas dims = call.dims(1);
  const std::optional<std::int64_t> depth = only_value(dim_at(dims, -1));
  const std::int64_t batch_dims = call.int_attribute("batch_dims", 0);
  if (!depth || batch_dims < 0 || *depth > std::ssize(data) - batch_dims) throw NoFormula();
  dims.pop_back();
  dims.insert(dims.end(), data.begin() + batch_dims + *depth, data.end());
  call.set(0, dims);
}

void gather_block_quantized_formula(FormulaCall& call) {
  call.set_type(0, call.dtype(2));
  Formulas dims = call.dims(0);
  const Formulas indices = call.dims(1);
  const auto axis = static_cast<std::ptrdiff_t>(
      normalize_axis(call.int_attribute("gather_axis", 0), dims.size()));
  // uint8 data packs several elements into a byte along the last axis.
  if (call.dtype(0) == DatumType::kUint8)
    dims.back() = dims.back() * call.divide_exactly(8, call.int_attribute("bits", 4));
  dims.insert(dims.erase(dims.begin() + axis), indices.begin(), indices.end());
  call.set(0, dims);
}

void gather_packed_formula(FormulaCall& call) {
  call.set_type(
      0, static_cast<DatumType>(call.int_attribute("output_dtype", onnx::TensorProto::BFLOAT16)));
  Formulas dims = call.dims(1);
  dims.emplace_back(call.size_attribute("K"));
  call.set(0, dims);
}

void torch_embedding_formula(FormulaCall& call) {
  Formulas dims = call.dims(1);
  dims.push_back(call.dim(0, 1));
  call.set(0, dims);
}

// `shape[i] = n` in a traced program becomes a scatter into a vector.
Values scatter_into_vector_values(Call& call, int /*output*/) {
  const auto& indices = call.in(1).values;
  const auto& updates = call.in(2).values;
  if (call.in(0).rank() != 1 || !call.in(0).values || !indices || !updates ||
      indices->size() != updates->size() || call.string_attribute("reduction", "none") != "none")
    return {};
  Values values = *call.in(0).values;
  for (std::size_t i = 0; i < indices->size(); ++i) {
    const auto position = checked_index((*indices)[i], std::ssize(values));
    if (!position) return {};
    values[*position] = (*updates)[i];
  }
  return values;
}

Elements scattered_value_formulas(Call& call, int output) {
  return move_elements(call, output, 0b101);
}

void one_hot_formula(FormulaCall& call) {
  Formulas dims = call.dims(0);
  const std::size_t axis = normalize_axis(call.int_attribute("axis", -1), dims.size() + 1);
  dims.insert(dims.begin() + static_cast<std::ptrdiff_t>(axis), call.scalar(1));
  call.set(0, dims);
}

// A mask that is indexed by position is tied to other dims by its indices alone.
void check_indices(const Call& call, std::int64_t first_axis, std::int64_t tuple_length) {
  const Values* indices = call.values(1);
  if (indices == nullptr || !call.in(0).dims) return;
  for (std::int64_t i = 0; i < std::ssize(*indices); ++i) {
    const std::int64_t dim = call.in(0).dim(first_axis + i % tuple_length);
    if (dim != kUnknownDim && (*indices)[i] >= dim) throw InvalidModel("an index is out of range");
  }
}

void check_axis_indices(Call& call) { check_indices(call, call.int_attribute("axis", 0), 1); }

void check_index_tuples(Call& call) {
  check_indices(call, call.int_attribute("batch_dims", 0), call.in(1).dim(-1));
}

}  // namespace

constinit const Rows kIndexingRows = {
    {.names = "Gather",
     .formula = gather_formula,
     .values = gather_values</*kIsElementwise=*/false>,
     .value_formulas = moved_value_formulas,
     .check = check_axis_indices,
     .flow = gather_flow,
     .traits = {.reads_little = true, .indexing = Indexing::kLooksUp}},
    {.names = "GatherElements",
     .formula = like_second_input,
     .values = gather_values</*kIsElementwise=*/true>,
     .value_formulas = moved_value_formulas,
     .check = check_axis_indices},
    {.names = "GatherND",
     .shape = correct_by_formula,
     .formula = gather_nd_formula,
     .check = check_index_tuples,
     .traits = {.indexing = Indexing::kLooksUpTuples}},
    {.domain = kContrib, .names = "GatherND", .formula = gather_nd_formula},
    {.domain = kContrib,
     .names = "GatherBlockQuantized",
     .formula = gather_block_quantized_formula,
     .flow = gather_block_quantized_flow},
    {.domain = kContrib, .names = "GatherPacked", .formula = gather_packed_formula},
    {.domain = kContrib, .names = "TorchEmbedding", .formula = torch_embedding_formula},
    {.names = "Scatter Trilu ReverseSequence", .formula = like_input},
    {.names = "ScatterElements ScatterND",
     .formula = like_input,
     .values = scatter_into_vector_values,
     .value_formulas = scattered_value_formulas,
     .sharing = {.cache_inputs = 0b1}},
    {.names = "OneHot", .formula = one_hot_formula},
    {.domain = kContrib, .names = "Trilu", .formula = like_input},
};

}  // namespace memplan::operators
