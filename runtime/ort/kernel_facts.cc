#include "runtime/ort/kernel_facts.h"

#include <algorithm>

#include <absl/container/flat_hash_set.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include "schema/base/variables.h"
#include "schema/onnx/proto_walk.h"

namespace memplan::session {
namespace {

using Operators = absl::flat_hash_set<std::string>;

Operators* operators(absl::string_view names) { return new Operators(absl::StrSplit(names, ' ')); }

}  // namespace

// The tests run each of the CPU's kernels here in place, for each of its types. CUDA's have not
// run so on a GPU. They are listed because a thread reads an element before it writes that element,
// and where a kernel reduces a row, the row's threads meet before any of them writes.
bool is_safe_in_place(const std::string& op, DatumType dtype, const Device& device) {
  static const Operators* const on_both = operators(
      "Abs Add And Cast Ceil Clip Cos Div Elu Erf Exp Floor HardSigmoid LeakyRelu Log Max Min Mod "
      "Mul Neg Not Or Pow PRelu Reciprocal Relu Round ScatterElements ScatterND Selu Shrink "
      "Sigmoid Sign Sin Softmax Softplus Softsign Sqrt Sub Tanh ThresholdedRelu Where Xor "
      "LayerNormalization RMSNormalization SimplifiedLayerNormalization com.microsoft:BiasGelu "
      "com.microsoft:SkipLayerNormalization com.microsoft:SkipSimplifiedLayerNormalization");
  static const Operators* const on_cpu = operators(
      "Acos Acosh Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Celu "
      "Cosh HardSwish Mish Sinh Sum Tan BatchNormalization GroupNormalization "
      "InstanceNormalization LpNormalization com.microsoft.nchwc:Conv");
  // In double precision the CPU's kernel uses its output as scratch, and then reads the input.
  if (op == "LogSoftmax") return device.is_cuda() || dtype == DatumType::kFloat32;
  return on_both->contains(op) || (!device.is_cuda() && on_cpu->contains(op));
}

bool may_alias_input(const std::string& op) {
  static const Operators* const aliasing = operators(
      "Dropout Flatten Identity Optional OptionalGetElement Reshape Squeeze Unsqueeze "
      "com.microsoft:ExpandDims");
  return aliasing->contains(op) || is_custom_op(op);
}

bool reads_only_shape(const std::string& op) { return op == "Shape" || op == "Size"; }

bool is_custom_op(const std::string& op) {
  return absl::StrContains(op, ':') && !op.starts_with("com.microsoft") &&
         !op.starts_with("com.ms.") && !op.starts_with("ai.onnx.ml:");
}

// A random kernel's seed is among the arguments that a graph repeats.
bool is_replayable(const std::string& op) {
  return !is_random_op(op) && !op.ends_with("Dropout") && !op.starts_with("Memcpy") &&
         !is_custom_op(op) && !may_keep_scratch(op);
}

// The first three were counted over the stand-in for CUDA, in ONNX Runtime 1.27 and 1.30 to 1.32.
// The others are their kin, and get the safe answer.
std::size_t sizes_remembered(const std::string& op, int release) {
  constexpr int kFirstWithSeveralPlans = 32;
  constexpr std::size_t kPlansOfAConv = 8;
  constexpr int kFirstWithoutOnes = 31;
  if (op == "Conv") return release >= kFirstWithSeveralPlans ? kPlansOfAConv : 1;
  if (op == "ConvTranspose") return 1;
  // It adds its bias with a vector of ones, which is freed when a longer one is needed.
  if (op == "Gemm") return release >= kFirstWithoutOnes ? kAllSizes : 1;
  static const Operators* const like_those = operators(
      "com.microsoft:NhwcConv com.microsoft:ConvTransposeWithDynamicPads com.ms.internal.nhwc:Conv "
      "com.ms.internal.nhwc:ConvTranspose com.microsoft:DecoderAttention "
      "com.microsoft:LongformerAttention");
  return like_those->contains(op) ? 1 : kAllSizes;
}

// It keeps a padded result from one run to the next, but only at sizes that need padding on one
// side.
bool may_keep_scratch(const std::string& op) { return op == "com.microsoft:FusedConv"; }

// From its source. The last refuses a weight that it has not prepacked, if that kernel is chosen.
bool keeps_weights_on_cuda(const std::string& op, const Provider& provider) {
  static const Operators* const prepacking =
      operators("GRU LSTM RNN com.microsoft:MoE com.microsoft:QMoE");
  if (op != "com.microsoft:MatMulNBits")
    return prepacking->contains(op) || op.starts_with("com.ms.internal.nhwc");
  const auto chooses_it = [](const auto& entry) {
    return absl::StrContainsIgnoreCase(entry.first, "fpa_intb");
  };
  return variable_or("ORT_FPA_INTB_GEMM", "0") != "0" ||
         std::ranges::any_of(provider.config_entries, chooses_it) ||
         std::ranges::any_of(provider.cuda_options, chooses_it);
}

bool copies_to_device(const std::string& op) { return op == "MemcpyFromHost"; }
bool counts_in_steps(const std::string& op) { return op == "Range"; }
bool only_converts_type(const std::string& op) { return op == "Cast"; }
bool multiplies_rows(const std::string& op) {
  return op == "MatMul" || op == "com.microsoft:MatMulNBits";
}
bool subtracts(const std::string& op) { return op == "Sub"; }
bool sums_axes(const std::string& op) { return op == "ReduceSum"; }

bool copies_from_first_input(const std::string& op) { return op == "Gather"; }

bool may_be_blocked(const std::string& name) {
  return name.ends_with("Conv") || name.ends_with("Pool");
}

bool reads_at_any_address(const std::string& op, int input) {
  if (input == 0) return copies_from_first_input(op);
  return input == 1 && (op == "MatMul" || op == "Gemm" || op == "Conv" || op == "ConvTranspose");
}

int carried_outputs(const onnx::NodeProto& node) {
  if (node.op_type() == "Loop") return node.input_size() - 2;
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (node.op_type() == "Scan" && attribute.name() == "num_scan_inputs")
      return node.input_size() - static_cast<int>(attribute.i());
  }
  return node.output_size();
}

bool needs_inference(const onnx::NodeProto& node) {
  const auto lacks_shape = [](const onnx::ValueInfoProto& output) {
    return !output.type().tensor_type().has_shape();
  };
  return node.op_type() == "Scan" &&
         std::ranges::any_of(node.attribute(), [&](const onnx::AttributeProto& attribute) {
           return std::ranges::any_of(attribute.g().output(), lacks_shape);
         });
}

bool extends_input(const std::string& op, std::size_t input, std::size_t output) {
  struct Extension {
    const char* op;
    std::size_t input;
    std::size_t output;
  };
  constexpr std::array<Extension, 6> kExtensions = {{
      {.op = "Concat", .input = 0, .output = 0},
      {.op = "Attention", .input = 4, .output = 1},
      {.op = "Attention", .input = 5, .output = 2},
      {.op = "com.microsoft:Attention", .input = 4, .output = 1},
      {.op = "com.microsoft:MultiHeadAttention", .input = 6, .output = 1},
      {.op = "com.microsoft:MultiHeadAttention", .input = 7, .output = 2},
  }};
  return std::ranges::any_of(kExtensions, [&](const Extension& known) {
    return known.op == op && known.input == input && known.output == output;
  });
}

std::optional<CacheKernel> cache_kernel_of(const onnx::NodeProto& node) {
  const auto is_circular = [](const onnx::AttributeProto& attribute) {
    return attribute.s() == "circular";
  };
  if (node.op_type() == "TensorScatter" && node.domain().empty())
    return CacheKernel{.caches = {{0, 0}},
                       .position_input = 2,
                       .new_token_input = 1,
                       .wraps = std::ranges::any_of(node.attribute(), is_circular)};
  const auto evicts = [](const onnx::AttributeProto& attribute) {
    return attribute.name() == "sliding_window_cache" && attribute.i() != 0;
  };
  if (node.op_type() != "GroupQueryAttention" || node.domain() != "com.microsoft" ||
      std::ranges::any_of(node.attribute(), evicts))
    return std::nullopt;
  return CacheKernel{.caches = {{3, 1}, {4, 2}},
                     .position_input = 6,
                     .is_position_of_end = true,
                     .last_tokens_input = 5,
                     .new_token_axis = 1,
                     .can_append = true};
}

}  // namespace memplan::session
