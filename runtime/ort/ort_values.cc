#include "runtime/ort/ort_values.h"

#include <algorithm>
#include <array>
#include <cstddef>

#include "schema/base/errors.h"

namespace memplan::session {
namespace {

using Kind = SessionValue::Kind;

absl::StatusOr<OrtAllocator*> heap_allocator(const OrtLibrary& ort) {
  OrtAllocator* allocator = nullptr;
  MEMPLAN_RETURN_IF_ERROR(ort.check(ort.api().GetAllocatorWithDefaultOptions(&allocator)));
  return allocator;
}

absl::StatusOr<Owned<OrtValue>> strings_to_ort(const OrtLibrary& ort, const SessionValue& value) {
  const OrtApi& api = ort.api();
  MEMPLAN_ASSIGN_OR_RETURN(const Bytes count, tensor_bytes(DatumType::kUint8, value.shape));
  if (count != std::ssize(value.strings))
    return invalid("it has ", value.strings.size(), " strings, and its shape needs ", count);
  MEMPLAN_ASSIGN_OR_RETURN(OrtAllocator * allocator, heap_allocator(ort));
  MEMPLAN_ASSIGN_OR_RETURN(
      Owned<OrtValue> tensor,
      ort.make(api.ReleaseValue, api.CreateTensorAsOrtValue, allocator, value.shape.data(),
               value.shape.size(), ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING));
  // By length, since a string may hold null characters.
  for (std::size_t i = 0; i < value.strings.size(); ++i) {
    char* room = nullptr;
    MEMPLAN_RETURN_IF_ERROR(ort.check(
        api.GetResizedStringTensorElementBuffer(tensor.get(), i, value.strings[i].size(), &room)));
    std::ranges::copy(value.strings[i], room);
  }
  return tensor;
}

absl::StatusOr<Owned<OrtValue>> collection_to_ort(const OrtLibrary& ort,
                                                  const SessionValue& value) {
  std::vector<Owned<OrtValue>> owners;
  std::vector<const OrtValue*> items;
  for (const SessionValue& item : value.items) {
    MEMPLAN_ASSIGN_OR_RETURN(owners.emplace_back(), to_ort(ort, item));
    items.push_back(owners.back().get());
  }
  return ort.make(ort.api().ReleaseValue, ort.api().CreateValue, items.data(), items.size(),
                  value.kind == Kind::kMap ? ONNX_TYPE_MAP : ONNX_TYPE_SEQUENCE);
}

absl::Status read_strings(const OrtLibrary& ort, const OrtValue* tensor, SessionValue& value) {
  MEMPLAN_ASSIGN_OR_RETURN(const Bytes count, tensor_bytes(DatumType::kUint8, value.shape));
  value.strings.resize(count);
  for (std::size_t i = 0; i < value.strings.size(); ++i) {
    std::size_t length = 0;
    MEMPLAN_RETURN_IF_ERROR(ort.check(ort.api().GetStringTensorElementLength(tensor, i, &length)));
    value.strings[i].resize(length);
    MEMPLAN_RETURN_IF_ERROR(
        ort.check(ort.api().GetStringTensorElement(tensor, length, i, value.strings[i].data())));
  }
  return absl::OkStatus();
}

absl::StatusOr<SessionValue> tensor_from_ort(const OrtLibrary& ort, OrtValue* tensor,
                                             CopyTensor copy) {
  MEMPLAN_ASSIGN_OR_RETURN(SessionValue value, describe_tensor(ort, tensor));
  if (!value.holds_numbers()) {
    MEMPLAN_RETURN_IF_ERROR(read_strings(ort, tensor, value));
    return value;
  }
  void* data = nullptr;
  MEMPLAN_RETURN_IF_ERROR(ort.check(ort.api().GetTensorMutableData(tensor, &data)));
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceTensor own,
                           copy({value.dtype, value.shape, static_cast<std::byte*>(data)}));
  return SessionValue::of(own);
}

// ONNX Runtime gives a map as two items, its keys and its values.
absl::StatusOr<SessionValue> collection_from_ort(const OrtLibrary& ort, OrtValue* collection,
                                                 Kind kind) {
  const OrtApi& api = ort.api();
  MEMPLAN_ASSIGN_OR_RETURN(OrtAllocator * allocator, heap_allocator(ort));
  std::size_t count = 0;
  MEMPLAN_RETURN_IF_ERROR(ort.check(api.GetValueCount(collection, &count)));
  SessionValue value{.kind = kind};
  for (int i = 0; i < static_cast<int>(count); ++i) {
    MEMPLAN_ASSIGN_OR_RETURN(const Owned<OrtValue> item,
                             ort.make(api.ReleaseValue, api.GetValue, collection, i, allocator));
    MEMPLAN_ASSIGN_OR_RETURN(value.items.emplace_back(), from_ort(ort, item.get(), copy_on_host));
  }
  return value;
}

constexpr int kFirstReordered = 24;
constexpr std::array kReordered = {DatumType::kUint2, DatumType::kInt2, DatumType::kFloat8E8M0};

}  // namespace

ONNXTensorElementDataType element_type_of(const OrtLibrary& ort, DatumType dtype) {
  constexpr int kFirstToTakeItsOwn = 31;
  const auto* found = std::ranges::find(kReordered, dtype);
  return static_cast<ONNXTensorElementDataType>(found != kReordered.end() &&
                                                        ort.is_at_least(kFirstToTakeItsOwn)
                                                    ? kFirstReordered + (found - kReordered.begin())
                                                    : static_cast<int>(dtype));
}

DatumType datum_type_of(ONNXTensorElementDataType type) {
  const auto place = static_cast<std::size_t>(static_cast<int>(type) - kFirstReordered);
  return place < kReordered.size() ? kReordered[place] : static_cast<DatumType>(type);
}

absl::StatusOr<Owned<OrtValue>> to_ort(const OrtLibrary& ort, const TensorView& tensor,
                                       const OrtMemoryInfo* memory) {
  // ONNX Runtime takes a null address for memory that is yet to be allocated.
  alignas(std::max_align_t) static std::byte nothing;
  MEMPLAN_ASSIGN_OR_RETURN(const Bytes bytes, tensor_bytes(tensor.dtype, tensor.shape));
  if (bytes > 0 && tensor.data == nullptr) return invalid("its data is null");
  return ort.make(ort.api().ReleaseValue, ort.api().CreateTensorWithDataAsOrtValue, memory,
                  tensor.data != nullptr ? tensor.data : &nothing, bytes, tensor.shape.data(),
                  tensor.shape.size(), element_type_of(ort, tensor.dtype));
}

absl::StatusOr<Owned<OrtValue>> to_ort(const OrtLibrary& ort, const SessionValue& value) {
  if (value.kind == Kind::kNone) return invalid("a sequence or a map cannot hold an absent value");
  if (value.kind != Kind::kTensor) return collection_to_ort(ort, value);
  if (!value.holds_numbers()) return strings_to_ort(ort, value);
  auto* data = static_cast<std::byte*>(const_cast<void*>(value.data));
  return to_ort(ort, {value.dtype, value.shape, data}, ort.host_memory());
}

absl::StatusOr<SessionValue> describe_tensor(const OrtLibrary& ort, const OrtValue* tensor) {
  const OrtApi& api = ort.api();
  MEMPLAN_ASSIGN_OR_RETURN(const auto info, ort.make(api.ReleaseTensorTypeAndShapeInfo,
                                                     api.GetTensorTypeAndShape, tensor));
  ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  std::size_t rank = 0;
  MEMPLAN_RETURN_IF_ERROR(ort.check(api.GetTensorElementType(info.get(), &type)));
  MEMPLAN_RETURN_IF_ERROR(ort.check(api.GetDimensionsCount(info.get(), &rank)));
  SessionValue value{.dtype = datum_type_of(type)};
  value.shape.resize(rank);
  MEMPLAN_RETURN_IF_ERROR(ort.check(api.GetDimensions(info.get(), value.shape.data(), rank)));
  return value;
}

absl::StatusOr<SessionValue> from_ort(const OrtLibrary& ort, OrtValue* value, CopyTensor copy) {
  int has_value = 0;
  if (value != nullptr) MEMPLAN_RETURN_IF_ERROR(ort.check(ort.api().HasValue(value, &has_value)));
  if (has_value == 0) return SessionValue{.kind = Kind::kNone};
  ONNXType type = ONNX_TYPE_UNKNOWN;
  MEMPLAN_RETURN_IF_ERROR(ort.check(ort.api().GetValueType(value, &type)));
  switch (type) {
    case ONNX_TYPE_TENSOR: return tensor_from_ort(ort, value, copy);
    case ONNX_TYPE_SEQUENCE: return collection_from_ort(ort, value, Kind::kSequence);
    case ONNX_TYPE_MAP: return collection_from_ort(ort, value, Kind::kMap);
    default: return absl::UnimplementedError("it is sparse or opaque");
  }
}

absl::StatusOr<DeviceTensor> allocate_on_host(DatumType dtype, ShapeView shape) {
  MEMPLAN_ASSIGN_OR_RETURN(const Bytes bytes, tensor_bytes(dtype, shape));
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceTensor block,
                           DeviceTensor::allocate(Device::host(), std::max<Bytes>(bytes, 1)));
  return block.view(0, dtype, shape);
}

absl::StatusOr<DeviceTensor> copy_on_host(const TensorView& tensor) {
  MEMPLAN_ASSIGN_OR_RETURN(DeviceTensor copy, allocate_on_host(tensor.dtype, tensor.shape));
  std::copy_n(tensor.data, copy.bytes(), copy.data_as<std::byte>());
  return copy;
}

}  // namespace memplan::session
