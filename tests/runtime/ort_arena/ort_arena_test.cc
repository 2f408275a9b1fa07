#include <memplan/onnxruntime.h>

#include <filesystem>
#include <thread>

#include <onnxruntime_cxx_api.h>

#include "schema/base/files.h"
#include "tests/support/status.h"

namespace memplan::test {
namespace {

OrtArena host_arena(OrtArenaOptions options = {}) {
  options.device = Device::host();
  return must(OrtArena::create(Ort::GetApi(), options));
}

// Allocates the sizes in turn, freeing each after the next unless `holds_all`.
void run_trace(const OrtArena& arena, const std::string& key, const std::vector<std::size_t>& sizes,
               bool holds_all = false) {
  const OrtArena::Run run = must(arena.begin_run(key));
  OrtAllocator* allocator = arena.allocator();
  std::map<char*, std::size_t> live;
  char* previous = nullptr;
  for (const std::size_t size : sizes) {
    auto* pointer = static_cast<char*>(allocator->Alloc(allocator, size));
    for (const auto& [other, other_size] : live)
      ASSERT_TRUE(pointer + size <= other || other + other_size <= pointer);
    std::fill_n(pointer, live[pointer] = size, 1);
    if (!holds_all && live.erase(previous) > 0) allocator->Free(allocator, previous);
    previous = pointer;
  }
  for (const auto& entry : live) allocator->Free(allocator, entry.first);
}

TEST(OrtArena, RunThatStraysFromItsRecordingIsCountedNotCorrupted) {
  const OrtArena arena = host_arena();
  for (int i = 0; i < 3; ++i) run_trace(arena, "k", {640, 640, 640});
  EXPECT_EQ(std::tuple(arena.stats().replayed_allocations, arena.stats().arena_bytes,
                       arena.stats().dynamic_bytes),
            std::tuple(3, 1280, 0));
  run_trace(arena, "k", {640, 640, 640}, /*holds_all=*/true);
  EXPECT_EQ(arena.stats().unexpected_allocations, 1);
  for (int i = 0; i < 4; ++i) run_trace(arena, "k", {641, 640, 640, 640});
  EXPECT_EQ(std::pair(arena.stats().unexpected_allocations, arena.stats().rerecordings),
            std::pair(3L, 2L));
}

TEST(OrtArena, SlotsOnlyGrowHoweverOftenThatTakes) {
  const OrtArena arena = host_arena();
  for (std::size_t n = 1; n <= 20; ++n) run_trace(arena, "k", {64 * n, 64 * (21 - n), 64});
  const OrtArenaStats learned = arena.stats();
  EXPECT_EQ(learned.rerecordings, 18);
  for (std::size_t n = 2; n <= 20; ++n) run_trace(arena, "k", {64 * n, 64 * (21 - n), 64});
  EXPECT_EQ(arena.stats().unexpected_allocations, learned.unexpected_allocations);
}

// A chain of growing tensors, whose nodes take scratch if `has_scratch` says so.
void run_chain(const OrtArena& arena, const std::vector<bool>& has_scratch) {
  const OrtArena::Run run = must(arena.begin_run("k"));
  OrtAllocator* allocator = arena.allocator();
  void* input = nullptr;
  for (std::size_t node = 0; node < has_scratch.size(); ++node) {
    void* output = allocator->Alloc(allocator, 1024 * (node + 1));
    if (has_scratch[node]) allocator->Free(allocator, allocator->Alloc(allocator, 64));
    allocator->Free(allocator, std::exchange(input, output));
  }
  allocator->Free(allocator, input);
}

TEST(OrtArena, ReplayFindsItsPlaceAgainAfterScratchThatComesAndGoes) {
  const OrtArena arena = host_arena();
  for (int i = 0; i < 2; ++i) run_chain(arena, {false, true, false, false, false});
  run_chain(arena, {false, false, false, false, false});
  EXPECT_EQ(std::pair(arena.stats().replayed_runs, arena.stats().unexpected_allocations),
            std::pair(1L, 0L));
  run_chain(arena, {true, true, false, false, false});
  EXPECT_LE(arena.stats().unexpected_allocations, 1) << "only the extra scratch may lack a slot";
}

TEST(OrtArena, OutputThatLandsInTheArenaStallsNothingAndIsLearned) {
  const OrtArena arena = host_arena();
  OrtAllocator* allocator = arena.allocator();
  for (int i = 0; i < 2; ++i) run_trace(arena, "k", {640, 640});
  std::vector<char*> held;
  for (char request = 0; request < 3; ++request) {
    const OrtArena::Run run = must(arena.begin_run("k"));
    void* input = allocator->Alloc(allocator, 640);
    std::fill_n(held.emplace_back(static_cast<char*>(allocator->Alloc(allocator, 640))), 640,
                request);
    allocator->Free(allocator, input);
  }
  const OrtArenaStats stats = arena.stats();
  EXPECT_EQ(std::tuple(stats.replayed_runs, stats.runs_without_arena, stats.rerecordings),
            std::tuple(3, 0, 1));
  for (char request = 0; request < 3; ++request) {
    EXPECT_EQ(std::count(held[request], held[request] + 640, request), 640);
    allocator->Free(allocator, held[request]);
  }
}

TEST(OrtArena, LargeOutputSharesABlockWithTheRestOfItsRun) {
  constexpr std::size_t kMiB = 1 << 20;
  const OrtArena arena = host_arena();
  OrtAllocator* allocator = arena.allocator();
  const auto serve = [&](char fill) {
    const OrtArena::Run run = must(arena.begin_run("k"));
    allocator->Free(allocator, std::memset(allocator->Alloc(allocator, 4 * kMiB), 0, 4 * kMiB));
    return static_cast<char*>(std::memset(allocator->Alloc(allocator, 4 * kMiB), fill, 4 * kMiB));
  };
  for (char request = 0; request < 4; ++request) allocator->Free(allocator, serve(request));
  EXPECT_EQ(arena.stats().arena_bytes + arena.stats().dynamic_bytes, 4 * kMiB);
  const std::array held = {serve(1), serve(2)};
  EXPECT_EQ(std::tuple(*held[0], *held[1], arena.stats().unexpected_allocations),
            std::tuple(1, 2, 0));
  for (char* output : held) allocator->Free(allocator, output);
}

TEST(OrtArena, NewOrderIsTakenAfterOneRun) {
  const OrtArena arena = host_arena();
  for (int i = 0; i < 2; ++i) run_trace(arena, "k", {640, 640, 640});
  for (int i = 0; i < 3; ++i) run_trace(arena, "k", {640, 640, 640}, /*holds_all=*/true);
  EXPECT_EQ(arena.stats().unexpected_allocations, 1);
}

TEST(OrtArena, UnderABudgetAnIdleArenaMakesWayAndABusyOneIsWaitedFor) {
  constexpr std::size_t kMiB = 1 << 20;
  const OrtArena arena = host_arena({.budget = MemoryBudget(10 * kMiB), .arenas = 2});
  for (int i = 0; i < 3; ++i) run_trace(arena, "small", {5 * kMiB});
  for (int i = 0; i < 3; ++i) run_trace(arena, "large", {8 * kMiB});
  EXPECT_EQ(arena.stats().arena_bytes, 8 * kMiB);

  std::optional<OrtArena::Run> first(must(arena.begin_run("large")));
  OrtAllocator* allocator = arena.allocator();
  allocator->Free(allocator, allocator->Alloc(allocator, 8 * kMiB));
  std::jthread second([&] { run_trace(arena, "large", {8 * kMiB}); });
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  first.reset();
  second.join();
  EXPECT_EQ(arena.stats().replayed_runs, 4);
}

TEST(OrtArena, RunThatAllocatesNothingTakesNoLeaseAndIsNoReplay) {
  const OrtArena arena = host_arena();
  for (int i = 0; i < 2; ++i) run_trace(arena, "k", {640});
  run_trace(arena, "k", {});
  EXPECT_EQ(std::pair(arena.stats().replayed_runs, arena.stats().arena_bytes), std::pair(0L, 0L));
}

TEST(OrtArena, CudaIsRefusedBeforeTheReleaseThatNamesStreams) {
  const OrtApiBase old{OrtGetApiBase()->GetApi, []() noexcept { return "1.22.1"; }};
  EXPECT_TRUE(fails_with(OrtArena::create(old, {.device = must(Device::cuda(0))}),
                         "1.23 or later, not 1.22.1"));
  must(OrtArena::create(*OrtGetApiBase(), {.device = must(Device::cuda(0))}));
}

TEST(OrtArena, StatisticsReachOnnxRuntime) {
  const OrtArena arena = host_arena({.budget = MemoryBudget(1 << 20)});
  run_trace(arena, "k", {100, 200});
  OrtKeyValuePairs* raw = nullptr;
  ASSERT_EQ(arena.allocator()->GetStats(arena.allocator(), &raw), nullptr);
  const Ort::KeyValuePairs pairs(raw);
  EXPECT_STREQ(pairs.GetValue("MaxInUse"), "300");
  EXPECT_STREQ(pairs.GetValue("InUse"), "0");
  EXPECT_STREQ(pairs.GetValue("Limit"), "1048576");
}

TEST(OrtArena, OutputOfTheRecordedRunDoesNotKeepItsMemoryHeld) {
  constexpr Bytes kLarge = 8 << 20;
  const OrtArena arena = host_arena();
  OrtAllocator* allocator = arena.allocator();
  void* output = nullptr;
  for (int i = 0; i < 5; ++i) {
    const OrtArena::Run run = must(arena.begin_run("k"));
    allocator->Free(allocator, allocator->Alloc(allocator, kLarge));
    // Each output is held until the next one exists.
    allocator->Free(allocator, std::exchange(output, allocator->Alloc(allocator, 64)));
  }
  EXPECT_EQ(arena.stats().arena_bytes, kLarge);
  EXPECT_EQ(arena.stats().trace_peak_bytes, kLarge);
  EXPECT_LT(arena.stats().dynamic_bytes, kLarge / 100);
  allocator->Free(allocator, output);
}

TEST(OrtArena, RecordingsAreBoundedSavedAndExported) {
  const OrtArena arena = host_arena({.max_recordings = 2});
  for (const char* key : {"a", "a", "b\n", "b\n", "c", "c", "once", "only"})
    run_trace(arena, key, {64, 128});
  const std::string path = testing::TempDir() + "memplan-recordings";
  EXPECT_TRUE(fails_with(arena.export_csv("a", path), "no recording"));
  must(arena.export_csv("c", path));
  EXPECT_EQ(must(read_file(path)), "id,lower,upper,size\n0,0,2,64\n1,1,3,128\n");
  must(arena.save_recordings(path));
  const OrtArena next = host_arena();
  must(next.load_recordings(path));
  run_trace(next, "b\n", {64, 128});
  EXPECT_EQ(std::pair(next.stats().recordings, next.stats().replayed_allocations),
            std::pair(2L, 2L));
  std::filesystem::resize_file(path, std::filesystem::file_size(path) - 6);
  EXPECT_TRUE(fails_with(next.load_recordings(path), "truncated"));
  std::filesystem::remove(path);
}

TEST(OrtArena, RecordingsOfTextFormat1StillLoadAndReplay) {
  const OrtArena arena = host_arena();
  must(arena.load_recordings(MEMPLAN_SOURCE_DIR "/tests/data/recordings-1.txt"));
  run_trace(arena, "encoder 1x16", {640, 4096, 128});
  run_trace(arena, "two\nlines", {64, 128});
  const OrtArenaStats stats = arena.stats();
  EXPECT_EQ(stats.recordings, 2);
  EXPECT_EQ(stats.replayed_allocations, 5);
  EXPECT_EQ(stats.unexpected_allocations, 0);
  EXPECT_EQ(stats.trace_peak_bytes, 4736);

  std::string text = must(read_file(MEMPLAN_SOURCE_DIR "/tests/data/recordings-1.txt"));
  const std::string path = testing::TempDir() + "memplan-damaged-recordings";
  must(write_file_atomically(path, text.replace(text.find("4736"), 4, "99999999999999")));
  EXPECT_TRUE(fails_with(arena.load_recordings(path), "an arena's size contradicts its slots"));
  std::filesystem::remove(path);
}

TEST(OrtArena, RecordingsOfFormat2StillLoad) {
  const OrtArena arena = host_arena();
  const std::string path = MEMPLAN_SOURCE_DIR "/tests/data/recordings-2.bin";
  const OrtArena::Model model = must(arena.load_model(path));
  EXPECT_EQ(arena.stats().recordings, 6);
  EXPECT_EQ(must(model.warnings({.onnxruntime_version = "1.24.2", .threads = 2})).size(), 1);
  EXPECT_TRUE(fails_with(arena.load_recordings(path), "use load_model"));
}

std::vector<float> encode(Ort::Session& session, std::int64_t length, const OrtArena* arena) {
  std::vector<std::int64_t> tokens(length);
  for (std::int64_t i = 0; i < length; ++i) tokens[i] = i * 7 % 50;
  const std::array shape = {std::int64_t{1}, length};
  const auto input =
      Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault),
                               tokens.data(), tokens.size(), shape.data(), 2);
  const std::array names = {"tokens", "hidden"};
  std::optional<OrtArena::Run> run;
  if (arena != nullptr) run.emplace(must(arena->begin_run(std::to_string(length))));
  const auto outputs = session.Run({}, names.data(), &input, 1, &names[1], 1);
  run.reset();
  return {outputs[0].GetTensorData<float>(), outputs[0].GetTensorData<float>() + length * 32};
}

TEST(OrtArena, ConcurrentRunsAtChangingShapesMatchStockOnnxRuntime) {
  const OrtArena arena = host_arena({.budget = MemoryBudget(16 << 20), .arenas = 2});
  Ort::Env environment(ORT_LOGGING_LEVEL_FATAL);
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1);
  const char* model = MEMPLAN_SOURCE_DIR "/models/transformer_encoder.onnx";
  Ort::Session stock(environment, model, options);
  std::vector<std::vector<float>> expected(4);
  for (int i = 0; i < 4; ++i) expected[i] = encode(stock, 16 << i, nullptr);
  environment.RegisterAllocator(arena.allocator());
  options.AddConfigEntry("session.use_env_allocators", "1").DisableMemPattern();
  Ort::Session planned(environment, model, options);

  EXPECT_THROW(encode(planned, 4096, &arena), Ort::Exception) << "over the budget";
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 40; ++i) ASSERT_EQ(encode(planned, 16 << i % 4, &arena), expected[i % 4]);
    });
  }
  threads.clear();
  const OrtArenaStats stats = arena.stats();
  EXPECT_GT(stats.replayed_runs, 100);
  EXPECT_EQ(stats.unexpected_allocations, 0);
  EXPECT_GT(stats.persistent_bytes, 0);
  EXPECT_LE(stats.arena_bytes, 2 * stats.trace_peak_bytes);
}

}  // namespace
}  // namespace memplan::test
