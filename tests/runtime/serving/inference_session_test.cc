#include <memplan/inference_session.h>

#include <filesystem>
#include <future>

#include <gtest/gtest.h>

#include "schema/base/files.h"
#include "schema/base/variables.h"
#include "schema/compiled/cache_folder.h"
#include "tests/support/floats.h"
#include "tests/support/status.h"

namespace memplan::test {
namespace {

namespace fs = std::filesystem;

// It is small, so without `memory` stock ONNX Runtime serves its small requests.
constexpr const char* kEncoder = MEMPLAN_SOURCE_DIR "/models/transformer_encoder.onnx";

class Inference : public testing::Test {
 protected:
  Inference() {
    if (mkdtemp(cache_.data()) == nullptr) throw std::runtime_error("no temporary folder");
    setenv("MEMPLAN_CACHE", cache_.c_str(), /*overwrite=*/1);
    setenv("MEMPLAN_COMPILE", "wait", /*overwrite=*/1);  // So that it is the plan that is judged.
  }
  ~Inference() override {
    std::error_code ignored;
    fs::remove_all(cache_, ignored);
  }

  static InferenceOptions options(std::string memory = "1GiB") {
    return {.session = {.threads = 1},
            .memory = std::move(memory),
            .executable = variable_or("MEMPLAN_EXECUTABLE", MEMPLAN_CLI)};
  }

  static absl::StatusOr<std::vector<float>> encode(const InferenceSession& session,
                                                   std::int64_t rows, std::int64_t token = 3,
                                                   const RunOptions& run = {}) {
    constexpr std::int64_t kLength = 5;
    const std::vector<std::int64_t> tokens(rows * kLength, token);
    const auto outputs = session.run(
        {{"tokens", {.dtype = DatumType::kInt64, .shape = {rows, kLength}, .data = tokens.data()}}},
        run);
    if (!outputs.ok()) return outputs.status();
    return floats_of(outputs->front().owner);
  }

  static void expect_near(const std::vector<float>& own, const std::vector<float>& stocks) {
    ASSERT_EQ(own.size(), stocks.size());
    for (std::size_t i = 0; i < own.size(); ++i) ASSERT_NEAR(own[i], stocks[i], 1e-4);
  }

  std::string cache_ = testing::TempDir() + "memplan-XXXXXX";
};

TEST_F(Inference, ThreadsThatStartTogetherCompileOnceAndGetStocksValues) {
  const auto session = must(InferenceSession::create(kEncoder, options()));
  const auto stock = must(InferenceSession::create(kEncoder, options("")));
  std::vector<std::future<void>> threads;
  for (std::int64_t rows = 1; rows <= 8; ++rows) {
    threads.push_back(std::async(std::launch::async, [&, rows] {
      expect_near(must(encode(session, rows)), must(encode(stock, rows)));
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
  EXPECT_EQ(
      std::tuple(session.stats().runs, session.stats().stock_runs, session.stats().compilations),
      std::tuple(8, 0, 1));
  EXPECT_EQ(stock.stats().stock_runs, 8);
  EXPECT_EQ(stock.stats().stock_reason,
            "the model and the request are too small to gain from a plan");

  const auto again = must(InferenceSession::create(kEncoder, options()));
  must(encode(again, 3));
  EXPECT_EQ(std::tuple(again.stats().stock_runs, again.stats().compilations), std::tuple(0, 0));
}

TEST_F(Inference, RequestsInFlightGetStocksValuesWhileThePlanTakesOver) {
  unsetenv("MEMPLAN_COMPILE");
  const auto session = must(InferenceSession::create(kEncoder, options()));
  const auto stock = must(InferenceSession::create(kEncoder, options("")));
  std::vector<std::future<void>> threads;
  for (std::int64_t rows = 1; rows <= 3; ++rows) {
    threads.push_back(std::async(std::launch::async, [&, rows] {
      const std::vector<float> expected = must(encode(stock, rows));
      for (bool is_compiled = false; !is_compiled;) {
        expect_near(must(encode(session, rows)), expected);
        const auto soon = std::chrono::steady_clock::now() + std::chrono::milliseconds(2);
        is_compiled = session.wait_until_compiled({.deadline = soon}).ok();
      }
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
  const InferenceStats before = session.stats();
  EXPECT_GT(before.interim_runs, 0);
  expect_near(must(encode(session, 3)), must(encode(stock, 3)));
  const InferenceStats after = session.stats();
  EXPECT_EQ(std::tuple(after.interim_runs, after.stock_runs, after.compilations),
            std::tuple(before.interim_runs, 0, 1));
}

TEST_F(Inference, ModelInMemoryNeedNotOutliveTheCall) {
  const auto session =
      must(InferenceSession::create_in_memory(must(read_file(kEncoder)), options()));
  expect_near(must(encode(session, 2)),
              must(encode(must(InferenceSession::create(kEncoder, options(""))), 2)));
  EXPECT_EQ(session.stats().stock_runs, 0);
}

TEST_F(Inference, WrongRequestGetsStocksErrorAndCostsNoLaterOneItsPlan) {
  const auto session = must(InferenceSession::create(kEncoder, options()));
  for (int i = 0; i < 2; ++i) {
    EXPECT_TRUE(fails_with(encode(session, 2, /*token=*/1'000'000), "out of data bounds"));
    must(encode(session, 2));
  }
  EXPECT_EQ(std::tuple(session.stats().runs, session.stats().stock_runs), std::tuple(2, 0));
}

TEST_F(Inference, StockServesWhereTheCompilerIsMissing) {
  InferenceOptions own = options();
  own.executable = "/absent/memplan";
  const auto session = must(InferenceSession::create(kEncoder, own));
  must(encode(session, 2));
  EXPECT_NE(session.stats().stock_reason.find(own.executable), std::string::npos)
      << session.stats().stock_reason;
}

TEST_F(Inference, CompilerThatGivesNoAnswerCostsNoRequestAndIsTriedAgain) {
  InferenceOptions own = options();
  own.executable = "true";
  const auto session = must(InferenceSession::create(kEncoder, own));
  must(encode(session, 2));
  EXPECT_EQ(std::tuple(session.stats().interim_runs, session.stats().stock_runs), std::tuple(1, 0));
  EXPECT_TRUE(absl::IsDeadlineExceeded(
      session.wait_until_compiled({.deadline = std::chrono::steady_clock::now()})));
}

TEST_F(Inference, CancelledWaitForTheCompilerIsNotHeldAgainstTheRequest) {
  const auto session = must(InferenceSession::create(kEncoder, options()));
  const std::stop_source stop;
  stop.request_stop();
  EXPECT_TRUE(absl::IsCancelled(encode(session, 2, 3, {.stop = stop.get_token()}).status()));
  must(encode(session, 2));
  EXPECT_EQ(std::tuple(session.stats().stock_runs, session.stats().compilations), std::tuple(0, 1));
}

TEST_F(Inference, BillOverTheMemoryIsToldInNumbers) {
  MissedMemory missed;
  InferenceOptions own = options("1KiB");
  own.dims = {"batch=1..2", "seq=1..8"};
  own.missed_memory = &missed;
  EXPECT_TRUE(absl::IsResourceExhausted(InferenceSession::create(kEncoder, own).status()));
  EXPECT_EQ(missed.memory_bytes, 1024);
  EXPECT_GT(missed.total_bytes, 1024);
}

TEST_F(Inference, FolderThatOneProcessCannotOpenStaysForTheOthers) {
  must(encode(must(InferenceSession::create(kEncoder, options())), 2));
  InferenceOptions unfit = options();
  unfit.session.arena_count = -1;
  const auto failing = must(InferenceSession::create(kEncoder, unfit));
  must(encode(failing, 2));
  EXPECT_EQ(failing.stats().stock_runs, 1);
  for (const fs::path& entry : fs::directory_iterator(cache_))
    EXPECT_FALSE(fs::exists(entry / "failures"));

  const auto other = must(InferenceSession::create(kEncoder, options()));
  must(encode(other, 2));
  EXPECT_EQ(std::tuple(other.stats().stock_runs, other.stats().compilations), std::tuple(0, 0));
}

}  // namespace
}  // namespace memplan::test
