memplan_library(runtime
  allocator/caching_allocator.cc allocator/heap.cc allocator/parking.cc
  arena/device_memory_pool.cc arena/loaded_plan.cc arena/step_checker.cc
  device/allocation.cc device/budget.cc device/cuda_backend.cc device/cuda_calls.cc
  device/device.cc device/host_backend.cc
  pools/pools.cc pools/typed_pools.cc serving/arena_set.cc serving/arena_shelf.cc)
target_link_libraries(memplan_runtime
  PUBLIC memplan::schema absl::inlined_vector Threads::Threads
  PRIVATE Cudart::cudart)
