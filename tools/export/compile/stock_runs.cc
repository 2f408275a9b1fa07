#include "tools/export/compile/stock_runs.h"

#include <mutex>

#include "runtime/ort/ort_values.h"
#include "runtime/ort/terminator.h"
#include "runtime/session/provider_for.h"
#include "runtime/weights/process_locks.h"
#include "schema/base/errors.h"
#include "schema/base/files.h"
#include "tools/export/compile/saved_subgraphs.h"

namespace memplan::compiling {
namespace {

using session::Owned;

absl::StatusOr<Owned<OrtSession>> open_stock(const session::Provider& provider,
                                             const std::string& path,
                                             const OrtSessionOptions* options) {
  const session::OrtLibrary& ort = *provider.ort;
  const std::scoped_lock lock(session::process_locks().loading);
  absl::StatusOr<Owned<OrtSession>> opened;
  MEMPLAN_RETURN_IF_ERROR(provider.device().while_current([&] {
    opened = ort.make(ort.api().ReleaseSession, ort.api().CreateSession, ort.environment(),
                      path.c_str(), options);
    return opened.status();
  }));
  return opened;
}

absl::StatusOr<Owned<OrtSessionOptions>> options_of(const StockOptions& stock) {
  const session::OrtLibrary& ort = *stock.provider.ort;
  MEMPLAN_ASSIGN_OR_RETURN(Owned<OrtSessionOptions> options,
                           session::session_options_for(stock.provider));
  MEMPLAN_RETURN_IF_ERROR(
      ort.check(ort.api().SetSessionGraphOptimizationLevel(options.get(), stock.level)));
  return options;
}

// ONNX Runtime reports an unknown rank as it does a scalar, so neither gets a shape.
absl::Status read_tensor_type(const session::OrtLibrary& ort, const OrtTensorTypeAndShapeInfo* info,
                              onnx::TypeProto::Tensor& type) {
  ONNXTensorElementDataType element{};
  std::size_t rank = 0;
  MEMPLAN_RETURN_IF_ERROR(ort.check(ort.api().GetTensorElementType(info, &element)));
  MEMPLAN_RETURN_IF_ERROR(ort.check(ort.api().GetDimensionsCount(info, &rank)));
  std::vector<std::int64_t> sizes(rank);
  std::vector<const char*> names(rank);
  MEMPLAN_RETURN_IF_ERROR(ort.check(ort.api().GetDimensions(info, sizes.data(), rank)));
  MEMPLAN_RETURN_IF_ERROR(ort.check(ort.api().GetSymbolicDimensions(info, names.data(), rank)));
  type.set_elem_type(element);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    onnx::TensorShapeProto::Dimension& dim = *type.mutable_shape()->add_dim();
    if (sizes[axis] >= 0) dim.set_dim_value(sizes[axis]);
    if (*names[axis] != '\0') dim.set_dim_param(names[axis]);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<StockOptions> StockOptions::of(const CompileOptions& options) {
  MEMPLAN_ASSIGN_OR_RETURN(const Device device, Device::named(options.kernels.device));
  SessionOptions serving{.threads = options.threads,
                         .device = device,
                         .custom_op_libraries = options.kernels.custom_op_libraries,
                         .cuda_options = options.kernels.cuda_options,
                         .config_entries = options.kernels.config_entries};
  MEMPLAN_ASSIGN_OR_RETURN(session::Provider provider, session::provider_for(device, serving));
  return StockOptions{std::move(serving), std::move(provider),
                      static_cast<GraphOptimizationLevel>(options.optimization_level)};
}

absl::StatusOr<std::string> fuse_model(const std::string& model_path, const StockOptions& stock,
                                       const std::string& folder, const std::string& name,
                                       bool fuses_attention) {
  const session::OrtLibrary& ort = *stock.provider.ort;
  MEMPLAN_ASSIGN_OR_RETURN(const Owned<OrtSessionOptions> options, options_of(stock));
  std::string path = folder + "/" + name;
  MEMPLAN_RETURN_IF_ERROR(
      ort.check(ort.api().SetOptimizedModelFilePath(options.get(), path.c_str())));
  std::map<std::string, std::string> entries = {
      {"session.optimized_model_external_initializers_file_name", name + ".data"}};
  if (!stock.provider.device().is_cuda())
    entries["session.save_external_prepacked_constant_initializers"] = "1";
  if (!fuses_attention) entries["optimization.disable_specified_optimizers"] = "AttentionFusion";
  for (const auto& [key, value] : entries)
    MEMPLAN_RETURN_IF_ERROR(
        ort.check(ort.api().AddSessionConfigEntry(options.get(), key.c_str(), value.c_str())));
  MEMPLAN_RETURN_IF_ERROR(
      with_context("ONNX Runtime cannot load it",
                   open_stock(stock.provider, model_path, options.get()).status()));
  MEMPLAN_ASSIGN_OR_RETURN(const std::string saved, read_file(path));
  onnx::ModelProto fused;
  if (fused.ParseFromString(saved) && repair_saved_subgraphs(*fused.mutable_graph()))
    MEMPLAN_RETURN_IF_ERROR(write_file_atomically(path, fused.SerializeAsString()));
  return path;
}

absl::StatusOr<StockSession> StockSession::open(const std::string& model_path,
                                                const StockOptions& stock) {
  MEMPLAN_ASSIGN_OR_RETURN(const Owned<OrtSessionOptions> options, options_of(stock));
  MEMPLAN_ASSIGN_OR_RETURN(Owned<OrtSession> opened,
                           open_stock(stock.provider, model_path, options.get()));
  return StockSession(stock.provider, std::move(opened));
}

absl::StatusOr<std::vector<SessionValue>> StockSession::run(
    absl::Span<const NamedValue> inputs, const std::vector<std::string>& output_names,
    const WaitLimit& limit) const {
  const session::OrtLibrary& ort = *provider_.ort;
  std::vector<Owned<OrtValue>> owners;
  std::vector<const OrtValue*> values;
  std::vector<const char*> input_names;
  for (const NamedValue& input : inputs) {
    MEMPLAN_ASSIGN_OR_RETURN(owners.emplace_back(), session::to_ort(ort, input.value));
    values.push_back(owners.back().get());
    input_names.push_back(input.name.c_str());
  }
  std::vector<const char*> names;
  names.reserve(output_names.size());
  for (const std::string& name : output_names) names.push_back(name.c_str());
  MEMPLAN_ASSIGN_OR_RETURN(const Owned<OrtRunOptions> options,
                           ort.make(ort.api().ReleaseRunOptions, ort.api().CreateRunOptions));
  MEMPLAN_RETURN_IF_ERROR(ort.check(
      ort.api().RunOptionsSetRunLogSeverityLevel(options.get(), ORT_LOGGING_LEVEL_FATAL)));
  const session::Terminator terminator(ort, options.get(), limit);
  std::vector<OrtValue*> made(names.size());
  const absl::Status status = provider_.device().while_current([&] {
    return ort.check(ort.api().Run(session_.get(), options.get(), input_names.data(), values.data(),
                                   values.size(), names.data(), names.size(), made.data()));
  });
  for (OrtValue* value : made) owners.emplace_back(value, session::Release{ort.api().ReleaseValue});
  MEMPLAN_RETURN_IF_ERROR(status);
  std::vector<SessionValue> outputs;
  for (OrtValue* value : made) {
    MEMPLAN_ASSIGN_OR_RETURN(outputs.emplace_back(),
                             session::from_ort(ort, value, session::copy_on_host));
  }
  return outputs;
}

absl::StatusOr<std::vector<onnx::ValueInfoProto>> StockSession::outputs() const {
  const session::OrtLibrary& ort = *provider_.ort;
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

}  // namespace memplan::compiling
