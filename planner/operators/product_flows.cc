#include "planner/operators/product_flows.h"

#include <array>
#include <string_view>

namespace memplan::flows {
namespace {

// Where a product's second factor is, and the scales, zero points and biases of its columns.
struct Factors {
  std::size_t second = 1;
  InputMask column_operands = 0;
};

Flow multiply(const FlowCall& call, Factors factors) {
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
  for (std::size_t input = 1; input < call.node().inputs.size(); ++input) {
    if (input == factors.second || !call.has(input)) continue;
    flow.empty_only_in_rows().broadcast(input);
    if (!has_input(factors.column_operands, input)) flow.only_if(product(call.dims(input)) == 1);
  }
  return flow.done();
}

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

bool has_none_from(const FlowCall& call, std::size_t first) {
  for (std::size_t input = first; input < call.node().inputs.size(); ++input) {
    if (call.has(input)) return false;
  }
  return call.has_one_output();
}

enum ScoreAxis : std::uint8_t { kBatch, kHeads, kQueries };

struct AttentionLayout {
  std::size_t bias = 0;  // The input that is broadcast to the scores.
  const char* query_heads = nullptr;
  const char* key_heads = nullptr;
};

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
  if (axis != kHeads || call.node().attribute(layout.query_heads) == nullptr) return flow;
  const Formula group = floor_divide(heads, key_heads);
  return flow.replacing(0, [layout, group](Piece& piece, Formula count) {
    piece.settings = {{Setting::Kind::kInt, layout.key_heads, 0, {count}},
                      {Setting::Kind::kInt, layout.query_heads, 0, {count * group}}};
  });
}

std::int64_t from_back(const Dims& dims, std::size_t distance) {
  return distance < dims.size() ? dims[dims.size() - 1 - distance] : 1;
}

}  // namespace

Flow matmul(const FlowCall& call) { return multiply(call, {}); }
Flow integer_matmul(const FlowCall& call) { return multiply(call, {1, 0b1000}); }
Flow scaled_integer_matmul(const FlowCall& call) { return multiply(call, {1, 0b1101000}); }
Flow qlinear_matmul(const FlowCall& call) { return multiply(call, {3, 0b110000}); }
Flow gemm(const FlowCall& call) { return multiply(call, {1, 0b100}); }
Flow qgemm(const FlowCall& call) { return multiply(call, {3, 0b1110000}); }

Flow attention(const FlowCall& call) {
  return attend(call, {3, "q_num_heads", "kv_num_heads"}).only_if(has_none_from(call, 4)).done();
}

// Input 3 is the three projections' biases in one, and input 4 a mask of the keys.
Flow multi_head_attention(const FlowCall& call) {
  if (!call.has(1) || !call.has(2) || call.rank(0) != 3) return std::nullopt;
  BlockFlow flow = attend(call, {5, "num_heads", "num_heads"});
  flow.only_if(has_none_from(call, 6) && (call.axis() != 2 || !call.has(3)));
  if (call.has(4) && call.axis() == 0) flow.only_if(call.rank(4) > 1).cut(4, 0);
  if (call.has(4) && call.axis() == 1 && call.rank(4) == 3) flow.cut(4, 1);
  return flow.done();
}

// A mask with one axis may have more than a length for each of the batch.
Flow projected_attention(const FlowCall& call) {
  BlockFlow flow(call);
  flow.only_if(call.axis() == 0 && !call.has(4) && has_none_from(call, 6)).cut(0, 0);
  const Formula batch = call.dims(0)[0];
  return flow.cut_unless_broadcast(3, 0, batch).cut_unless_broadcast(5, 0, batch).done();
}

std::int64_t product_work(const Node& node, DimsOf dims_of) {
  const Ints* transposed = node.attribute("transA");
  return from_back(dims_of(node.inputs[0]),
                   transposed != nullptr && *transposed == Ints{1} ? 1 : 0);
}

std::int64_t attention_work(const Node& node, DimsOf dims_of) {
  return 2 * from_back(dims_of(node.inputs[node.input(1) != kNoTensor ? 1 : 0]), 1);
}

std::int64_t projected_attention_work(const Node& node, DimsOf dims_of) {
  const Dims input = dims_of(node.inputs[0]);
  return 3 * from_back(input, 0) + 2 * from_back(input, 1);
}

}  // namespace memplan::flows
