// All that the planner knows of each operator. Adding one is a row here and a test.
//
// Two things are kept elsewhere on purpose. Which operators a feature covers is frozen in
// schema/features.cc, since engines rely on it, and the verifier has knowledge of its own.

#include "planner/operators/table.h"

#include <algorithm>
#include <string_view>

#include <absl/container/flat_hash_map.h>
#include <onnx/defs/schema.h>

#include "planner/operators/arithmetic_evaluators.h"
#include "planner/operators/attention_rules.h"
#include "planner/operators/contrib_rules.h"
#include "planner/operators/control_flow_rules.h"
#include "planner/operators/fusion_rules.h"
#include "planner/operators/math_formulas.h"
#include "planner/operators/ml_rules.h"
#include "planner/operators/movement_evaluators.h"
#include "planner/operators/movement_formulas.h"
#include "planner/operators/nchwc_rules.h"
#include "planner/operators/newer_rules.h"
#include "planner/operators/sequence_rules.h"
#include "planner/operators/sharing_traits.h"
#include "planner/operators/standard_rules.h"
#include "planner/operators/state_rules.h"
#include "planner/operators/token_rules.h"
#include "planner/operators/value_formulas.h"
#include "planner/operators/window_formulas.h"
#include "planner/shapes/library.h"

namespace memplan {
namespace shapes {
namespace {

// For operators that shapes may be computed from: their contents at one point, and at every size.
struct Contents {
  Evaluator values = nullptr;
  FormulaEvaluator formulas = nullptr;
};

struct Row {
  std::string_view name;
  Rule shape = nullptr;           // The outputs' types and dims at one point.
  FormulaRule formula = nullptr;  // Their dims at every size. Without one, a range is sampled.
  Contents contents;
  SharingTraits sharing;
};

constexpr Rule kOnnx = nullptr;  // ONNX's own inference, as for an operator without a row.
constexpr Rule kByFormula = infer_by_formula;
constexpr Rule kCorrected = correct_by_formula;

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
constexpr SharingTraits kOverAddend{.overwritable = 0b1000};
constexpr SharingTraits kRereads{.rereads_input = true};
constexpr SharingTraits kScatters{.cache_inputs = 0b1};
constexpr SharingTraits kScattersTokens{.cache_inputs = 0b1, .has_token_axis = true};

constexpr SharingTraits attends(InputMask caches) {
  return {.cache_inputs = caches, .first_cache_output = 1, .has_token_axis = true};
}

constexpr Row kRows[] = {
    {"Abs", kOnnx, formulas::like_input, {values::absolute, value_formulas::absolute}},
    {"Acos", kOnnx, formulas::like_input},
    {"Acosh", kOnnx, formulas::like_input},
    {"Add", kOnnx, formulas::broadcast, {values::add, value_formulas::add}, kOverEither},
    {"Affine", kByFormula, formulas::like_input},
    {"AffineGrid", kOnnx, formulas::affine_grid},
    {"And", kOnnx, formulas::broadcast, {values::minimum, value_formulas::minimum}, kOverEither},
    {"ArgMax", kOnnx, formulas::arg_reduce},
    {"ArgMin", kOnnx, formulas::arg_reduce},
    {"Asin", kOnnx, formulas::like_input},
    {"Asinh", kOnnx, formulas::like_input},
    {"Atan", kOnnx, formulas::like_input},
    {"Atanh", kOnnx, formulas::like_input},
    {"Attention", kCorrected, formulas::attention},
    {"AveragePool", rules::pool, formulas::pool},
    {"BatchNormalization", kOnnx, formulas::batch_norm},
    {"Bernoulli", kOnnx, formulas::like_input},
    {"BitCast", kOnnx, formulas::like_input},
    {"BitShift", kOnnx, formulas::broadcast, {values::bit_shift}, kOverEither},
    {"BitwiseAnd", kOnnx, formulas::broadcast, {}, kOverEither},
    {"BitwiseNot", kOnnx, formulas::like_input},
    {"BitwiseOr", kOnnx, formulas::broadcast, {}, kOverEither},
    {"BitwiseXor", kOnnx, formulas::broadcast, {}, kOverEither},
    {"BlackmanWindow", kOnnx, formulas::signal_window},
    {"Cast",
     rules::cast,
     formulas::like_input,
     {values::unchanged, value_formulas::cast},
     kMayChangeNothing},
    {"CastLike",
     kOnnx,
     formulas::like_input,
     {values::unchanged, value_formulas::cast},
     kMayChangeNothing},
    {"CausalConvWithState", kOnnx, state::causal_conv},
    {"Ceil", kOnnx, formulas::like_input, {values::ceil, value_formulas::ceil}},
    {"Celu", kOnnx, formulas::like_input},
    {"CenterCropPad", kOnnx, formulas::center_crop_pad},
    {"Clip", kOnnx, formulas::like_input, {values::clip, value_formulas::clip}},
    {"Col2Im", kOnnx, formulas::col2im},
    {"Compress", rules::compress, formulas::compress},
    {"Concat", kOnnx, formulas::concat, {values::concat, value_formulas::joined}, kConcat},
    {"ConcatFromSequence", kCorrected, sequences::concat},
    {"Constant", rules::constant},
    {"ConstantOfShape",
     rules::constant_of_shape,
     formulas::of_given_shape,
     {values::constant_of_shape}},
    {"Conv", kOnnx, formulas::conv},
    {"ConvInteger", kOnnx, formulas::conv},
    {"ConvTranspose", rules::conv_transpose, formulas::conv_transpose},
    {"Cos", kOnnx, formulas::like_input},
    {"Cosh", kOnnx, formulas::like_input},
    {"Crop", kByFormula, formulas::crop},
    {"CumProd", kOnnx, formulas::like_input},
    {"CumSum", kOnnx, formulas::like_input, {values::cumulative_sum}},
    {"DFT", kOnnx, formulas::dft},
    {"DeformConv", kOnnx, formulas::conv},
    {"DepthToSpace", kOnnx, formulas::depth_to_space},
    {"DequantizeLinear", kOnnx, formulas::like_input},
    {"Det", kOnnx, formulas::determinant},
    {"Div", kOnnx, formulas::broadcast, {values::divide, value_formulas::divide}, kOverEither},
    {"Dropout", rules::dropout, formulas::all_like_input, {}, kDropout},
    {"DynamicQuantizeLinear", kOnnx, formulas::dynamic_quantize},
    {"DynamicSlice", kByFormula, formulas::slice},
    {"Einsum", kCorrected, formulas::einsum},
    {"Elu", kOnnx, formulas::like_input},
    {"Equal", kOnnx, formulas::broadcast, {values::equal, value_formulas::equal}},
    {"Erf", kOnnx, formulas::like_input},
    {"Exp", kOnnx, formulas::like_input},
    {"Expand",
     rules::expand,
     formulas::expand,
     {values::expand, value_formulas::moved},
     kMayChangeNothing},
    {"EyeLike", kOnnx, formulas::like_input},
    {"Flatten",
     kOnnx,
     formulas::flatten,
     {values::unchanged, value_formulas::unchanged},
     kRelabels},
    {"Floor", kOnnx, formulas::like_input, {values::floor, value_formulas::floor}},
    {"GRU", kOnnx, formulas::recurrent},
    {"Gather", kOnnx, formulas::gather, {values::gather, value_formulas::moved}},
    {"GatherElements", kOnnx, formulas::like_second_input, {values::gather, value_formulas::moved}},
    {"GatherND", kCorrected, formulas::gather_nd},
    {"Gelu", kOnnx, formulas::like_input, {}, kRereads},
    {"Gemm", kOnnx, formulas::gemm},
    {"GlobalAveragePool", kOnnx, formulas::global_pool, {}, kMayChangeNothing},
    {"GlobalLpPool", kOnnx, formulas::global_pool},
    {"GlobalMaxPool", kOnnx, formulas::global_pool, {}, kMayChangeNothing},
    {"Greater", kOnnx, formulas::broadcast, {values::greater, value_formulas::greater}},
    {"GreaterOrEqual",
     rules::compare,
     formulas::broadcast,
     {values::greater_or_equal, value_formulas::greater_or_equal}},
    {"GridSample", kOnnx, formulas::grid_sample},
    {"GroupNormalization", kByFormula, formulas::like_input},
    {"HammingWindow", kOnnx, formulas::signal_window},
    {"HannWindow", kOnnx, formulas::signal_window},
    {"HardSigmoid", kOnnx, formulas::like_input},
    {"HardSwish", kOnnx, formulas::like_input},
    {"Hardmax", kOnnx, formulas::like_input},
    {"Identity",
     rules::like_input,
     formulas::like_input,
     {values::unchanged, value_formulas::unchanged},
     kRelabels},
    {"If", rules::if_rule, rules::either_branch},
    {"ImageScaler", kByFormula, formulas::like_input},
    {"InstanceNormalization", kOnnx, formulas::like_input},
    {"IsInf", kOnnx, formulas::like_input},
    {"IsNaN", kOnnx, formulas::like_input},
    {"LRN", kOnnx, formulas::like_input},
    {"LSTM", kOnnx, formulas::recurrent},
    {"LayerNormalization", kByFormula, contrib::layer_norm},
    {"LeakyRelu", kOnnx, formulas::like_input},
    {"Less", kOnnx, formulas::broadcast, {values::less, value_formulas::less}},
    {"LessOrEqual",
     rules::compare,
     formulas::broadcast,
     {values::less_or_equal, value_formulas::less_or_equal}},
    {"LinearAttention", kOnnx, state::linear_attention},
    {"Log", kOnnx, formulas::like_input},
    {"LogSoftmax", kOnnx, formulas::like_input},
    {"Loop", rules::loop},
    {"LpNormalization", kOnnx, formulas::like_input},
    {"LpPool", rules::pool, formulas::pool},
    {"MatMul", kOnnx, formulas::matmul},
    {"MatMulInteger", kOnnx, formulas::matmul},
    {"Max", kOnnx, formulas::broadcast, {values::maximum, value_formulas::maximum}, kVariadic},
    {"MaxPool", rules::pool, formulas::pool},
    {"MaxRoiPool", kOnnx, formulas::max_roi_pool},
    {"MaxUnpool", rules::max_unpool, formulas::max_unpool},
    {"Mean", kOnnx, formulas::broadcast, {}, kVariadic},
    {"MeanVarianceNormalization", kByFormula, formulas::like_input},
    {"MemcpyFromHost", kByFormula, formulas::like_input, {}, kMayChangeNothing},
    {"MemcpyToHost", kByFormula, formulas::like_input, {}, kMayChangeNothing},
    {"Min", kOnnx, formulas::broadcast, {values::minimum, value_formulas::minimum}, kVariadic},
    {"Mish", kOnnx, formulas::like_input},
    {"Mod", kOnnx, formulas::broadcast, {values::modulo, value_formulas::modulo}, kOverEither},
    {"Mul", kOnnx, formulas::broadcast, {values::multiply, value_formulas::multiply}, kOverEither},
    {"Multinomial", kOnnx, formulas::multinomial},
    {"Neg", kOnnx, formulas::like_input, {values::negate, value_formulas::negate}},
    {"NegativeLogLikelihoodLoss", kOnnx, formulas::loss},
    {"NonMaxSuppression", kOnnx, formulas::non_max_suppression},
    {"NonZero", rules::non_zero, formulas::non_zero, {values::non_zero}},
    {"Not", kOnnx, formulas::like_input, {values::logical_not, value_formulas::logical_not}},
    {"OneHot", kOnnx, formulas::one_hot},
    {"Or", kOnnx, formulas::broadcast, {values::maximum, value_formulas::maximum}, kOverEither},
    {"PRelu", kCorrected, formulas::broadcast},
    {"Pad", kOnnx, formulas::pad, {values::pad}, kPad},
    {"ParametricSoftplus", kByFormula, formulas::like_input},
    {"Pow", kOnnx, formulas::broadcast, {values::power, value_formulas::power}, kOverEither},
    {"QLinearConv", kOnnx, formulas::qlinear_conv},
    {"QLinearMatMul", kOnnx, formulas::qlinear_matmul},
    {"QuantizeLinear", kOnnx, formulas::like_input},
    {"RMSNormalization", kOnnx, formulas::like_input},
    {"RNN", kOnnx, formulas::recurrent},
    {"RandomNormalLike", kOnnx, formulas::like_input},
    {"RandomUniformLike", kOnnx, formulas::like_input},
    {"Range", rules::range, formulas::range, {values::range, value_formulas::range}},
    {"Reciprocal", kOnnx, formulas::like_input, {values::reciprocal}},
    {"ReduceL1", rules::reduce, formulas::reduce},
    {"ReduceL2", rules::reduce, formulas::reduce},
    {"ReduceLogSum", rules::reduce, formulas::reduce},
    {"ReduceLogSumExp", rules::reduce, formulas::reduce},
    {"ReduceMax",
     rules::reduce,
     formulas::reduce,
     {values::reduce_max, value_formulas::reduce_max},
     kMayChangeNothing},
    {"ReduceMean", rules::reduce, formulas::reduce, {}, kMayChangeNothing},
    {"ReduceMin",
     rules::reduce,
     formulas::reduce,
     {values::reduce_min, value_formulas::reduce_min},
     kMayChangeNothing},
    {"ReduceProd",
     rules::reduce,
     formulas::reduce,
     {values::reduce_product, value_formulas::reduce_product},
     kMayChangeNothing},
    {"ReduceSum",
     rules::reduce,
     formulas::reduce,
     {values::reduce_sum, value_formulas::reduce_sum},
     kMayChangeNothing},
    {"ReduceSumSquare", rules::reduce, formulas::reduce},
    {"RegexFullMatch", kOnnx, formulas::like_input},
    {"Relu", kOnnx, formulas::like_input, {values::relu, value_formulas::relu}},
    {"Reshape",
     rules::reshape,
     formulas::reshape,
     {values::unchanged, value_formulas::unchanged},
     kRelabels},
    {"Resize", rules::resize, formulas::resize},
    {"ReverseSequence", kOnnx, formulas::like_input},
    {"RoiAlign", kOnnx, formulas::roi_align},
    {"RotaryEmbedding", kOnnx, formulas::like_input},
    {"Round", kOnnx, formulas::like_input, {values::round}},
    {"STFT", rules::stft, formulas::stft},
    {"Scale", kByFormula, formulas::like_input},
    {"ScaledTanh", kByFormula, formulas::like_input},
    {"Scan", rules::scan},
    {"Scatter", kOnnx, formulas::like_input},
    {"ScatterElements",
     kOnnx,
     formulas::like_input,
     {values::scatter_into_vector, value_formulas::scattered},
     kScatters},
    {"ScatterND",
     kOnnx,
     formulas::like_input,
     {values::scatter_into_vector, value_formulas::scattered},
     kScatters},
    {"Selu", kOnnx, formulas::like_input},
    {"SequenceAt", kCorrected, sequences::at},
    {"SequenceConstruct", sequences::construct},
    {"SequenceEmpty", sequences::empty},
    {"SequenceErase", sequences::erase},
    {"SequenceInsert", sequences::insert},
    {"SequenceLength", sequences::length, sequences::length_formula},
    {"Shape", rules::shape, formulas::shape},
    {"Shrink", kOnnx, formulas::like_input},
    {"Sigmoid", kOnnx, formulas::like_input},
    {"Sign", kOnnx, formulas::like_input, {values::sign}},
    {"SimplifiedLayerNormalization", kByFormula, contrib::layer_norm},
    {"Sin", kOnnx, formulas::like_input},
    {"Sinh", kOnnx, formulas::like_input},
    {"Size", rules::size, formulas::size},
    {"Slice", rules::slice, formulas::slice, {values::slice, value_formulas::moved}, kSlice},
    {"Softmax", kOnnx, formulas::like_input},
    {"SoftmaxCrossEntropyLoss", kOnnx, formulas::loss},
    {"Softplus", kOnnx, formulas::like_input},
    {"Softsign", kOnnx, formulas::like_input},
    {"SpaceToDepth", kOnnx, formulas::space_to_depth},
    {"Split", rules::split, formulas::split, {values::split, value_formulas::moved}, kSplit},
    {"SplitToSequence", sequences::split},
    {"Sqrt", kOnnx, formulas::like_input, {values::square_root}},
    {"Squeeze",
     rules::squeeze,
     formulas::squeeze,
     {values::unchanged, value_formulas::unchanged},
     kRelabels},
    {"Sub", kOnnx, formulas::broadcast, {values::subtract, value_formulas::subtract}, kOverEither},
    {"Sum", kOnnx, formulas::broadcast, {values::add, value_formulas::add}, kVariadic},
    {"Swish", kOnnx, formulas::like_input},
    {"Tan", kOnnx, formulas::like_input},
    {"Tanh", kOnnx, formulas::like_input},
    {"TensorScatter", kOnnx, formulas::like_input, {}, kScattersTokens},
    {"ThresholdedRelu", kOnnx, formulas::like_input},
    {"Tile", rules::tile, formulas::tile, {values::tile, value_formulas::moved}, kMayChangeNothing},
    {"TopK", rules::top_k, formulas::top_k},
    {"Transpose",
     kOnnx,
     formulas::transpose,
     {values::transpose, value_formulas::moved},
     kTranspose},
    {"Trilu", kOnnx, formulas::like_input},
    {"Unique", rules::unique, formulas::unique},
    {"Unsqueeze",
     kOnnx,
     formulas::unsqueeze,
     {values::unchanged, value_formulas::unchanged},
     kRelabels},
    {"Upsample", rules::resize, formulas::resize},
    {"Where", kOnnx, formulas::broadcast, {values::where, value_formulas::where}, kWhere},
    {"Xor",
     kOnnx,
     formulas::broadcast,
     {values::not_equal, value_formulas::not_equal},
     kOverEither},
    {"ai.onnx.ml:ArrayFeatureExtractor", kByFormula, ml::array_features},
    {"ai.onnx.ml:Binarizer", kByFormula, formulas::like_input},
    {"ai.onnx.ml:CategoryMapper", kCorrected, formulas::like_input},
    {"ai.onnx.ml:FeatureVectorizer", kByFormula, ml::feature_vectorizer},
    {"ai.onnx.ml:Imputer", kByFormula, formulas::like_input},
    {"ai.onnx.ml:LabelEncoder", kCorrected, formulas::like_input},
    {"ai.onnx.ml:LinearClassifier", kByFormula, ml::linear_classifier},
    {"ai.onnx.ml:LinearRegressor", kByFormula, ml::linear_regressor},
    {"ai.onnx.ml:Normalizer", kByFormula, ml::floats_like_input},
    {"ai.onnx.ml:OneHotEncoder", kByFormula, ml::one_hot_encoder},
    {"ai.onnx.ml:SVMClassifier", kByFormula, ml::svm_classifier},
    {"ai.onnx.ml:SVMRegressor", kByFormula, ml::svm_regressor},
    {"ai.onnx.ml:Scaler", kByFormula, ml::floats_like_input},
    {"ai.onnx.ml:TreeEnsemble", kByFormula, ml::tree_ensemble},
    {"ai.onnx.ml:TreeEnsembleClassifier", kByFormula, ml::tree_classifier},
    {"ai.onnx.ml:TreeEnsembleRegressor", kByFormula, ml::tree_regressor},
    {"com.microsoft.nchwc:AveragePool", kByFormula, formulas::pool},
    {"com.microsoft.nchwc:Conv", kByFormula, formulas::conv, {}, kOverAddend},
    {"com.microsoft.nchwc:GlobalAveragePool", kByFormula, formulas::global_pool},
    {"com.microsoft.nchwc:GlobalMaxPool", kByFormula, formulas::global_pool},
    {"com.microsoft.nchwc:MaxPool", kByFormula, formulas::pool},
    {"com.microsoft.nchwc:ReorderInput", kByFormula, nchwc::reorder_input},
    {"com.microsoft.nchwc:ReorderOutput", kByFormula, nchwc::reorder_output},
    {"com.microsoft.nchwc:Upsample", kByFormula, nchwc::upsample},
    {"com.microsoft:Attention", kByFormula, contrib::attention, {}, attends(0b10000)},
    {"com.microsoft:AttnLSTM", kByFormula, formulas::recurrent},
    {"com.microsoft:BiasAdd", kByFormula, formulas::like_input},
    {"com.microsoft:BiasDropout", kByFormula, contrib::bias_dropout},
    {"com.microsoft:BiasGelu", kByFormula, formulas::like_input},
    {"com.microsoft:BiasSoftmax", kByFormula, formulas::like_input},
    {"com.microsoft:BiasSplitGelu", kByFormula, contrib::bias_split_gelu},
    {"com.microsoft:BranchwiseRMSNorm", kByFormula, formulas::like_input},
    {"com.microsoft:CDist", kByFormula, contrib::distances},
    {"com.microsoft:CausalConvWithState", kByFormula, state::causal_conv},
    {"com.microsoft:ComplexMul", kByFormula, formulas::broadcast},
    {"com.microsoft:ComplexMulConj", kByFormula, formulas::broadcast},
    {"com.microsoft:ConvStateReplay", kByFormula, state::replay},
    {"com.microsoft:CropAndResize", kByFormula, contrib::crop_and_resize},
    {"com.microsoft:DecoderMaskedMultiHeadAttention",
     kByFormula,
     contrib::masked_multi_head_attention,
     {},
     attends(0b1100000)},
    {"com.microsoft:DecoderMaskedSelfAttention",
     kByFormula,
     contrib::attention,
     {},
     attends(0b10000)},
    {"com.microsoft:DequantizeLinear", kByFormula, contrib::dequantize},
    {"com.microsoft:DynamicQuantizeLSTM", kByFormula, formulas::recurrent},
    {"com.microsoft:DynamicQuantizeMatMul", kByFormula, contrib::matmul},
    {"com.microsoft:DynamicTimeWarping", kByFormula, tokens::time_warp},
    {"com.microsoft:EmbedLayerNormalization", kByFormula, contrib::embed_layer_norm},
    {"com.microsoft:EngramGate", kByFormula, formulas::all_like_input},
    {"com.microsoft:ExpandDims", kByFormula, contrib::expand_dims, {}, kMayChangeNothing},
    {"com.microsoft:FastGelu", kByFormula, formulas::like_input, {}, kRereads},
    {"com.microsoft:FusedConv", kByFormula, contrib::conv},
    {"com.microsoft:FusedGemm", kByFormula, formulas::gemm},
    {"com.microsoft:FusedMatMul", kByFormula, contrib::matmul},
    {"com.microsoft:FusedMatMulActivation", kByFormula, contrib::matmul},
    {"com.microsoft:GatedAdd", kByFormula, formulas::like_input},
    {"com.microsoft:GatedDeltaNet", kByFormula, state::gated_delta_net},
    {"com.microsoft:GatedDeltaNetStateReplay", kByFormula, state::replay},
    {"com.microsoft:GatedRMSNorm", kByFormula, formulas::like_input},
    {"com.microsoft:GatedRelativePositionBias", kByFormula, tokens::gated_position_bias},
    {"com.microsoft:GatherBlockQuantized", kByFormula, contrib::gather_block_quantized},
    {"com.microsoft:GatherND", kByFormula, formulas::gather_nd},
    {"com.microsoft:GatherPacked", kByFormula, fusion::gather_packed},
    {"com.microsoft:Gelu", kByFormula, formulas::like_input, {}, kRereads},
    {"com.microsoft:GemmFastGelu", kByFormula, contrib::matmul},
    {"com.microsoft:GemmFloat8", kByFormula, fusion::float8_gemm},
    {"com.microsoft:GemmaRotaryEmbedding", kByFormula, fusion::all_like_second_input},
    {"com.microsoft:GridSample", kByFormula, formulas::grid_sample},
    {"com.microsoft:GroupNorm", kByFormula, formulas::like_input},
    {"com.microsoft:GroupQueryAttention",
     kByFormula,
     contrib::group_query_attention,
     {},
     attends(0b11000)},
    {"com.microsoft:HyperConnectionLowRankMix", kByFormula, fusion::low_rank_mix},
    {"com.microsoft:HyperConnectionPostMix", kByFormula, formulas::like_input},
    {"com.microsoft:HyperConnectionPreMix", kByFormula, fusion::mix_branches},
    {"com.microsoft:Inverse", kByFormula, formulas::like_input},
    {"com.microsoft:LinearAttention", kByFormula, state::linear_attention},
    {"com.microsoft:LinearAttentionGate", kByFormula, formulas::all_like_input},
    {"com.microsoft:LongformerAttention", kByFormula, formulas::like_input},
    {"com.microsoft:MRotaryEmbedding", kByFormula, formulas::like_input},
    {"com.microsoft:Mamba2Verify", kByFormula, state::mamba_verify},
    {"com.microsoft:MatMulBlockQuantizedFp4Weight", kByFormula, fusion::project_by_rows},
    {"com.microsoft:MatMulBlockQuantizedFp8Weight", kByFormula, fusion::project_by_rows},
    {"com.microsoft:MatMulBnb4", kByFormula, contrib::matmul_low_bit},
    {"com.microsoft:MatMulInteger16", kByFormula, contrib::matmul_integer16},
    {"com.microsoft:MatMulIntegerToFloat", kByFormula, contrib::matmul_integer_to_float},
    {"com.microsoft:MatMulNBits", kByFormula, contrib::matmul_low_bit},
    {"com.microsoft:MatMulNBitsMlp", kByFormula, fusion::project_to_n},
    {"com.microsoft:MatMulNBitsQLoRA", kByFormula, fusion::project_to_n},
    {"com.microsoft:MatMulNBitsQkv", kByFormula, fusion::low_bit_qkv},
    {"com.microsoft:MatMulPacked", kByFormula, fusion::project_to_n},
    {"com.microsoft:MaxpoolWithMask", kByFormula, formulas::pool},
    {"com.microsoft:MoE", kByFormula, formulas::like_input},
    {"com.microsoft:MoEGroupRouter", kByFormula, tokens::route},
    {"com.microsoft:MoEPacked", kByFormula, formulas::like_input},
    {"com.microsoft:MultiHeadAttention",
     kByFormula,
     contrib::multi_head_attention,
     {},
     attends(0b11000000)},
    {"com.microsoft:MurmurHash3", kByFormula, contrib::hash},
    {"com.microsoft:NGramHashMapping", kByFormula, fusion::ngram_hashes},
    {"com.microsoft:NGramRepeatBlock", kByFormula, fusion::all_like_second_input},
    {"com.microsoft:NhwcConv", kByFormula, contrib::conv},
    {"com.microsoft:NhwcFusedConv", kByFormula, contrib::conv},
    {"com.microsoft:NhwcMaxPool", kByFormula, contrib::pool},
    {"com.microsoft:PackedAttention", kByFormula, contrib::packed_attention},
    {"com.microsoft:PackedMultiHeadAttention", kByFormula, contrib::packed_multi_head_attention},
    {"com.microsoft:Pad", kByFormula, formulas::pad},
    {"com.microsoft:PagedAttention",
     kByFormula,
     contrib::paged_attention,
     {},
     {.cache_inputs = 0b11000, .first_cache_output = 1}},
    {"com.microsoft:QAttention", kByFormula, contrib::quantized_attention},
    {"com.microsoft:QEmbedLayerNormalization", kByFormula, contrib::embed_layer_norm},
    {"com.microsoft:QGemm", kByFormula, contrib::qgemm},
    {"com.microsoft:QLinearAdd", kByFormula, contrib::qlinear_binary},
    {"com.microsoft:QLinearAveragePool", kByFormula, contrib::pool},
    {"com.microsoft:QLinearConcat", kByFormula, contrib::qlinear_concat},
    {"com.microsoft:QLinearConv", kByFormula, contrib::qlinear_conv},
    {"com.microsoft:QLinearGlobalAveragePool", kByFormula, contrib::global_pool},
    {"com.microsoft:QLinearLeakyRelu", kByFormula, formulas::like_input},
    {"com.microsoft:QLinearMul", kByFormula, contrib::qlinear_binary},
    {"com.microsoft:QLinearReduceMean", kByFormula, formulas::reduce_by_attribute},
    {"com.microsoft:QLinearSigmoid", kByFormula, formulas::like_input},
    {"com.microsoft:QLinearSoftmax", kByFormula, formulas::like_input},
    {"com.microsoft:QLinearWhere", kByFormula, contrib::qlinear_where},
    {"com.microsoft:QMoE", kByFormula, formulas::like_input},
    {"com.microsoft:QOrderedGelu", kByFormula, formulas::like_input},
    {"com.microsoft:QOrderedLayerNormalization", kByFormula, formulas::like_input},
    {"com.microsoft:QOrderedLongformerAttention", kByFormula, formulas::like_input},
    {"com.microsoft:QuantizeLinear", kByFormula, contrib::quantize},
    {"com.microsoft:QuickGelu", kByFormula, formulas::like_input, {}, kRereads},
    {"com.microsoft:RelativePositionBias", kByFormula, contrib::relative_position_bias},
    {"com.microsoft:RemovePadding", kByFormula, tokens::remove_padding},
    {"com.microsoft:RestorePadding", kByFormula, contrib::restore_padding},
    {"com.microsoft:RotaryEmbedding", kByFormula, formulas::like_input},
    {"com.microsoft:RouterGateUpProj", kByFormula, fusion::router_projection},
    {"com.microsoft:SampleOp", kByFormula, formulas::like_input},
    {"com.microsoft:ScaledSiLU", kByFormula, formulas::like_input},
    {"com.microsoft:SkipGroupNorm", kByFormula, formulas::all_like_input},
    {"com.microsoft:SkipLayerNormalization", kByFormula, contrib::skip_layer_norm, {}, kOverEither},
    {"com.microsoft:SkipSimplifiedLayerNormalization",
     kByFormula,
     contrib::skip_layer_norm,
     {},
     kOverEither},
    {"com.microsoft:SparseAttention", kByFormula, contrib::sparse_attention, {}, attends(0b11000)},
    {"com.microsoft:SparsePagedAttention", kByFormula, contrib::paged_attention},
    {"com.microsoft:SwiGLU", kByFormula, fusion::gated_unit},
    {"com.microsoft:TorchEmbedding", kByFormula, tokens::torch_embedding},
    {"com.microsoft:TransposeMatMul", kByFormula, contrib::matmul},
    {"com.microsoft:Trilu", kByFormula, formulas::like_input},
    {"com.microsoft:UnfoldTensor", kByFormula, contrib::unfold},
    {"com.microsoft:Unique", kByFormula, tokens::unique},
    {"com.microsoft:VarlenCausalConvWithState", kByFormula, state::packed_causal_conv},
    {"com.microsoft:VarlenNGramHashMapping", kByFormula, tokens::packed_ngram_hashes},
    {"com.microsoft:WordConvEmbedding", kByFormula, tokens::word_embedding},
};

// From that opset on, the formula rule replaces the library's schema and the row above.
struct Revision {
  std::string_view name;
  int opset;
  FormulaRule formula;
};

constexpr Revision kRevisions[] = {
    {"SpaceToDepth", 28, formulas::space_to_depth},
    {"SwiGLU", 28, formulas::broadcast},
    {"CausalConvWithState", 29, state::causal_conv},
    {"DequantizePacked", 29, newer::dequantize_packed},
    {"Expm1", 29, formulas::like_input},
    {"GeGLU", 29, formulas::broadcast},
    {"Gemm", 29, newer::gemm},
    {"GroupedMatMul", 29, newer::grouped_matmul},
    {"HammingWindow", 29, formulas::signal_window},
    {"LinearAttention", 29, state::linear_attention},
    {"Log1p", 29, formulas::like_input},
    {"LogCumSumExp", 29, formulas::like_input},
    {"MeanVarianceNormalization", 29, formulas::like_input},
    {"Pack", 29, newer::pack},
    {"Unpack", 29, newer::unpack},
};

constexpr Rule kTracingRules[] = {rules::if_rule,       rules::loop,       sequences::empty,
                                  sequences::construct, sequences::insert, sequences::erase,
                                  sequences::split};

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
  found.is_newer_than_known = domain.empty() && opset > kNewestOpset;
  const auto* revision = std::ranges::find(kRevisions, found.name, &Revision::name);
  if (revision != std::end(kRevisions) && opset >= revision->opset) {
    found.schema = nullptr;
    found.rule = kByFormula;
    found.formula = revision->formula;
    return found;
  }
  if (found.schema != nullptr && found.schema->has_type_and_shape_inference_function())
    found.rule = infer_with_library;
  const Row* row = row_of(found.name);
  if (row == nullptr) return found;
  if (row->shape != kOnnx) found.rule = row->shape;
  found.traces_itself = std::ranges::count(kTracingRules, row->shape) > 0;
  if (found.rule != nullptr) found.formula = row->formula;
  if (found.schema == nullptr) return found;
  found.evaluator = row->contents.values;
  found.formula_evaluator = row->contents.formulas;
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
