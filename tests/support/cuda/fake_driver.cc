// The driver's functions that memplan looks up: contexts, and virtual memory.

#include <sys/mman.h>

#include <string_view>

#include <cuda.h>

#include "tests/support/cuda/fake_world.h"

using namespace memplan::fake::inner;

namespace {

CUresult get_device(CUdevice* device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }

CUresult retain_context(CUcontext* context, CUdevice device) {
  static CUctx_st primary[] = {{0}, {1}};
  const std::scoped_lock lock(world().mutex);
  world().contexts.insert(device);
  *context = &primary[device];
  return CUDA_SUCCESS;
}

CUresult push_context(CUcontext context) {
  devices_under_pushed_contexts.push_back(std::exchange(current_device, context->device));
  return CUDA_SUCCESS;
}

CUresult pop_context(CUcontext* /*popped*/) {
  current_device = devices_under_pushed_contexts.back();
  devices_under_pushed_contexts.pop_back();
  return CUDA_SUCCESS;
}

// Virtual memory. A reserved range is one region, which may grow and shrink only at its end.
constexpr std::size_t kGranule = std::size_t{2} << 20;

CUresult misuse(const char* what) {
  world().violations.emplace_back(what);
  return CUDA_ERROR_INVALID_VALUE;
}

template <typename Body>
CUresult driver_call(const char* name, const Body& body) {
  return static_cast<CUresult>(call(name, [&] { return static_cast<cudaError_t>(body()); }));
}

// NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes addresses as integers.
std::uint8_t* pointer_to(CUdeviceptr address) { return reinterpret_cast<std::uint8_t*>(address); }

Region* region_that_ends_at(CUdeviceptr address) {
  auto region = world().regions.upper_bound(pointer_to(address));
  if (region == world().regions.begin()) return nullptr;
  --region;
  return region->first + region->second.bytes.size() == pointer_to(address) ? &region->second
                                                                            : nullptr;
}

CUresult get_attribute(int* value, CUdevice_attribute /*attribute*/, CUdevice /*device*/) {
  *value = world().has_virtual_memory ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult get_granularity(std::size_t* bytes, const CUmemAllocationProp* /*properties*/,
                         int /*option*/) {
  *bytes = kGranule;
  return CUDA_SUCCESS;
}

CUresult reserve_addresses(CUdeviceptr* start, std::size_t bytes, std::size_t /*alignment*/,
                           CUdeviceptr /*wanted*/, unsigned long long /*flags*/) {
  return driver_call("cuMemAddressReserve", [&] {
    if (bytes % kGranule != 0) return misuse("a reservation of part of a granule");
    *start = reinterpret_cast<CUdeviceptr>(
        mmap(nullptr, bytes + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    world().regions[pointer_to(*start)] = {current_device};
    return CUDA_SUCCESS;
  });
}

CUresult free_addresses(CUdeviceptr start, std::size_t bytes) {
  const std::scoped_lock lock(world().mutex);
  const auto region = world().regions.extract(pointer_to(start));
  if (region.empty() || !region.mapped().bytes.empty())
    return misuse("addresses are freed while they are mapped");
  munmap(pointer_to(start), bytes + 1);
  return CUDA_SUCCESS;
}

CUresult create_memory(CUmemGenericAllocationHandle* handle, std::size_t bytes,
                       const CUmemAllocationProp* /*properties*/, unsigned long long /*flags*/) {
  return driver_call("cuMemCreate", [&] {
    *handle = bytes;
    return std::cmp_greater(bytes, world().capacity - world().live_bytes) ? CUDA_ERROR_OUT_OF_MEMORY
                                                                          : CUDA_SUCCESS;
  });
}

CUresult release_memory(CUmemGenericAllocationHandle /*handle*/) { return CUDA_SUCCESS; }

CUresult map_memory(CUdeviceptr address, std::size_t bytes, std::size_t /*offset*/,
                    CUmemGenericAllocationHandle handle, unsigned long long /*flags*/) {
  return driver_call("cuMemMap", [&] {
    Region* region = region_that_ends_at(address);
    if (region == nullptr || bytes != handle || bytes % kGranule != 0)
      return misuse("a wrong cuMemMap");
    region->bytes.resize(region->bytes.size() + bytes, 0xcd);
    region->without_access += bytes;
    world().live_bytes += static_cast<std::int64_t>(bytes);
    return CUDA_SUCCESS;
  });
}

CUresult set_access(CUdeviceptr address, std::size_t bytes, const CUmemAccessDesc* /*access*/,
                    std::size_t /*count*/) {
  return driver_call("cuMemSetAccess", [&] {
    Region* region = region_that_ends_at(address + bytes);
    if (region == nullptr || bytes != region->without_access)
      return misuse("a wrong cuMemSetAccess");
    region->without_access = 0;
    return CUDA_SUCCESS;
  });
}

// As with cudaFree, work that is still queued on the memory is a violation when it runs.
CUresult unmap_memory(CUdeviceptr address, std::size_t bytes) {
  const std::scoped_lock lock(world().mutex);
  Region* region = region_that_ends_at(address + bytes);
  if (region == nullptr || bytes > region->bytes.size()) return misuse("a wrong cuMemUnmap");
  region->bytes.resize(region->bytes.size() - bytes);
  region->without_access -= std::min(region->without_access, bytes);
  world().live_bytes -= static_cast<std::int64_t>(bytes);
  return CUDA_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* /*result*/) {
  static const std::map<std::string_view, void*> functions = {
      {"cuDeviceGet", reinterpret_cast<void*>(get_device)},
      {"cuDevicePrimaryCtxRetain", reinterpret_cast<void*>(retain_context)},
      {"cuCtxPushCurrent", reinterpret_cast<void*>(push_context)},
      {"cuDeviceGetAttribute", reinterpret_cast<void*>(get_attribute)},
      {"cuMemGetAllocationGranularity", reinterpret_cast<void*>(get_granularity)},
      {"cuMemAddressReserve", reinterpret_cast<void*>(reserve_addresses)},
      {"cuMemAddressFree", reinterpret_cast<void*>(free_addresses)},
      {"cuMemCreate", reinterpret_cast<void*>(create_memory)},
      {"cuMemRelease", reinterpret_cast<void*>(release_memory)},
      {"cuMemMap", reinterpret_cast<void*>(map_memory)},
      {"cuMemSetAccess", reinterpret_cast<void*>(set_access)},
      {"cuMemUnmap", reinterpret_cast<void*>(unmap_memory)},
      {"cuCtxPopCurrent", reinterpret_cast<void*>(pop_context)}};
  return call(__func__, [&] { return *function = functions.at(symbol), cudaSuccess; });
}

// All that runtimes before 12.5 have.
cudaError_t cudaGetDriverEntryPoint(const char* symbol, void** function, unsigned long long flags,
                                    cudaDriverEntryPointQueryResult* result) {
  return cudaGetDriverEntryPointByVersion(symbol, function, 0, flags, result);
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
