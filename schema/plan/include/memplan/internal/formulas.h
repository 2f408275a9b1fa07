#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <memplan/datum_type.h>

// What a profile needs to be resolved; docs/plan-format.md has the rules. Nothing in
// memplan::internal is part of the interface: use <memplan/resolve.h>.
namespace memplan::internal {

using FormulaId = std::int32_t;  // An index into a list of steps.
inline constexpr FormulaId kNoFormula = -1;
inline constexpr std::int32_t kNotStacked = -1;

// Stored in plan files, so only ever appended to.
enum class FormulaOp : std::uint8_t {
  kConstant,  // `value`.
  kDim,       // Number `value` among the profile's independent dims, then its data dims.
  kAdd,
  kMultiply,
  kFloorDivide,  // The divisor must be positive.
  kRemainder,    // Likewise, and the result is never negative.
  kMin,
  kMax,
  kLess,         // 1 or 0.
  kEqual,        // 1 or 0.
  kChoose,       // The second operand if the first is not 0, and otherwise the third.
  kRoundToBits,  // To `value` significant bits, ties to even, as storing in a float does.
};

// Operands are earlier steps, so a list of steps has no cycle and is evaluated in one pass.
struct FormulaStep {
  FormulaOp op = FormulaOp::kConstant;
  std::array<FormulaId, 3> operands = {kNoFormula, kNoFormula, kNoFormula};
  std::int64_t value = 0;
  bool operator==(const FormulaStep&) const = default;
};

// Both ends are included.
struct Interval {
  std::int64_t low = 0;
  std::int64_t high = 0;
  bool operator==(const Interval&) const = default;
};

// The model is invalid at sizes that take `formula` outside `allowed`.
struct Condition {
  FormulaId formula = kNoFormula;
  Interval allowed;
  std::string reason;
  bool operator==(const Condition&) const = default;
};

struct TensorFormulas {
  // One for each dim; kNoFormula where the slot's dim stands. Empty if all of them do.
  std::vector<FormulaId> shape;
  std::optional<std::vector<FormulaId>> values;  // For shape arithmetic, in row-major order.
  bool is_sampled = false;  // Its size changes by no known formula, so it keeps its largest.
  std::int32_t buffer = kNotStacked;
  bool operator==(const TensorFormulas&) const = default;
};

struct NodeFormulas {
  FormulaId workspace_bytes = kNoFormula;
  std::int32_t workspace_buffer = kNotStacked;
  bool operator==(const NodeFormulas&) const = default;
};

// Tensors that share bytes, or a workspace. They keep their distances from its start at any size.
struct StackedBuffer {
  std::int64_t first_step = 0;
  std::int64_t last_step = 0;
  Bytes offset = 0;  // In the profile itself.
  Bytes alignment = 1;
  bool operator==(const StackedBuffer&) const = default;
};

struct ProfileFormulas {
  std::vector<FormulaStep> steps;
  std::vector<Interval> data_dims;  // Sizes that only the data decides.
  std::vector<Condition> conditions;
  std::vector<TensorFormulas> tensors;  // By TensorId.
  std::vector<NodeFormulas> nodes;      // By NodeId.
  std::vector<StackedBuffer> stack;     // Each rests on the earlier ones that it is live with.
  // Permutations of the stack, one after another, each of which is lower at some sizes.
  std::vector<std::int32_t> other_orders;
  bool operator==(const ProfileFormulas&) const = default;
};

}  // namespace memplan::internal
