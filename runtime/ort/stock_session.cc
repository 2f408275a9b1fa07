#include "runtime/ort/stock_session.h"

#include <mutex>

#include "runtime/ort/kernel_allocator.h"
#include "runtime/ort/terminator.h"
#include "runtime/weights/process_locks.h"
#include "schema/base/errors.h"

namespace memplan::session {
namespace {

absl::Status read_tensor_type(const OrtLibrary& ort, const OrtTensorTypeAndShapeInfo* info,
                              onnx::TypeProto::Tensor& type) {
  ONNXTensorElementDataType element{};
  std::size_t rank = 0;
  MEMPLAN_RETURN_IF_ERROR(ort.check(ort.api().GetTensorElementType(info, &element)));
  MEMPLAN_RETURN_IF_ERROR(ort.check(ort.api().GetDimensionsCount(info, &rank)));
  std::vector<std::int64_t> sizes(rank);
  std::vector<const char*> names(rank);
  MEMPLAN_RETURN_IF_ERROR(ort.check(ort.api().GetDimensions(info, sizes.data(), rank)));
  MEMPLAN_RETURN_IF_ERROR(ort.check(ort.api().GetSymbolicDimensions(info, names.data(), rank)));
  type.set_elem_type(static_cast<int>(datum_type_of(element)));
  // An earlier release reports an unknown rank as it does a scalar, so neither gets a shape.
#if ORT_API_VERSION >= 24
  if (ort.is_at_least(24) && ort.api().TensorTypeAndShape_HasShape(info)) type.mutable_shape();
#endif
  for (std::size_t axis = 0; axis < rank; ++axis) {
    onnx::TensorShapeProto::Dimension& dim = *type.mutable_shape()->add_dim();
    if (sizes[axis] >= 0) dim.set_dim_value(sizes[axis]);
    if (*names[axis] != '\0') dim.set_dim_param(names[axis]);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<StockSession> StockSession::open(const ModelSource& model, const Provider& provider,
                                                const Options& options) {
  const OrtLibrary& ort = *provider.ort;
  const OrtApi& api = ort.api();
  Provider own = provider;
  if (!model.data_folder.empty())
    own.config_entries["session.model_external_initializers_file_folder_path"] = model.data_folder;
  if (options.with_own_allocator) own.config_entries["session.use_env_allocators"] = "1";
  MEMPLAN_ASSIGN_OR_RETURN(const Owned<OrtSessionOptions> settings, session_options_for(own));
  MEMPLAN_RETURN_IF_ERROR(
      ort.check(api.SetSessionGraphOptimizationLevel(settings.get(), options.level)));
  MEMPLAN_RETURN_IF_ERROR(
      ort.check(api.SetOptimizedModelFilePath(settings.get(), options.optimized_path.c_str())));
  Owned<OrtSession> opened;
  const auto make_session = [&] {
    return provider.device().while_current([&]() -> absl::Status {
      MEMPLAN_ASSIGN_OR_RETURN(
          opened, model.bytes
                      ? ort.make(api.ReleaseSession, api.CreateSessionFromArray, ort.environment(),
                                 model.bytes->data(), model.bytes->size(), settings.get())
                      : ort.make(api.ReleaseSession, api.CreateSession, ort.environment(),
                                 model.path.c_str(), settings.get()));
      return absl::OkStatus();
    });
  };
  if (options.with_own_allocator) {
    MEMPLAN_RETURN_IF_ERROR(ort.check(api.DisableCpuMemArena(settings.get())));
    MEMPLAN_RETURN_IF_ERROR(ort.check(api.DisableMemPattern(settings.get())));
    MEMPLAN_ASSIGN_OR_RETURN(KernelAllocator * allocator,
                             KernelAllocator::of(ort, provider.device()));
    MEMPLAN_RETURN_IF_ERROR(
        allocator->while_registered([&] { return options.with_own_allocator(make_session); }));
  } else {
    const std::scoped_lock lock(process_locks().loading);
    MEMPLAN_RETURN_IF_ERROR(make_session());
  }
  return StockSession(provider, std::move(opened));
}

absl::StatusOr<std::vector<SessionValue>> StockSession::run(
    absl::Span<const NamedValue> inputs, std::vector<std::string> output_names,
    const WaitLimit& limit, CopyTensor copy, absl::Span<const NamedTensor> buffers) const {
  const OrtLibrary& ort = *provider_.ort;
  std::vector<Owned<OrtValue>> owners;
  std::vector<const OrtValue*> values;
  std::vector<const char*> input_names;
  for (const NamedValue& input : inputs) {
    if (input.value.kind == SessionValue::Kind::kNone) continue;
    MEMPLAN_ASSIGN_OR_RETURN(owners.emplace_back(), to_ort(ort, input.value));
    values.push_back(owners.back().get());
    input_names.push_back(input.name.c_str());
  }
  if (output_names.empty()) {
    MEMPLAN_ASSIGN_OR_RETURN(const std::vector<onnx::ValueInfoProto> all, outputs());
    for (const onnx::ValueInfoProto& output : all) output_names.push_back(output.name());
  }
  std::vector<const char*> names;
  names.reserve(output_names.size());
  for (const std::string& name : output_names) names.push_back(name.c_str());
  MEMPLAN_ASSIGN_OR_RETURN(const Owned<OrtRunOptions> options,
                           ort.make(ort.api().ReleaseRunOptions, ort.api().CreateRunOptions));
  MEMPLAN_RETURN_IF_ERROR(ort.check(
      ort.api().RunOptionsSetRunLogSeverityLevel(options.get(), ORT_LOGGING_LEVEL_FATAL)));
  const Terminator terminator(ort, options.get(), limit);
  std::vector<OrtValue*> made(names.size());
  for (const auto& [name, dtype, shape, data] : buffers) {
    const auto place = std::ranges::find(output_names, name);
    if (place == output_names.end()) continue;
    MEMPLAN_ASSIGN_OR_RETURN(owners.emplace_back(),
                             to_ort(ort, {.dtype = dtype, .shape = shape, .data = data}));
    made[place - output_names.begin()] = owners.back().get();
  }
  const std::vector<OrtValue*> given = made;
  const absl::Status status = provider_.device().while_current([&] {
    return ort.check(ort.api().Run(session_.get(), options.get(), input_names.data(), values.data(),
                                   values.size(), names.data(), names.size(), made.data()));
  });
  for (std::size_t i = 0; i < made.size(); ++i) {
    if (given[i] == nullptr) owners.emplace_back(made[i], Release{ort.api().ReleaseValue});
  }
  MEMPLAN_RETURN_IF_ERROR(status);
  std::vector<SessionValue> outputs;
  for (OrtValue* value : made) {
    MEMPLAN_ASSIGN_OR_RETURN(outputs.emplace_back(), from_ort(ort, value, copy));
  }
  return outputs;
}

absl::StatusOr<std::vector<onnx::ValueInfoProto>> StockSession::outputs() const {
  const OrtLibrary& ort = *provider_.ort;
  const OrtApi& api = ort.api();
  std::size_t count = 0;
  OrtAllocator* heap = nullptr;
  MEMPLAN_RETURN_IF_ERROR(ort.check(api.SessionGetOutputCount(session_.get(), &count)));
  MEMPLAN_RETURN_IF_ERROR(ort.check(api.GetAllocatorWithDefaultOptions(&heap)));
  std::vector<onnx::ValueInfoProto> outputs(count);
  for (std::size_t i = 0; i < count; ++i) {
    char* name = nullptr;
    MEMPLAN_RETURN_IF_ERROR(ort.check(api.SessionGetOutputName(session_.get(), i, heap, &name)));
    outputs[i].set_name(name);
    heap->Free(heap, name);
    MEMPLAN_ASSIGN_OR_RETURN(
        const Owned<OrtTypeInfo> type,
        ort.make(api.ReleaseTypeInfo, api.SessionGetOutputTypeInfo, session_.get(), i));
    ONNXType kind = ONNX_TYPE_UNKNOWN;
    MEMPLAN_RETURN_IF_ERROR(ort.check(api.GetOnnxTypeFromTypeInfo(type.get(), &kind)));
    if (kind != ONNX_TYPE_TENSOR) continue;
    const OrtTensorTypeAndShapeInfo* tensor = nullptr;
    MEMPLAN_RETURN_IF_ERROR(ort.check(api.CastTypeInfoToTensorInfo(type.get(), &tensor)));
    MEMPLAN_RETURN_IF_ERROR(
        read_tensor_type(ort, tensor, *outputs[i].mutable_type()->mutable_tensor_type()));
  }
  return outputs;
}

}  // namespace memplan::session
