#include "planner/operators/fusion_rules.h"

#include "planner/operators/math_formulas.h"

namespace memplan::shapes::fusion {

// A normalization, then projections, then perhaps the sum before the normalization.
void low_bit_qkv(FormulaCall& call) {
  call.set(0, with_last(call.dims(0), call.node().size_attribute("Nq")));
  for (const int output : {1, 2})
    call.set(output, with_last(call.dims(0), call.node().size_attribute("Nkv")));
  call.set(3, call.dims(0));
}

void project_to_n(FormulaCall& call) {
  call.set(0, with_last(call.dims(0), call.node().size_attribute("N")));
  call.set(1, call.dims(0));
}

void project_by_rows(FormulaCall& call) { call.set(0, with_last(call.dims(0), call.dim(1, 0))); }

void router_projection(FormulaCall& call) {
  const Formula routes = call.node().size_attribute("router_size");
  call.set(0, with_last(call.dims(0), routes));
  call.set(1, with_last(call.dims(0), call.divide_exactly(call.dim(1, 1) - routes, 2)));
}

// Both halves come as one input or as two.
void gated_unit(FormulaCall& call) {
  call.set(0, call.has(1) ? call.dims(0)
                          : with_last(call.dims(0), call.divide_exactly(call.dim(0, -1), 2)));
}

// Streams are [..., branches, width], or have those two axes as one.
void mix_branches(FormulaCall& call) {
  Formulas dims = call.dims(0);
  const std::int64_t branches = call.node().int_attribute("num_branches", 0);
  if (branches > 0)
    return call.set(0, with_last(dims, call.divide_exactly(call.dim(0, -1), branches)));
  dim_at(dims, -2) = call.dim(0, -1);
  dims.pop_back();
  call.set(0, dims);
}

// The gate's weights have a column for each branch.
void low_rank_mix(FormulaCall& call) {
  const Formula branches = call.dim(4, 1);
  call.set(0, with_last(call.dims(0), call.divide_exactly(call.dim(0, -1), branches)));
  call.set(1, with_last(call.dims(0), branches));
  call.set(2, call.dims(0));
}

void gather_packed(FormulaCall& call) {
  call.set_type(0, static_cast<DatumType>(
                       call.node().int_attribute("output_dtype", onnx::TensorProto::BFLOAT16)));
  Formulas dims = call.dims(1);
  dims.emplace_back(call.node().size_attribute("K"));
  call.set(0, dims);
}

void ngram_hashes(FormulaCall& call) {
  const Formula history = call.node().size_attribute("max_ngram_size") - 1;
  call.set(0, {call.dim(0, 0), call.dim(0, 1),
               history * call.node().size_attribute("n_head_per_ngram")});
  call.set(1, {call.dim(0, 0), history});
}

void all_like_second_input(FormulaCall& call) {
  for (int output = 0; output < call.node().output_count(); ++output) {
    call.set_type(output, call.dtype(1));
    call.set(output, call.dims(1));
  }
}

void float8_gemm(FormulaCall& call) {
  call.set_type(0, static_cast<DatumType>(call.node().int_attribute("dtype", 1)));
  call.set(0, formulas::gemm_dims(call, 1));
}

}  // namespace memplan::shapes::fusion
