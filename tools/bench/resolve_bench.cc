// usage: resolve_bench PLAN, for a plan over batch=1..32 and seq=1..512. Prints one JSON object.

#include <cstdlib>
#include <iostream>

#include <absl/strings/str_format.h>

#include <memplan/arena_set.h>
#include <memplan/resolve.h>

#include "tools/bench/timing.h"

namespace memplan::bench {
namespace {

constexpr int kSizes = 512;  // More than a resolver remembers, so each is new when its turn comes.

std::size_t leases_at_once(const DeviceResolvedMemSchema& schema) {
  const auto set =
      ArenaSet::create({schema}, {.device = Device::host(), .features = schema.features}).value();
  std::vector<Lease> leases;
  while (true) {
    auto lease = set.acquire_for(0, {{"batch", 4}, {"seq", 128}}, nullptr, {});
    if (!lease.ok()) return leases.size();
    leases.push_back(*std::move(lease));
  }
}

void measure(const DeviceResolvedMemSchema& schema) {
  const Resolver resolver = Resolver::create(schema).value();
  const auto at = [&](std::int64_t seq) {
    return resolver.resolve({{"batch", 1}, {"seq", seq}}).value();
  };
  const ResolvedPlan typical = at(128);
  std::vector<Bytes> sizes;
  for (TensorId id = 0; id < std::ssize(schema.tensors); ++id) {
    if (schema.profiles[0].tensors[id].placement == Placement::kArena)
      sizes.push_back(typical.tensor(id)->bytes);
  }
  const auto each_size = [](const auto& body) {
    return [body] {
      for (int seq = 1; seq <= kSizes; ++seq) body(seq);
    };
  };
  const auto allocate_each = [&](int) {
    for (const Bytes bytes : sizes) {
      void* memory = std::malloc(bytes);
      keep(memory);
      std::free(memory);
    }
  };
  const auto times =
      race(30, {each_size(allocate_each), each_size([&](int seq) { keep(&at(seq).schema()); }),
                each_size([&](int) { keep(&at(kSizes).schema()); })});
  std::cout << absl::StrFormat(
                   R"({"tensors": %d, "malloc": %f, "new": %f, "repeated": %f, "leases": %d})",
                   sizes.size(), times[0] / kSizes, times[1] / kSizes, times[2] / kSizes,
                   leases_at_once(schema))
            << "\n";
}

}  // namespace
}  // namespace memplan::bench

int main(int /*argc*/, char** argv) try {
  memplan::bench::tune_malloc();
  memplan::bench::measure(memplan::load_schema(argv[1]).value());
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
