// Recurrent cells, linear attention and causal convolutions, which carry a state of fixed size.

#include "planner/operators/row.h"

namespace memplan::operators {
namespace {

void recurrent_formula(FormulaCall& call) {
  const std::int64_t directions = call.string_attribute("direction", "") == "bidirectional" ? 2 : 1;
  const Formula hidden = call.attribute("hidden_size") != nullptr
                             ? call.size_attribute("hidden_size")
                             : call.dim(2, -1);
  const bool is_batch_first = call.int_attribute("layout", 0) != 0;
  const Formula batch = call.dim(0, is_batch_first ? 0 : 1);
  const Formula length = call.dim(0, is_batch_first ? 1 : 0);
  call.set(0, is_batch_first ? Formulas{batch, length, directions, hidden}
                             : Formulas{length, directions, batch, hidden});
  for (const int output : {1, 2})
    call.set(output, is_batch_first ? Formulas{batch, directions, hidden}
                                    : Formulas{directions, batch, hidden});
}

Formulas with_window(const FormulaCall& call, Formulas state) {
  const std::int64_t window = call.int_attribute("state_window", 0);
  if (window > 0) state.insert(state.begin(), window);
  return state;
}

void linear_attention_formula(FormulaCall& call) {
  const Formula query_heads = call.size_attribute("q_num_heads");
  const std::int64_t own_value_heads = call.int_attribute("v_num_heads", 0);
  const Formula heads = own_value_heads > 0 ? own_value_heads : call.size_attribute("kv_num_heads");
  const Formula key_size = call.divide_exactly(call.dim(0, 2), query_heads);
  const Formula value_size = call.divide_exactly(call.dim(2, 2), heads);
  for (const int output : {1, 2}) call.set_type(output, call.dtype(call.has(3) ? 3 : 0));
  call.set(0, {call.dim(0, 0), call.dim(0, 1), max(query_heads, heads) * value_size});
  call.set(1, with_window(call, {call.dim(0, 0), heads, key_size, value_size}));
  call.set(2, {call.dim(0, 0), call.dim(0, 1), heads, key_size, value_size});
}

Formula history_length(const FormulaCall& call) {
  return (call.dim(1, -1) - 1) * call.int_attribute("dilation", 1);
}

void causal_conv_formula(FormulaCall& call) {
  const std::int64_t chosen_channels = call.int_attribute("input_channels", 0);
  Formulas dims = chosen_channels > 0 ? with_last(call.dims(0), chosen_channels) : call.dims(0);
  call.set(0, dims);
  call.set(2, {call.dim(0, 0), call.int_attribute("state_update_capacity", 0), call.dim(1, 0)});
  const bool is_channels_last = call.int_attribute("channels_last", 0) != 0;
  const std::int64_t own_length = call.int_attribute("state_length", 0);
  dim_at(dims, is_channels_last ? 1 : -1) = own_length > 0 ? own_length : history_length(call);
  const std::int64_t state_layout = call.int_attribute("state_channels_last", -1);
  if (state_layout >= 0 && (state_layout != 0) != is_channels_last)
    std::swap(dim_at(dims, 1), dim_at(dims, 2));
  call.set(1, with_window(call, dims));
}

// The sequences lie end to end, and the third input has their limits.
void packed_causal_conv_formula(FormulaCall& call) {
  const Formula batch = call.dim(2, 0) - 1;
  call.set(0, call.dims(0));
  call.set(1, {batch, call.dim(0, 1), history_length(call)});
  call.set(2, {batch, call.int_attribute("state_update_capacity", 0), call.dim(0, 1)});
}

// Its inputs are [tokens..., heads, head size]. Packed as one, they leave the sizes to the state.
void gated_delta_net_formula(FormulaCall& call) {
  for (const int output : {1, 2}) call.set_type(output, DatumType::kFloat32);
  Formulas dims = call.dims(0);
  if (!call.has(2)) {
    const Formula values = call.dim(6, 1) * call.dim(6, 2);
    const Formula query_heads = floor_divide(call.dim(0, -1) - values, 2 * call.dim(6, 3));
    dim_at(dims, -1) = max(query_heads, call.dim(6, 1));
    dims.push_back(call.dim(6, 2));
    call.set(0, dims);
    return call.set(1, call.dims(6));
  }
  dim_at(dims, -2) = max(call.dim(0, -2), call.dim(2, -2));
  call.set(0, with_last(dims, call.dim(2, -1)));
  Formula batch = dims.size() == 4 ? dims[0] : Formula();
  if (call.has(6)) batch = call.dim(6, 0);
  if (call.has(3)) batch = call.dim(3, 0) - 1;
  call.set(1, {batch, call.dim(2, -2), call.dim(2, -1), call.dim(0, -1)});
}

// It writes into its third input.
void state_replay_formula(FormulaCall& call) {
  call.set_type(0, call.dtype(2));
  call.set(0, call.dims(2));
}

void mamba_verify_formula(FormulaCall& call) {
  const Formula width = call.dim(2, 1) * call.dim(2, 3);
  for (const int output : {2, 4}) call.set_type(output, DatumType::kFloat32);
  for (const int output : {0, 4}) call.set(output, {call.dim(0, 0), width});
  for (const int output : {1, 2}) call.set(output, call.dims(output));
  call.set(3, {call.dim(0, 0), call.dim(1, 1)});
}

}  // namespace

constinit const Rows kRecurrentRows = {
    {.names = "RNN GRU LSTM", .formula = recurrent_formula},
    {.domain = kContrib, .names = "AttnLSTM", .formula = recurrent_formula},
    {.domain = kContrib,
     .names = "DynamicQuantizeLSTM",
     .formula = recurrent_formula,
     .traits = {.quantization = Quantization::kRounds}},
    {.names = "LinearAttention", .formula = linear_attention_formula},
    {.domain = kContrib, .names = "LinearAttention", .formula = linear_attention_formula},
    {.names = "LinearAttention", .since_opset = 29, .formula = linear_attention_formula},
    {.domain = kContrib, .names = "LinearAttentionGate", .formula = all_like_input},
    {.names = "CausalConvWithState", .formula = causal_conv_formula},
    {.domain = kContrib, .names = "CausalConvWithState", .formula = causal_conv_formula},
    {.names = "CausalConvWithState", .since_opset = 29, .formula = causal_conv_formula},
    {.domain = kContrib,
     .names = "VarlenCausalConvWithState",
     .formula = packed_causal_conv_formula},
    {.domain = kContrib, .names = "GatedDeltaNet", .formula = gated_delta_net_formula},
    {.domain = kContrib,
     .names = "ConvStateReplay GatedDeltaNetStateReplay",
     .formula = state_replay_formula},
    {.domain = kContrib, .names = "Mamba2Verify", .formula = mamba_verify_formula},
};

}  // namespace memplan::operators
