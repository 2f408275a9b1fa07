#include "runtime/engines/session/open_folder.h"

#include <filesystem>
#include <future>

#include "runtime/engines/session/kernel_facts.h"
#include "runtime/engines/session/ort_values.h"
#include "schema/base/errors.h"

namespace memplan::session {
namespace {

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
  const std::int64_t channels = is_blocked ? block_channels_of(ort).value_or(0) : 0;
  if (channels == manifest.block_channels) return absl::OkStatus();
  return refused("it was compiled for a processor whose vectors take ", manifest.block_channels,
                 " channels, and this one's take ", std::max<std::int64_t>(channels, 1),
                 "; compile it again on this machine");
}

absl::StatusOr<std::vector<LoadedModel>> load_variants(const CompiledWeights& weights,
                                                       const Manifest& manifest,
                                                       const Provider& provider,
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
    MEMPLAN_ASSIGN_OR_RETURN(LoadedModel own, load_model({.bytes = model, .data_folder = folder},
                                                         resolver, provider, {weights, cache}));
    loaded.push_back(std::move(own));
  }
  return loaded;
}

}  // namespace

// The layout pads four channels to one whole block.
absl::StatusOr<std::int64_t> block_channels_of(const OrtLibrary& ort) {
  constexpr std::array<std::int64_t, 4> kShape = {1, 4, 1, 1};
  onnx::ModelProto model;
  model.set_ir_version(onnx::IR_VERSION_2019_9_19);
  model.add_opset_import()->set_version(11);
  onnx::OperatorSetIdProto& blocked = *model.add_opset_import();
  blocked.set_domain(kBlockedDomain);
  blocked.set_version(1);
  onnx::GraphProto& graph = *model.mutable_graph();
  graph.set_name("memplan");
  add_tensor_input(graph, "plain", DatumType::kFloat32, ShapeView(kShape));
  graph.add_output()->set_name("blocked");
  onnx::NodeProto& node = *graph.add_node();
  node.set_domain(kBlockedDomain);
  node.set_op_type("ReorderInput");
  node.add_input("plain");
  node.add_output("blocked");

  MEMPLAN_ASSIGN_OR_RETURN(DeviceStream host, DeviceStream::create(Device::host()));
  MEMPLAN_ASSIGN_OR_RETURN(const auto session,
                           PlainSession::open({&ort, std::move(host)}, model, {}));
  const std::array<float, 4> zeros{};
  MEMPLAN_ASSIGN_OR_RETURN(const Owned<OrtValue> input,
                           to_ort(ort, {.dtype = DatumType::kFloat32,
                                        .shape = {kShape.begin(), kShape.end()},
                                        .data = zeros.data()}));
  const OrtValue* given = input.get();
  OrtValue* made = nullptr;
  MEMPLAN_RETURN_IF_ERROR(session->run(nullptr, {"plain"}, &given, {"blocked"}, &made));
  const Owned<OrtValue> output(made, {ort.api().ReleaseValue});
  MEMPLAN_ASSIGN_OR_RETURN(const SessionValue described, describe_tensor(ort, made));
  return described.shape.at(1);
}

absl::StatusOr<OpenFolder> open_folder(const std::string& folder, const Manifest& manifest,
                                       const Provider& provider, Manifest* renewed) {
  MEMPLAN_RETURN_IF_ERROR(check_size_of(folder, manifest.weights));
  const std::string whole_path = std::filesystem::canonical(folder);
  MEMPLAN_ASSIGN_OR_RETURN(auto weights,
                           WeightFile::open(whole_path + "/" + manifest.weights.name));
  // Reading all the weights takes about as long as the rest, and damage to them cannot upset that.
  auto checksum = std::async(std::launch::async, [&] { return weights->checksum(); });
  MEMPLAN_RETURN_IF_ERROR(check_suits(manifest, provider));
  absl::StatusOr<std::vector<LoadedModel>> variants =
      load_variants({whole_path, weights}, manifest, provider, renewed);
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
