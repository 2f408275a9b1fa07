#include <memplan/dlpack.h>

#include "runtime/c_api/boundary.h"

namespace memplan::c {
namespace {

// For a consumer on another stream than the one that the memory will be given back on.
struct ForeignUse {
  DeviceTensor tensor;
  bool is_on_legacy_stream = false;
  void* context = nullptr;
  void (*deleter)(DLManagedTensorVersioned*) = nullptr;
};

// Any other stream may have been destroyed by now, so only the whole device can be waited for.
void end_foreign_use(DLManagedTensorVersioned* managed) {
  const std::unique_ptr<ForeignUse> use(static_cast<ForeignUse*>(managed->manager_ctx));
  const absl::Status status = use->is_on_legacy_stream ? use->tensor.hold_until_done(nullptr)
                                                       : use->tensor.device()->synchronize();
  if (!status.ok()) return;  // The memory is lost, but not corrupted.
  managed->manager_ctx = use->context;
  use->deleter(managed);
}

DLManagedTensorVersioned* export_for(const Tensor& own, Stream consumer) {
  const Device device = *own.tensor.device();
  const bool is_capturing = must(device.is_capturing(consumer));
  if (!own.stream || *own.stream == consumer) {
    if (is_capturing) must(own.tensor.hold_until_done(consumer));
    return must(to_dlpack(own.tensor));
  }
  if (is_capturing)
    must(refused(
        "the stream is capturing, so it cannot wait for the tensor's: take the tensor on it"));
  must(device.order_after(consumer, *own.stream));
  auto use = std::make_unique<ForeignUse>(own.tensor, consumer == nullptr);
  DLManagedTensorVersioned* managed = must(to_dlpack(own.tensor));
  use->context = managed->manager_ctx;
  use->deleter = std::exchange(managed->deleter, end_foreign_use);
  managed->manager_ctx = use.release();
  return managed;
}

}  // namespace
}  // namespace memplan::c

using namespace memplan;
using namespace memplan::c;

memplan_status* memplan_tensor_describe(const memplan_tensor* tensor, memplan_tensor_info* info) {
  return guarded([&] {
    const DeviceTensor& own = value_of(tensor).tensor;
    fill(info, {.data = own.data(),
                .bytes = own.bytes(),
                .shape = own.shape().data(),
                .rank = std::ssize(own.shape()),
                .dtype = static_cast<std::int32_t>(own.dtype()),
                .cuda_device = own.device()->is_cuda() ? own.device()->ordinal() : -1});
  });
}

memplan_status* memplan_tensor_hold_until_done(const memplan_tensor* tensor, void* stream) {
  return guarded([&] { must(value_of(tensor).tensor.hold_until_done(stream_of(stream))); });
}

memplan_status* memplan_tensor_to_dlpack(const memplan_tensor* tensor, void* stream,
                                         DLManagedTensorVersioned** result) {
  return guarded([&] {
    const Tensor& own = value_of(tensor);
    required(result, "the place for the result");
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const bool is_unordered = stream == MEMPLAN_NO_STREAM || !own.tensor.device()->is_cuda();
    *result = is_unordered ? must(to_dlpack(own.tensor)) : export_for(own, stream_of(stream));
  });
}
