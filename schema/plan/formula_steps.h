#pragma once

#include <optional>
#include <vector>

#include <absl/status/status.h>
#include <absl/types/span.h>

#include <memplan/internal/formulas.h>

// Evaluates formulas by intervals. A single size is an interval whose ends are equal, and then so
// is every result.
namespace memplan {

using internal::Condition;
using internal::FormulaId;
using internal::FormulaOp;
using internal::FormulaStep;
using internal::Interval;
using internal::kNoFormula;

inline constexpr std::size_t kMaxFormulaSteps = 1 << 20;
inline constexpr int kMaxFormulaDepth = 4096;

inline bool is_point(Interval interval) { return interval.low == interval.high; }
inline bool is_empty(Interval interval) { return interval.low > interval.high; }
inline Interval intersection(Interval a, Interval b) {
  return {a.low > b.low ? a.low : b.low, a.high < b.high ? a.high : b.high};
}

int operand_count(FormulaOp op);

// Encloses the step's value, given those of the earlier steps and of the dims. Nothing if it may
// overflow, or divide by less than 1.
std::optional<Interval> bound_step(const FormulaStep& step, absl::Span<const Interval> earlier,
                                   absl::Span<const Interval> dims);

// The same for well-formed steps, all in turn. The error reads on from a subject: "divides by 0".
absl::Status bound_steps(absl::Span<const FormulaStep> steps, absl::Span<const Interval> dims,
                         std::vector<Interval>& results);

// Refuses steps that are too many or too deep, or that name what does not exist.
absl::Status check_steps(absl::Span<const FormulaStep> steps, std::size_t dim_count);

}  // namespace memplan
