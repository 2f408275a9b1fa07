#include "tools/execute/ort.h"

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>

#include "schema/base/errors.h"

namespace memplan::execute {
namespace {

constexpr std::uint32_t kOldestApi = 17;

absl::Status open_library() {
  const char* chosen = std::getenv("MEMPLAN_ONNXRUNTIME");
  void* library = dlopen(chosen != nullptr ? chosen : "libonnxruntime.so.1", RTLD_NOW | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : dlsym(library, "OrtGetApiBase");
  if (entry == nullptr) {
    return refused("--run needs ONNX Runtime: ", dlerror(),
                   "\n  install it, or set MEMPLAN_ONNXRUNTIME to the path of libonnxruntime.so");
  }
  const OrtApi* api = reinterpret_cast<decltype(&OrtGetApiBase)>(entry)()->GetApi(kOldestApi);
  if (api == nullptr) return refused("--run needs ONNX Runtime 1.", kOldestApi, " or later");
  Ort::InitApi(api);
  return absl::OkStatus();
}

Ort::Session open_session(const onnx::ModelProto& model) {
  static const auto* const environment = new Ort::Env(ORT_LOGGING_LEVEL_FATAL, "memplan");
  Ort::SessionOptions options;
  options.SetGraphOptimizationLevel(ORT_DISABLE_ALL)
      .SetIntraOpNumThreads(1)
      .DisableCpuMemArena()
      .DisableMemPattern();
  const std::string bytes = model.SerializeAsString();
  return {*environment, bytes.data(), bytes.size(), options};
}

Value describe(Ort::Value ort) {
  Value value;
  const auto info = ort.GetTensorTypeAndShapeInfo();
  value.type.mutable_tensor_type()->set_elem_type(info.GetElementType());
  value.shape = info.GetShape();
  value.bytes = tensor_bytes(value.dtype(), value.shape).value_or(-1);
  value.ort = std::make_shared<Ort::Value>(std::move(ort));
  return value;
}

template <typename Info>
onnx::TypeProto type_from(const Info& info) {
  onnx::TypeProto type;
  if (info.GetONNXType() == ONNX_TYPE_SEQUENCE) {
    *type.mutable_sequence_type()->mutable_elem_type() =
        type_from(info.GetSequenceTypeInfo().GetSequenceElementType());
  } else if (info.GetONNXType() == ONNX_TYPE_OPTIONAL) {
    *type.mutable_optional_type()->mutable_elem_type() =
        type_from(info.GetOptionalTypeInfo().GetOptionalElementType());
  } else if (info.GetONNXType() == ONNX_TYPE_MAP) {
    type.mutable_map_type()->set_key_type(info.GetMapTypeInfo().GetMapKeyType());
    *type.mutable_map_type()->mutable_value_type() =
        type_from(info.GetMapTypeInfo().GetMapValueType());
  } else {
    type.mutable_tensor_type()->set_elem_type(info.GetTensorTypeAndShapeInfo().GetElementType());
  }
  return type;
}

std::vector<const char*> pointers_to(const std::vector<std::string>& names) {
  std::vector<const char*> pointers;
  pointers.reserve(names.size());
  for (const std::string& name : names) pointers.push_back(name.c_str());
  return pointers;
}

}  // namespace

absl::Status load_onnx_runtime() {
  static const auto* const status = new absl::Status(open_library());
  return *status;
}

Value allocate_tensor(DatumType dtype, ShapeView shape) {
  return describe(Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), shape.data(),
                                           shape.size(),
                                           static_cast<ONNXTensorElementDataType>(dtype)));
}

Value wrap_tensor(void* data, DatumType dtype, ShapeView shape, std::shared_ptr<const void> owner) {
  const Bytes bytes = tensor_bytes(dtype, shape).value_or(0);
  if (bytes == 0) return allocate_tensor(dtype, shape);
  Value value = describe(Ort::Value::CreateTensor(
      Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault), data, bytes, shape.data(),
      shape.size(), static_cast<ONNXTensorElementDataType>(dtype)));
  value.owner = std::move(owner);
  return value;
}

bool have_same_bits(const Value& a, const Value& b) {
  if (a.bytes != b.bytes || a.shape != b.shape) return false;
  if (a.bytes <= 0 || a.data() == b.data()) return true;
  // The spare bits after an odd number of 4-bit elements are anyone's.
  std::int64_t bits = bit_width(a.dtype());
  for (const std::int64_t dim : a.shape) bits *= dim;
  const std::byte spare_mask{static_cast<std::uint8_t>((1 << bits % 8) - 1)};
  return std::memcmp(a.data(), b.data(), bits / 8) == 0 &&
         ((a.data()[a.bytes - 1] ^ b.data()[a.bytes - 1]) & spare_mask) == std::byte{0};
}

Session::Session(const onnx::ModelProto& model) : session_(open_session(model)) {
  for (const auto& input : model.graph().input()) input_names_.push_back(input.name());
  for (const auto& output : model.graph().output()) output_names_.push_back(output.name());
}

void Session::run(const std::vector<const Value*>& inputs, std::vector<Value>& outputs) {
  std::vector<const OrtValue*> raw_inputs;
  std::vector<OrtValue*> raw_outputs;
  raw_inputs.reserve(inputs.size());
  raw_outputs.reserve(outputs.size());
  for (const Value* input : inputs) raw_inputs.push_back(*input->ort);
  for (const Value& output : outputs)
    raw_outputs.push_back(output.ort ? static_cast<OrtValue*>(*output.ort) : nullptr);
  Ort::ThrowOnError(Ort::GetApi().Run(
      session_, nullptr, pointers_to(input_names_).data(), raw_inputs.data(), raw_inputs.size(),
      pointers_to(output_names_).data(), raw_outputs.size(), raw_outputs.data()));
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].ort) continue;
    Ort::Value made(raw_outputs[i]);
    if (made.HasValue() && made.IsTensor()) {
      outputs[i] = describe(std::move(made));
    } else {
      outputs[i] = {.ort = std::make_shared<Ort::Value>(std::move(made)),
                    .type = type_from(session_.GetOutputTypeInfo(i))};
    }
  }
}

}  // namespace memplan::execute
