#include "schema/plan/formula_steps.h"

#include <algorithm>
#include <bit>
#include <iterator>

#include "schema/base/errors.h"

namespace memplan {
namespace {

using Wide = __int128;  // Holds any sum or product of two values.

std::optional<Interval> narrowed(Wide low, Wide high) {
  if (low < INT64_MIN || high > INT64_MAX) return std::nullopt;
  return Interval{static_cast<std::int64_t>(low), static_cast<std::int64_t>(high)};
}

std::int64_t floor_divide(std::int64_t a, std::int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
std::int64_t remainder(std::int64_t a, std::int64_t b) { return a % b < 0 ? a % b + b : a % b; }

Wide round_to_bits(std::int64_t value, std::int64_t bits) {
  const auto magnitude = static_cast<std::uint64_t>(value < 0 ? -Wide{value} : value);
  const std::int64_t dropped = static_cast<std::int64_t>(std::bit_width(magnitude)) - bits;
  if (dropped <= 0) return value;
  const Wide unit = Wide{1} << dropped;
  const Wide units = magnitude / unit;
  const Wide twice_the_rest = 2 * (magnitude % unit);
  const bool rounds_up = twice_the_rest > unit || (twice_the_rest == unit && units % 2 == 1);
  const Wide rounded = (rounds_up ? units + 1 : units) * unit;
  return value < 0 ? -rounded : rounded;
}

std::optional<Interval> bound_product(Interval a, Interval b) {
  const auto [low, high] = std::minmax(
      {Wide{a.low} * b.low, Wide{a.low} * b.high, Wide{a.high} * b.low, Wide{a.high} * b.high});
  return narrowed(low, high);
}

Interval bound_quotient(Interval a, Interval b) {
  return {std::min(floor_divide(a.low, b.low), floor_divide(a.low, b.high)),
          std::max(floor_divide(a.high, b.low), floor_divide(a.high, b.high))};
}

Interval bound_remainder(Interval a, Interval b) {
  if (is_point(b) && is_point(bound_quotient(a, b)))
    return {remainder(a.low, b.low), remainder(a.high, b.low)};
  if (a.low < 0) return {0, b.high - 1};
  return {a.high < b.low ? a.low : 0, std::min(a.high, b.high - 1)};
}

Interval truth(bool always, bool possibly) { return {always ? 1 : 0, possibly ? 1 : 0}; }

Interval bound_choice(Interval condition, Interval if_true, Interval if_false) {
  if (condition.low > 0 || condition.high < 0) return if_true;
  if (is_point(condition)) return if_false;
  return {std::min(if_true.low, if_false.low), std::max(if_true.high, if_false.high)};
}

bool divides(FormulaOp op) { return op == FormulaOp::kFloorDivide || op == FormulaOp::kRemainder; }

}  // namespace

int operand_count(FormulaOp op) {
  switch (op) {
    case FormulaOp::kConstant:
    case FormulaOp::kDim: return 0;
    case FormulaOp::kRoundToBits: return 1;
    case FormulaOp::kChoose: return 3;
    default: return 2;
  }
}

std::optional<Interval> bound_step(const FormulaStep& step, absl::Span<const Interval> earlier,
                                   absl::Span<const Interval> dims) {
  if (step.op == FormulaOp::kConstant) return Interval{step.value, step.value};
  if (step.op == FormulaOp::kDim) return dims[step.value];
  const Interval a = earlier[step.operands[0]];
  if (step.op == FormulaOp::kRoundToBits)
    return narrowed(round_to_bits(a.low, step.value), round_to_bits(a.high, step.value));
  const Interval b = earlier[step.operands[1]];
  if (divides(step.op) && b.low < 1) return std::nullopt;
  switch (step.op) {
    case FormulaOp::kAdd: return narrowed(Wide{a.low} + b.low, Wide{a.high} + b.high);
    case FormulaOp::kMultiply: return bound_product(a, b);
    case FormulaOp::kFloorDivide: return bound_quotient(a, b);
    case FormulaOp::kRemainder: return bound_remainder(a, b);
    case FormulaOp::kMin: return Interval{std::min(a.low, b.low), std::min(a.high, b.high)};
    case FormulaOp::kMax: return Interval{std::max(a.low, b.low), std::max(a.high, b.high)};
    case FormulaOp::kLess: return truth(a.high < b.low, a.low < b.high);
    case FormulaOp::kEqual: return truth(is_point(a) && a == b, !is_empty(intersection(a, b)));
    default: return bound_choice(a, b, earlier[step.operands[2]]);
  }
}

absl::Status bound_steps(absl::Span<const FormulaStep> steps, absl::Span<const Interval> dims,
                         std::vector<Interval>& results) {
  results.resize(steps.size());
  for (std::size_t id = 0; id < steps.size(); ++id) {
    const FormulaStep& step = steps[id];
    const std::optional<Interval> result = bound_step(step, results, dims);
    if (!result && divides(step.op)) return invalid("divides by ", results[step.operands[1]].low);
    if (!result) return invalid("overflows 64 bits");
    results[id] = *result;
  }
  return absl::OkStatus();
}

absl::Status check_steps(absl::Span<const FormulaStep> steps, std::size_t dim_count) {
  if (steps.size() > kMaxFormulaSteps)
    return invalid("the formulas have over ", kMaxFormulaSteps, " steps");
  std::vector<int> depths(steps.size(), 1);
  for (FormulaId id = 0; id < std::ssize(steps); ++id) {
    const FormulaStep& step = steps[id];
    const auto malformed = [&] { return invalid("formula ", id, " is malformed"); };
    if (step.op > FormulaOp::kRoundToBits) return malformed();
    if (step.op == FormulaOp::kDim && static_cast<std::uint64_t>(step.value) >= dim_count)
      return malformed();
    if (step.op == FormulaOp::kRoundToBits && (step.value < 1 || step.value > 63))
      return malformed();
    for (int i = 0; i < operand_count(step.op); ++i) {
      if (step.operands[i] < 0 || step.operands[i] >= id) return malformed();
      depths[id] = std::max(depths[id], depths[step.operands[i]] + 1);
    }
    if (depths[id] > kMaxFormulaDepth)
      return invalid("formula ", id, " is nested over ", kMaxFormulaDepth, " deep");
  }
  return absl::OkStatus();
}

}  // namespace memplan
