#include "runtime/ort_api/interface.h"

#include <algorithm>

#include "runtime/weights/process_locks.h"
#include "schema/base/errors.h"
#include "schema/onnx/small_models.h"

namespace memplan::ort_api {
namespace {

using session::OrtLibrary;

// Quiet, and with nothing rewritten.
absl::StatusOr<Owned<OrtSessionOptions>> plain_copy(const OrtLibrary& ort,
                                                    const OrtSessionOptions& options) {
  const OrtApi& api = ort.api();
  MEMPLAN_ASSIGN_OR_RETURN(auto copy,
                           ort.make(api.ReleaseSessionOptions, api.CloneSessionOptions, &options));
  MEMPLAN_RETURN_IF_ERROR(
      ort.check(api.SetSessionGraphOptimizationLevel(copy.get(), ORT_DISABLE_ALL)));
  MEMPLAN_RETURN_IF_ERROR(ort.check(api.SetSessionExecutionMode(copy.get(), ORT_SEQUENTIAL)));
  MEMPLAN_RETURN_IF_ERROR(
      ort.check(api.SetSessionLogSeverityLevel(copy.get(), ORT_LOGGING_LEVEL_FATAL)));
  return copy;
}

absl::StatusOr<std::set<std::string>> names_in(const OrtLibrary& ort, const OrtSession* session,
                                               decltype(OrtApi::SessionGetInputCount) get_count,
                                               decltype(OrtApi::SessionGetInputName) get_name) {
  std::size_t count = 0;
  OrtAllocator* heap = nullptr;
  MEMPLAN_RETURN_IF_ERROR(ort.check(get_count(session, &count)));
  MEMPLAN_RETURN_IF_ERROR(ort.check(ort.api().GetAllocatorWithDefaultOptions(&heap)));
  std::set<std::string> names;
  for (std::size_t i = 0; i < count; ++i) {
    char* name = nullptr;
    MEMPLAN_RETURN_IF_ERROR(ort.check(get_name(session, i, heap, &name)));
    names.insert(name);
    heap->Free(heap, name);
  }
  return names;
}

// Its outputs are dropped.
absl::Status try_run(const OrtLibrary& ort, OrtSession* session,
                     absl::Span<const char* const> input_names, const OrtValue* const* inputs,
                     absl::Span<const char* const> output_names) {
  std::vector<OrtValue*> outputs(output_names.size());
  absl::Status status =
      ort.check(ort.api().Run(session, nullptr, input_names.data(), inputs, input_names.size(),
                              output_names.data(), output_names.size(), outputs.data()));
  std::ranges::for_each(outputs, ort.api().ReleaseValue);
  return status;
}

}  // namespace

absl::StatusOr<Interface> Interface::open(const OrtLibrary& ort, const std::string& folder,
                                          const OrtSessionOptions& options, const Device& device,
                                          const std::set<std::string>& defaults) {
  const OrtApi& api = ort.api();
  MEMPLAN_ASSIGN_OR_RETURN(const Owned<OrtSessionOptions> own, plain_copy(ort, options));
  MEMPLAN_RETURN_IF_ERROR(ort.check(api.SetIntraOpNumThreads(own.get(), 1)));
  const auto open_model = [&](const char* name) {
    const std::scoped_lock lock(session::process_locks().loading);
    return ort.make(api.ReleaseSession, api.CreateSession, ort.environment(),
                    (folder + name).c_str(), own.get());
  };
  Interface made(ort);
  MEMPLAN_ASSIGN_OR_RETURN(made.inputs, open_model("/inputs.onnx"));
  MEMPLAN_ASSIGN_OR_RETURN(made.outputs, open_model("/outputs.onnx"));
  MEMPLAN_ASSIGN_OR_RETURN(
      const std::set<std::string> inputs,
      names_in(ort, made.inputs.get(), api.SessionGetInputCount, api.SessionGetInputName));
  MEMPLAN_ASSIGN_OR_RETURN(
      made.output_names_,
      names_in(ort, made.outputs.get(), api.SessionGetOutputCount, api.SessionGetOutputName));
  made.all_inputs = inputs.size();
  made.required_inputs = std::ranges::count_if(
      inputs, [&](const std::string& name) { return !defaults.contains(name); });
  MEMPLAN_RETURN_IF_ERROR(made.check_device(device));
  return made;
}

// A program that links ONNX Runtime statically can add a provider behind the table's back.
absl::Status Interface::check_device(const Device& device) const {
  std::vector<const OrtMemoryInfo*> places(output_names_.size());
  MEMPLAN_RETURN_IF_ERROR(ort_->check(
      ort_->api().SessionGetMemoryInfoForOutputs(outputs.get(), places.data(), places.size())));
  for (const OrtMemoryInfo* place : places) {
    OrtMemoryInfoDeviceType type = OrtMemoryInfoDeviceType_CPU;
    ort_->api().MemoryInfoGetDeviceType(place, &type);
    if (type != OrtMemoryInfoDeviceType_CPU && !device.is_cuda())
      return refused("its options have a provider that was not added through the table");
  }
  return absl::OkStatus();
}

absl::Status Interface::check(const Call& call) const {
  if (!call.inputs.empty()) {
    MEMPLAN_RETURN_IF_ERROR(
        try_run(*ort_, inputs.get(), call.input_names, call.inputs.data(), call.input_names));
  }
  const auto is_output = [&](const char* name) {
    return name != nullptr && output_names_.contains(name);
  };
  if (!call.output_names.empty() && std::ranges::all_of(call.output_names, is_output))
    return absl::OkStatus();
  return try_run(*ort_, outputs.get(), {}, nullptr, call.output_names);
}

absl::StatusOr<Owned<OrtSession>> open_threads(const OrtLibrary& ort,
                                               const OrtSessionOptions& options) {
  const OrtApi& api = ort.api();
  MEMPLAN_ASSIGN_OR_RETURN(const Owned<OrtSessionOptions> own, plain_copy(ort, options));
  // They would take the processors from the plan's own threads.
  MEMPLAN_RETURN_IF_ERROR(
      ort.check(api.AddSessionConfigEntry(own.get(), "session.intra_op.allow_spinning", "0")));
  const std::string model =
      model_of_one_node("", "SequenceEmpty", {}, "nothing").SerializeAsString();
  const std::scoped_lock lock(session::process_locks().loading);
  return ort.make(api.ReleaseSession, api.CreateSessionFromArray, ort.environment(), model.data(),
                  model.size(), own.get());
}

}  // namespace memplan::ort_api
