memplan_library(runtime PUBLIC_HEADERS USES schema LINK absl::inlined_vector Threads::Threads
  SOURCES access.h
    allocator/caching_allocator.cc allocator/heap.cc allocator/parking.cc
    arena/device_memory_pool.cc arena/loaded_plan.cc arena/step_checker.cc
    device/allocation.cc device/budget.cc device/device.cc device/device_stream.cc device/fork.cc
    device/host_backend.cc
    pools/pools.cc pools/typed_pools.cc resolve/bind_dims.cc resolve/resolution.cc resolve/resolve.cc
    serving/arena_set.cc serving/arena_shelf.cc state/state.cc state/state_slots.cc)
if(MEMPLAN_CUDA)
  target_sources(memplan_runtime PRIVATE device/cuda_backend.cc device/cuda_calls.cc
    device/cuda_graph.cc device/cudart.cc)
  target_link_libraries(memplan_runtime PRIVATE Cudart::cudart)
else()
  target_sources(memplan_runtime PRIVATE device/without_cuda.cc)
endif()
