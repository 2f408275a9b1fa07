#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include <onnx/onnx_pb.h>

#include "runtime/ort/provider.h"

// What the executor knows of ONNX Runtime's kernels. An operator outside ONNX's default domain is
// written "domain:Name".
namespace memplan::session {

// Whether the provider's kernel is right when its output of type `dtype` is one of its inputs.
bool is_safe_in_place(const std::string& op, DatumType dtype, const Device& device);
// Whether ONNX Runtime may make the operator's output share its input's bytes.
bool may_alias_input(const std::string& op);
bool reads_only_shape(const std::string& op);
// One that comes from a library of custom operators, of which nothing is known.
bool is_custom_op(const std::string& op);
// Whether a CUDA graph would repeat what the kernel does, as long as it takes no subgraph.
bool is_replayable(const std::string& op);
// A CUDA kernel may keep something for the sizes that it has met, such as a cuDNN plan, and a graph
// goes on using that. This is for how many of the latest sizes it does, in that release.
inline constexpr std::size_t kAllSizes = SIZE_MAX;
std::size_t sizes_remembered(const std::string& op, int release);

// Whether the CUDA kernel may hold on to its scratch, though it has been seen to give it back.
bool may_keep_scratch(const std::string& op);

// Whether its kernel makes a form of its own of a constant, and so is not to get one as an input.
bool keeps_weights_on_cuda(const std::string& op, const Provider& provider);

// One that ONNX Runtime adds by itself, in front of a CUDA kernel that reads a host tensor.
bool copies_to_device(const std::string& op);
// Whether the output's length is (limit - start) / step, of its three inputs.
bool counts_in_steps(const std::string& op);
bool only_converts_type(const std::string& op);
// Whether each row of the output is made of that row of the first input, and of the other inputs.
bool multiplies_rows(const std::string& op);
bool subtracts(const std::string& op);
bool sums_axes(const std::string& op);
// Whether the kernel moves parts of its first input as bytes, so that it needs no alignment.
bool copies_from_first_input(const std::string& op);
// The same of a constant at that input, which may also be read only by the unaligned loads of MLAS.
bool reads_at_any_address(const std::string& op, int input);

// The operators of the layout that ONNX Runtime gives convolutions, to suit the processor.
inline constexpr const char* kBlockedDomain = "com.microsoft.nchwc";

// Whether an operator of that name, in any domain, may be given that layout.
bool may_be_blocked(const std::string& name);
// Its kernel adds into its residual where that is, and otherwise copies the residual first.
inline constexpr const char* kBlockedConvolution = "com.microsoft.nchwc:Conv";

// The number of a loop's outputs before its stacked ones. For another node, all of its outputs.
int carried_outputs(const onnx::NodeProto& node);
// Whether the kernel fails unless ONNX Runtime has inferred the shapes that its body gives.
bool needs_inference(const onnx::NodeProto& node);

// On the CPU these take scratch as large as their input, though their rows are independent.
inline constexpr const char* kRowwiseKernelDomain = "com.microsoft";
inline constexpr std::array kRowwiseKernels = {"BiasGelu", "FastGelu"};

// A kernel that writes new tokens into caches, in place where the input and the output share an
// address.
struct CacheKernel {
  std::vector<std::pair<std::size_t, std::size_t>> caches;  // Each an input and an output.
  std::size_t position_input = 0;
  bool is_position_of_end = false;
  // With the place of each row's last token. Without it, `position_input` has each row's first.
  std::optional<std::size_t> last_tokens_input = std::nullopt;
  std::size_t new_token_input = 0;
  std::optional<std::int64_t> new_token_axis = std::nullopt;  // By default the cache's.
  bool wraps = false;       // Past a cache's end, it goes on at the start.
  bool can_append = false;  // A cache may be longer than its tokens without changing the result.
};
// Whether that output, where it is longer than that input on one axis, starts with the input.
bool extends_input(const std::string& op, std::size_t input, std::size_t output);
std::optional<CacheKernel> cache_kernel_of(const onnx::NodeProto& node);

}  // namespace memplan::session
