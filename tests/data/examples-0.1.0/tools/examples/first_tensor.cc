// usage: example_first_tensor PLAN, for models/residual_cnn.onnx with batch 1 in range.

#include <iostream>

#include <memplan/device_memory_pool.h>

// For brevity this calls value(), which throws on an error.
int main(int /*argc*/, char** argv) try {
  auto schema = memplan::load_schema(argv[1]).value();
  // Without a device, the arena is one cudaMalloc on the current GPU.
  auto pool = memplan::DeviceMemoryPool::from_schema(schema, {.device = memplan::Device::host()});
  auto stem = pool.value().tensor_for_node(0, memplan::DatumType::kFloat32, {1, 8, 32, 32});
  std::cout << stem.value().bytes() << " bytes at " << stem->data() << "\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
