// ONNX's attention and ONNX Runtime's, after its ContribOperators.md. A cache is
// [batch, heads, length, head size].

#include "planner/operators/row.h"
#include "planner/shapes/wrong_size.h"

namespace memplan::operators {
namespace {

// Inputs are [batch, heads, length, head size], or [batch, length, heads * head size].
void attention_formula(FormulaCall& call) {
  for (const int output : {1, 3}) call.set_type(output, call.dtype(0));
  call.set_type(2, call.dtype(2));
  const bool is_flat = call.dims(0).size() == 3;
  const auto by_head = [&](int input, const char* attribute) {
    if (!is_flat)
      return Formulas{call.dim(input, 0), call.dim(input, 1), call.dim(input, 2),
                      call.dim(input, 3)};
    const std::int64_t heads = call.size_attribute(attribute);
    return Formulas{call.dim(input, 0), heads, call.dim(input, 1),
                    floor_divide(call.dim(input, 2), heads)};
  };
  const Formulas query = by_head(0, "q_num_heads");
  const Formulas key = by_head(1, "kv_num_heads");
  const Formulas value = by_head(2, "kv_num_heads");
  const Formula total = key[2] + (call.has(4) ? call.dim(4, 2) : 0);
  call.set(0, is_flat ? Formulas{query[0], query[2], query[1] * value[3]}
                      : Formulas{query[0], query[1], query[2], value[3]});
  call.set(1, {query[0], key[1], total, key[3]});
  call.set(2, {query[0], value[1], total, value[3]});
  call.set(3, {query[0], query[1], query[2], total});
}

struct AttentionLayout {
  int bias = 0;  // The input that is broadcast to the scores.
  const char* query_heads = nullptr;
  const char* key_heads = nullptr;
};

enum ScoreAxis : std::uint8_t { kBatch, kHeads, kQueries };

// An attribute that is not known here, such as a window, may tie a query to its position.
bool ignores_positions(const FlowCall& call) {
  constexpr std::array<std::string_view, 8> kHarmless = {
      "kv_num_heads", "mask_filter_value",     "num_heads",
      "q_num_heads",  "qk_matmul_output_mode", "scale",
      "softcap",      "softmax_precision"};
  return std::ranges::all_of(call.proto().attribute(), [&](const onnx::AttributeProto& attribute) {
    const bool is_causality =
        attribute.name() == "is_causal" || attribute.name() == "unidirectional";
    return is_causality ? attribute.i() == 0 : std::ranges::count(kHarmless, attribute.name()) > 0;
  });
}

// Queries, keys and values are [batch, heads, tokens, size], or [batch, tokens, heads * size].
BlockFlow attend(const FlowCall& call, const AttentionLayout& layout) {
  const bool has_head_axis = call.rank(0) == 4;
  const int head_axis = has_head_axis ? 1 : 2;
  const ScoreAxis axis = call.axis() == 0 ? kBatch : call.axis() == head_axis ? kHeads : kQueries;
  const Formula heads = has_head_axis ? call.dims(0)[1] : call.int_attribute(layout.query_heads, 1);
  const Formula key_heads =
      has_head_axis ? call.dims(1)[1] : call.int_attribute(layout.key_heads, 1);

  BlockFlow flow(call, axis == kHeads ? key_heads : call.length());
  flow.only_if(call.axis() < 3 && call.rank(1) == call.rank(0)).never_empty().cut(0, call.axis());
  if (axis == kQueries) flow.only_if(ignores_positions(call));
  if (axis != kQueries) flow.cut(1, call.axis()).cut(2, call.axis());
  if (axis == kHeads) flow.only_if(call.is_plain());
  if (call.has(layout.bias))
    flow.cut_unless_broadcast(layout.bias, axis + call.rank(layout.bias) - 4,
                              axis == kHeads ? heads : call.dims(0)[call.axis()]);
  if (axis != kHeads || call.attribute(layout.query_heads) == nullptr) return flow;
  const Formula group = floor_divide(heads, key_heads);
  return flow.replacing(0, [layout, group](Piece& piece, Formula count) {
    piece.settings = {{Setting::Kind::kInt, layout.key_heads, 0, {count}},
                      {Setting::Kind::kInt, layout.query_heads, 0, {count * group}}};
  });
}

bool has_none_from(const FlowCall& call, int first) {
  for (int input = first; input < call.input_count(); ++input) {
    if (call.has(input)) return false;
  }
  return call.has_one_output();
}

Flow attention_flow(const FlowCall& call) {
  return attend(call, {3, "q_num_heads", "kv_num_heads"}).only_if(has_none_from(call, 4)).done();
}

std::int64_t attention_work(const FlowCall& call) {
  return 2 * from_back(call.largest_dims(call.has(1) ? 1 : 0), 1);
}

Formula value_width(FormulaCall& call) {
  const Ints sizes = call.ints_attribute("qkv_hidden_sizes");
  return sizes.size() == 3 ? sizes[2] : call.divide_exactly(call.dim(1, -1), 3);
}

// Projects its own query, key and value, and keeps both caches in one tensor.
void self_attention(FormulaCall& call, int past_input) {
  const std::int64_t heads = call.size_attribute("num_heads");
  const Formula past = call.has(past_input) ? call.dim(past_input, 3) : 0;
  const bool shares_buffer = call.int_attribute("past_present_share_buffer", 0) != 0;
  const Formula width = value_width(call);
  call.set(0, {call.dim(0, 0), call.dim(0, 1), width});
  call.set(1, {2, call.dim(0, 0), heads, shares_buffer ? past : past + call.dim(0, 1),
               call.divide_exactly(width, heads)});
}

void projected_attention_formula(FormulaCall& call) { self_attention(call, 4); }

// A mask with one axis may have more than a length for each of the batch.
Flow projected_attention_flow(const FlowCall& call) {
  BlockFlow flow(call);
  flow.only_if(call.axis() == 0 && !call.has(4) && has_none_from(call, 6)).cut(0, 0);
  const Formula batch = call.dims(0)[0];
  return flow.cut_unless_broadcast(3, 0, batch).cut_unless_broadcast(5, 0, batch).done();
}

std::int64_t projected_attention_work(const FlowCall& call) {
  const Dims input = call.largest_dims(0);
  return 3 * from_back(input, 0) + 2 * from_back(input, 1);
}

// Query, key and value may be packed as [batch, length, heads, 3 or 2, head size], and key and
// value may come in a cache's layout.
void multi_head(FormulaCall& call, int past_key) {
  // The scores have a type of their own, which only the model's declaration tells.
  if (call.dtype(0) != DatumType::kFloat32) call.set_type(3, DatumType::kUndefined);
  const Formula heads = call.size_attribute("num_heads");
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

void multi_head_attention_formula(FormulaCall& call) { multi_head(call, 6); }

// Input 3 is the three projections' biases in one, and input 4 a mask of the keys.
Flow multi_head_attention_flow(const FlowCall& call) {
  if (!call.has(1) || !call.has(2) || call.rank(0) != 3) return std::nullopt;
  BlockFlow flow = attend(call, {5, "num_heads", "num_heads"});
  flow.only_if(has_none_from(call, 6) && (call.axis() != 2 || !call.has(3)));
  if (call.has(4) && call.axis() == 0) flow.only_if(call.rank(4) > 1).cut(4, 0);
  if (call.has(4) && call.axis() == 1 && call.rank(4) == 3) flow.cut(4, 1);
  return flow.done();
}

void masked_multi_head_attention_formula(FormulaCall& call) { multi_head(call, 5); }

void quantized_attention_formula(FormulaCall& call) {
  for (const int output : {0, 1}) call.set_type(output, call.dtype(2));
  self_attention(call, 8);
}

void packed_attention_formula(FormulaCall& call) {
  call.set(0, {call.dim(0, 0), value_width(call)});
}

void packed_multi_head_attention_formula(FormulaCall& call) {
  call.set(0, {call.dim(0, 0), call.has(2) ? call.dim(2, 1) : call.dim(0, 1) * call.dim(0, 3)});
}

// The query's head size, where key and value may be packed beside it.
Formula grouped_head_size(FormulaCall& call) {
  const Formula packed_heads = call.has(1) ? 0 : 2 * Formula(call.size_attribute("kv_num_heads"));
  return call.divide_exactly(call.dim(0, 2), call.size_attribute("num_heads") + packed_heads);
}

void set_grouped_output(FormulaCall& call) {
  call.set(0, {call.dim(0, 0), call.dim(0, 1),
               call.size_attribute("num_heads") * grouped_head_size(call)});
}

Formula length_input(FormulaCall& call, int input) {
  const Formula length = call.has(input) ? call.scalar(input) : Formula();
  call.require_at_most(0, length, "a sequence length is negative");
  return length;
}

void group_query_attention_formula(FormulaCall& call) {
  set_grouped_output(call);
  const Formula total = length_input(call, 6);
  const Formula capacity = call.has(3) ? call.dim(3, 2) : 0;
  const bool evicts = call.has(3) && call.int_attribute("sliding_window_cache", 0) != 0;
  const Formula end = total.is_known() ? total : call.data_dependent(0, capacity + call.dim(0, 1));
  const Formula length = evicts ? capacity : max(end, capacity);
  for (const int output : {1, 2}) {
    const int past = output + 2;
    if (call.has(past)) call.set_type(output, call.dtype(past));
    call.set(output, {call.dim(0, 0), call.size_attribute("kv_num_heads"), length,
                      call.has(past) ? call.dim(past, 3) : grouped_head_size(call)});
  }
  call.set(3, {call.dim(0, 0), call.size_attribute("num_heads"), call.dim(0, 1), total});
}

void sparse_attention_formula(FormulaCall& call) {
  set_grouped_output(call);
  for (const int output : {1, 2}) call.set_type(output, call.dtype(output + 2));
  for (const int output : {1, 2}) call.set(output, call.dims(output + 2));
}

// The query is [tokens, width], with key and value beside it unless they are given or latent.
void paged_attention_formula(FormulaCall& call) {
  const Formula heads = call.size_attribute("num_heads");
  const Formula packed_heads = call.has(1) ? 0 : 2 * Formula(call.size_attribute("kv_num_heads"));
  const std::int64_t own_size = call.int_attribute("v_head_size", 0);
  const Formula size =
      own_size > 0 ? own_size : call.divide_exactly(call.dim(0, 1), heads + packed_heads);
  call.set(0, {call.dim(0, 0), heads * size});
  for (int output = 1; output < call.output_count() && call.has(output + 2); ++output) {
    call.set_type(output, call.dtype(output + 2));
    call.set(output, call.dims(output + 2));
  }
}

void relative_position_bias_formula(FormulaCall& call) {
  call.set(0, {1, call.dim(0, 1), length_input(call, 1), length_input(call, 2)});
}

// With packed tokens, the batch is in the offsets.
void gated_position_bias_formula(FormulaCall& call) {
  call.set(0, {call.dim(call.has(6) ? 6 : 0, 0), call.size_attribute("num_heads"), call.dim(2, 2),
               call.dim(2, 3)});
}

void check_cache(Call& call) {
  // A cache of four bits has two numbers in each element.
  if (call.has(3) && call.in(3).is_shaped() && call.out(0).is_shaped() &&
      call.int_attribute("kv_cache_bit_width", 0) != 4) {
    const std::int64_t head_size = call.out(0).dim(2) / call.size_attribute("num_heads");
    if (call.in(3).dim(3) != head_size)
      throw WrongSize(absl::StrCat("the cache's head size must be the query's ", head_size),
                      {3, 3, head_size});
  }
  const std::optional<Number> total = call.has(3) ? call.scalar(6) : std::nullopt;
  const bool rotates =
      call.int_attribute("do_rotary", 0) != 0 && call.has(7) && call.in(7).is_shaped();
  if (total && rotates && *total > call.in(7).dim(0))
    throw InvalidModel("the total length is beyond the rotary table");
  // The kernel takes that for a cache of full length, if the new tokens are counted.
  if (total && *total < add_dims(call.in(3).dim(2), call.in(0).dim(1)))
    throw UnusualSizes("the total length leaves tokens out", *total < call.in(0).dim(1));
}

constexpr SharingTraits attends(InputMask caches) {
  return {.cache_inputs = caches, .first_cache_output = 1, .has_token_axis = true};
}

}  // namespace

constinit const Rows kAttentionRows = {
    {.names = "Attention",
     .shape = correct_by_formula,
     .formula = attention_formula,
     .flow = attention_flow,
     .work = attention_work},
    {.domain = kContrib,
     .names = "Attention",
     .formula = projected_attention_formula,
     .sharing = attends(0b10000),
     .flow = projected_attention_flow,
     .work = projected_attention_work},
    {.names = "Attention", .since_opset = 25, .formula = attention_formula},
    {.domain = kContrib,
     .names = "MultiHeadAttention",
     .formula = multi_head_attention_formula,
     .sharing = attends(0b11000000),
     .flow = multi_head_attention_flow,
     .work = attention_work},
    {.domain = kContrib,
     .names = "DecoderMaskedMultiHeadAttention",
     .formula = masked_multi_head_attention_formula,
     .sharing = attends(0b1100000)},
    {.domain = kContrib,
     .names = "DecoderMaskedSelfAttention",
     .formula = projected_attention_formula,
     .sharing = attends(0b10000)},
    {.domain = kContrib, .names = "QAttention", .formula = quantized_attention_formula},
    {.domain = kContrib, .names = "PackedAttention", .formula = packed_attention_formula},
    {.domain = kContrib,
     .names = "PackedMultiHeadAttention",
     .formula = packed_multi_head_attention_formula},
    {.domain = kContrib,
     .names = "GroupQueryAttention",
     .formula = group_query_attention_formula,
     .check = check_cache,
     .sharing = attends(0b11000)},
    {.domain = kContrib,
     .names = "SparseAttention",
     .formula = sparse_attention_formula,
     .sharing = attends(0b11000)},
    {.domain = kContrib,
     .names = "PagedAttention",
     .formula = paged_attention_formula,
     .sharing = {.cache_inputs = 0b11000, .first_cache_output = 1}},
    {.domain = kContrib, .names = "SparsePagedAttention", .formula = paged_attention_formula},
    {.domain = kContrib,
     .names = "LongformerAttention QOrderedLongformerAttention RotaryEmbedding MRotaryEmbedding",
     .formula = like_input},
    {.domain = kContrib,
     .names = "RelativePositionBias",
     .formula = relative_position_bias_formula},
    {.domain = kContrib,
     .names = "GatedRelativePositionBias",
     .formula = gated_position_bias_formula},
    {.names = "RotaryEmbedding", .formula = like_input},
    {.domain = kContrib, .names = "GemmaRotaryEmbedding", .formula = all_like_second_input},
    {.names = "TensorScatter",
     .formula = like_input,
     .sharing = {.cache_inputs = 0b1, .has_token_axis = true}},
};

}  // namespace memplan::operators
