#include "planner/symbolic/polynomial.h"

#include <algorithm>
#include <iterator>
#include <numeric>

namespace memplan {
namespace {

constexpr std::size_t kMostTerms = 256;
constexpr std::size_t kHighestDegree = 16;

// INT64_MIN is kept out, so that every coefficient can be negated.
bool add_term(Polynomial& sum, const Monomial& monomial, std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  std::int64_t& coefficient = sum[monomial];
  if (__builtin_mul_overflow(a, b, &product) ||
      __builtin_add_overflow(coefficient, product, &coefficient) || coefficient == INT64_MIN)
    return false;
  if (coefficient == 0) sum.erase(monomial);
  return sum.size() <= kMostTerms && monomial.size() <= kHighestDegree;
}

}  // namespace

Polynomial constant_polynomial(std::int64_t value) {
  return value == 0 ? Polynomial() : Polynomial{{{}, value}};
}

std::int64_t constant_term(const Polynomial& p) {
  return !p.empty() && p.begin()->first.empty() ? p.begin()->second : 0;
}

std::size_t varying_terms(const Polynomial& p) {
  return p.size() - (constant_term(p) != 0 ? 1 : 0);
}

std::int64_t content_of(const Polynomial& p) {
  std::int64_t divisor = 0;
  for (const auto& [monomial, coefficient] : p) {
    if (!monomial.empty()) divisor = std::gcd(divisor, coefficient);
  }
  return !p.empty() && p.rbegin()->second < 0 ? -divisor : divisor;
}

std::optional<Polynomial> add_scaled(Polynomial a, std::int64_t factor, const Polynomial& b) {
  for (const auto& [monomial, coefficient] : b) {
    if (!add_term(a, monomial, factor, coefficient)) return std::nullopt;
  }
  return a;
}

std::optional<Polynomial> multiply(const Polynomial& a, const Polynomial& b) {
  Polynomial product;
  for (const auto& [left, left_coefficient] : a) {
    for (const auto& [right, right_coefficient] : b) {
      Monomial both;
      std::ranges::merge(left, right, std::back_inserter(both));
      if (!add_term(product, both, left_coefficient, right_coefficient)) return std::nullopt;
    }
  }
  return product;
}

std::optional<Polynomial> divide_exactly(Polynomial a, const Polynomial& b) {
  if (b.empty() || constant_term(a) == INT64_MIN) return std::nullopt;
  const auto& [divisor, divisor_coefficient] = *b.rbegin();
  Polynomial quotient;
  while (!a.empty()) {
    const auto& [leading, coefficient] = *a.rbegin();
    if (!std::ranges::includes(leading, divisor) || coefficient % divisor_coefficient != 0 ||
        quotient.size() >= kMostTerms)
      return std::nullopt;
    Monomial rest;
    std::ranges::set_difference(leading, divisor, std::back_inserter(rest));
    const Polynomial term = {{rest, coefficient / divisor_coefficient}};
    quotient.insert(*term.begin());
    const std::optional<Polynomial> taken = multiply(term, b);
    std::optional<Polynomial> left = taken ? add_scaled(std::move(a), -1, *taken) : std::nullopt;
    if (!left) return std::nullopt;
    a = *std::move(left);
  }
  return quotient;
}

Monomial common_factor(const Polynomial& a, const Polynomial& b) {
  Monomial common = b.empty() ? Monomial() : b.begin()->first;
  for (const Polynomial* p : {&a, &b}) {
    for (const auto& term : *p) {
      Monomial narrowed;
      std::ranges::set_intersection(common, term.first, std::back_inserter(narrowed));
      common = std::move(narrowed);
    }
  }
  return common;
}

}  // namespace memplan
