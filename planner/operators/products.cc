// Matrix products. Their work is the length of the inner axis, for each element of the output.

#include <map>

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "planner/operators/row.h"

namespace memplan::operators {
namespace {

Formulas matmul_dims(FormulaCall& call, Formulas a, Formulas b) {
  if (a.empty() || b.empty()) throw InvalidModel("an operand is a scalar");
  Formulas rows_and_columns;
  if (a.size() > 1) rows_and_columns.push_back(dim_at(a, -2));
  if (b.size() > 1) rows_and_columns.push_back(b.back());
  call.require_equal(a.back(), dim_at(b, b.size() > 1 ? -2 : 0), "its inner dims differ");
  a.resize(std::max<std::size_t>(a.size(), 2) - 2);
  b.resize(std::max<std::size_t>(b.size(), 2) - 2);
  Formulas dims = broadcast_dims(call, a, b);
  dims.insert(dims.end(), rows_and_columns.begin(), rows_and_columns.end());
  return dims;
}

void matmul_formula(FormulaCall& call) {
  call.set(0, matmul_dims(call, call.dims(0), call.dims(1)));
}

// Where a product's second factor is, and the scales, zero points and biases of its columns.
struct Factors {
  int second = 1;
  InputMask column_operands = 0;
};

Flow product_flow(const FlowCall& call, Factors factors) {
  const int rank = call.output_rank();
  if (call.rank(0) < 2 || call.rank(factors.second) < 2) return std::nullopt;
  const auto flag = [&](const char* name) { return call.int_attribute(name, 0) != 0 ? 1 : 0; };
  BlockFlow flow(call);
  flow.only_if(flag("transBatchA") + flag("transBatchB") == 0);
  if (call.axis() == rank - 1) {
    flow.cut(factors.second, call.rank(factors.second) - 1 - flag("transB"));
  } else if (call.axis() == rank - 2) {
    flow.cut(0, call.rank(0) - 2 + flag("transA"));
  } else {
    flow.broadcast(0).broadcast(factors.second);
  }
  for (int input = 1; input < call.input_count(); ++input) {
    if (input == factors.second || !call.has(input)) continue;
    flow.empty_only_in_rows().broadcast(input);
    if (!has_input(factors.column_operands, input)) flow.only_if(product(call.dims(input)) == 1);
  }
  return flow.done();
}

Flow matmul_flow(const FlowCall& call) { return product_flow(call, {}); }

std::int64_t product_work(const FlowCall& call) {
  return from_back(call.largest_dims(0), call.int_attribute("transA", 0) == 1 ? 1 : 0);
}

Flow integer_matmul_flow(const FlowCall& call) { return product_flow(call, {1, 0b1000}); }

void qlinear_matmul_formula(FormulaCall& call) {
  call.set(0, matmul_dims(call, call.dims(0), call.dims(3)));
}

Flow qlinear_matmul_flow(const FlowCall& call) { return product_flow(call, {3, 0b110000}); }

Formulas transposed_operand(const FormulaCall& call, int input, const char* transpose,
                            const char* transpose_batch) {
  Formulas dims = call.dims(input);
  if (dims.size() < 2) return dims;
  if (call.int_attribute(transpose_batch, 0) != 0)
    std::rotate(dims.begin(), dims.begin() + 1, dims.end() - 1);
  if (call.int_attribute(transpose, 0) != 0) std::iter_swap(dims.end() - 2, dims.end() - 1);
  return dims;
}

void fused_matmul_formula(FormulaCall& call) {
  call.set(0, matmul_dims(call, transposed_operand(call, 0, "transA", "transBatchA"),
                          transposed_operand(call, 1, "transB", "transBatchB")));
}

void matmul_integer16_formula(FormulaCall& call) {
  const bool is_unsigned =
      call.dtype(0) == DatumType::kUint16 && call.dtype(1) == DatumType::kUint16;
  call.set_type(0, is_unsigned ? DatumType::kUint32 : DatumType::kInt32);
  fused_matmul_formula(call);
}

void matmul_integer_to_float_formula(FormulaCall& call) {
  call.set_type(0, call.dtype(2));
  fused_matmul_formula(call);
}

Flow scaled_integer_matmul_flow(const FlowCall& call) { return product_flow(call, {1, 0b1101000}); }

void matmul_low_bit_formula(FormulaCall& call) {
  const char* columns = call.int_attribute("transB", 1) != 0 ? "N" : "K";
  call.set(0, with_last(call.dims(0), call.size_attribute(columns)));
}

Flow along_all_but_last(const FlowCall& call) {
  const bool is_last = call.axis() == call.output_rank() - 1;
  return BlockFlow(call).only_if(!is_last).cut(0, call.axis()).done();
}

Formulas gemm_dims(FormulaCall& call, int second) {
  return {call.dim(0, call.int_attribute("transA", 0) != 0 ? 1 : 0),
          call.dim(second, call.int_attribute("transB", 0) != 0 ? 0 : 1)};
}

void gemm_formula(FormulaCall& call) { call.set(0, gemm_dims(call, 1)); }

Flow gemm_flow(const FlowCall& call) { return product_flow(call, {1, 0b100}); }

// The first operand may have any rank.
void gemm_of_any_rank_formula(FormulaCall& call) {
  Formulas dims = call.dims(0);
  if (dims.size() > 1 && call.int_attribute("transA", 0) != 0)
    std::swap(dim_at(dims, -1), dim_at(dims, -2));
  call.set(0, with_last(dims, call.dim(1, call.int_attribute("transB", 0) != 0 ? 0 : 1)));
}

void qgemm_formula(FormulaCall& call) {
  call.set_type(0, type_or(call, 8, DatumType::kFloat32));
  call.set(0, gemm_dims(call, 3));
}

Flow qgemm_flow(const FlowCall& call) { return product_flow(call, {3, 0b1110000}); }

void float8_gemm_formula(FormulaCall& call) {
  call.set_type(0, static_cast<DatumType>(call.int_attribute("dtype", 1)));
  call.set(0, gemm_dims(call, 1));
}

void grouped_matmul_formula(FormulaCall& call) {
  const int columns = call.int_attribute("transB", 0) != 0 ? 1 : 2;
  call.set(0, {call.dim(0, 0), call.dim(2, 1), call.dim(1, columns)});
}

// An Einsum's axes by label, and those that its ellipsis stands for.
struct EinsumAxes {
  std::map<char, Formula> sizes;
  std::map<char, int> uses;
  Formulas ellipsis;
};

void add_einsum_term(FormulaCall& call, const std::string& term, const Formulas& dims,
                     EinsumAxes& axes) {
  const bool has_ellipsis = term.find('*') != std::string::npos;
  const std::ptrdiff_t spare = std::ssize(dims) - std::ssize(term) + (has_ellipsis ? 1 : 0);
  if (spare < 0 || (spare > 0 && !has_ellipsis) || std::ranges::count(term, '*') > 1)
    throw InvalidModel("the equation does not fit an input's rank");
  auto dim = dims.begin();
  for (const char label : term) {
    if (label == '*') {
      axes.ellipsis = broadcast_dims(call, axes.ellipsis, Formulas(dim, dim + spare));
      dim += spare;
      continue;
    }
    Formula& size = axes.sizes.try_emplace(label, 1).first->second;
    size = broadcast_dim(call, size, *dim);
    ++axes.uses[label];
    ++dim;
  }
}

void einsum_formula(FormulaCall& call) {
  const std::string equation =
      absl::StrReplaceAll(call.string_attribute("equation", ""), {{" ", ""}, {"...", "*"}});
  const std::vector<std::string> sides = absl::StrSplit(equation, "->");
  const std::vector<std::string> terms = absl::StrSplit(sides[0], ',');
  if (sides.size() > 2 || std::ssize(terms) != call.input_count())
    throw InvalidModel("the equation does not fit the inputs");
  EinsumAxes axes;
  for (int input = 0; input < std::ssize(terms); ++input)
    add_einsum_term(call, terms[input], call.dims(input), axes);
  std::string result = sides.size() == 2 ? sides[1] : "*";
  for (const auto& [label, uses] : axes.uses) {
    if (sides.size() == 1 && uses == 1) result += label;
  }
  Formulas dims;
  for (const char label : result) {
    if (label != '*' && !axes.sizes.contains(label))
      throw InvalidModel("the equation's result has a label that no input has");
    const Formulas named = label == '*' ? axes.ellipsis : Formulas{axes.sizes[label]};
    dims.insert(dims.end(), named.begin(), named.end());
  }
  call.set(0, dims);
}

void distances_formula(FormulaCall& call) { call.set(0, {call.dim(0, 0), call.dim(1, 0)}); }

}  // namespace

constinit const Rows kProductsRows = {
    {.names = "MatMul", .formula = matmul_formula, .flow = matmul_flow, .work = product_work},
    {.names = "MatMulInteger",
     .formula = matmul_formula,
     .flow = integer_matmul_flow,
     .work = product_work},
    {.names = "QLinearMatMul",
     .formula = qlinear_matmul_formula,
     .flow = qlinear_matmul_flow,
     .work = product_work},
    {.domain = kContrib,
     .names = "FusedMatMul TransposeMatMul",
     .formula = fused_matmul_formula,
     .flow = matmul_flow,
     .work = product_work},
    {.domain = kContrib,
     .names = "FusedMatMulActivation GemmFastGelu",
     .formula = fused_matmul_formula},
    {.domain = kContrib,
     .names = "DynamicQuantizeMatMul",
     .formula = fused_matmul_formula,
     .work = product_work,
     .traits = {.quantization = Quantization::kRounds}},
    {.domain = kContrib, .names = "MatMulInteger16", .formula = matmul_integer16_formula},
    {.domain = kContrib,
     .names = "MatMulIntegerToFloat",
     .formula = matmul_integer_to_float_formula,
     .flow = scaled_integer_matmul_flow,
     .work = product_work},
    {.domain = kContrib,
     .names = "MatMulNBits MatMulBnb4",
     .formula = matmul_low_bit_formula,
     .flow = along_all_but_last,
     .work = product_work},
    {.names = "Gemm", .formula = gemm_formula, .flow = gemm_flow, .work = product_work},
    {.names = "Gemm", .since_opset = 29, .formula = gemm_of_any_rank_formula},
    {.domain = kContrib,
     .names = "FusedGemm",
     .formula = gemm_formula,
     .flow = gemm_flow,
     .work = product_work},
    {.domain = kContrib,
     .names = "QGemm",
     .formula = qgemm_formula,
     .flow = qgemm_flow,
     .work = product_work},
    {.domain = kContrib, .names = "GemmFloat8", .formula = float8_gemm_formula},
    {.names = "GroupedMatMul", .since_opset = 29, .formula = grouped_matmul_formula},
    {.names = "Einsum", .shape = correct_by_formula, .formula = einsum_formula},
    {.domain = kContrib, .names = "CDist", .formula = distances_formula},
};

}  // namespace memplan::operators
