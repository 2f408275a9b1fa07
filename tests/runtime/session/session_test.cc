#include <memplan/session.h>

#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <future>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/support/floats.h"
#include "tests/support/status.h"

namespace memplan::test {
namespace {

// It takes x[batch, seq, 32], runs by rows, and has a graph in pieces for long ones.
constexpr const char* kFolder = MEMPLAN_SOURCE_DIR "/tests/data/compiled-1";
constexpr std::int64_t kWidth = 32;

struct Request {
  Request(std::int64_t rows, std::int64_t length)
      : shape{rows, length, kWidth}, x(rows * length * kWidth) {
    for (std::size_t i = 0; i < x.size(); ++i)
      x[i] = std::sin(static_cast<float>(i % (length * kWidth)));
  }
  std::vector<SessionInput> inputs() const { return {{"x", DatumType::kFloat32, shape, x.data()}}; }
  std::vector<NamedValue> values() const {
    return {{"x", {.dtype = DatumType::kFloat32, .shape = shape, .data = x.data()}}};
  }

  std::vector<std::int64_t> shape;
  std::vector<float> x;
};

TEST(Session, AcceptsJustWhatItServesAndRunsNothingToTell) {
  const Session session = must(Session::create(kFolder));
  for (const Request& request :
       {Request(1, 2), Request(3, 512), Request(1, 100'000), Request(1000, 2)}) {
    const std::int64_t runs = session.stats().runs;
    const absl::Status verdict = session.accepts(request.values());
    EXPECT_EQ(session.stats().runs, runs);
    EXPECT_EQ(verdict, session.run(request.inputs()).status());
  }
  EXPECT_EQ(session.stats().runs, 2);
}

TEST(Session, LanesOfSeveralCallersGiveWhatOneThreadDoes) {
  const Request request(3, 512);
  const auto serve = [&](const Session& session) {
    return floats_of(must(session.run(request.inputs())).front());
  };
  const std::vector<float> expected = serve(must(Session::create(kFolder, {.threads = 1})));
  const Session session = must(Session::create(kFolder, {.threads = 2}));
  std::vector<std::future<std::vector<float>>> callers(4);
  for (auto& caller : callers) caller = std::async(std::launch::async, serve, session);
  for (auto& caller : callers)
    EXPECT_THAT(caller.get(), testing::Pointwise(testing::FloatNear(1e-5), expected));
  EXPECT_GE(session.arenas().stats().acquisitions, 8);
}

TEST(Session, WritesEveryRowIntoTheCallersBuffer) {
  const Session session = must(Session::create(kFolder));
  for (const Request& request : {Request(1, 5), Request(3, 512)}) {
    const DeviceTensor expected = must(session.run(request.inputs())).front();
    std::vector<float> buffer(floats_of(expected).size());
    const NamedTensor offered{session.output_names().front(),
                              expected.dtype(),
                              {expected.shape().begin(), expected.shape().end()},
                              buffer.data()};
    EXPECT_EQ(must(session.run(request.inputs(), {.output_buffers = {offered}})).front().data(),
              buffer.data());
    EXPECT_EQ(buffer, floats_of(expected));
  }
}

TEST(Session, PassesOverABufferThatIsAnInputOrHasAnotherShape) {
  const Session session = must(Session::create(kFolder));
  const Request request(2, 40);
  const DeviceTensor expected = must(session.run(request.inputs())).front();
  const std::string name = session.output_names().front();
  const std::vector<std::int64_t> shape(expected.shape().begin(), expected.shape().end());
  std::array<float, 1> small = {7};
  for (const NamedTensor& offered : {NamedTensor{name, expected.dtype(), shape, request.x.data()},
                                     NamedTensor{name, expected.dtype(), {1}, small.data()}}) {
    const DeviceTensor output =
        must(session.run(request.inputs(), {.output_buffers = {offered}})).front();
    EXPECT_NE(output.data(), offered.data);
    EXPECT_EQ(floats_of(output), floats_of(expected));
  }
  EXPECT_EQ(request.x, Request(2, 40).x);
  EXPECT_EQ(small[0], 7);
}

TEST(Session, ThreadsGetTheirOwnResultsWhileItIsTrimmed) {
  const Session session = must(Session::create(kFolder, {.arena_count = 2}));
  const auto serve = [&](std::int64_t length) {
    const Request request(2, length);
    const std::vector<float> first = floats_of(must(session.run(request.inputs())).front());
    for (int i = 0; i < 20; ++i) {
      EXPECT_EQ(floats_of(must(session.run(request.inputs())).front()), first);
      if (i % 8 == 0) must(session.trim());
    }
  };
  std::vector<std::future<void>> threads;
  for (const std::int64_t length : {3, 40, 90, 200})
    threads.push_back(std::async(std::launch::async, serve, length));
  for (std::future<void>& thread : threads) thread.get();
  EXPECT_EQ(session.stats().runs, 4 * 21);
}

TEST(Session, ThreadsStreamAndTakeTurnsWithTheirWeightsWhileSessionsSleep) {
  const std::string folder = MEMPLAN_SOURCE_DIR "/tests/data/compiled-2";
  const std::filesystem::path copy = testing::TempDir() + "compiled-" + std::to_string(getpid());
  std::filesystem::copy(folder, copy);
  const std::vector<std::int64_t> ids = {3, 200, 17};
  const std::vector<SessionInput> inputs = {{"ids", DatumType::kInt64, {1, 3}, ids.data()}};
  const auto result_of = [&](const Session& own) {
    return floats_of(must(own.run(inputs)).front());
  };
  const MemoryBudget measured(INT64_MAX, /*covers_weights=*/true);
  const Session alone = must(Session::create(folder, {.budget = measured}));
  const std::vector<float> expected = result_of(alone);

  // That is too little for both files.
  const MemoryBudget budget(measured.held_bytes() + 8192, /*covers_weights=*/true);
  std::vector<Session> sessions;
  for (const std::string& path : {folder, folder, copy.string()})
    sessions.push_back(must(Session::create(path, {.budget = budget})));
  const auto serve = [&](int index) {
    for (int i = 0; i < 30; ++i) {
      EXPECT_EQ(result_of(sessions[(index + i / 4) % 3]), expected);
      EXPECT_LE(budget.held_bytes(), budget.limit_bytes());
      if (i % 7 == 0) must(sessions[index % 3].sleep());
    }
  };
  std::vector<std::future<void>> threads;
  for (const int index : {0, 1, 2, 3})
    threads.push_back(std::async(std::launch::async, serve, index));
  for (std::future<void>& thread : threads) thread.get();
  sessions.clear();
  EXPECT_EQ(budget.held_bytes(), 0);
  std::filesystem::remove_all(copy);
}

}  // namespace
}  // namespace memplan::test
