#include "runtime/adapters/session/kernel.h"

#include "schema/base/errors.h"

namespace memplan::session {
namespace {

// Later versions add nothing that the CPU kernels use, and ONNX Runtime refuses what it has not
// heard of.
constexpr std::int64_t kIrVersion = 10;

}  // namespace

onnx::TypeProto tensor_type(DatumType dtype) {
  onnx::TypeProto type;
  type.mutable_tensor_type()->set_elem_type(static_cast<int>(dtype));
  return type;
}

absl::StatusOr<std::unique_ptr<Kernel>> Kernel::create(const OrtLibrary& ort,
                                                       onnx::ModelProto model,
                                                       bool has_one_thread) {
  std::unique_ptr<Kernel> kernel(new Kernel(ort));
  for (const auto& input : model.graph().input()) kernel->names_.push_back(input.name());
  for (const auto& output : model.graph().output()) kernel->names_.push_back(output.name());
  for (const std::string& name : kernel->names_) kernel->name_pointers_.push_back(name.c_str());
  kernel->output_types_.resize(model.graph().output_size());
  model.set_ir_version(kIrVersion);
  model.mutable_graph()->set_name("memplan");
  if (model.ByteSizeLong() > INT32_MAX) return refused("it holds over 2 GiB of weights itself");
  const std::string bytes = std::exchange(model, {}).SerializeAsString();
  MEMPLAN_RETURN_IF_ERROR(kernel->open(bytes, has_one_thread));
  return kernel;
}

absl::Status Kernel::open(const std::string& model, bool has_one_thread) {
  const OrtApi& api = ort_.api();
  OrtSessionOptions* options = nullptr;
  MEMPLAN_RETURN_IF_ERROR(ort_.check(api.CreateSessionOptions(&options)));
  const std::shared_ptr<OrtSessionOptions> owner(options, api.ReleaseSessionOptions);
  absl::Status status;
  for (OrtStatus* result : {api.SetSessionGraphOptimizationLevel(options, ORT_DISABLE_ALL),
                            api.SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_FATAL),
                            api.DisableCpuMemArena(options), api.DisableMemPattern(options),
                            api.AddSessionConfigEntry(options, "session.use_env_allocators", "1"),
                            has_one_thread ? api.SetIntraOpNumThreads(options, 1)
                                           : api.DisablePerSessionThreads(options)})
    status.Update(ort_.check(result));
  MEMPLAN_RETURN_IF_ERROR(status);
  MEMPLAN_ASSIGN_OR_RETURN(OrtSession * session, ort_.create_session(model, options));
  session_.reset(session, api.ReleaseSession);
  for (std::size_t i = 0; i < output_types_.size(); ++i) {
    OrtTypeInfo* info = nullptr;
    MEMPLAN_RETURN_IF_ERROR(ort_.check(api.SessionGetOutputTypeInfo(session, i, &info)));
    MEMPLAN_ASSIGN_OR_RETURN(output_types_[i], type_from(info));
  }
  return absl::OkStatus();
}

// Takes `info` over.
absl::StatusOr<onnx::TypeProto> Kernel::type_from(OrtTypeInfo* info) const {
  const OrtApi& api = ort_.api();
  const std::shared_ptr<OrtTypeInfo> owner(info, api.ReleaseTypeInfo);
  ONNXType kind = ONNX_TYPE_UNKNOWN;
  ONNXTensorElementDataType element = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  OrtTypeInfo* inner = nullptr;
  onnx::TypeProto type;
  MEMPLAN_RETURN_IF_ERROR(ort_.check(api.GetOnnxTypeFromTypeInfo(info, &kind)));
  if (kind == ONNX_TYPE_SEQUENCE) {
    const OrtSequenceTypeInfo* sequence = nullptr;
    MEMPLAN_RETURN_IF_ERROR(ort_.check(api.CastTypeInfoToSequenceTypeInfo(info, &sequence)));
    MEMPLAN_RETURN_IF_ERROR(ort_.check(api.GetSequenceElementType(sequence, &inner)));
    MEMPLAN_ASSIGN_OR_RETURN(*type.mutable_sequence_type()->mutable_elem_type(), type_from(inner));
  } else if (kind == ONNX_TYPE_OPTIONAL) {
    const OrtOptionalTypeInfo* optional = nullptr;
    MEMPLAN_RETURN_IF_ERROR(ort_.check(api.CastTypeInfoToOptionalTypeInfo(info, &optional)));
    MEMPLAN_RETURN_IF_ERROR(ort_.check(api.GetOptionalContainedTypeInfo(optional, &inner)));
    MEMPLAN_ASSIGN_OR_RETURN(*type.mutable_optional_type()->mutable_elem_type(), type_from(inner));
  } else if (kind == ONNX_TYPE_MAP) {
    const OrtMapTypeInfo* map = nullptr;
    MEMPLAN_RETURN_IF_ERROR(ort_.check(api.CastTypeInfoToMapTypeInfo(info, &map)));
    MEMPLAN_RETURN_IF_ERROR(ort_.check(api.GetMapKeyType(map, &element)));
    MEMPLAN_RETURN_IF_ERROR(ort_.check(api.GetMapValueType(map, &inner)));
    type.mutable_map_type()->set_key_type(element);
    MEMPLAN_ASSIGN_OR_RETURN(*type.mutable_map_type()->mutable_value_type(), type_from(inner));
  } else if (kind == ONNX_TYPE_TENSOR) {
    const OrtTensorTypeAndShapeInfo* tensor = nullptr;
    MEMPLAN_RETURN_IF_ERROR(ort_.check(api.CastTypeInfoToTensorInfo(info, &tensor)));
    MEMPLAN_RETURN_IF_ERROR(ort_.check(api.GetTensorElementType(tensor, &element)));
    type = tensor_type(static_cast<DatumType>(element));
  }
  return type;
}

absl::Status Kernel::run(absl::Span<Value* const> inputs, absl::Span<Value* const> outputs) const {
  absl::InlinedVector<OrtValue*, 12> raw;
  for (Value* input : inputs) {
    MEMPLAN_ASSIGN_OR_RETURN(raw.emplace_back(), ort_.wrap(*input));
  }
  for (Value* output : outputs) {
    MEMPLAN_ASSIGN_OR_RETURN(raw.emplace_back(), output->is_set() ? ort_.wrap(*output) : nullptr);
  }
  const std::size_t count = inputs.size();
  MEMPLAN_RETURN_IF_ERROR(ort_.check(
      ort_.api().Run(session_.get(), nullptr, name_pointers_.data(), raw.data(), count,
                     name_pointers_.data() + count, outputs.size(), raw.data() + count)));
  absl::Status status;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i]->is_set()) continue;
    absl::StatusOr<Value> made = ort_.adopt(raw[count + i]);
    status.Update(made.status());
    if (made.ok()) *outputs[i] = *std::move(made);
  }
  return status;
}

}  // namespace memplan::session
