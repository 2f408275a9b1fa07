#include "planner/operators/attention_rules.h"

#include <algorithm>

namespace memplan::shapes::contrib {
namespace {

std::int64_t size_input(const Call& call, int input) {
  const std::optional<Number> value = call.scalar(input);
  if (value && *value < 0) throw InvalidModel("a sequence length is negative");
  return value ? to_int(*value) : kUnknownDim;
}

std::int64_t value_width(const Call& call) {
  const Ints sizes = call.ints_attribute("qkv_hidden_sizes");
  return sizes.size() == 3 ? sizes[2] : divide_dim(call.in(1).dim(-1), 3);
}

// Projects its own query, key and value, and keeps both caches in one tensor.
template <int kPast, int kTypedLikeInput>
void self_attention(Call& call) {
  const Fact& input = call.in(0);
  const DatumType dtype = call.in(kTypedLikeInput).dtype;
  const std::int64_t heads = call.size_attribute("num_heads");
  const std::int64_t past = call.has(kPast) ? call.in(kPast).dim(3) : 0;
  const bool shares_buffer = call.int_attribute("past_present_share_buffer", 0) != 0;
  call.set(0, dtype, Dims{input.dim(0), input.dim(1), value_width(call)});
  call.set(1, dtype,
           Dims{2, input.dim(0), heads, shares_buffer ? past : add_dims(past, input.dim(1)),
                divide_dim(value_width(call), heads)});
}

template <int kPastKey>
void multi_head(Call& call) {
  const Fact& query = call.in(0);
  const std::int64_t heads = call.size_attribute("num_heads");
  if (!query.dims || (call.has(1) && !call.in(1).dims) || (call.has(2) && !call.in(2).dims))
    return call.set(0, query.dtype, std::nullopt);
  // Query, key and value may be packed as [batch, length, heads, 3 or 2, head size], and key and
  // value may come in a cache's layout.
  const bool is_flat_packed = query.rank() == 3 && !call.has(1);
  const std::int64_t key_size =
      query.rank() == 5 ? query.dim(4)
                        : divide_dim(query.dim(2), multiply_dims(heads, is_flat_packed ? 3 : 1));
  const std::int64_t value_size = !call.has(2)             ? key_size
                                  : call.in(2).rank() == 4 ? call.in(2).dim(3)
                                                           : divide_dim(call.in(2).dim(2), heads);
  std::int64_t length =
      !call.has(1) ? query.dim(1) : call.in(1).dim(call.in(1).rank() == 4 ? 2 : 1);
  const bool shares_buffer = call.has(kPastKey + 2);
  if (call.has(kPastKey)) length = add_dims(call.in(kPastKey).dim(2), shares_buffer ? 0 : length);
  call.set(0, query.dtype, Dims{query.dim(0), query.dim(1), multiply_dims(heads, value_size)});
  call.set(1, query.dtype, Dims{query.dim(0), heads, length, key_size});
  call.set(2, query.dtype, Dims{query.dim(0), heads, length, value_size});
  call.set(3, query.dtype,
           Dims{query.dim(0), heads, query.dim(1), shares_buffer ? kUnknownDim : length});
}

// The query's head size, where key and value may be packed beside it.
std::int64_t grouped_head_size(const Call& call) {
  const std::int64_t packed_heads =
      call.has(1) ? 0 : multiply_dims(2, call.size_attribute("kv_num_heads"));
  return divide_dim(call.in(0).dim(2), add_dims(call.size_attribute("num_heads"), packed_heads));
}

void grouped_output(Call& call) {
  const Fact& query = call.in(0);
  call.set(0, query.dtype,
           Dims{query.dim(0), query.dim(1),
                multiply_dims(call.size_attribute("num_heads"), grouped_head_size(call))});
}

}  // namespace

void packed_attention(Call& call) {
  call.set(0, call.in(0).dtype, Dims{call.in(0).dim(0), value_width(call)});
}

void packed_multi_head_attention(Call& call) {
  const Fact& query = call.in(0);
  call.set(0, query.dtype,
           Dims{query.dim(0),
                call.has(2) ? call.in(2).dim(1) : multiply_dims(query.dim(1), query.dim(3))});
}

void group_query_attention(Call& call) {
  const Fact& query = call.in(0);
  grouped_output(call);
  const std::int64_t total = size_input(call, 6);
  const std::int64_t past = call.has(3) ? call.in(3).dim(2) : 0;
  const std::int64_t length =
      total == kUnknownDim || past == kUnknownDim ? kUnknownDim : std::max(total, past);
  for (const int output : {1, 2}) {
    const Fact& like = call.has(output + 2) ? call.in(output + 2) : query;
    call.set(output, like.dtype,
             Dims{query.dim(0), call.size_attribute("kv_num_heads"), length,
                  &like == &query ? grouped_head_size(call) : like.dim(3)});
  }
  call.set(3, query.dtype,
           Dims{query.dim(0), call.size_attribute("num_heads"), query.dim(1), total});
}

void sparse_attention(Call& call) {
  grouped_output(call);
  call.set_like(1, 3);
  call.set_like(2, 4);
}

void relative_position_bias(Call& call) {
  call.set(0, call.in(0).dtype,
           Dims{1, call.in(0).dim(1), size_input(call, 1), size_input(call, 2)});
}

void attention(Call& call) { self_attention<4, 0>(call); }
void quantized_attention(Call& call) { self_attention<8, 2>(call); }
void multi_head_attention(Call& call) { multi_head<6>(call); }
void masked_multi_head_attention(Call& call) { multi_head<5>(call); }

}  // namespace memplan::shapes::contrib
