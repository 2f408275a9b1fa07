// What Triton calls. The backend has the budgets, a model has an Engine for each device, and its
// instances share those.
#include <dlfcn.h>

#include <filesystem>

#include <memplan/soft_budget.h>

#include "runtime/session/admission.h"
#include "runtime/triton/model_instance.h"
#include "schema/base/errors.h"
#include "schema/base/variables.h"
#include "schema/plan/parse_bytes.h"

namespace memplan::triton {
namespace {

absl::StatusOr<Json> json_of(Message* message) {
  const char* text = nullptr;
  std::size_t size = 0;
  MEMPLAN_RETURN_IF_ERROR(check(TRITONSERVER_MessageSerializeToJson(message, &text, &size)));
  return Json::parse(text, text + size);
}

// This library lies in lib/triton-backends/memplan, though Triton may reach it through a link.
std::string installed_compiler() {
  Dl_info own{};
  dladdr(&kApiMajor, &own);
  return (std::filesystem::canonical(own.dli_fname).parent_path() / "../../../bin/memplan")
      .lexically_normal();
}

class BackendState {
 public:
  static absl::StatusOr<std::unique_ptr<BackendState>> create(Backend* backend) {
    std::uint32_t major = 0;
    std::uint32_t minor = 0;
    MEMPLAN_RETURN_IF_ERROR(check(TRITONBACKEND_ApiVersion(&major, &minor)));
    if (major != kApiMajor || minor < kApiMinor) {
      return absl::UnimplementedError(
          absl::StrCat("the memplan backend needs version ", kApiMajor, ".", kApiMinor,
                       " of Triton's backend API or a later minor one, not ", major, ".", minor));
    }
    Message* message = nullptr;
    MEMPLAN_RETURN_IF_ERROR(check(TRITONBACKEND_BackendConfig(backend, &message)));
    MEMPLAN_ASSIGN_OR_RETURN(const Json config, json_of(message));
    const Json flags = config.value("cmdline", Json::object());
    auto made = std::make_unique<BackendState>();
    made->default_batch = std::stoll(flags.value("default-max-batch-size", "4"));
    made->onnxruntime_ = flags.value("onnxruntime", "");
    if (!flags.contains("memory")) return made;
    const absl::StatusOr<Bytes> limit = parse_bytes(flags.value("memory", ""));
    MEMPLAN_RETURN_IF_ERROR(with_context("the backend's memory", limit.status()));
    made->limit_ = *limit;
    return made;
  }

  absl::StatusOr<InferenceOptions> on_device(InferenceOptions options, const Device& device) {
    options.executable = variable_or("MEMPLAN_EXECUTABLE", installed_compiler());
    options.session.onnxruntime = onnxruntime_;
    options.session.device = device;
    if (!limit_) return options;
    MEMPLAN_ASSIGN_OR_RETURN(const std::optional<MemoryBudget> of_process,
                             session::process_budget(device));
    const std::scoped_lock lock(mutex_);
    options.session.budget =
        budgets_.try_emplace(device.name(), soft_budget(*limit_, of_process)).first->second;
    return options;
  }

  const MetricFamilies families;
  std::int64_t default_batch = 0;

 private:
  std::string onnxruntime_;
  std::optional<Bytes> limit_;
  std::mutex mutex_;
  std::map<std::string, MemoryBudget> budgets_;  // By device.
};

template <typename Own, typename Object>
Own* state_of(Error* (*get)(Object*, void**), Object* object) {
  void* state = nullptr;
  check(get(object, &state)).IgnoreError();
  return static_cast<Own*>(state);
}

class ModelState {
 public:
  static absl::StatusOr<std::unique_ptr<ModelState>> create(Model* model) {
    Backend* backend = nullptr;
    const char* name = nullptr;
    const char* folder = nullptr;
    int kind_of_folder = 0;
    std::uint64_t version = 0;
    bool completes = false;
    Message* message = nullptr;
    MEMPLAN_RETURN_IF_ERROR(check(TRITONBACKEND_ModelBackend(model, &backend)));
    MEMPLAN_RETURN_IF_ERROR(check(TRITONBACKEND_ModelName(model, &name)));
    MEMPLAN_RETURN_IF_ERROR(check(TRITONBACKEND_ModelRepository(model, &kind_of_folder, &folder)));
    MEMPLAN_RETURN_IF_ERROR(check(TRITONBACKEND_ModelVersion(model, &version)));
    MEMPLAN_RETURN_IF_ERROR(check(TRITONBACKEND_ModelAutoCompleteConfig(model, &completes)));
    MEMPLAN_RETURN_IF_ERROR(check(TRITONBACKEND_ModelConfig(model, kConfigVersion, &message)));
    absl::StatusOr<Json> json = json_of(message);
    MEMPLAN_RETURN_IF_ERROR(check(TRITONSERVER_MessageDelete(message)));
    MEMPLAN_RETURN_IF_ERROR(json.status());

    auto made = std::make_unique<ModelState>();
    made->backend_ = state_of<BackendState>(TRITONBACKEND_BackendState, backend);
    made->labels_ = {{"model", name}, {"version", absl::StrCat(version)}};
    MEMPLAN_ASSIGN_OR_RETURN(ModelConfig config,
                             ModelConfig::read(absl::StrCat(folder, "/", version), *json, completes,
                                               made->backend_->default_batch));
    made->config_ = std::make_shared<const ModelConfig>(std::move(config));
    if (!completes) return made;
    const std::string text = json->dump();
    MEMPLAN_RETURN_IF_ERROR(
        check(TRITONSERVER_MessageNewFromSerializedJson(&message, text.data(), text.size())));
    const absl::Status set = check(TRITONBACKEND_ModelSetConfig(model, kConfigVersion, message));
    MEMPLAN_RETURN_IF_ERROR(check(TRITONSERVER_MessageDelete(message)));
    MEMPLAN_RETURN_IF_ERROR(set);
    return made;
  }

  absl::StatusOr<std::unique_ptr<ModelInstance>> add_instance(Instance* instance) {
    InstanceKind kind = InstanceKind::kCpu;
    std::int32_t ordinal = 0;
    MEMPLAN_RETURN_IF_ERROR(check(TRITONBACKEND_ModelInstanceKind(instance, &kind)));
    MEMPLAN_RETURN_IF_ERROR(check(TRITONBACKEND_ModelInstanceDeviceId(instance, &ordinal)));
    MEMPLAN_ASSIGN_OR_RETURN(const Device device,
                             kind == InstanceKind::kGpu ? Device::cuda(ordinal) : Device::host());
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<Engine> engine = engines_[device.name()].lock();
    if (engine == nullptr) {
      MEMPLAN_ASSIGN_OR_RETURN(const InferenceOptions options,
                               backend_->on_device(config_->options, device));
      Metrics::Labels labels = labels_;
      labels.emplace_back("device", device.name());
      MEMPLAN_ASSIGN_OR_RETURN(engine, Engine::open(*config_, options, backend_->families, labels));
      engines_[device.name()] = engine;
    }
    return std::make_unique<ModelInstance>(instance, config_, std::move(engine), device);
  }

 private:
  BackendState* backend_ = nullptr;
  Metrics::Labels labels_;
  std::shared_ptr<const ModelConfig> config_;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<Engine>> engines_;  // By device.
};

template <typename Object>
Error* attach(Error* (*set)(Object*, void*), Object* object, const auto& make) {
  auto made = without_exceptions(make);
  return made.ok() ? set(object, made->release()) : error_for(made.status());
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): they are Triton's.
extern "C" {

Error* TRITONBACKEND_Initialize(Backend* backend) {
  return attach(TRITONBACKEND_BackendSetState, backend,
                [&] { return BackendState::create(backend); });
}

Error* TRITONBACKEND_Finalize(Backend* backend) {
  delete state_of<BackendState>(TRITONBACKEND_BackendState, backend);
  return nullptr;
}

Error* TRITONBACKEND_ModelInitialize(Model* model) {
  return attach(TRITONBACKEND_ModelSetState, model, [&] { return ModelState::create(model); });
}

Error* TRITONBACKEND_ModelFinalize(Model* model) {
  delete state_of<ModelState>(TRITONBACKEND_ModelState, model);
  return nullptr;
}

Error* TRITONBACKEND_ModelInstanceInitialize(Instance* instance) {
  Model* model = nullptr;
  if (Error* error = TRITONBACKEND_ModelInstanceModel(instance, &model)) return error;
  return attach(TRITONBACKEND_ModelInstanceSetState, instance, [&] {
    return state_of<ModelState>(TRITONBACKEND_ModelState, model)->add_instance(instance);
  });
}

Error* TRITONBACKEND_ModelInstanceFinalize(Instance* instance) {
  delete state_of<ModelInstance>(TRITONBACKEND_ModelInstanceState, instance);
  return nullptr;
}

// An error would give all the requests back to Triton, though some have been answered.
Error* TRITONBACKEND_ModelInstanceExecute(Instance* instance, Request** requests,
                                          std::uint32_t count) noexcept {
  state_of<ModelInstance>(TRITONBACKEND_ModelInstanceState, instance)->execute({requests, count});
  return nullptr;
}
}
// NOLINTEND(readability-identifier-naming)

}  // namespace memplan::triton
