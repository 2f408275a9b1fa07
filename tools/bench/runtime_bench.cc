// usage: runtime_bench lookup|pools|soak PLAN. Prints one JSON object.

#include <dlfcn.h>

#include <cstdlib>
#include <iostream>
#include <random>
#include <thread>

#include <absl/strings/str_format.h>

#include <memplan/c_api.h>
#include <memplan/device_memory_pool.h>
#include <memplan/pools.h>

#include "tools/bench/timing.h"

namespace memplan::bench {
namespace {

constexpr Bytes kNoLimit = Bytes{1} << 50;
constexpr std::size_t kPairsPerRound = 20'000;

void check(memplan_status* status) {
  if (status != nullptr) throw std::runtime_error(memplan_status_message(status));
}

const memplan_pool* pool_through_c(const DeviceResolvedMemSchema& schema) {
  const std::string bytes = serialize_schema(schema).value();
  const memplan_pool_options options{.struct_size = sizeof(options), .device = "cpu"};
  memplan_plan* plan = nullptr;
  memplan_pool* pool = nullptr;
  check(memplan_plan_parse(bytes.data(), bytes.size(), &plan));
  check(memplan_pool_from_plan(plan, &options, &pool));
  return pool;
}

void lookup(const DeviceResolvedMemSchema& schema) {
  const memplan_pool* c_pool = pool_through_c(schema);
  const auto pool = DeviceMemoryPool::from_schema(schema, {.device = Device::host()}).value();
  struct Request {
    NodeId node;
    DatumType dtype;
    ShapeView shape;
    Bytes bytes;
  };
  std::vector<Request> requests;
  for (const NodeId node : pool.order()) {
    const TensorSlot& slot = *pool.slot_for_output(node).value();
    if (slot.placement == Placement::kArena)
      requests.push_back({node, slot.dtype, *slot.shape, slot.bytes});
  }
  const std::size_t repeats = kPairsPerRound / requests.size();
  const auto each = [&](const auto& body) {
    return [&, body] {
      for (std::size_t i = 0; i < repeats; ++i) std::ranges::for_each(requests, body);
    };
  };
  const auto times = race(
      100,
      {each([](const Request& r) {
         void* memory = std::malloc(r.bytes);
         keep(memory);
         std::free(memory);
       }),
       each(
           [&](const Request& r) { keep(pool.tensor_for_node(r.node, r.dtype, r.shape)->data()); }),
       each([&](const Request& r) { keep(*pool.address_for_node(r.node, r.dtype, r.shape)); }),
       each([&](const Request& r) {
         void* address = nullptr;
         check(memplan_pool_address_for_node(c_pool, r.node, 0, static_cast<std::int32_t>(r.dtype),
                                             r.shape.data(), std::ssize(r.shape), &address));
         keep(address);
       })});
  const auto count = static_cast<double>(repeats * requests.size());
  std::cout << absl::StrFormat(R"({"malloc": %f, "tensor": %f, "address": %f, "c": %f})",
                               times[0] / count, times[1] / count, times[2] / count,
                               times[3] / count)
            << "\n";
}

struct Event {
  std::size_t tensor;
  Bytes bytes;  // 0 frees it.
};

// What an engine without a plan would ask for: each output as its node runs, freed after its last
// use.
std::vector<Event> trace_of(const Profile& profile) {
  std::vector<std::tuple<std::int64_t, bool, std::size_t>> moments;
  for (std::size_t id = 0; id < profile.tensors.size(); ++id) {
    const TensorSlot& slot = profile.tensors[id];
    if (slot.placement != Placement::kArena || slot.bytes == 0) continue;
    moments.emplace_back(slot.first_step, false, id);
    moments.emplace_back(slot.last_step, true, id);
  }
  std::ranges::sort(moments);
  std::vector<Event> events;
  events.reserve(moments.size());
  for (const auto& [step, frees, id] : moments)
    events.push_back({id, frees ? 0 : profile.tensors[id].bytes});
  return events;
}

void pools(const DeviceResolvedMemSchema& schema) {
  // Opened privately, so that it does not replace malloc.
  static void* const mimalloc = dlopen("libmimalloc.so", RTLD_NOW | RTLD_LOCAL);
  if (mimalloc == nullptr) throw std::runtime_error(dlerror());
  const std::vector<Event> events = trace_of(schema.profiles[0]);
  const std::size_t repeats = 2 * kPairsPerRound / events.size();
  const auto with_functions = [&](void* (*allocate)(std::size_t), void (*release)(void*)) {
    return [&, allocate, release] {
      std::vector<void*> live(schema.tensors.size());
      for (std::size_t i = 0; i < repeats; ++i) {
        for (const Event& event : events)
          event.bytes > 0 ? keep(live[event.tensor] = allocate(event.bytes))
                          : release(live[event.tensor]);
      }
    };
  };
  const auto with_pool = [&](GpuMemoryPool& pool) {
    return [&] {
      std::vector<GpuMemoryChunk> live(schema.tensors.size());
      for (std::size_t i = 0; i < repeats; ++i) {
        for (const Event& event : events)
          live[event.tensor] =
              event.bytes > 0 ? pool.allocate(event.bytes).value() : GpuMemoryChunk();
      }
    };
  };
  const auto twice = [](const std::function<void()>& body) {
    return [body] {
      const auto several = [&] {
        for (int i = 0; i < 5; ++i) body();
      };
      const std::jthread other(several);
      several();
    };
  };
  const auto glibc = with_functions(std::malloc, std::free);
  const auto mi =
      with_functions(reinterpret_cast<void* (*)(std::size_t)>(dlsym(mimalloc, "mi_malloc")),
                     reinterpret_cast<void (*)(void*)>(dlsym(mimalloc, "mi_free")));
  GpuMemoryPool pool(kNoLimit, {.device = Device::host()});
  GpuMemoryPool shared(kNoLimit, {.device = Device::host()});
  race(2, {with_pool(pool)});
  const PoolStatistics warm = pool.get_statistics();
  const auto one = race(20, {glibc, mi, with_pool(pool)});
  const auto two = race(4, {twice(glibc), twice(mi), twice(with_pool(shared))});
  const double pairs = static_cast<double>(repeats * events.size()) / 2;
  std::cout
      << absl::StrFormat(
             R"({"one": [%f, %f, %f], "two": [%f, %f, %f], "held": %d, "peak": %d, "cold_calls": %d, "warm_calls": %d})",
             one[0] / pairs, one[1] / pairs, one[2] / pairs, two[0] / pairs / 5, two[1] / pairs / 5,
             two[2] / pairs / 5, warm.held_bytes, warm.peak_bytes, warm.cache_misses,
             pool.get_statistics().cache_misses - warm.cache_misses)
      << "\n";
}

// Ten million allocations and frees of the model's sizes, in random order.
void soak(const DeviceResolvedMemSchema& schema) {
  std::vector<Event> sizes = trace_of(schema.profiles[0]);
  std::erase_if(sizes, [](const Event& event) { return event.bytes == 0; });
  const MemoryBudget budget(kNoLimit);
  std::cout << R"({"held": [)";
  {
    GpuMemoryPool pool(kNoLimit, {.device = Device::host(), .budget = budget});
    std::vector<GpuMemoryChunk> live(256);
    std::mt19937 random(1);
    for (int i = 1; i <= 10'000'000; ++i) {
      GpuMemoryChunk& chunk = live[random() % live.size()];
      chunk =
          chunk ? GpuMemoryChunk() : pool.allocate(sizes[random() % sizes.size()].bytes).value();
      if (i % 1'000'000 == 0) std::cout << budget.held_bytes() << (i < 10'000'000 ? ", " : "], ");
    }
    std::cout << R"("peak": )" << pool.get_statistics().peak_bytes;
  }
  std::cout << R"(, "leaked": )" << budget.held_bytes() << "}\n";
}

}  // namespace
}  // namespace memplan::bench

int main(int /*argc*/, char** argv) try {
  memplan::bench::tune_malloc();
  const std::string mode = argv[1];
  const auto schema = memplan::load_schema(argv[2]).value();
  if (mode == "lookup") memplan::bench::lookup(schema);
  if (mode == "pools") memplan::bench::pools(schema);
  if (mode == "soak") memplan::bench::soak(schema);
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
