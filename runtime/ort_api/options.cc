#include "runtime/ort_api/options.h"

#include <absl/strings/str_split.h>

#include "runtime/ort/facts/ort_facts.h"
#include "runtime/serving/stock_options.h"
#include "runtime/serving/verdicts.h"
#include "schema/base/errors.h"
#include "schema/base/variables.h"

namespace memplan::ort_api {
namespace {

using Texts = std::map<std::string, std::string>;

absl::StatusOr<Texts> texts_of(const OrtApi& api, const OrtCUDAProviderOptionsV2* options) {
  OrtAllocator* heap = nullptr;
  char* all = nullptr;
  MEMPLAN_RETURN_IF_ERROR(take_status(api, api.GetAllocatorWithDefaultOptions(&heap)));
  MEMPLAN_RETURN_IF_ERROR(
      take_status(api, api.GetCUDAProviderOptionsAsString(options, heap, &all)));
  Texts texts;
  for (const absl::string_view pair : absl::StrSplit(all, ';', absl::SkipEmpty()))
    texts.insert(
        std::pair<std::string, std::string>(absl::StrSplit(pair, absl::MaxSplits('=', 1))));
  heap->Free(heap, all);
  return texts;
}

// Those that differ from the defaults.
absl::StatusOr<Texts> chosen_in(const OrtApi& api, const OrtCUDAProviderOptionsV2& options) {
  OrtCUDAProviderOptionsV2* made = nullptr;
  MEMPLAN_RETURN_IF_ERROR(take_status(api, api.CreateCUDAProviderOptions(&made)));
  const Owned<OrtCUDAProviderOptionsV2> fresh(made, {api.ReleaseCUDAProviderOptions});
  MEMPLAN_ASSIGN_OR_RETURN(Texts defaults, texts_of(api, made));
  MEMPLAN_ASSIGN_OR_RETURN(Texts chosen, texts_of(api, &options));
  std::erase_if(chosen, [&](const auto& entry) { return defaults[entry.first] == entry.second; });
  return chosen;
}

}  // namespace

void NotedSessionOptions::note_unless(bool is_understood, const char* call) {
  if (is_understood)
    not_understood.erase(call);
  else
    not_understood.insert(call);
}

void NotedSessionOptions::add_provider(absl::string_view name, int argument) {
  if (name == "CUDA") return add_cuda(argument);
  if (name != "CPU") not_understood.insert(absl::StrCat("the provider ", name));
  prefers_cpu = true;
  own.trims_after_long_runs = argument == 0;  // It says whether to use an arena.
}

void NotedSessionOptions::add_cuda(int device, Texts options, void* own_stream) {
  if (prefers_cpu || cuda_device) not_understood.insert("CUDA, after another provider");
  cuda_device = device;
  own.session.cuda_options = std::move(options);
  if (own_stream != nullptr) stream = static_cast<Stream>(own_stream);
}

void NotedSessionOptions::add_cuda(const OrtCUDAProviderOptions& options) {
  Texts chosen;
  if (options.cudnn_conv_algo_search != OrtCudnnConvAlgoSearchExhaustive) {
    chosen["cudnn_conv_algo_search"] =
        options.cudnn_conv_algo_search == OrtCudnnConvAlgoSearchHeuristic ? "HEURISTIC" : "DEFAULT";
  }
  if (options.gpu_mem_limit != SIZE_MAX)
    chosen["gpu_mem_limit"] = std::to_string(options.gpu_mem_limit);
  if (options.tunable_op_enable != 0 || options.default_memory_arena_cfg != nullptr)
    not_understood.insert("CUDA, with tunable operators or an arena's configuration");
  add_cuda(options.device_id, std::move(chosen), options.user_compute_stream);
}

void NotedSessionOptions::add_cuda(const OrtCUDAProviderOptionsV2& options) {
  const OrtApi& api = library->api;
  absl::StatusOr<Texts> chosen = chosen_in(api, options);
  void* own_stream = nullptr;
  const absl::Status has_stream = take_status(
      api, api.GetCUDAProviderOptionsByName(&options, "user_compute_stream", &own_stream));
  if (!chosen.ok() || !has_stream.ok()) {
    not_understood.insert("CUDA, with options that cannot be read");
    return;
  }
  chosen->erase("user_compute_stream");
  chosen->erase("has_user_compute_stream");
  const auto device = chosen->extract("device_id");
  add_cuda(device ? std::stoi(device.mapped()) : 0, *std::move(chosen), own_stream);
}

absl::StatusOr<InferenceOptions> NotedSessionOptions::for_plans() const {
  if (!not_understood.empty())
    return serving::left_to_stock("its options were given " + *not_understood.begin());
  if (variable_or("ORT_LOAD_CONFIG_FROM_MODEL", "0") != "0")
    return serving::left_to_stock("ORT_LOAD_CONFIG_FROM_MODEL is set");
  InferenceOptions options = own;
  MEMPLAN_RETURN_IF_ERROR(serving::adopt_stock_options(options));
  options.session.onnxruntime_api = &library->base;
  options.session.onnxruntime = library->path;
  if (!cuda_device) return options;
  const absl::StatusOr<Device> device = Device::cuda(cuda_device);
  MEMPLAN_RETURN_IF_ERROR(serving::unless_given_up(device.status()));
  options.session.device = *device;
  options.trims_after_long_runs = false;  // That setting is about the host's arena.
  return options;
}

void NotedRunOptions::add_entry(absl::string_view key, absl::string_view value) {
  if (key == "memory.enable_memory_arena_shrinkage")
    shrinks = !value.empty();
  else if (key == "disable_synchronize_execution_providers")
    synchronizes = value == "0";
  else if (key != "gpu_graph_id")  // A session that captures graphs is stock's anyway.
    not_understood = absl::StrCat("the config entry ", key);
}

}  // namespace memplan::ort_api
