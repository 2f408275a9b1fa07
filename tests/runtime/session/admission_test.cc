#include "runtime/session/admission.h"

#include <future>
#include <latch>

#include <gtest/gtest.h>

#include <memplan/soft_budget.h>
#include <memplan/typed_pools.h>

#include "tests/support/status.h"

namespace memplan::test {
namespace {

using Outputs = session::Admission::Outputs;

constexpr Bytes kOutputBytes = Bytes{3} << 20;

// Its budget has room for one output, and not for two.
class Admission : public testing::Test {
 protected:
  Outputs make_output() const {
    absl::StatusOr<DeviceTensor> tensor = pool_.take({kOutputBytes}, nullptr, /*zeroed=*/false);
    if (!tensor.ok()) return tensor.status();
    return std::vector{SessionValue::of(*tensor)};
  }
  Outputs run(const WaitLimit& limit = {}) const {
    return admission_.run(limit, /*may_overdraw=*/true, [this] { return make_output(); });
  }

  const MemoryBudget budget_{kOutputBytes * 3 / 2};
  const TensorPool pool_ = TensorPool::limited_to(INT64_MAX, DatumType::kUint8,
                                                  {.device = Device::host(), .budget = budget_});
  const session::Admission admission_{budget_, std::make_shared<session::Ledger>("")};
};

TEST_F(Admission, EveryRequestThatFitsAloneIsServed) {
  const auto serve = [this] {
    for (int i = 0; i < 200; ++i) must(run());
  };
  std::vector<std::future<void>> threads(6);
  for (std::future<void>& thread : threads) thread = std::async(std::launch::async, serve);
  for (std::future<void>& thread : threads) EXPECT_NO_THROW(thread.get());
}

TEST_F(Admission, OutputsThatTheCallerKeepsAreNotWaitedFor) {
  const auto kept = must(run());
  int tries = 0;
  const Outputs second = admission_.run({}, /*may_overdraw=*/true, [&] {
    ++tries;
    return make_output();
  });
  EXPECT_TRUE(absl::IsResourceExhausted(second.status()));
  EXPECT_EQ(tries, 2);
}

TEST_F(Admission, OutputThatIsDroppedDuringATryEarnsAnother) {
  auto others = std::async(std::launch::async, [this] { return must(run()); }).get();
  int tries = 0;
  must(admission_.run({}, /*may_overdraw=*/true, [&] {
    Outputs outputs = make_output();
    if (++tries == 2) others.clear();
    return outputs;
  }));
  EXPECT_EQ(tries, 3);
}

TEST_F(Admission, RequestThatWaitsBehindOneThatIsAloneCanBeCancelled) {
  std::latch is_alone(1);
  std::latch may_end(1);
  auto large = std::async(std::launch::async, [&] {
    int tries = 0;
    return admission_.run({}, /*may_overdraw=*/true, [&]() -> Outputs {
      if (++tries == 1) return absl::ResourceExhaustedError("full");
      is_alone.count_down();
      may_end.wait();
      return std::vector<SessionValue>();
    });
  });
  is_alone.wait();
  const std::stop_source stop;
  stop.request_stop();
  EXPECT_TRUE(absl::IsCancelled(run({.stop = stop.get_token()}).status()));
  may_end.count_down();
  must(large.get());
  must(run());
}

TEST(SoftBudget, RefusesNoRequestAndCountsNoOutputThatItsCallerKeeps) {
  const MemoryBudget budget = soft_budget(kOutputBytes * 3 / 2, std::nullopt);
  const auto pool = TensorPool::limited_to(INT64_MAX, DatumType::kUint8,
                                           {.device = Device::host(), .budget = budget});
  const auto ledger = std::make_shared<session::Ledger>("");
  const session::Admission admission(budget, ledger);
  const auto run = [&](Bytes bytes, bool may_overdraw) {
    return admission.run({}, may_overdraw, [&]() -> Outputs {
      const absl::StatusOr<DeviceTensor> tensor = pool.take({bytes}, nullptr, /*zeroed=*/false);
      if (!tensor.ok()) return tensor.status();
      return std::vector{SessionValue::of(*tensor)};
    });
  };
  std::vector<std::vector<SessionValue>> kept(5);
  for (auto& outputs : kept) outputs = must(run(kOutputBytes, /*may_overdraw=*/false));
  EXPECT_TRUE(absl::IsResourceExhausted(run(2 * kOutputBytes, /*may_overdraw=*/false).status()));
  must(run(2 * kOutputBytes, /*may_overdraw=*/true));
  EXPECT_EQ(ledger->runs_over_budget, 1);
  kept.clear();
  EXPECT_GE(budget.held_bytes(), 5 * kOutputBytes);
}

}  // namespace
}  // namespace memplan::test
