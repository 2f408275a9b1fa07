// The fused layers that ONNX Runtime's model builders write for language models.

#include "planner/operators/row.h"

namespace memplan::operators {
namespace {

// A normalization, then projections, then perhaps the sum before the normalization.
void low_bit_qkv_formula(FormulaCall& call) {
  call.set(0, with_last(call.dims(0), call.size_attribute("Nq")));
  for (const int output : {1, 2})
    call.set(output, with_last(call.dims(0), call.size_attribute("Nkv")));
  call.set(3, call.dims(0));
}

void project_to_n_formula(FormulaCall& call) {
  call.set(0, with_last(call.dims(0), call.size_attribute("N")));
  call.set(1, call.dims(0));
}

void project_by_rows_formula(FormulaCall& call) {
  call.set(0, with_last(call.dims(0), call.dim(1, 0)));
}

void router_projection_formula(FormulaCall& call) {
  const Formula routes = call.size_attribute("router_size");
  call.set(0, with_last(call.dims(0), routes));
  call.set(1, with_last(call.dims(0), call.divide_exactly(call.dim(1, 1) - routes, 2)));
}

// The second input has one entry for each expert.
void route_formula(FormulaCall& call) {
  Formulas tokens = call.dims(0);
  dim_at(tokens, -1) = 1;
  for (const int output : {1, 2}) call.set_type(output, DatumType::kFloat32);
  for (const int output : {0, 1, 2}) call.set(output, {product(tokens), call.dim(1, 0)});
}

// Streams are [..., branches, width], or have those two axes as one.
void mix_branches_formula(FormulaCall& call) {
  Formulas dims = call.dims(0);
  const std::int64_t branches = call.int_attribute("num_branches", 0);
  if (branches > 0)
    return call.set(0, with_last(dims, call.divide_exactly(call.dim(0, -1), branches)));
  dim_at(dims, -2) = call.dim(0, -1);
  dims.pop_back();
  call.set(0, dims);
}

// The gate's weights have a column for each branch.
void low_rank_mix_formula(FormulaCall& call) {
  const Formula branches = call.dim(4, 1);
  call.set(0, with_last(call.dims(0), call.divide_exactly(call.dim(0, -1), branches)));
  call.set(1, with_last(call.dims(0), branches));
  call.set(2, call.dims(0));
}

void ngram_hashes_formula(FormulaCall& call) {
  const Formula history = call.size_attribute("max_ngram_size") - 1;
  call.set(0, {call.dim(0, 0), call.dim(0, 1), history * call.size_attribute("n_head_per_ngram")});
  call.set(1, {call.dim(0, 0), history});
}

// The sequences lie end to end, and the fourth input has their limits.
void packed_ngram_hashes_formula(FormulaCall& call) {
  const Formula history = call.size_attribute("max_ngram_size") - 1;
  const Formula batch = call.dim(3, 0) - 1;
  call.set_type(2, DatumType::kInt32);
  call.set(0, {call.dim(0, 0), history * call.size_attribute("n_head_per_ngram")});
  for (const int output : {1, 2}) call.set(output, {batch, history});
  call.set(3, {batch, call.int_attribute("state_update_capacity", 0), history});
}

void word_embedding_formula(FormulaCall& call) {
  call.set_type(0, call.dtype(1));
  call.set(0, {call.dim(0, 0), call.dim(1, 0)});
}

void hash_formula(FormulaCall& call) {
  const bool is_positive = call.int_attribute("positive", 1) != 0;
  call.set_type(0, is_positive ? DatumType::kUint32 : DatumType::kInt32);
  like_input(call);
}

}  // namespace

constinit const Rows kFusedLayersRows = {
    {.domain = kContrib, .names = "MatMulNBitsQkv", .formula = low_bit_qkv_formula},
    {.domain = kContrib,
     .names = "MatMulNBitsMlp MatMulNBitsQLoRA MatMulPacked",
     .formula = project_to_n_formula},
    {.domain = kContrib,
     .names = "MatMulBlockQuantizedFp4Weight MatMulBlockQuantizedFp8Weight",
     .formula = project_by_rows_formula},
    {.domain = kContrib, .names = "RouterGateUpProj", .formula = router_projection_formula},
    {.domain = kContrib,
     .names = "MoE MoEPacked QMoE HyperConnectionPostMix",
     .formula = like_input},
    {.domain = kContrib, .names = "MoEGroupRouter", .formula = route_formula},
    {.domain = kContrib, .names = "HyperConnectionPreMix", .formula = mix_branches_formula},
    {.domain = kContrib, .names = "HyperConnectionLowRankMix", .formula = low_rank_mix_formula},
    {.domain = kContrib, .names = "NGramHashMapping", .formula = ngram_hashes_formula},
    {.domain = kContrib, .names = "VarlenNGramHashMapping", .formula = packed_ngram_hashes_formula},
    {.domain = kContrib, .names = "NGramRepeatBlock", .formula = all_like_second_input},
    {.domain = kContrib, .names = "EngramGate", .formula = all_like_input},
    {.domain = kContrib, .names = "WordConvEmbedding", .formula = word_embedding_formula},
    {.domain = kContrib, .names = "MurmurHash3", .formula = hash_formula},
};

}  // namespace memplan::operators
