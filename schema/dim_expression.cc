#include "schema/dim_expression.h"

#include <algorithm>
#include <limits>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan {
namespace {

using Result = absl::StatusOr<std::int64_t>;
constexpr std::size_t kMaxLength = 512;  // Also bounds the recursion.

// Recursive descent. Without `values` it only checks the syntax and collects names.
class Parser {
 public:
  Parser(absl::string_view text, const DimValues* values)
      : text_(text), rest_(text), values_(values) {}

  Result whole() {
    if (text_.size() > kMaxLength)
      return invalid("a dim expression is over ", kMaxLength, " characters");
    MEMPLAN_ASSIGN_OR_RETURN(const std::int64_t value, sum());
    if (!absl::StripAsciiWhitespace(rest_).empty()) return syntax_error();
    return value;
  }

  const std::vector<std::string>& names() const { return names_; }

 private:
  bool take(absl::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  absl::Status syntax_error() const {
    return invalid(quote(text_), " is not a size, a range or an expression such as past+seq");
  }

  Result apply(char op, std::int64_t a, std::int64_t b) const {
    if (values_ == nullptr) return 1;
    std::int64_t result = 0;
    if (op == '/' || op == '%') {
      if (b <= 0) return invalid(quote(text_), " divides by ", b);
      const std::int64_t remainder = a % b < 0 ? a % b + b : a % b;
      return op == '%' ? remainder : a / b - (a % b < 0 ? 1 : 0);
    }
    const bool overflow = op == '+'   ? __builtin_add_overflow(a, b, &result)
                          : op == '-' ? __builtin_sub_overflow(a, b, &result)
                                      : __builtin_mul_overflow(a, b, &result);
    if (overflow) return invalid(quote(text_), " overflows 64 bits");
    return result;
  }

  Result sum() {
    MEMPLAN_ASSIGN_OR_RETURN(std::int64_t value, product());
    while (const char op = take("+") ? '+' : take("-") ? '-' : '\0') {
      MEMPLAN_ASSIGN_OR_RETURN(const std::int64_t operand, product());
      MEMPLAN_ASSIGN_OR_RETURN(value, apply(op, value, operand));
    }
    return value;
  }

  Result product() {
    MEMPLAN_ASSIGN_OR_RETURN(std::int64_t value, factor());
    while (const char op = take("*")                 ? '*'
                           : take("//") || take("/") ? '/'
                           : take("%")               ? '%'
                                                     : '\0') {
      MEMPLAN_ASSIGN_OR_RETURN(const std::int64_t operand, factor());
      MEMPLAN_ASSIGN_OR_RETURN(value, apply(op, value, operand));
    }
    return value;
  }

  Result sum_until(absl::string_view closer) {
    Result value = sum();
    return value.ok() && !take(closer) ? syntax_error() : value;
  }

  Result factor() {
    if (take("(")) return sum_until(")");
    if (take("-")) {
      MEMPLAN_ASSIGN_OR_RETURN(const std::int64_t value, factor());
      return apply('-', 0, value);
    }
    const auto* end = std::find_if(rest_.begin(), rest_.end(), [](unsigned char c) {
      return !absl::ascii_isalnum(c) && c != '_' && c < 0x80;
    });
    const std::string word(rest_.begin(), end);
    rest_.remove_prefix(word.size());
    if (word.empty()) return syntax_error();
    if (absl::ascii_isdigit(word[0])) {
      std::int64_t number = 0;
      return absl::SimpleAtoi(word, &number) ? Result(number) : syntax_error();
    }
    if (take("(")) return call(absl::AsciiStrToLower(word));
    names_.push_back(word);
    if (values_ == nullptr) return 1;
    const auto found = values_->find(word);
    if (found == values_->end()) return invalid("dim ", quote(word), " has no size");
    return found->second;
  }

  Result call(const std::string& function) {
    if (function == "floor") return sum_until(")");
    if (function != "min" && function != "max") return syntax_error();
    MEMPLAN_ASSIGN_OR_RETURN(const std::int64_t a, sum_until(","));
    MEMPLAN_ASSIGN_OR_RETURN(const std::int64_t b, sum_until(")"));
    return function == "min" ? std::min(a, b) : std::max(a, b);
  }

  absl::string_view text_;
  absl::string_view rest_;
  const DimValues* values_;
  std::vector<std::string> names_;
};

}  // namespace

absl::StatusOr<std::int64_t> evaluate_dim(absl::string_view text, const DimValues& values) {
  if (const auto found = values.find(text); found != values.end()) return found->second;
  return Parser(text, &values).whole();
}

absl::StatusOr<std::vector<std::string>> names_in_dim(absl::string_view text) {
  Parser parser(text, nullptr);
  MEMPLAN_RETURN_IF_ERROR(parser.whole().status());
  return parser.names();
}

}  // namespace memplan
