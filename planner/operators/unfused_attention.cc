// A fused attention kernel takes scratch for all its scores at once, which grows with the square of
// the length. Written out, the scores are an ordinary tensor, and the splitter can cut it by heads
// or by queries. A causal mask is computed from positions, so each piece makes only its own rows.
//
// The masks follow ONNX Runtime's CPU kernels. These give a padded key `mask_filter_value`, and a
// later key the lowest float. They add the bias to that, and the sum to the scores. The order shows
// where a query has only masked keys, since such large numbers swallow the scores.

#include "planner/operators/unfused_attention.h"

#include <cmath>

#include <absl/strings/str_format.h>
#include <absl/strings/substitute.h>

#include "planner/operators/flow_call.h"

namespace memplan::operators {
namespace {

constexpr int kOpsetOfRange = 11;

class AttentionText {
 public:
  AttentionText(const Model& model, const Shapes& shapes, NodeId id)
      : call_(model, shapes, id, Cut()), node_(model.graph.nodes[id]) {}

  std::optional<std::string> write() {
    const bool is_known = node_.op == "Attention"                          ? write_standard()
                          : node_.op == "com.microsoft:MultiHeadAttention" ? write_multi_head()
                                                                           : write_projected();
    return is_known ? std::optional(text_) : std::nullopt;
  }

 private:
  template <typename... Arguments>
  void add(absl::string_view nodes, const Arguments&... arguments) {
    absl::SubstituteAndAppend(&text_, nodes, arguments...);
    text_ += "\n";
  }
  void add_float(absl::string_view name, double value) {
    add("$0 = Constant<value = float {$1}>()", name, absl::StrFormat("%.9e", value));
  }

  bool has_only(std::initializer_list<std::string_view> attributes, int inputs) const {
    for (int input = inputs; input < call_.input_count(); ++input) {
      if (call_.has(input)) return false;
    }
    return std::ranges::all_of(
        call_.proto().attribute(), [&](const onnx::AttributeProto& attribute) {
          const bool is_off = attribute.type() != onnx::AttributeProto::INTS &&
                              attribute.i() == 0 && attribute.f() == 0 && attribute.s().empty();
          return std::ranges::count(attributes, attribute.name()) > 0 ||
                 (is_off && !attribute.name().ends_with("window_size"));
        });
  }
  float float_attribute(const char* name, float by_default) const {
    return call_.attribute(name) != nullptr ? call_.attribute(name)->f() : by_default;
  }
  // 0 if it changes with the dims.
  std::int64_t last_dim(int input) const {
    const Formula dim = call_.dims(input).back();
    return dim.is_constant() ? dim.constant() : 0;
  }

  void slice_last_axis(absl::string_view result, absl::string_view whole, std::int64_t begin,
                       std::int64_t size) {
    add("$0_from = Constant<value = int64[1] {$2}>()  $0_to = Constant<value = int64[1] {$3}>()  "
        "$0_axis = Constant<value = int64[1] {-1}>()  $0 = Slice($1, $0_from, $0_to, $0_axis)",
        result, whole, begin, begin + size);
  }

  // From [batch, tokens, heads * size] to [batch, heads, tokens, size].
  bool split_heads(absl::string_view result, absl::string_view flat, std::int64_t width,
                   std::int64_t heads) {
    if (width <= 0 || heads <= 0 || width % heads != 0) return false;
    add("$0_dims = Constant<value = int64[4] {0, 0, $2, $3}>()  $0_apart = Reshape($1, $0_dims)  "
        "$0 = Transpose<perm = [0, 2, 1, 3]>($0_apart)",
        result, flat, heads, width / heads);
    return true;
  }

  void join_heads(std::int64_t width) {
    add("by_token = Transpose<perm = [0, 2, 1, 3]>(attended)  flat_dims = Constant<value = "
        "int64[3] {0, 0, $0}>()  out = Reshape(by_token, flat_dims)",
        width);
  }

  // From q and k.
  void start_scores(std::int64_t head_size) {
    const float given = float_attribute("scale", 0);
    add_float("scale", given != 0 ? given : 1 / std::sqrt(static_cast<float>(head_size)));
    add("scaled = Mul(q, scale)  k_across = Transpose<perm = [0, 1, 3, 2]>(k)  scores = "
        "MatMul(scaled, k_across)");
  }

  void add_positions() {
    if (std::exchange(has_positions_, true)) return;
    add("zero = Constant<value = int64 {0}>()  one = Constant<value = int64 {1}>()  two = "
        "Constant<value = int64 {2}>()");
    add_float("kept", 0);
    add("k_shape = Shape(k)  keys = Gather(k_shape, two)  positions = Range(zero, keys, one)");
  }

  // A mask of 0 and 1 for each key, or the number of keys of each row.
  bool mask_padding(int input) {
    if (!call_.has(input)) return true;
    const Formulas dims = call_.dims(input);
    if (dims.empty() || dims.size() > 2 || dims[0] != call_.dims(0)[0] ||
        (dims.size() == 2 && dims[1] != keys_))
      return false;
    add("mask_dims = Constant<value = int64[4] {0, 1, 1, -1}>()  mask_wide = Cast<to = 7>(in$0)  "
        "mask = Reshape(mask_wide, mask_dims)",
        input);
    add_positions();
    // The kernels refuse a negative length, and so does this Gather.
    if (dims.size() == 1)
      add("is_negative = Less(mask, zero)  place = Cast<to = 7>(is_negative)  zeros = "
          "Constant<value = int64[1] {0}>()  nothing = Gather(zeros, place)  length = Add(mask, "
          "nothing)");
    add(dims.size() == 1 ? "is_kept = Less(positions, length)" : "is_kept = Less(zero, mask)");
    add_float("dropped", float_attribute("mask_filter_value", -10000));
    add("padding = Where(is_kept, kept, dropped)");
    mask_ = "padding";
    return true;
  }

  // Kernels differ in where the diagonal lies if there are more keys than queries.
  bool attend(bool is_causal, Formula queries, bool has_bias = false) {
    if (is_causal) {
      if (queries != keys_) return false;
      add_positions();
      add_float("lowest", std::numeric_limits<float>::lowest());
      add("column = Constant<value = int64[2] {-1, 1}>()  query_positions = Reshape(positions, "
          "column)  is_later = Less(query_positions, positions)  causal = Where(is_later, lowest, "
          "$0)",
          mask_.empty() ? "kept" : mask_);
      mask_ = "causal";
    }
    if (has_bias) {
      add(mask_.empty() ? "biased = Identity(in5)" : "biased = Add(in5, " + mask_ + ")");
      mask_ = "biased";
    }
    if (!mask_.empty()) add("masked = Add(scores, $0)", mask_);
    add("weights = Softmax<axis = -1>($0)  attended = MatMul(weights, v)",
        mask_.empty() ? "scores" : "masked");
    return true;
  }

  // A mask is left alone, since releases differ on a row in which all is masked.
  bool write_standard() {
    if (!has_only({"is_causal", "scale", "q_num_heads", "kv_num_heads"}, 3)) return false;
    const bool is_flat = call_.rank(0) == 3;
    const std::int64_t heads = call_.int_attribute("q_num_heads", 1);
    if (is_flat) {
      if (heads != call_.int_attribute("kv_num_heads", 1) ||
          !split_heads("q", "in0", last_dim(0), heads) ||
          !split_heads("k", "in1", last_dim(1), heads) ||
          !split_heads("v", "in2", last_dim(2), heads))
        return false;
    } else {
      if (call_.dims(0)[1] != call_.dims(1)[1] || last_dim(0) == 0) return false;
      add("q = Identity(in0)  k = Identity(in1)  v = Identity(in2)");
    }
    const int token_axis = is_flat ? 1 : 2;
    keys_ = call_.dims(1)[token_axis];
    start_scores(is_flat ? last_dim(0) / heads : last_dim(0));
    if (!attend(call_.int_attribute("is_causal", 0) != 0, call_.dims(0)[token_axis])) return false;
    if (is_flat) {
      join_heads(last_dim(2));
    } else {
      add("out = Identity(attended)");
    }
    return true;
  }

  // From q_flat, k_flat and v_flat. Both of ONNX Runtime's operators have their bias as input 5.
  bool finish_flat(const Ints& widths, int padding_mask) {
    const std::int64_t heads = call_.int_attribute("num_heads", 0);
    if (!split_heads("q", "q_flat", widths[0], heads) ||
        !split_heads("k", "k_flat", widths[1], heads) ||
        !split_heads("v", "v_flat", widths[2], heads))
      return false;
    start_scores(widths[0] / heads);
    if (!mask_padding(padding_mask) ||
        !attend(call_.int_attribute("unidirectional", 0) != 0, call_.dims(0)[1], call_.has(5)))
      return false;
    join_heads(widths[2]);
    return true;
  }

  bool write_multi_head() {
    if (!has_only({"num_heads", "scale", "unidirectional", "mask_filter_value"}, 6)) return false;
    Ints widths;
    std::int64_t begin = 0;
    for (int input = 0; input < 3; ++input) {
      if (!call_.has(input) || call_.rank(input) != 3) return false;
      const std::string part(1, "qkv"[input]);
      widths.push_back(last_dim(input));
      if (call_.has(3)) slice_last_axis(part + "_bias", "in3", begin, widths.back());
      add(call_.has(3) ? "$0_flat = Add(in$1, $0_bias)" : "$0_flat = Identity(in$1)", part, input);
      begin += widths.back();
    }
    keys_ = call_.dims(1)[1];
    return finish_flat(widths, 4);
  }

  bool write_projected() {
    if (!has_only({"num_heads", "scale", "unidirectional", "mask_filter_value", "qkv_hidden_sizes"},
                  6) ||
        !call_.has(2) || call_.has(4))
      return false;
    const Ints widths = call_.ints_attribute("qkv_hidden_sizes", Ints(3, last_dim(1) / 3));
    if (widths.size() != 3) return false;
    std::int64_t begin = 0;
    for (int index = 0; index < 3; ++index) {
      const std::string part(1, "qkv"[index]);
      slice_last_axis(part + "_matrix", "in1", begin, widths[index]);
      slice_last_axis(part + "_bias", "in2", begin, widths[index]);
      add("$0_product = MatMul(in0, $0_matrix)  $0_flat = Add($0_product, $0_bias)", part);
      begin += widths[index];
    }
    keys_ = call_.dims(0)[1];
    return finish_flat(widths, 3);
  }

  const FlowCall call_;
  const Node& node_;
  std::string text_;
  std::string mask_;  // The name of what is to be added to the scores, if anything is.
  Formula keys_;
  bool has_positions_ = false;
};

}  // namespace
}  // namespace memplan::operators

std::optional<std::string> memplan::unfused_attention(const Model& model, const Shapes& shapes,
                                                      NodeId id) {
  const Node& node = model.graph.nodes[id];
  const bool is_attention = node.op == "Attention" || node.op == "com.microsoft:Attention" ||
                            node.op == "com.microsoft:MultiHeadAttention";
  if (!is_attention || standard_opset(model) < operators::kOpsetOfRange) return std::nullopt;
  bool is_plain = node.outputs[0] != kNoTensor &&
                  shapes[node.outputs[0]].dtype == DatumType::kFloat32 &&
                  std::ranges::count(node.outputs, kNoTensor) + 1 == std::ssize(node.outputs);
  node.for_each_read([&](TensorId input) {
    is_plain = is_plain && can_be_cut(shapes[input]) &&
               std::ranges::all_of(shapes[input].sizes(), is_never_empty);
  });
  return is_plain ? operators::AttentionText(model, shapes, id).write() : std::nullopt;
}
