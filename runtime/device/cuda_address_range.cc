#include "runtime/device/cuda_address_range.h"

#include "runtime/device/cuda_driver.h"
#include "schema/plan/arithmetic.h"

namespace memplan::internal {
namespace {

#define MEMPLAN_VIRTUAL_MEMORY_CALLS(X) \
  X(cuDeviceGet)                        \
  X(cuDeviceGetAttribute)               \
  X(cuMemAddressFree)                   \
  X(cuMemAddressReserve)                \
  X(cuMemCreate)                        \
  X(cuMemGetAllocationGranularity)      \
  X(cuMemMap)                           \
  X(cuMemRelease)                       \
  X(cuMemSetAccess)                     \
  X(cuMemUnmap)

struct VirtualMemoryCalls {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define MEMPLAN_DECLARE(name) decltype(::name)* name = nullptr;
  MEMPLAN_VIRTUAL_MEMORY_CALLS(MEMPLAN_DECLARE)
#undef MEMPLAN_DECLARE

  absl::Status load() {
#define MEMPLAN_LOAD(name) MEMPLAN_RETURN_IF_ERROR(load_from_driver(#name, name));
    MEMPLAN_VIRTUAL_MEMORY_CALLS(MEMPLAN_LOAD)
#undef MEMPLAN_LOAD
    return absl::OkStatus();
  }
};

// Each granule is mapped by itself, since only whole mappings can be given back.
class CudaAddressRange final : public AddressRange {
 public:
  explicit CudaAddressRange(int ordinal) : ordinal_(ordinal) {
    properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties_.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties_.location.id = ordinal;
  }
  ~CudaAddressRange() override {
    if (start_ == 0 || !cuda_is_usable()) return;
    const CudaScope scope(ordinal_);
    unmap_down_to(0);
    calls_.cuMemAddressFree(start_, reserved_);
  }

  bool reserve(Bytes bytes) {
    const CudaScope scope(ordinal_);
    // The driver's calls need a context, which the runtime makes on its first use.
    const bool is_ready =
        scope.status().ok() && cuda_status(cudart().cudaFree(nullptr), "cudaFree").ok();
    CUdevice device = 0;
    int is_supported = 0;
    std::size_t granule = 0;
    if (!is_ready || !calls_.load().ok() || calls_.cuDeviceGet(&device, ordinal_) != CUDA_SUCCESS)
      return false;
    calls_.cuDeviceGetAttribute(&is_supported,
                                CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, device);
    if (is_supported == 0 ||
        calls_.cuMemGetAllocationGranularity(&granule, &properties_,
                                             CU_MEM_ALLOC_GRANULARITY_MINIMUM) != CUDA_SUCCESS)
      return false;
    granule_ = static_cast<Bytes>(granule);
    reserved_ = round_up(bytes, granule_);
    return calls_.cuMemAddressReserve(&start_, reserved_, 0, 0, 0) == CUDA_SUCCESS;
  }

  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver gives addresses as integers.
  std::byte* data() const override { return reinterpret_cast<std::byte*>(start_); }
  Bytes granule() const override { return granule_; }

  absl::Status back_with_memory(Bytes bytes) override {
    if (bytes == mapped_) return absl::OkStatus();
    const CudaScope scope(ordinal_);
    MEMPLAN_RETURN_IF_ERROR(scope.status());
    const Bytes before = mapped_;
    absl::Status status;
    while (status.ok() && mapped_ < bytes) status = map_one_more();
    if (status.ok() && mapped_ > before) {
      const CUmemAccessDesc access{properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
      status = driver_status(calls_.cuMemSetAccess(start_ + before, mapped_ - before, &access, 1),
                             "cuMemSetAccess");
    }
    unmap_down_to(status.ok() ? bytes : before);
    return status;
  }

 private:
  // The memory lives on after its handle is released, until it is unmapped.
  absl::Status map_one_more() {
    CUmemGenericAllocationHandle memory = 0;
    MEMPLAN_RETURN_IF_ERROR(
        driver_status(calls_.cuMemCreate(&memory, granule_, &properties_, 0), "cuMemCreate"));
    const CUresult result = calls_.cuMemMap(start_ + mapped_, granule_, 0, memory, 0);
    calls_.cuMemRelease(memory);
    mapped_ += result == CUDA_SUCCESS ? granule_ : 0;
    return driver_status(result, "cuMemMap");
  }

  void unmap_down_to(Bytes bytes) {
    for (; mapped_ > bytes; mapped_ -= granule_)
      calls_.cuMemUnmap(start_ + mapped_ - granule_, granule_);
  }

  const int ordinal_;
  VirtualMemoryCalls calls_;
  CUmemAllocationProp properties_{};
  CUdeviceptr start_ = 0;
  Bytes granule_ = 0;
  Bytes reserved_ = 0;
  Bytes mapped_ = 0;
};

}  // namespace

std::unique_ptr<AddressRange> reserve_cuda_addresses(int ordinal, Bytes bytes) {
  auto range = std::make_unique<CudaAddressRange>(ordinal);
  return range->reserve(bytes) ? std::move(range) : nullptr;
}

}  // namespace memplan::internal
