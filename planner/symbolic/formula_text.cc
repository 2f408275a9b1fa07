#include "planner/symbolic/formula_text.h"

#include <absl/strings/str_cat.h>

namespace memplan {
namespace {

constexpr int kMostStepsInText = 24;

std::optional<std::string> write_step(const Domain& domain, FormulaId id,
                                      absl::Span<const std::string> names, int& steps_left) {
  if (--steps_left < 0) return std::nullopt;
  const FormulaStep& step = domain.steps()[id];
  const auto binary = [&](const char* open, const char* between) -> std::optional<std::string> {
    const auto left = write_step(domain, step.operands[0], names, steps_left);
    const auto right = write_step(domain, step.operands[1], names, steps_left);
    if (!left || !right) return std::nullopt;
    return absl::StrCat(open, *left, between, *right, ")");
  };
  switch (step.op) {
    case FormulaOp::kConstant: return absl::StrCat(step.value);
    case FormulaOp::kDim:
      return step.value < std::ssize(names) ? std::optional(names[step.value]) : std::nullopt;
    case FormulaOp::kAdd: return binary("(", "+");
    case FormulaOp::kMultiply: return binary("(", "*");
    case FormulaOp::kFloorDivide: return binary("(", "//");
    case FormulaOp::kRemainder: return binary("(", "%");
    case FormulaOp::kMin: return binary("min(", ",");
    case FormulaOp::kMax: return binary("max(", ",");
    default: return std::nullopt;
  }
}

}  // namespace

std::optional<std::string> text_of_step(const Domain& domain, FormulaId step,
                                        absl::Span<const std::string> names) {
  constexpr std::size_t kLongestText = 400;
  int steps_left = kMostStepsInText;
  std::optional<std::string> text = write_step(domain, step, names, steps_left);
  return text && text->size() <= kLongestText ? text : std::nullopt;
}

}  // namespace memplan
