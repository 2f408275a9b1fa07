// All that the planner knows of each operator. Adding one is a row here and a test.
//
// Two things are kept elsewhere on purpose. Which operators a feature covers is frozen in
// schema/features.cc, since engines rely on it, and the verifier has knowledge of its own.

#include "planner/operators/table.h"

#include <string_view>

#include <absl/container/flat_hash_map.h>
#include <onnx/defs/schema.h>

#include "planner/operators/arithmetic_evaluators.h"
#include "planner/operators/attention_rules.h"
#include "planner/operators/contrib_rules.h"
#include "planner/operators/control_flow_rules.h"
#include "planner/operators/movement_evaluators.h"
#include "planner/operators/sharing_traits.h"
#include "planner/operators/standard_rules.h"
#include "planner/shapes/library.h"

namespace memplan {
namespace shapes {
namespace {

struct Row {
  std::string_view name;
  Rule shape = nullptr;        // The outputs' types and dims.
  Evaluator values = nullptr;  // Their contents, where shapes may be computed from them.
  SharingTraits sharing;
};

constexpr Rule kOnnx = nullptr;  // ONNX's own inference, as for an operator without a row.

constexpr SharingTraits kRelabels{.view = ViewWhen::kAlways};
constexpr SharingTraits kMayChangeNothing{.view = ViewWhen::kCountIsKept};
constexpr SharingTraits kConcat{.view = ViewWhen::kCountIsKept, .parts = Parts::kJoined};
constexpr SharingTraits kSplit{.view = ViewWhen::kCountIsKept, .parts = Parts::kSplit};
constexpr SharingTraits kSlice{
    .view = ViewWhen::kSliceIsWhole, .parts = Parts::kSliced, .deciding_operands = 0b11110};
constexpr SharingTraits kTranspose{.view = ViewWhen::kOrderIsKept};
constexpr SharingTraits kPad{.view = ViewWhen::kPadsAreZero, .deciding_operands = 0b10};
constexpr SharingTraits kDropout{.view = ViewWhen::kNotTraining, .deciding_operands = 0b100};
constexpr SharingTraits kOverEither{.overwritable = 0b11};
constexpr SharingTraits kVariadic{.overwritable = 0b11, .accumulates = true};
constexpr SharingTraits kWhere{.overwritable = 0b111};
constexpr SharingTraits kRereads{.rereads_input = true};

constexpr Row kRows[] = {
    {"Abs", kOnnx, values::absolute},
    {"Add", kOnnx, values::add, kOverEither},
    {"And", kOnnx, values::minimum, kOverEither},
    {"AveragePool", rules::pool},
    {"BitShift", kOnnx, values::bit_shift, kOverEither},
    {"BitwiseAnd", kOnnx, nullptr, kOverEither},
    {"BitwiseOr", kOnnx, nullptr, kOverEither},
    {"BitwiseXor", kOnnx, nullptr, kOverEither},
    {"Cast", rules::cast, values::unchanged, kMayChangeNothing},
    {"CastLike", kOnnx, values::unchanged, kMayChangeNothing},
    {"Ceil", kOnnx, values::ceil},
    {"Clip", kOnnx, values::clip},
    {"Compress", rules::compress},
    {"Concat", kOnnx, values::concat, kConcat},
    {"Constant", rules::constant},
    {"ConstantOfShape", rules::constant_of_shape, values::constant_of_shape},
    {"CumSum", kOnnx, values::cumulative_sum},
    {"Div", kOnnx, values::divide, kOverEither},
    {"Dropout", rules::dropout, nullptr, kDropout},
    {"Equal", kOnnx, values::equal},
    {"Expand", rules::expand, values::expand, kMayChangeNothing},
    {"Flatten", kOnnx, values::unchanged, kRelabels},
    {"Floor", kOnnx, values::floor},
    {"Gather", kOnnx, values::gather},
    {"GatherElements", kOnnx, values::gather},
    {"Gelu", kOnnx, nullptr, kRereads},
    {"GlobalAveragePool", kOnnx, nullptr, kMayChangeNothing},
    {"GlobalMaxPool", kOnnx, nullptr, kMayChangeNothing},
    {"Greater", kOnnx, values::greater},
    {"GreaterOrEqual", rules::compare, values::greater_or_equal},
    {"GroupNormalization", rules::like_input},
    {"Identity", rules::like_input, values::unchanged, kRelabels},
    {"If", rules::if_rule},
    {"LayerNormalization", contrib::layer_norm},
    {"Less", kOnnx, values::less},
    {"LessOrEqual", rules::compare, values::less_or_equal},
    {"Loop", rules::loop},
    {"LpPool", rules::pool},
    {"Max", kOnnx, values::maximum, kVariadic},
    {"MaxPool", rules::pool},
    {"MaxUnpool", rules::max_unpool},
    {"Mean", kOnnx, nullptr, kVariadic},
    {"MeanVarianceNormalization", rules::like_input},
    {"MemcpyFromHost", rules::like_input, nullptr, kMayChangeNothing},
    {"MemcpyToHost", rules::like_input, nullptr, kMayChangeNothing},
    {"Min", kOnnx, values::minimum, kVariadic},
    {"Mod", kOnnx, values::modulo, kOverEither},
    {"Mul", kOnnx, values::multiply, kOverEither},
    {"Neg", kOnnx, values::negate},
    {"NonZero", rules::non_zero, values::non_zero},
    {"Not", kOnnx, values::logical_not},
    {"Or", kOnnx, values::maximum, kOverEither},
    {"Pad", kOnnx, values::pad, kPad},
    {"Pow", kOnnx, values::power, kOverEither},
    {"Range", rules::range, values::range},
    {"Reciprocal", kOnnx, values::reciprocal},
    {"ReduceL1", rules::reduce},
    {"ReduceL2", rules::reduce},
    {"ReduceLogSum", rules::reduce},
    {"ReduceLogSumExp", rules::reduce},
    {"ReduceMax", rules::reduce, values::reduce_max, kMayChangeNothing},
    {"ReduceMean", rules::reduce, nullptr, kMayChangeNothing},
    {"ReduceMin", rules::reduce, values::reduce_min, kMayChangeNothing},
    {"ReduceProd", rules::reduce, values::reduce_product, kMayChangeNothing},
    {"ReduceSum", rules::reduce, values::reduce_sum, kMayChangeNothing},
    {"ReduceSumSquare", rules::reduce},
    {"Relu", kOnnx, values::relu},
    {"Reshape", rules::reshape, values::unchanged, kRelabels},
    {"Resize", rules::resize},
    {"Round", kOnnx, values::round},
    {"STFT", rules::stft},
    {"Scan", rules::scan},
    {"ScatterElements", kOnnx, values::scatter_into_vector},
    {"ScatterND", kOnnx, values::scatter_into_vector},
    {"Shape", rules::shape},
    {"Sign", kOnnx, values::sign},
    {"SimplifiedLayerNormalization", contrib::layer_norm},
    {"Size", rules::size},
    {"Slice", rules::slice, values::slice, kSlice},
    {"Split", rules::split, values::split, kSplit},
    {"Sqrt", kOnnx, values::square_root},
    {"Squeeze", kOnnx, values::unchanged, kRelabels},
    {"Sub", kOnnx, values::subtract, kOverEither},
    {"Sum", kOnnx, values::add, kVariadic},
    {"Tile", rules::tile, values::tile, kMayChangeNothing},
    {"TopK", rules::top_k},
    {"Transpose", kOnnx, values::transpose, kTranspose},
    {"Unique", rules::unique},
    {"Unsqueeze", kOnnx, values::unchanged, kRelabels},
    {"Upsample", rules::resize},
    {"Where", kOnnx, values::where, kWhere},
    {"Xor", kOnnx, values::not_equal, kOverEither},
    {"com.microsoft:Attention", contrib::attention},
    {"com.microsoft:BiasAdd", rules::like_input},
    {"com.microsoft:BiasDropout", contrib::bias_dropout},
    {"com.microsoft:BiasGelu", rules::like_input},
    {"com.microsoft:BiasSoftmax", rules::like_input},
    {"com.microsoft:BiasSplitGelu", contrib::bias_split_gelu},
    {"com.microsoft:DecoderMaskedMultiHeadAttention", contrib::masked_multi_head_attention},
    {"com.microsoft:DecoderMaskedSelfAttention", contrib::attention},
    {"com.microsoft:DequantizeLinear", contrib::dequantize},
    {"com.microsoft:DynamicQuantizeLSTM", contrib::quantized_lstm},
    {"com.microsoft:DynamicQuantizeMatMul", contrib::matmul},
    {"com.microsoft:EmbedLayerNormalization", contrib::embed_layer_norm},
    {"com.microsoft:ExpandDims", kOnnx, nullptr, kMayChangeNothing},
    {"com.microsoft:FastGelu", rules::like_input, nullptr, kRereads},
    {"com.microsoft:FusedConv", contrib::conv},
    {"com.microsoft:FusedGemm", contrib::gemm},
    {"com.microsoft:FusedMatMul", contrib::matmul},
    {"com.microsoft:FusedMatMulActivation", contrib::matmul},
    {"com.microsoft:GatherBlockQuantized", contrib::gather_block_quantized},
    {"com.microsoft:Gelu", rules::like_input, nullptr, kRereads},
    {"com.microsoft:GemmFastGelu", contrib::matmul},
    {"com.microsoft:GroupNorm", rules::like_input},
    {"com.microsoft:GroupQueryAttention", contrib::group_query_attention},
    {"com.microsoft:Inverse", rules::like_input},
    {"com.microsoft:LongformerAttention", rules::like_input},
    {"com.microsoft:MatMulBnb4", contrib::matmul_low_bit},
    {"com.microsoft:MatMulInteger16", contrib::matmul_integer16},
    {"com.microsoft:MatMulIntegerToFloat", contrib::matmul_integer_to_float},
    {"com.microsoft:MatMulNBits", contrib::matmul_low_bit},
    {"com.microsoft:MoE", rules::like_input},
    {"com.microsoft:MultiHeadAttention", contrib::multi_head_attention},
    {"com.microsoft:NhwcConv", contrib::conv},
    {"com.microsoft:NhwcFusedConv", contrib::conv},
    {"com.microsoft:NhwcMaxPool", contrib::pool},
    {"com.microsoft:PackedAttention", contrib::packed_attention},
    {"com.microsoft:PackedMultiHeadAttention", contrib::packed_multi_head_attention},
    {"com.microsoft:QAttention", contrib::quantized_attention},
    {"com.microsoft:QEmbedLayerNormalization", contrib::embed_layer_norm},
    {"com.microsoft:QGemm", contrib::qgemm},
    {"com.microsoft:QLinearAdd", contrib::qlinear_binary},
    {"com.microsoft:QLinearAveragePool", contrib::pool},
    {"com.microsoft:QLinearConcat", contrib::qlinear_concat},
    {"com.microsoft:QLinearConv", contrib::qlinear_conv},
    {"com.microsoft:QLinearGlobalAveragePool", contrib::pool},
    {"com.microsoft:QLinearLeakyRelu", rules::like_input},
    {"com.microsoft:QLinearMul", contrib::qlinear_binary},
    {"com.microsoft:QLinearReduceMean", contrib::qlinear_reduce_mean},
    {"com.microsoft:QLinearSigmoid", rules::like_input},
    {"com.microsoft:QLinearSoftmax", rules::like_input},
    {"com.microsoft:QLinearWhere", contrib::qlinear_where},
    {"com.microsoft:QMoE", rules::like_input},
    {"com.microsoft:QuantizeLinear", contrib::quantize},
    {"com.microsoft:QuickGelu", rules::like_input, nullptr, kRereads},
    {"com.microsoft:RelativePositionBias", contrib::relative_position_bias},
    {"com.microsoft:RotaryEmbedding", rules::like_input},
    {"com.microsoft:SkipGroupNorm", contrib::skip_group_norm},
    {"com.microsoft:SkipLayerNormalization", contrib::skip_layer_norm, nullptr, kOverEither},
    {"com.microsoft:SkipSimplifiedLayerNormalization", contrib::skip_layer_norm, nullptr,
     kOverEither},
    {"com.microsoft:SparseAttention", contrib::sparse_attention},
    {"com.microsoft:TransposeMatMul", contrib::matmul},
    {"com.microsoft:Trilu", rules::like_input},
};

const Row* row_of(std::string_view name) {
  static const auto* const rows = [] {
    auto* by_name = new absl::flat_hash_map<std::string_view, const Row*>();
    for (const Row& row : kRows) by_name->emplace(row.name, &row);
    return by_name;
  }();
  const auto found = rows->find(name);
  return found == rows->end() ? nullptr : found->second;
}

}  // namespace

Operator look_up_operator(const std::string& domain, const std::string& op, int opset) {
  Operator found{qualified_op(domain, op), opset,
                 onnx::OpSchemaRegistry::Schema(op, opset, domain)};
  if (found.schema != nullptr && found.schema->has_type_and_shape_inference_function())
    found.rule = infer_with_library;
  const Row* row = row_of(found.name);
  if (row == nullptr) return found;
  if (row->shape != kOnnx) found.rule = row->shape;
  if (found.schema != nullptr) found.evaluator = row->values;
  return found;
}

}  // namespace shapes

const SharingTraits& sharing_of(const Node& node) {
  static constexpr SharingTraits kComputes;
  if (const shapes::Row* row = shapes::row_of(node.op)) return row->sharing;
  // Only the engine knows a custom operator, so its word that one is a view is taken.
  return node.is_custom ? shapes::kMayChangeNothing : kComputes;
}

}  // namespace memplan
