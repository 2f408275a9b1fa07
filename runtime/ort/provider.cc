#include "runtime/ort/provider.h"

#include <absl/strings/match.h>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/onnx/random_nodes.h"

namespace memplan::session {
namespace {

constexpr int kFirstToTellPlacements = 23;
// With fuse_conv_bias, an earlier Conv clears its output on the default stream, and only when its
// shape is new. At other times it adds in whatever lies where its output was.
constexpr int kFirstToFuseConvBiasRightly = 32;

absl::Status check_cuda_option(const std::string& key) {
  const bool is_ours = key == "device_id" || key == "enable_cuda_graph" ||
                       absl::StrContains(key, "stream") || key.starts_with("gpu_");
  if (!is_ours) return absl::OkStatus();
  return invalid("the CUDA option ", quote(key),
                 " cannot be set, since a session decides its device, stream, memory and graphs");
}

absl::Status add_cuda_provider(const Provider& provider, OrtSessionOptions* options) {
  const OrtLibrary& ort = *provider.ort;
  const OrtApi& api = ort.api();
  if (!ort.is_at_least(kFirstToTellPlacements))
    return refused("CUDA needs ONNX Runtime 1.", kFirstToTellPlacements, " or later, not ",
                   ort.version());
  const auto unavailable = [&](const absl::Status& status) {
    return absl::UnavailableError(absl::StrCat(
        "ONNX Runtime ", ort.version(), " cannot use its CUDA provider: ", status.message(),
        "\n  install onnxruntime-gpu in place of onnxruntime, with the CUDA libraries that it "
        "needs"));
  };
  const auto cuda = ort.make(api.ReleaseCUDAProviderOptions, api.CreateCUDAProviderOptions);
  if (!cuda.ok()) return unavailable(cuda.status());
  const std::string ordinal = std::to_string(provider.device().ordinal());
  std::vector<const char*> keys = {"device_id"};
  std::vector<const char*> values = {ordinal.c_str()};
  for (const auto& [key, value] : provider.cuda_options) {
    MEMPLAN_RETURN_IF_ERROR(check_cuda_option(key));
    if (key == "fuse_conv_bias" && !ort.is_at_least(kFirstToFuseConvBiasRightly)) continue;
    keys.push_back(key.c_str());
    values.push_back(value.c_str());
  }
  // The first call loads the provider, so that its failure is not taken for a bad option.
  const absl::Status loaded =
      ort.check(api.UpdateCUDAProviderOptions(cuda->get(), keys.data(), values.data(), 1));
  if (!loaded.ok()) return unavailable(loaded);
  MEMPLAN_RETURN_IF_ERROR(ort.check(
      api.UpdateCUDAProviderOptions(cuda->get(), keys.data(), values.data(), keys.size())));
  MEMPLAN_RETURN_IF_ERROR(ort.check(api.UpdateCUDAProviderOptionsWithValue(
      cuda->get(), "user_compute_stream", provider.stream.handle())));
  const absl::Status added =
      ort.check(api.SessionOptionsAppendExecutionProvider_CUDA_V2(options, cuda->get()));
  return added.ok() ? added : unavailable(added);
}

}  // namespace

absl::StatusOr<std::string> serialized_for(const Provider& provider,
                                           const onnx::ModelProto& model) {
  if (model.ByteSizeLong() > INT32_MAX)
    return refused("its subgraphs and functions hold over 2 GiB of weights");
  const bool fixes_noise = provider.config_entries.contains(kFixesNoise);
  const bool is_seeded = fixes_noise || provider.config_entries.contains(kDrawsOtherNoise);
  if (!is_seeded || randomness_of(model) == Randomness::kNone) return model.SerializeAsString();
  onnx::ModelProto seeded = model;
  seed_random_nodes(seeded, fixes_noise ? Seeds::kFixed : Seeds::kFresh);
  return seeded.SerializeAsString();
}

absl::StatusOr<Owned<OrtSessionOptions>> session_options_for(const Provider& provider) {
  const OrtLibrary& ort = *provider.ort;
  const OrtApi& api = ort.api();
  MEMPLAN_ASSIGN_OR_RETURN(Owned<OrtSessionOptions> owner,
                           ort.make(api.ReleaseSessionOptions, api.CreateSessionOptions));
  OrtSessionOptions* options = owner.get();
  MEMPLAN_RETURN_IF_ERROR(
      ort.check(api.SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_FATAL)));
  MEMPLAN_RETURN_IF_ERROR(ort.check(api.SetIntraOpNumThreads(options, provider.threads)));
  for (const auto& [key, value] : provider.config_entries) {
    MEMPLAN_RETURN_IF_ERROR(
        with_context("config entry " + quote(key),
                     ort.check(api.AddSessionConfigEntry(options, key.c_str(), value.c_str()))));
  }
  for (const std::string& path : provider.custom_op_libraries) {
    MEMPLAN_RETURN_IF_ERROR(
        with_context("custom operator library " + quote(path),
                     ort.check(api.RegisterCustomOpsLibrary_V2(options, path.c_str()))));
  }
  if (provider.device().is_cuda()) MEMPLAN_RETURN_IF_ERROR(add_cuda_provider(provider, options));
  return owner;
}

}  // namespace memplan::session
