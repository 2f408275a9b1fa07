#include "runtime/ort_api/call.h"

#include <algorithm>

#include "runtime/ort/ort_values.h"
#include "runtime/serving/verdicts.h"
#include "schema/base/errors.h"

namespace memplan::ort_api {
namespace {

using serving::left_to_stock;

// ONNX Runtime frees a tensor's memory through an allocator. This one serves one tensor, and goes
// with it.
struct Keeper : OrtAllocator {
  DeviceTensor tensor;
  const OrtMemoryInfo* place;

  Keeper(DeviceTensor kept, const OrtMemoryInfo* where)
      : OrtAllocator{}, tensor(std::move(kept)), place(where) {
    version = 1;
    Free = [](OrtAllocator* self, void*) noexcept { delete static_cast<Keeper*>(self); };
    Info = [](const OrtAllocator* self) noexcept {
      return static_cast<const Keeper*>(self)->place;
    };
  }
};

// Pinned memory counts as the host's.
absl::StatusOr<bool> is_gpu_memory(const session::OrtLibrary& ort, const Device& device,
                                   const OrtMemoryInfo* place) {
  OrtMemoryInfoDeviceType type = OrtMemoryInfoDeviceType_CPU;
  ort.api().MemoryInfoGetDeviceType(place, &type);
  if (type == OrtMemoryInfoDeviceType_CPU ||
      ort.api().MemoryInfoGetDeviceMemType(place) == OrtDeviceMemoryType_HOST_ACCESSIBLE)
    return false;
  int ordinal = 0;
  MEMPLAN_RETURN_IF_ERROR(ort.check(ort.api().MemoryInfoGetId(place, &ordinal)));
  if (type == OrtMemoryInfoDeviceType_GPU && device.is_cuda() && device.ordinal() == ordinal)
    return true;
  return left_to_stock("a tensor is on another device than the session");
}

absl::StatusOr<DeviceTensor> on_host(const SessionValue& result, const DeviceStream& stream) {
  MEMPLAN_ASSIGN_OR_RETURN(DeviceTensor copy,
                           session::allocate_on_host(result.dtype, result.shape));
  MEMPLAN_RETURN_IF_ERROR(stream.copy(copy.data(), result.data, copy.bytes()));
  return copy;
}

}  // namespace

absl::StatusOr<SessionValue> view_of(const session::OrtLibrary& ort, const Device& device,
                                     const OrtValue* value, bool& is_on_gpu) {
  const OrtApi& api = ort.api();
  int is_tensor = 0;
  if (value != nullptr) MEMPLAN_RETURN_IF_ERROR(ort.check(api.HasValue(value, &is_tensor)));
  if (is_tensor != 0) MEMPLAN_RETURN_IF_ERROR(ort.check(api.IsTensor(value, &is_tensor)));
  if (is_tensor == 0) return left_to_stock("its values are not all tensors");
  MEMPLAN_ASSIGN_OR_RETURN(SessionValue view, session::describe_tensor(ort, value));
  if (!view.holds_numbers()) return left_to_stock("its values are not all numbers");
  const OrtMemoryInfo* place = nullptr;
  MEMPLAN_RETURN_IF_ERROR(ort.check(api.GetTensorData(value, &view.data)));
  MEMPLAN_RETURN_IF_ERROR(ort.check(api.GetTensorMemoryInfo(value, &place)));
  MEMPLAN_ASSIGN_OR_RETURN(is_on_gpu, is_gpu_memory(ort, device, place));
  return view;
}

absl::StatusOr<Owned<OrtValue>> hand_over(const session::OrtLibrary& ort,
                                          const DeviceTensor& tensor, const OrtMemoryInfo* place) {
  if (tensor.bytes() == 0) return session::to_ort(ort, {tensor.dtype(), tensor.shape()}, place);
  auto keeper = std::make_unique<Keeper>(tensor, place);
  auto value = ort.make(ort.api().ReleaseValue, ort.api().CreateTensorWithDataAndDeleterAsOrtValue,
                        keeper.get(), tensor.data(), tensor.bytes(), tensor.shape().data(),
                        tensor.shape().size(), session::element_type_of(ort, tensor.dtype()));
  if (value.ok()) std::ignore = keeper.release();
  return value;
}

absl::StatusOr<Translation> Translation::of(const session::OrtLibrary& ort, const Device& device,
                                            const Call& call) {
  const auto is_missing = [](const char* name) { return name == nullptr; };
  if (call.output_names.empty() || std::ranges::any_of(call.input_names, is_missing) ||
      std::ranges::any_of(call.output_names, is_missing))
    return left_to_stock("it lacks a name");
  Translation made(ort, call);
  made.inputs.reserve(call.inputs.size());
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    bool is_on_gpu = false;
    MEMPLAN_ASSIGN_OR_RETURN(SessionValue view, view_of(ort, device, call.inputs[i], is_on_gpu));
    made.inputs.push_back({call.input_names[i], std::move(view)});
  }
  made.options.outputs.assign(call.output_names.begin(), call.output_names.end());
  for (std::size_t i = 0; i < call.outputs.size(); ++i) {
    bool is_on_gpu = false;
    if (call.outputs[i] != nullptr) {
      MEMPLAN_ASSIGN_OR_RETURN(SessionValue view, view_of(ort, device, call.outputs[i], is_on_gpu));
      made.options.output_buffers.push_back(
          {call.output_names[i], view.dtype, std::move(view.shape), view.data});
    } else if (!call.places.empty() && call.places[i] != nullptr) {
      MEMPLAN_ASSIGN_OR_RETURN(is_on_gpu, is_gpu_memory(ort, device, call.places[i]));
    }
    made.is_on_gpu_.push_back(is_on_gpu);
  }
  made.options.outputs_on_device = std::ranges::count(made.is_on_gpu_, true) > 0;
  return made;
}

absl::Status Translation::deliver(absl::Span<const SessionValue> results,
                                  const DeviceStream& stream) const {
  std::vector<Owned<OrtValue>> made(results.size());
  auto buffer = options.output_buffers.begin();
  for (std::size_t i = 0; i < results.size(); ++i) {
    const SessionValue& result = results[i];
    if (!result.holds_numbers()) return left_to_stock("its values are not all numbers");
    DeviceTensor tensor = result.owner;
    const bool is_from_gpu = *options.outputs_on_device;
    if (call_.outputs[i] == nullptr) {
      if (is_from_gpu && !is_on_gpu_[i]) {
        MEMPLAN_ASSIGN_OR_RETURN(tensor, on_host(result, stream));
      }
      MEMPLAN_ASSIGN_OR_RETURN(
          made[i], hand_over(ort_, tensor, is_on_gpu_[i] ? call_.places[i] : ort_.host_memory()));
      continue;
    }
    const NamedTensor& given = *buffer++;
    if (given.dtype != result.dtype || given.shape != result.shape)
      return left_to_stock("an output does not fit the tensor that was given for it");
    if (given.data == result.data || tensor.bytes() == 0) continue;
    void* const target = const_cast<void*>(given.data);
    if (is_from_gpu)
      MEMPLAN_RETURN_IF_ERROR(stream.copy(target, result.data, tensor.bytes()));
    else
      std::memcpy(target, result.data, tensor.bytes());
  }
  for (std::size_t i = 0; i < made.size(); ++i) {
    if (made[i] != nullptr) call_.outputs[i] = made[i].release();
  }
  return absl::OkStatus();
}

}  // namespace memplan::ort_api
