// The dynamic pools under one budget. For brevity this calls value(), which throws on an error.

#include <iostream>

#include <memplan/typed_pools.h>

int main() try {
  const memplan::MemoryBudget budget(64 << 20);
  const memplan::PoolOptions options{.device = memplan::Device::host(), .budget = budget};

  memplan::NamedTensorPool caches(options);
  auto keys = caches.allocate("keys", {8, 512, 64}, memplan::DatumType::kFloat16).value();

  memplan::GpuMemoryPool staging(16 << 20, options);
  auto chunk = staging.allocate(4096).value();

  memplan::MemoryPool<float> inputs(/*max_pool_size=*/4, options);
  auto image = inputs.get_tensor({1, 3, 224, 224}).value();  // Zeroed; returned when dropped.

  auto optimizer =
      memplan::GlobalMemoryOptimizer::with_config({.device = options.device, .budget = budget});
  auto tokens = optimizer.get_pool<std::int64_t>().allocate({1, 128}).value();

  std::cout << budget.held_bytes() << " of " << budget.limit_bytes() << " bytes held\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
