#include "planner/symbolic/formula.h"

#include <cmath>
#include <functional>
#include <random>

#include <gtest/gtest.h>

#include "planner/symbolic/algebra.h"
#include "planner/symbolic/bounds.h"

namespace memplan::test {
namespace {

std::int64_t value_at(const Algebra& algebra, Formula formula, const Point& point) {
  return formula.is_constant() ? formula.constant()
                               : algebra.domain().evaluate(point)[formula.term()->step].low;
}

std::int64_t rounded_down(std::int64_t a, std::int64_t b) {
  return static_cast<std::int64_t>(std::floor(static_cast<long double>(a) / b));
}

TEST(Formula, EqualSizesAreOneTerm) {
  Algebra algebra;
  const Formula n = algebra.add_dim({1, 1000});
  const Formula m = algebra.add_dim({1, 1000});
  EXPECT_EQ(n + remainder(7 - remainder(n, 7), 7), 7 * ceil_divide(n, 7));
  EXPECT_EQ(n - 16 * floor_divide(n, 16), remainder(n, 16));
  EXPECT_EQ(ceil_divide(ceil_divide(n, 2), 2), floor_divide(n - 1, 4) + 1);
  EXPECT_EQ(floor_divide((n + 1) * (m + 2) * 6, 2 * (m + 2)), 3 * n + 3);
  EXPECT_EQ(floor_divide(n * m, 2 * m), floor_divide(n, 2));
  EXPECT_EQ(min(n - floor_divide(n, 2), n + 1), n - floor_divide(n, 2));
  EXPECT_EQ(min(n, INT64_MAX), n);
}

TEST(Formula, WhatOverflowsIsUnknown) {
  Algebra algebra;
  const Formula n = algebra.add_dim({1, std::int64_t{1} << 40});
  EXPECT_FALSE((n * n).is_known());
  EXPECT_FALSE((Formula(INT64_MAX) + 1).is_known());
  EXPECT_FALSE(always(equal(n * n, n * n)));
}

TEST(Formula, RoundingToBitsIsWhatAFloatDoes) {
  Algebra algebra;
  const Formula n = algebra.add_dim({0, 1 << 20});
  const Formula product = round_to_bits(n * 11744051, 24);  // 0.7 in a float, times 2^24.
  for (std::int64_t size = 0; size < 3000; ++size) {
    const float expected = static_cast<float>(size) * 0.7F;
    ASSERT_EQ(value_at(algebra, product, {size}), std::ldexp(expected, 24)) << size;
  }
}

TEST(Bounds, AreTightWhereIntervalsAloneAreNot) {
  Algebra algebra;
  const Formula batch = algebra.add_dim({1, 64});
  const Formula n = algebra.add_dim({1, 100'000});
  EXPECT_EQ(range_of(n * (100'001 - n)).high, 50'000LL * 50'001);
  EXPECT_EQ(largest_shape({batch, remainder(n, 16'000)})->dims, (Point{64, 15'999}));
  algebra.require(batch * n, {0, 4096}, "", /*is_limit=*/true);
  algebra.set_witness(*nearest_valid_point(algebra.domain(), {64, 100'000}));
  EXPECT_EQ(largest_shape({batch, n, 768})->count, 4096 * 768);
  EXPECT_EQ(largest_shape({batch, n, n})->dims, (Point{1, 4096, 4096}));
}

TEST(Bounds, OnlyValidSizesCount) {
  Algebra algebra;
  const Formula n = algebra.add_dim({256, 1024});
  algebra.require(remainder(n, 32), {0, 0}, "");
  EXPECT_TRUE(always(equal(8 * floor_divide(n, 32), ceil_divide(n, 4))));
  const Proof proof = prove(equal(remainder(n, 64), 0));
  EXPECT_FALSE(proof.holds);
  EXPECT_EQ(proof.counterexample->front() % 64, 32);
  EXPECT_EQ(nearest_valid_point(algebra.domain(), {575}), Point{544});
}

TEST(Bounds, RequiredEqualitiesChain) {
  Algebra algebra;
  const Formulas n = {algebra.add_dim({0, 1 << 20}), algebra.add_dim({0, 1 << 20}),
                      algebra.add_dim({0, 1 << 20})};
  algebra.require(n[0] - n[1], {0, 0}, "");
  algebra.require(n[1] - n[2], {0, 0}, "");
  EXPECT_EQ(equal(n[0] * n[1], n[2] * n[2]), 1);
  EXPECT_EQ(equal(n[0] + 1, n[2]), 0);
}

// A formula, and the same arithmetic on plain numbers.
struct Twin {
  Formula formula;
  std::function<std::int64_t(const Point&)> value;
};

Twin random_twin(std::mt19937& random, const Formulas& dims, int depth) {
  if (depth == 0 || random() % 8 == 0) {
    const std::size_t dim = random() % 3;
    const auto constant = static_cast<std::int64_t>(random() % 15) - 5;
    if (dim == 2) return {constant, [=](const Point&) { return constant; }};
    return {dims[dim], [=](const Point& point) { return point[dim]; }};
  }
  const Twin a = random_twin(random, dims, depth - 1);
  const Twin b = random_twin(random, dims, depth - 1);
  const auto c = static_cast<std::int64_t>(1 + random() % 8);
  using Number = std::int64_t;
  const auto twin = [&](Formula formula, const std::function<Number(Number, Number)>& op) {
    return Twin{formula, [=](const Point& point) { return op(a.value(point), b.value(point)); }};
  };
  const auto modulo = [](Number x, Number y) { return x - y * rounded_down(x, y); };
  const Formula x = a.formula;
  const Formula y = b.formula;
  switch (random() % 13) {
    case 0: return twin(x + y, std::plus());
    case 1: return twin(x - c * y, [=](Number p, Number q) { return p - c * q; });
    case 2: return twin(x * y, std::multiplies());
    case 3: return twin(floor_divide(x, c), [=](Number p, Number) { return rounded_down(p, c); });
    case 4: return twin(truncating_divide(x, c), [=](Number p, Number) { return p / c; });
    case 5: return twin(remainder(x, c), [=](Number p, Number) { return modulo(p, c); });
    case 6:
      return twin(x + remainder(y - x, c),
                  [=](Number p, Number q) { return p + modulo(q - p, c); });
    case 7:
      return twin(floor_divide(x, max(y, 1)),
                  [](Number p, Number q) { return rounded_down(p, std::max<Number>(q, 1)); });
    case 8:
      return twin(remainder(x, max(y, 1)),
                  [=](Number p, Number q) { return modulo(p, std::max<Number>(q, 1)); });
    case 9: return twin(min(x, y), [](Number p, Number q) { return std::min(p, q); });
    case 10: return twin(max(x, y), [](Number p, Number q) { return std::max(p, q); });
    case 11:
      return twin(choose(less(x, y), c, x), [=](Number p, Number q) { return p < q ? c : p; });
    default: return twin(equal(x, y), std::equal_to());
  }
}

TEST(Formula, RandomOnesAgreeWithPlainArithmeticAndTheirBoundsAreExact) {
  for (unsigned seed = 0; seed < 3000; ++seed) {
    std::mt19937 random(seed);
    Algebra algebra;
    const Formulas dims = {algebra.add_dim({0, 12}), algebra.add_dim({1, 9})};
    const bool is_limited = seed % 2 == 0;
    if (is_limited) {
      algebra.require(dims[0] * dims[1], {0, 40}, "", /*is_limit=*/true);
      algebra.set_witness({8, 5});
    }
    const Twin twin = random_twin(random, dims, 4);
    ASSERT_TRUE(twin.formula.is_known()) << seed;
    Interval seen{INT64_MAX, INT64_MIN};
    for (std::int64_t n = 0; n <= 12; ++n) {
      for (std::int64_t m = 1; m <= 9 && (!is_limited || n * m <= 40); ++m) {
        const std::int64_t value = twin.value({n, m});
        ASSERT_EQ(value_at(algebra, twin.formula, {n, m}), value) << seed;
        seen = {std::min(seen.low, value), std::max(seen.high, value)};
      }
    }
    ASSERT_EQ(range_of(twin.formula), seen) << seed;
  }
}

}  // namespace
}  // namespace memplan::test
