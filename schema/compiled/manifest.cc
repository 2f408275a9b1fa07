#include "schema/compiled/manifest.h"

#include <filesystem>

#include <absl/strings/match.h>
#include <manifest_generated.h>

#include "schema/base/errors.h"
#include "schema/base/files.h"
#include "schema/plan/arithmetic.h"
#include "schema/plan/file_header.h"

namespace memplan {
namespace {

namespace stored = manifest_file;

constexpr FileKind kManifestFile = {"MPCF", "manifest", "compile", kFolderFormatVersion};

flatbuffers::Offset<stored::File> write(flatbuffers::FlatBufferBuilder& out,
                                        const StoredFile& file) {
  return stored::CreateFileDirect(out, file.name.c_str(), file.bytes, file.checksum);
}

flatbuffers::Offset<stored::Variant> write(flatbuffers::FlatBufferBuilder& out,
                                           const Variant& variant) {
  std::vector<flatbuffers::Offset<stored::Confirmation>> confirmations;
  for (const Confirmation& own : variant.confirmations) {
    const auto refused = out.CreateVector(own.refused);
    const auto unmarkable = out.CreateVector(own.unmarkable);
    confirmations.push_back(stored::CreateConfirmation(
        out, own.key, own.keeps_graph_as_given, refused, unmarkable, out.CreateString(own.nodes)));
  }
  const auto model = write(out, variant.model);
  const auto plan = write(out, variant.plan);
  return stored::CreateVariantDirect(out, model, plan, &confirmations, variant.is_split);
}

// An absent list is an empty one.
template <typename Item, typename Read>
auto read_list(const flatbuffers::Vector<Item>* items, Read read) {
  std::vector<decltype(read(items->Get(0)))> list;
  for (flatbuffers::uoffset_t i = 0; items != nullptr && i < items->size(); ++i)
    list.push_back(read(items->Get(i)));
  return list;
}

StoredFile read_file_entry(const stored::File* file) {
  if (file == nullptr) return {};
  return {flatbuffers::GetString(file->name()), file->bytes(), file->checksum()};
}

Confirmation read_confirmation(const stored::Confirmation* own) {
  const auto id = [](TensorId tensor) { return tensor; };
  return {own->key(), own->keeps_graph_as_given(), read_list(own->refused(), id),
          read_list(own->unmarkable(), id), flatbuffers::GetString(own->nodes())};
}

Variant read_variant(const stored::Variant* variant) {
  return {read_file_entry(variant->model()), read_file_entry(variant->plan()),
          read_list(variant->confirmations(), read_confirmation), variant->is_split()};
}

bool is_sound(const Manifest& manifest) {
  const auto is_plain = [](const StoredFile& file) {
    return !file.name.empty() && !absl::StrContains(file.name, '/');
  };
  const auto has_plain_names = [&](const Variant& variant) {
    return is_plain(variant.model) && is_plain(variant.plan);
  };
  const auto& [weights, arena, scratch, outputs, state, streamed, gathered, window] = manifest.bill;
  return is_plain(manifest.weights) && !manifest.variants.empty() && manifest.lanes > 0 &&
         (manifest.prompt.inputs.empty() || manifest.prompt.tokens_at_once > 0) &&
         std::ranges::all_of(manifest.variants, has_plain_names) &&
         std::min({weights, arena, scratch, outputs, state, streamed, gathered, window}) >= 0 &&
         std::max({weights, arena, scratch, outputs, state, streamed, gathered, window}) <=
             kMaxBytes;
}

}  // namespace

std::string serialize_manifest(const Manifest& manifest) {
  flatbuffers::FlatBufferBuilder out;
  std::vector<flatbuffers::Offset<stored::Variant>> variants;
  variants.reserve(manifest.variants.size());
  for (const Variant& variant : manifest.variants) variants.push_back(write(out, variant));
  const auto variant_list = out.CreateVector(variants);
  const auto weights = write(out, manifest.weights);
  const auto row_dim = out.CreateString(manifest.rows.dim);
  const auto row_inputs = out.CreateVectorOfStrings(manifest.rows.inputs);
  const auto prompt_inputs = out.CreateVectorOfStrings(manifest.prompt.inputs);
  const auto prompt_mask = out.CreateString(manifest.prompt.mask);
  const MemoryBill& bill = manifest.bill;
  stored::FinishManifestBuffer(
      out, stored::CreateManifest(
               out, kStampedLater, kStampedLater, kStampedLater, manifest.is_for_cuda,
               manifest.onnxruntime_release, manifest.block_channels, manifest.threads, weights,
               variant_list, row_dim, row_inputs, manifest.rows.most, bill.weight_bytes,
               bill.arena_bytes, bill.scratch_bytes, bill.output_bytes, bill.state_bytes,
               manifest.open_ranges.value_or(OpenRanges()).most_row_bytes, prompt_inputs,
               prompt_mask, manifest.prompt.tokens_at_once, manifest.wants_exact_products,
               manifest.keeps_signed_weights, bill.streamed_bytes, bill.gathered_bytes,
               bill.window_bytes, manifest.lanes));
  std::string bytes(reinterpret_cast<const char*>(out.GetBufferPointer()), out.GetSize());
  seal_file(bytes, kFolderFormatVersion);
  return bytes;
}

absl::StatusOr<Manifest> load_manifest(const std::string& folder) {
  std::error_code error;
  if (std::filesystem::is_regular_file(folder, error))
    return invalid(
        "it is a file, and not a folder of `memplan compile`; a model needs its plan beside it");
  if (!std::filesystem::exists(folder, error))
    return absl::NotFoundError("there is no such folder");
  const absl::StatusOr<std::string> bytes = read_file(folder + "/" + kManifestName);
  if (absl::IsNotFound(bytes.status()))
    return absl::NotFoundError("it is not a folder of `memplan compile`, since it has no manifest");
  MEMPLAN_RETURN_IF_ERROR(bytes.status());
  MEMPLAN_RETURN_IF_ERROR(check_header(*bytes, kManifestFile));
  const auto malformed = [] { return absl::DataLossError("the manifest is malformed"); };
  flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t*>(bytes->data()),
                                 bytes->size());
  if (!stored::VerifyManifestBuffer(verifier)) return malformed();
  const stored::Manifest& own = *stored::GetManifest(bytes->data());
  Manifest manifest{
      own.is_for_cuda(),
      own.onnxruntime_release(),
      own.block_channels(),
      own.threads(),
      read_file_entry(own.weights()),
      read_list(own.variants(), read_variant),
      {flatbuffers::GetString(own.row_dim()), read_list(own.row_inputs(), flatbuffers::GetString),
       own.most_rows()},
      {own.weight_bytes(), own.arena_bytes(), own.scratch_bytes(), own.output_bytes(),
       own.state_bytes(), own.streamed_bytes(), own.gathered_bytes(), own.window_bytes()},
      own.most_row_bytes() > 0 ? std::optional(OpenRanges{own.most_row_bytes()}) : std::nullopt,
      {read_list(own.prompt_inputs(), flatbuffers::GetString),
       flatbuffers::GetString(own.prompt_mask()), own.prompt_tokens_at_once()},
      own.wants_exact_products(),
      own.keeps_signed_weights(),
      own.lanes()};
  if (!is_sound(manifest)) return malformed();
  return manifest;
}

absl::StatusOr<DeviceResolvedMemSchema> load_plan_of(const std::string& folder,
                                                     const Variant& variant) {
  MEMPLAN_ASSIGN_OR_RETURN(const std::string bytes, read_stored_file(folder, variant.plan));
  return parse_schema(bytes);
}

}  // namespace memplan
