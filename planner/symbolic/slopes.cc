// Encloses each step between two parallel lines, so that what two operands share cancels.
//
// The length of a piece is a difference such as floor(3n/8) - floor(2n/8). Over n = 1..1,000,000,
// intervals put it anywhere from -250,000 to 375,000, and a search must go through nearly every n.
// The lines put it within 1 of n/8. A step that has no such lines keeps its interval.

#include "planner/symbolic/slopes.h"

#include <algorithm>

namespace memplan {
namespace {

constexpr int kFractionBits = 30;
constexpr __int128 kOne = __int128{1} << kFractionBits;
// With a slope below 2^60, offsets below 2^94 and a factor below 2^32, nothing overflows.
constexpr __int128 kSteepest = __int128{1} << 60;
constexpr __int128 kFarthest = __int128{1} << 94;
constexpr std::int64_t kLargestFactor = std::int64_t{1} << 32;

__int128 rounded_down(__int128 a, __int128 b) { return a / b - (a % b < 0 ? 1 : 0); }

}  // namespace

std::optional<Slopes::Band> Slopes::band_of(const FormulaStep& step,
                                            absl::Span<const Interval> values, Wide width) const {
  if (step.op == FormulaOp::kDim)
    return Band{kOne, values.back().low * kOne, values.back().low * kOne};
  if (operand_count(step.op) != 2) return std::nullopt;
  const Band& a = bands_[step.operands[0]];
  const Band& b = bands_[step.operands[1]];
  const auto factor = [&](int operand) {
    const Interval own = values[step.operands[operand]];
    return is_point(own) && own.low > -kLargestFactor && own.low < kLargestFactor
               ? std::optional(own.low)
               : std::nullopt;
  };
  const auto times = [](const Band& band, Wide by) {
    return Band{band.slope * by, std::min(band.low * by, band.high * by),
                std::max(band.low * by, band.high * by)};
  };
  const auto never_exceeds = [&](const Band& x, const Band& y) {
    return x.high - y.low + std::max<Wide>((x.slope - y.slope) * width, 0) < kOne;
  };
  switch (step.op) {
    case FormulaOp::kAdd: return Band{a.slope + b.slope, a.low + b.low, a.high + b.high};
    case FormulaOp::kMultiply:
      if (const auto by = factor(0)) return times(b, *by);
      if (const auto by = factor(1)) return times(a, *by);
      return std::nullopt;
    case FormulaOp::kFloorDivide: {
      const std::optional<std::int64_t> by = factor(1);
      if (!by) return std::nullopt;
      // Rounding the slope down loses less than one unit of the fixed point for each of the width.
      return Band{rounded_down(a.slope, *by), rounded_down(a.low - (*by - 1) * kOne, *by),
                  rounded_down(a.high, *by) + 1 + (a.slope % *by != 0 ? width : 0)};
    }
    case FormulaOp::kMin:
    case FormulaOp::kMax:
      if (never_exceeds(a, b)) return step.op == FormulaOp::kMin ? a : b;
      if (never_exceeds(b, a)) return step.op == FormulaOp::kMin ? b : a;
      return std::nullopt;
    default: return std::nullopt;
  }
}

Interval Slopes::tighten(const FormulaStep& step, absl::Span<const Interval> values, Interval dim) {
  const Interval own = values.back();
  const Wide width = dim.high - dim.low;
  bands_.resize(values.size());
  const std::optional<Band> band = is_point(own) ? std::nullopt : band_of(step, values, width);
  if (!band || std::max(band->slope, -band->slope) >= kSteepest ||
      std::max(band->high, -band->low) >= kFarthest) {
    bands_.back() = {0, own.low * kOne, own.high * kOne};
    return own;
  }
  bands_.back() = *band;
  const Wide rise = band->slope * width;
  const Wide low = -rounded_down(-(band->low + std::min<Wide>(rise, 0)), kOne);
  const Wide high = rounded_down(band->high + std::max<Wide>(rise, 0), kOne);
  if (low > own.high || high < own.low) return {1, 0};
  return {static_cast<std::int64_t>(std::max<Wide>(low, own.low)),
          static_cast<std::int64_t>(std::min<Wide>(high, own.high))};
}

}  // namespace memplan
