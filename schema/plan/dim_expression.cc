#include "schema/plan/dim_expression.h"

#include <algorithm>
#include <iterator>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan {
namespace {

constexpr std::size_t kMaxLength = 512;  // Also bounds the recursion.

struct Fraction {
  FormulaId numerator = kNoFormula;
  FormulaId denominator = kNoFormula;  // Absent for a whole number.
};
using Result = absl::StatusOr<Fraction>;

// Recursive descent.
class Parser {
 public:
  Parser(absl::string_view text, Division division)
      : text_(text), rest_(text), division_(division) {}

  absl::StatusOr<DimExpression> whole() {
    if (text_.size() > kMaxLength)
      return invalid("a dim expression is over ", kMaxLength, " characters");
    MEMPLAN_ASSIGN_OR_RETURN(const Fraction value, sum());
    if (!absl::StripAsciiWhitespace(rest_).empty()) return syntax_error();
    parsed_.result = floor(value).numerator;
    return std::move(parsed_);
  }

 private:
  bool take(absl::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  absl::string_view take_any(std::initializer_list<absl::string_view> tokens) {
    for (const absl::string_view token : tokens) {
      if (take(token)) return token;
    }
    return {};
  }

  absl::Status syntax_error() const {
    return invalid(quote(text_), " is not a size, a range or an expression such as past+seq");
  }

  FormulaId emit(const FormulaStep& step) {
    parsed_.steps.push_back(step);
    return static_cast<FormulaId>(parsed_.steps.size() - 1);
  }
  FormulaId emit(FormulaOp op, FormulaId a, FormulaId b) { return emit({op, {a, b, kNoFormula}}); }

  // An absent factor is 1.
  FormulaId times(FormulaId a, FormulaId b) {
    if (a == kNoFormula) return b;
    return b == kNoFormula ? a : emit(FormulaOp::kMultiply, a, b);
  }

  Fraction negate(Fraction a) { return {times(a.numerator, emit({.value = -1})), a.denominator}; }

  Fraction floor(Fraction a) {
    if (a.denominator == kNoFormula) return a;
    return {emit(FormulaOp::kFloorDivide, a.numerator, a.denominator)};
  }

  // For operations that commute with a common denominator.
  Fraction combine(FormulaOp op, Fraction a, Fraction b) {
    const FormulaId left = times(a.numerator, b.denominator);
    const FormulaId right = times(b.numerator, a.denominator);
    const FormulaId numerator = emit(op, left, right);
    return {numerator, times(a.denominator, b.denominator)};
  }

  Fraction multiply(Fraction a, Fraction b) {
    const FormulaId numerator = times(a.numerator, b.numerator);
    return {numerator, times(a.denominator, b.denominator)};
  }

  Fraction apply(absl::string_view op, Fraction a, Fraction b) {
    if (op == "*") return multiply(a, b);
    if (op == "%") return combine(FormulaOp::kRemainder, a, b);
    const Fraction quotient = multiply(a, {b.denominator, b.numerator});
    return op == "/" && division_ == Division::kExact ? quotient : floor(quotient);
  }

  Result sum() {
    MEMPLAN_ASSIGN_OR_RETURN(Fraction value, product());
    while (true) {
      const absl::string_view op = take_any({"+", "-"});
      if (op.empty()) return value;
      MEMPLAN_ASSIGN_OR_RETURN(const Fraction operand, product());
      value = combine(FormulaOp::kAdd, value, op == "-" ? negate(operand) : operand);
    }
  }

  Result product() {
    MEMPLAN_ASSIGN_OR_RETURN(Fraction value, factor());
    while (true) {
      const absl::string_view op = take_any({"*", "//", "/", "%"});
      if (op.empty()) return value;
      MEMPLAN_ASSIGN_OR_RETURN(const Fraction operand, factor());
      value = apply(op, value, operand);
    }
  }

  Result sum_until(absl::string_view closer) {
    Result value = sum();
    return value.ok() && !take(closer) ? syntax_error() : value;
  }

  Result factor() {
    if (take("(")) return sum_until(")");
    if (take("-")) {
      MEMPLAN_ASSIGN_OR_RETURN(const Fraction value, factor());
      return negate(value);
    }
    const auto* end = std::find_if(rest_.begin(), rest_.end(), [](unsigned char c) {
      return !absl::ascii_isalnum(c) && c != '_' && c < 0x80;
    });
    const std::string word(rest_.begin(), end);
    rest_.remove_prefix(word.size());
    if (word.empty()) return syntax_error();
    if (absl::ascii_isdigit(word[0])) {
      std::int64_t number = 0;
      if (!absl::SimpleAtoi(word, &number)) return syntax_error();
      return Fraction{emit({.value = number})};
    }
    if (take("(")) return call(absl::AsciiStrToLower(word));
    parsed_.names.push_back(word);
    return Fraction{emit({.op = FormulaOp::kDim, .value = std::ssize(parsed_.names) - 1})};
  }

  Result call(const std::string& function) {
    if (function == "floor" || function == "ceiling") {
      const Division outside = std::exchange(division_, Division::kExact);
      MEMPLAN_ASSIGN_OR_RETURN(const Fraction value, sum_until(")"));
      division_ = outside;
      return function == "floor" ? floor(value) : negate(floor(negate(value)));
    }
    if (function != "min" && function != "max" && function != "mod") return syntax_error();
    MEMPLAN_ASSIGN_OR_RETURN(const Fraction a, sum_until(","));
    MEMPLAN_ASSIGN_OR_RETURN(const Fraction b, sum_until(")"));
    if (function == "mod") return combine(FormulaOp::kRemainder, a, b);
    return combine(function == "min" ? FormulaOp::kMin : FormulaOp::kMax, a, b);
  }

  absl::string_view text_;
  absl::string_view rest_;
  Division division_;
  DimExpression parsed_;
};

}  // namespace

absl::StatusOr<DimExpression> parse_dim_expression(absl::string_view text, Division division) {
  return Parser(text, division).whole();
}

absl::StatusOr<std::int64_t> evaluate_dim(absl::string_view text, const DimValues& values,
                                          Division division) {
  if (const auto found = values.find(text); found != values.end()) return found->second;
  MEMPLAN_ASSIGN_OR_RETURN(const DimExpression expression, parse_dim_expression(text, division));
  std::vector<Interval> dims;
  for (const std::string& name : expression.names) {
    const auto found = values.find(name);
    if (found == values.end()) return invalid("dim ", quote(name), " has no size");
    dims.push_back({found->second, found->second});
  }
  std::vector<Interval> results;
  const absl::Status status = bound_steps(expression.steps, dims, results);
  if (!status.ok()) return invalid(quote(text), " ", status.message());
  return results[expression.result].low;
}

absl::StatusOr<std::vector<std::string>> names_in_dim(absl::string_view text) {
  MEMPLAN_ASSIGN_OR_RETURN(DimExpression expression, parse_dim_expression(text));
  return std::move(expression.names);
}

absl::StatusOr<DimLimit> parse_limit(absl::string_view text) {
  constexpr std::pair<absl::string_view, Interval> kComparisons[] = {{"<=", {INT64_MIN, 0}},
                                                                     {">=", {0, INT64_MAX}},
                                                                     {"==", {0, 0}},
                                                                     {"<", {INT64_MIN, -1}},
                                                                     {">", {1, INT64_MAX}}};
  for (const auto& [sign, allowed] : kComparisons) {
    const std::size_t position = text.find(sign);
    if (position == absl::string_view::npos) continue;
    return DimLimit{std::string(absl::StripAsciiWhitespace(text.substr(0, position))),
                    std::string(absl::StripAsciiWhitespace(text.substr(position + sign.size()))),
                    allowed};
  }
  return invalid(quote(text), " should look like batch*seq<=4096");
}

absl::StatusOr<bool> limit_holds(absl::string_view text, const DimValues& values) {
  MEMPLAN_ASSIGN_OR_RETURN(const DimLimit limit, parse_limit(text));
  MEMPLAN_ASSIGN_OR_RETURN(const std::int64_t left, evaluate_dim(limit.left, values));
  MEMPLAN_ASSIGN_OR_RETURN(const std::int64_t right, evaluate_dim(limit.right, values));
  std::int64_t difference = 0;
  if (__builtin_sub_overflow(left, right, &difference))
    return invalid(quote(text), " overflows 64 bits");
  return limit.allowed.low <= difference && difference <= limit.allowed.high;
}

}  // namespace memplan
