#include "runtime/session/open_folder.h"

#include <filesystem>
#include <future>

#include "runtime/ort/processor_traits.h"
#include "schema/base/errors.h"

namespace memplan::session {
namespace {

// A Session does not fuse, so the entry has its effect only while compiling.
absl::Status check_products_are_exact(const Manifest& manifest, const Provider& provider) {
  const bool is_asked = manifest.wants_exact_products || asks_for_exact_products(provider);
  if (!is_asked || !manifest.keeps_signed_weights) return absl::OkStatus();
  MEMPLAN_ASSIGN_OR_RETURN(const bool is_needed, rewrites_signed_weights(*provider.ort));
  if (!is_needed) return absl::OkStatus();
  return refused(
      "it was compiled ",
      manifest.wants_exact_products ? "on a processor that ignores " : "without ", kExactProducts,
      ", which has an effect on this one; compile it again on this machine, with that entry");
}

// ONNX Runtime keeps its own operators working in later releases, but for the blocked ones.
absl::Status check_suits(const Manifest& manifest, const Provider& provider) {
  const auto name = [](bool is_cuda) { return is_cuda ? "CUDA" : "the CPU"; };
  const OrtLibrary& ort = *provider.ort;
  if (manifest.is_for_cuda != provider.device().is_cuda())
    return refused("it was compiled for ", name(manifest.is_for_cuda),
                   ", and the session is to run on ", name(provider.device().is_cuda()));
  const bool is_blocked = manifest.block_channels != 0;
  if (ort.release() < manifest.onnxruntime_release ||
      (is_blocked && ort.release() != manifest.onnxruntime_release)) {
    return refused("it was compiled with ONNX Runtime 1.", manifest.onnxruntime_release,
                   is_blocked ? ", whose own layout its convolutions have" : "", ", and this is ",
                   ort.version(), "; compile it again with this one");
  }
  MEMPLAN_RETURN_IF_ERROR(check_products_are_exact(manifest, provider));
  const std::int64_t channels = is_blocked ? block_channels_of(ort).value_or(0) : 0;
  if (channels == manifest.block_channels) return absl::OkStatus();
  return refused("it was compiled for a processor whose vectors take ", manifest.block_channels,
                 " channels, and this one's take ", std::max<std::int64_t>(channels, 1),
                 "; compile it again on this machine");
}

absl::StatusOr<std::vector<LoadedModel>> load_variants(const CompiledWeights& weights,
                                                       const Manifest& manifest,
                                                       const Provider& provider,
                                                       const std::optional<MemoryBudget>& budget,
                                                       Manifest* renewed) {
  const std::string& folder = weights.folder;
  std::vector<LoadedModel> loaded;
  for (const Variant& variant : manifest.variants) {
    MEMPLAN_ASSIGN_OR_RETURN(DeviceResolvedMemSchema plan, load_plan_of(folder, variant));
    MEMPLAN_ASSIGN_OR_RETURN(const Resolver resolver, Resolver::create(std::move(plan)));
    MEMPLAN_ASSIGN_OR_RETURN(const std::string model, read_stored_file(folder, variant.model));
    const ConfirmationCache cache{
        variant.confirmations,
        renewed != nullptr ? &renewed->variants[loaded.size()].confirmations : nullptr};
    MEMPLAN_ASSIGN_OR_RETURN(
        LoadedModel own,
        load_model({.bytes = model, .data_folder = folder}, resolver, provider,
                   {.compiled = weights, .confirmations = cache, .budget = budget}));
    loaded.push_back(std::move(own));
  }
  return loaded;
}

}  // namespace

absl::StatusOr<OpenFolder> open_folder(const std::string& folder, const Manifest& manifest,
                                       const Provider& provider,
                                       const std::optional<MemoryBudget>& budget,
                                       Manifest* renewed) {
  MEMPLAN_RETURN_IF_ERROR(check_size_of(folder, manifest.weights));
  const std::string whole_path = std::filesystem::canonical(folder);
  MEMPLAN_ASSIGN_OR_RETURN(auto weights,
                           WeightFile::open(whole_path + "/" + manifest.weights.name));
  // Reading all the weights takes about as long as the rest, and damage to them cannot upset that.
  auto checksum = std::async(std::launch::async, [&] { return weights->checksum(); });
  MEMPLAN_RETURN_IF_ERROR(check_suits(manifest, provider));
  absl::StatusOr<std::vector<LoadedModel>> variants =
      load_variants({whole_path, weights}, manifest, provider, budget, renewed);
  MEMPLAN_ASSIGN_OR_RETURN(const std::uint64_t found, checksum.get());
  MEMPLAN_RETURN_IF_ERROR(weights->end_loading());
  MEMPLAN_RETURN_IF_ERROR(check_checksum(manifest.weights, found));
  MEMPLAN_RETURN_IF_ERROR(variants.status());
  // ONNX Runtime opens the file by its name.
  if (!weights->is_still_at_its_path())
    return absl::AbortedError("it was replaced while it was being opened");
  return OpenFolder{*std::move(variants), manifest.is_for_cuda ? nullptr : std::move(weights)};
}

}  // namespace memplan::session
