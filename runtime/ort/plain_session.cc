#include "runtime/ort/plain_session.h"

#include <sys/mman.h>
#include <unistd.h>

#include <absl/cleanup/cleanup.h>

#include "runtime/weights/process_locks.h"
#include "schema/base/errors.h"
#include "schema/base/files.h"

namespace memplan::session {
namespace {

// ONNX Runtime shows its final graph only by saving it, here to a file in memory. It would save the
// nodes of a graph that it has not changed in their old order, unless it is also given a file for
// large weights.
class FinalModelFile {
 public:
  FinalModelFile() = default;
  FinalModelFile(const FinalModelFile&) = delete;
  FinalModelFile& operator=(const FinalModelFile&) = delete;
  ~FinalModelFile() {
    ::close(model_);
    ::close(weights_);
  }

  absl::Status ask_for(const OrtLibrary& ort, OrtSessionOptions* options) const {
    if (model_ < 0 || weights_ < 0)
      return absl::ErrnoToStatus(errno, "cannot make a file in memory");
    MEMPLAN_RETURN_IF_ERROR(
        ort.check(ort.api().SetOptimizedModelFilePath(options, path().c_str())));
    return ort.check(ort.api().AddSessionConfigEntry(
        options, "session.optimized_model_external_initializers_file_name",
        std::to_string(weights_).c_str()));
  }

  absl::Status read(onnx::ModelProto& model) const {
    MEMPLAN_ASSIGN_OR_RETURN(const std::string saved, read_file(path()));
    if (model.ParseFromString(saved) && model.has_graph()) return absl::OkStatus();
    return absl::InternalError("ONNX Runtime did not save the graph that it will run");
  }

 private:
  std::string path() const { return absl::StrCat("/proc/self/fd/", model_); }

  int model_ = memfd_create("memplan model", MFD_CLOEXEC);
  int weights_ = memfd_create("memplan weights", MFD_CLOEXEC);
};

}  // namespace

absl::StatusOr<Owned<OrtSessionOptions>> PlainSession::options_for(const Provider& provider,
                                                                   bool is_fused) const {
  const OrtApi& api = ort_.api();
  MEMPLAN_ASSIGN_OR_RETURN(Owned<OrtSessionOptions> owner, session_options_for(provider));
  OrtSessionOptions* options = owner.get();
  absl::Status status;
  for (OrtStatus* result :
       {api.SetSessionGraphOptimizationLevel(options,
                                             is_fused ? ORT_ENABLE_EXTENDED : ORT_DISABLE_ALL),
        api.DisableCpuMemArena(options), api.DisableMemPattern(options),
        api.AddSessionConfigEntry(options, "session.use_env_allocators", "1"),
        // Otherwise each reader of a DequantizeLinear gets a copy of it, which runs out of turn.
        api.AddSessionConfigEntry(options, "session.disable_quant_qdq", "1"),
        api.AddCustomOpDomain(options, markers_->domain()),
        api.AddCustomOpDomain(options, rowwise_.domain.get())})
    status.Update(ort_.check(result));
  MEMPLAN_RETURN_IF_ERROR(status);
  return owner;
}

absl::Status PlainSession::add_weights(OrtSessionOptions* options,
                                       absl::Span<const Weight> weights) const {
  for (const Weight& weight : weights) {
    const char* name = weight.name.c_str();
    if (weight.value != nullptr) {
      MEMPLAN_RETURN_IF_ERROR(
          ort_.check(ort_.api().AddExternalInitializers(options, &name, &weight.value, 1)));
    }
    if (weight.shared != nullptr)
      MEMPLAN_RETURN_IF_ERROR(ort_.check(ort_.api().AddInitializer(options, name, weight.shared)));
  }
  return absl::OkStatus();
}

// A node's provider does not tell this: a CUDA kernel may take or give some tensors on the host.
absl::Status PlainSession::find_placements(bool of_inputs) {
  const OrtApi& api = ort_.api();
  const auto get_count = of_inputs ? api.SessionGetInputCount : api.SessionGetOutputCount;
  const auto get_name = of_inputs ? api.SessionGetInputName : api.SessionGetOutputName;
  const auto get_memories =
      of_inputs ? api.SessionGetMemoryInfoForInputs : api.SessionGetMemoryInfoForOutputs;
  std::size_t count = 0;
  MEMPLAN_RETURN_IF_ERROR(ort_.check(get_count(session_.get(), &count)));
  if (count == 0) return absl::OkStatus();
  std::vector<const OrtMemoryInfo*> memories(count);
  MEMPLAN_RETURN_IF_ERROR(ort_.check(get_memories(session_.get(), memories.data(), count)));
  OrtAllocator* heap = nullptr;
  MEMPLAN_RETURN_IF_ERROR(ort_.check(api.GetAllocatorWithDefaultOptions(&heap)));
  for (std::size_t i = 0; i < count; ++i) {
    int difference = -1;
    if (memories[i] != nullptr) {
      MEMPLAN_RETURN_IF_ERROR(
          ort_.check(api.CompareMemoryInfo(memories[i], device_memory(), &difference)));
    }
    if (difference == 0) continue;
    char* name = nullptr;
    MEMPLAN_RETURN_IF_ERROR(ort_.check(get_name(session_.get(), i, heap, &name)));
    const absl::Cleanup free_name = [&] { heap->Free(heap, name); };
    elsewhere_.emplace(name);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<PlainSession>> PlainSession::open(const Provider& provider,
                                                                 const onnx::ModelProto& model,
                                                                 const Options& options) {
  const OrtLibrary& ort = *provider.ort;
  const OrtApi& api = ort.api();
  MEMPLAN_ASSIGN_OR_RETURN(const std::string bytes, serialized_for(provider, model));
  std::unique_ptr<PlainSession> made(new PlainSession(ort, provider.device()));
  MEMPLAN_ASSIGN_OR_RETURN(made->allocator_, KernelAllocator::of(ort, provider.device()));
  MEMPLAN_ASSIGN_OR_RETURN(made->markers_,
                           MarkerOperator::create(ort, provider.device().is_cuda()));
  MEMPLAN_ASSIGN_OR_RETURN(made->rowwise_, rowwise_operators(ort));
  MEMPLAN_ASSIGN_OR_RETURN(const Owned<OrtSessionOptions> own,
                           made->options_for(provider, options.is_fused));
  MEMPLAN_RETURN_IF_ERROR(made->add_weights(own.get(), options.weights));

  if (!options.weights_folder.empty()) {
    MEMPLAN_RETURN_IF_ERROR(ort.check(
        api.AddSessionConfigEntry(own.get(), "session.model_external_initializers_file_folder_path",
                                  options.weights_folder.c_str())));
  }
  std::optional<FinalModelFile> final_model;
  if (options.final_model != nullptr)
    MEMPLAN_RETURN_IF_ERROR(final_model.emplace().ask_for(ort, own.get()));

  const auto make_session = [&]() -> absl::Status {
    MEMPLAN_ASSIGN_OR_RETURN(
        made->session_,
        options.prepacked != nullptr
            ? ort.make(api.ReleaseSession, api.CreateSessionFromArrayWithPrepackedWeightsContainer,
                       ort.environment(), bytes.data(), bytes.size(), own.get(), options.prepacked)
            : ort.make(api.ReleaseSession, api.CreateSessionFromArray, ort.environment(),
                       bytes.data(), bytes.size(), own.get()));
    return absl::OkStatus();
  };
  made->weight_file_ = options.weight_file;
  MEMPLAN_RETURN_IF_ERROR(made->allocator_->while_registered([&] {
    return options.weight_file != nullptr
               ? options.weight_file->keep_mappings(made.get(), make_session)
               : provider.device().while_current(make_session);
  }));
  // The CPU provider has only the host's memory.
  if (provider.device().is_cuda()) {
    MEMPLAN_RETURN_IF_ERROR(made->find_placements(/*of_inputs=*/true));
    MEMPLAN_RETURN_IF_ERROR(made->find_placements(/*of_inputs=*/false));
  }
  if (final_model) MEMPLAN_RETURN_IF_ERROR(final_model->read(*options.final_model));
  return made;
}

// Each job begins as a run, which must not meet a session that is half released.
PlainSession::~PlainSession() {
  for (int jobs = jobs_; jobs > 0; jobs = jobs_) jobs_.wait(jobs);
  std::unique_lock lock(process_locks().loading, std::defer_lock);
  if (weight_file_ != nullptr) {
    // ONNX Runtime's mappings end here, and another session's may take their addresses.
    lock.lock();
    weight_file_->forget_mappings(this);
  }
  const auto release = [this] {
    session_.reset();
    return absl::OkStatus();
  };
  device_.while_current(release).IgnoreError();
}

absl::Status PlainSession::run_later(std::function<void()> job) const {
  ++jobs_;
  absl::Status status = ort_.run_later(session_.get(), [this, job = std::move(job)] {
    --jobs_;
    jobs_.notify_all();
    job();
  });
  if (!status.ok()) --jobs_;
  return status;
}

// With a stream that is not its own, ONNX Runtime selects no device for a run.
absl::Status PlainSession::run(const OrtRunOptions* options,
                               absl::Span<const char* const> input_names,
                               const OrtValue* const* inputs,
                               absl::Span<const char* const> output_names,
                               OrtValue** outputs) const {
  return device_.while_current([&] {
    return ort_.check(ort_.api().Run(session_.get(), options, input_names.data(), inputs,
                                     input_names.size(), output_names.data(), output_names.size(),
                                     outputs));
  });
}

}  // namespace memplan::session
