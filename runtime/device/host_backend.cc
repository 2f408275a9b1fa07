#include <cstdlib>
#include <cstring>

#include <absl/strings/str_cat.h>

#include "runtime/device/backend.h"
#include "schema/plan/arithmetic.h"

namespace memplan {
namespace {

using internal::kDeviceAlignment;

class HostBackend final : public internal::Backend {
 public:
  HostBackend() : Backend(/*is_cuda=*/false, 0) {}

  absl::StatusOr<void*> allocate(Bytes bytes) override {
    void* pointer = std::aligned_alloc(kDeviceAlignment, round_up(bytes, kDeviceAlignment));
    if (pointer == nullptr)
      return absl::ResourceExhaustedError(
          absl::StrCat("the host is out of memory for ", bytes, " bytes"));
    return pointer;
  }

  void release(void* pointer) override { std::free(pointer); }
  absl::StatusOr<internal::MemoryKind> kind_of(const void* /*pointer*/) override {
    return internal::MemoryKind::kDevice;
  }

  absl::Status fill(void* pointer, std::uint8_t value, Bytes bytes, Stream /*stream*/) override {
    std::memset(pointer, value, bytes);
    return absl::OkStatus();
  }

  absl::Status copy(void* to, const void* from, Bytes bytes, Stream /*stream*/) override {
    std::memmove(to, from, bytes);
    return absl::OkStatus();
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
};

}  // namespace

Device Device::host() {
  static auto* const backend = new HostBackend();
  return Device(backend);
}

}  // namespace memplan
