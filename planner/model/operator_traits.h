#pragma once

#include <cstdint>

// What the phases know of an operator besides its rules. The table in operators/ has the values.
namespace memplan {

// Sets of a node's inputs, a bit for each of the first 32.
using InputMask = std::uint32_t;
constexpr bool has_input(InputMask mask, std::size_t index) {
  return index < 32 && (mask >> index & 1) != 0;
}

// When an operator's only output is its first input, unchanged. All but kNever also need an equal
// type and element count.
enum class ViewWhen : std::uint8_t {
  kNever,
  kAlways,  // It only relabels, so the count is equal wherever it runs.
  kCountIsKept,
  kOrderIsKept,  // A Transpose that moves only axes of size 1.
  kSliceIsWhole,
  kPadsAreZero,
  kNotTraining,
};

enum class Parts : std::uint8_t {
  kNone,
  kJoined,  // The inputs lie side by side in the output.
  kSplit,   // The outputs lie side by side in the input.
  kSliced,  // The output is somewhere in the input.
};

// How an operator's tensors can share bytes. Whether they may is for the engine's features to say.
struct SharingTraits {
  ViewWhen view = ViewWhen::kNever;
  Parts parts = Parts::kNone;
  InputMask deciding_operands = 0;  // Those whose contents decide the above.
  InputMask overwritable = 0b1;     // What an in-place kernel may write its first output over.
  // With three or more operands, a kernel may add up in its output before it reads the last.
  bool accumulates = false;
  // Element-wise, but ONNX Runtime's kernel reads the input again after writing the output.
  bool rereads_input = false;
  // Caches that the kernel updates where they are, if given them as its outputs too. Those outputs
  // follow one another from `first_cache_output` on.
  InputMask cache_inputs = 0;
  std::size_t first_cache_output = 0;
  bool has_token_axis = false;  // A cache's second axis from the end, unless `axis` says otherwise.
};

enum class Quantization : std::uint8_t {
  kNone,
  // Engines run a node between one of each of these two as a single kernel on integers.
  kDequantizes,
  kQuantizes,
  kClamps,  // Such a kernel may include it.
  kRounds,  // It quantizes its input too, but is not fused.
};

// What an operator does in the arithmetic by which a model looks up elements of each row.
enum class Indexing : std::uint8_t {
  kNone,
  kCounts,  // From its first input to its second, in steps of its third.
  kKeeps,   // Each element of its output is one of its first input.
  kAdds,
  kMultiplies,
  kLooksUp,        // Its second input has indices along `axis` of its first.
  kLooksUpTuples,  // The last axis of its second input has indices along the first axes.
};

// What limits an axis of the output whose size the data decides.
enum class DataLimit : std::uint8_t {
  kNone,
  kSameAxis,    // Of its first input.
  kFirstInput,  // The number of that input's elements.
  kSecondInput,
};

struct OperatorTraits {
  bool traces_itself = false;         // Its shape rule also gives the outputs their formulas.
  bool runs_subgraph_once = false;    // At most; a loop does not.
  bool has_operands_by_axis = false;  // Each input but the first has an element or two for an axis.
  bool measures_input = false;        // Its output is computed from its input's shape alone.
  InputMask unread_inputs = 0;        // Only their types or shapes matter.
  bool reads_little = false;          // Of its inputs, however large they are.
  Quantization quantization = Quantization::kNone;
  Indexing indexing = Indexing::kNone;
  bool is_uniform = false;  // All the elements of its output are one constant.
  DataLimit data_limit = DataLimit::kNone;
};

}  // namespace memplan
