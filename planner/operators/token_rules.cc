#include "planner/operators/token_rules.h"

namespace memplan::shapes::tokens {

void torch_embedding(FormulaCall& call) {
  Formulas dims = call.dims(1);
  dims.push_back(call.dim(0, 1));
  call.set(0, dims);
}

void word_embedding(FormulaCall& call) {
  call.set_type(0, call.dtype(1));
  call.set(0, {call.dim(0, 0), call.dim(1, 0)});
}

// The second input has one entry for each expert.
void route(FormulaCall& call) {
  Formulas tokens = call.dims(0);
  dim_at(tokens, -1) = 1;
  for (const int output : {1, 2}) call.set_type(output, DatumType::kFloat32);
  for (const int output : {0, 1, 2}) call.set(output, {product(tokens), call.dim(1, 0)});
}

void remove_padding(FormulaCall& call) {
  for (const int output : {1, 2, 3}) call.set_type(output, DatumType::kInt32);
  call.set(0, {call.data_dependent(0, call.dim(0, 0) * call.dim(0, 1)), call.dim(0, 2)});
  call.set(1, {call.dim(0, 0), call.dim(0, 1)});
  call.set(2, {call.dim(0, 0) + 1});
  call.set(3, {1});
}

// The sequences lie end to end, and the fourth input has their limits.
void packed_ngram_hashes(FormulaCall& call) {
  const Call& node = call.node();
  const Formula history = node.size_attribute("max_ngram_size") - 1;
  const Formula batch = call.dim(3, 0) - 1;
  call.set_type(2, DatumType::kInt32);
  call.set(0, {call.dim(0, 0), history * node.size_attribute("n_head_per_ngram")});
  for (const int output : {1, 2}) call.set(output, {batch, history});
  call.set(3, {batch, node.int_attribute("state_update_capacity", 0), history});
}

// Unlike ONNX's, its second output has an entry for each element.
void unique(FormulaCall& call) {
  for (const int output : {1, 2}) call.set_type(output, DatumType::kInt64);
  const Formula distinct = call.data_dependent(0, call.dim(0, 0));
  for (const int output : {0, 2}) call.set(output, {distinct});
  call.set(1, {call.dim(0, 0)});
}

// A path through a matrix of costs, which may have a leading dim of 1.
void time_warp(FormulaCall& call) {
  call.set_type(0, DatumType::kInt32);
  call.set(0, {2, call.data_dependent(0, call.dim(0, -2) + call.dim(0, -1))});
}

// With packed tokens, the batch is in the offsets.
void gated_position_bias(FormulaCall& call) {
  call.set(0, {call.dim(call.has(6) ? 6 : 0, 0), call.node().size_attribute("num_heads"),
               call.dim(2, 2), call.dim(2, 3)});
}

}  // namespace memplan::shapes::tokens
