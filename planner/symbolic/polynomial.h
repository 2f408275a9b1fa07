#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include <absl/container/inlined_vector.h>

#include "schema/plan/formula_steps.h"

// Sums of products of atoms, with integer coefficients. An atom is a dim, or any formula that is no
// sum or product. Operations give nothing where a coefficient overflows or the terms are too many.
namespace memplan {

using Monomial = absl::InlinedVector<FormulaId, 3>;  // Sorted; empty for the constant term.

// By degree first, which multiplying preserves, as division needs.
struct MonomialOrder {
  bool operator()(const Monomial& a, const Monomial& b) const {
    return a.size() != b.size() ? a.size() < b.size() : a < b;
  }
};

using Polynomial = std::map<Monomial, std::int64_t, MonomialOrder>;  // No coefficient is 0.

Polynomial constant_polynomial(std::int64_t value);
std::int64_t constant_term(const Polynomial& p);
std::size_t varying_terms(const Polynomial& p);
// The greatest common divisor of the coefficients of the varying terms, with the leading one's
// sign.
std::int64_t content_of(const Polynomial& p);

// a + factor * b
std::optional<Polynomial> add_scaled(Polynomial a, std::int64_t factor, const Polynomial& b);
std::optional<Polynomial> multiply(const Polynomial& a, const Polynomial& b);
// Nothing unless `b` divides `a`.
std::optional<Polynomial> divide_exactly(Polynomial a, const Polynomial& b);
// The atoms that every term of both has.
Monomial common_factor(const Polynomial& a, const Polynomial& b);

}  // namespace memplan
