#include <sys/mman.h>

#include <memplan/spill.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include <absl/strings/str_cat.h>

#include "runtime/device/backend.h"
#include "schema/plan/arithmetic.h"

namespace memplan {
namespace {

using internal::kDeviceAlignment;

// glibc raises its own threshold for mapping each time it frees a mapped block. Blocks of rising
// size then pile up in its heap, where no budget sees them.
constexpr Bytes kLeastBytesToMap = Bytes{128} << 10;
// Kernels read whole vectors, also past a tensor's end.
constexpr Bytes kSlackBytes = 256;

void* map(Bytes bytes) {
  if (void* spilled = Spill::map(bytes + kSlackBytes)) return spilled;
  void* pointer = mmap(nullptr, bytes + kSlackBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return pointer != MAP_FAILED ? pointer : nullptr;
}

// Linux gives a page memory when it is first written.
class HostAddressRange final : public internal::AddressRange {
 public:
  HostAddressRange(void* data, Bytes bytes) : data_(static_cast<std::byte*>(data)), bytes_(bytes) {
    madvise(data_, bytes_, MADV_NOHUGEPAGE);  // One would be far more than a short cache needs.
  }
  ~HostAddressRange() override { munmap(data_, bytes_); }

  std::byte* data() const override { return data_; }
  Bytes granule() const override { return getpagesize(); }
  absl::Status back_with_memory(Bytes bytes) override {
    if (bytes < backed_) madvise(data_ + bytes, backed_ - bytes, MADV_DONTNEED);
    backed_ = bytes;
    return absl::OkStatus();
  }

 private:
  std::byte* data_;
  Bytes bytes_;
  Bytes backed_ = 0;
};

class HostBackend final : public internal::Backend {
 public:
  HostBackend() : Backend(/*is_cuda=*/false, 0) {}

  absl::StatusOr<void*> allocate(Bytes bytes) override {
    void* pointer = bytes >= kLeastBytesToMap
                        ? map(bytes)
                        : std::aligned_alloc(kDeviceAlignment, round_up(bytes, kDeviceAlignment));
    if (pointer == nullptr)
      return absl::ResourceExhaustedError(
          absl::StrCat("the host is out of memory for ", bytes, " bytes"));
    return pointer;
  }

  void release(void* pointer, Bytes bytes) override {
    if (bytes < kLeastBytesToMap) return std::free(pointer);
    munmap(pointer, bytes + kSlackBytes);
  }

  std::unique_ptr<internal::AddressRange> reserve(Bytes bytes) override {
    const Bytes padded = round_up(bytes, getpagesize()) + kSlackBytes;
    void* data = mmap(nullptr, padded, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return data != MAP_FAILED ? std::make_unique<HostAddressRange>(data, padded) : nullptr;
  }

  absl::StatusOr<internal::MemoryKind> kind_of(const void* /*pointer*/) override {
    return internal::MemoryKind::kDevice;
  }

  absl::Status fill(void* pointer, std::uint8_t value, Bytes bytes, Stream /*stream*/) override {
    std::memset(pointer, value, bytes);
    return absl::OkStatus();
  }

  absl::Status copy_rows(std::byte* to, Bytes to_stride, const std::byte* from,
                         internal::StridedRows rows, Stream /*stream*/) override {
    for (std::int64_t row = 0; row < rows.count; ++row)
      std::memcpy(to + row * to_stride, from + row * rows.stride, rows.bytes);
    return absl::OkStatus();
  }

  absl::Status copy(void* to, const void* from, Bytes bytes, Stream /*stream*/) override {
    std::memmove(to, from, bytes);
    return absl::OkStatus();
  }

  absl::Status upload(std::byte* to, const std::byte* from, Bytes bytes, Stream stream) override {
    return copy(to, from, bytes, stream);
  }

  absl::StatusOr<std::shared_ptr<CUstream_st>> create_stream() override { return nullptr; }
  absl::Status synchronize(Stream /*stream*/) override { return absl::OkStatus(); }
  absl::StatusOr<bool> is_idle(Stream /*stream*/) override { return true; }
  absl::StatusOr<std::shared_ptr<internal::CapturedGraph>> capture(
      Stream /*stream*/, absl::FunctionRef<absl::Status()> /*queue_work*/) override {
    return absl::UnimplementedError("the host cannot capture work");
  }

  absl::StatusOr<internal::StreamId> identify(Stream /*stream*/) override {
    return internal::StreamId(0);
  }
  internal::StreamMark mark(Stream /*stream*/, internal::StreamId /*expected*/) override {
    return {};
  }
  absl::Status order_after(Stream /*later*/, Stream /*earlier*/) override {
    return absl::OkStatus();
  }
  absl::Status wait_for_device() override { return absl::OkStatus(); }
  absl::Status while_current(absl::FunctionRef<absl::Status()> work) override { return work(); }
};

}  // namespace

Device Device::host() {
  static auto* const backend = new HostBackend();
  return Device(backend);
}

}  // namespace memplan
