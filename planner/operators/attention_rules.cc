#include "planner/operators/attention_rules.h"

namespace memplan::shapes::contrib {
namespace {

Formula length_input(FormulaCall& call, int input) {
  const Formula length = call.has(input) ? call.scalar(input) : Formula();
  call.require_at_most(0, length, "a sequence length is negative");
  return length;
}

Formula value_width(FormulaCall& call) {
  const Ints sizes = call.node().ints_attribute("qkv_hidden_sizes");
  return sizes.size() == 3 ? sizes[2] : call.divide_exactly(call.dim(1, -1), 3);
}

// Projects its own query, key and value, and keeps both caches in one tensor.
void self_attention(FormulaCall& call, int past_input) {
  const std::int64_t heads = call.node().size_attribute("num_heads");
  const Formula past = call.has(past_input) ? call.dim(past_input, 3) : 0;
  const bool shares_buffer = call.node().int_attribute("past_present_share_buffer", 0) != 0;
  const Formula width = value_width(call);
  call.set(0, {call.dim(0, 0), call.dim(0, 1), width});
  call.set(1, {2, call.dim(0, 0), heads, shares_buffer ? past : past + call.dim(0, 1),
               call.divide_exactly(width, heads)});
}

// Query, key and value may be packed as [batch, length, heads, 3 or 2, head size], and key and
// value may come in a cache's layout.
void multi_head(FormulaCall& call, int past_key) {
  // The scores have a type of their own, which only the model's declaration tells.
  if (call.dtype(0) != DatumType::kFloat32) call.set_type(3, DatumType::kUndefined);
  const Formula heads = call.node().size_attribute("num_heads");
  const std::size_t query_rank = call.dims(0).size();
  const Formula batch = call.dim(0, 0);
  const Formula queries = call.dim(0, 1);
  const bool is_flat_packed = query_rank == 3 && !call.has(1);
  const Formula key_size =
      query_rank == 5 ? call.dim(0, 4)
                      : call.divide_exactly(call.dim(0, 2), heads * (is_flat_packed ? 3 : 1));
  Formula value_size = key_size;
  if (call.has(2))
    value_size =
        call.dims(2).size() == 4 ? call.dim(2, 3) : call.divide_exactly(call.dim(2, 2), heads);
  Formula length = call.has(1) ? call.dim(1, call.dims(1).size() == 4 ? 2 : 1) : queries;
  const bool shares_buffer = call.has(past_key + 2);
  if (call.has(past_key)) length = call.dim(past_key, 2) + (shares_buffer ? 0 : length);
  call.set(0, {batch, queries, heads * value_size});
  call.set(1, {batch, heads, length, key_size});
  call.set(2, {batch, heads, length, value_size});
  call.set(3, {batch, heads, queries, shares_buffer ? Formula() : length});
}

// The query's head size, where key and value may be packed beside it.
Formula grouped_head_size(FormulaCall& call) {
  const Formula packed_heads =
      call.has(1) ? 0 : 2 * Formula(call.node().size_attribute("kv_num_heads"));
  return call.divide_exactly(call.dim(0, 2),
                             call.node().size_attribute("num_heads") + packed_heads);
}

void set_grouped_output(FormulaCall& call) {
  call.set(0, {call.dim(0, 0), call.dim(0, 1),
               call.node().size_attribute("num_heads") * grouped_head_size(call)});
}

}  // namespace

void attention(FormulaCall& call) { self_attention(call, 4); }

void quantized_attention(FormulaCall& call) {
  for (const int output : {0, 1}) call.set_type(output, call.dtype(2));
  self_attention(call, 8);
}

void packed_attention(FormulaCall& call) { call.set(0, {call.dim(0, 0), value_width(call)}); }

void packed_multi_head_attention(FormulaCall& call) {
  call.set(0, {call.dim(0, 0), call.has(2) ? call.dim(2, 1) : call.dim(0, 1) * call.dim(0, 3)});
}

void multi_head_attention(FormulaCall& call) { multi_head(call, 6); }
void masked_multi_head_attention(FormulaCall& call) { multi_head(call, 5); }

void group_query_attention(FormulaCall& call) {
  set_grouped_output(call);
  const Formula total = length_input(call, 6);
  const Formula capacity = call.has(3) ? call.dim(3, 2) : 0;
  const bool evicts = call.has(3) && call.node().int_attribute("sliding_window_cache", 0) != 0;
  const Formula length = evicts ? capacity : max(total, capacity);
  for (const int output : {1, 2}) {
    const int past = output + 2;
    if (call.has(past)) call.set_type(output, call.dtype(past));
    call.set(output, {call.dim(0, 0), call.node().size_attribute("kv_num_heads"), length,
                      call.has(past) ? call.dim(past, 3) : grouped_head_size(call)});
  }
  call.set(3, {call.dim(0, 0), call.node().size_attribute("num_heads"), call.dim(0, 1), total});
}

void sparse_attention(FormulaCall& call) {
  set_grouped_output(call);
  for (const int output : {1, 2}) call.set_type(output, call.dtype(output + 2));
  for (const int output : {1, 2}) call.set(output, call.dims(output + 2));
}

// The query is [tokens, width], with key and value beside it unless they are given or latent.
void paged_attention(FormulaCall& call) {
  const Call& node = call.node();
  const Formula heads = node.size_attribute("num_heads");
  const Formula packed_heads = call.has(1) ? 0 : 2 * Formula(node.size_attribute("kv_num_heads"));
  const std::int64_t own_size = node.int_attribute("v_head_size", 0);
  const Formula size =
      own_size > 0 ? own_size : call.divide_exactly(call.dim(0, 1), heads + packed_heads);
  call.set(0, {call.dim(0, 0), heads * size});
  for (int output = 1; output < node.output_count() && call.has(output + 2); ++output) {
    call.set_type(output, call.dtype(output + 2));
    call.set(output, call.dims(output + 2));
  }
}

void relative_position_bias(FormulaCall& call) {
  call.set(0, {1, call.dim(0, 1), length_input(call, 1), length_input(call, 2)});
}

}  // namespace memplan::shapes::contrib
