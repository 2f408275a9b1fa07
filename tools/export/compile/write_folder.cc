// Gathers the weights that ONNX Runtime has saved for each graph into one file.
//
// A tensor's external data has its own bytes, and those of its prepacked forms.
// Every such range is copied once for all graphs, to an aligned offset, and the entries are
// rewritten. Files are named for their contents, so copying one compiled folder over another never
// changes bytes that a server has mapped.

#include "tools/export/compile/write_folder.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include <absl/strings/str_format.h>

#include "runtime/ort/kernel_facts.h"
#include "schema/base/errors.h"
#include "schema/base/files.h"
#include "schema/onnx/external_files.h"
#include "schema/onnx/prepacked_forms.h"
#include "schema/onnx/proto_walk.h"
#include "schema/onnx/tensor_data.h"
#include "schema/plan/arithmetic.h"

namespace memplan::compiling {
namespace {

// Also the room after each range, since kernels read whole vectors past a tensor's end.
constexpr Bytes kRangeAlignment = 256;

std::string name_for(absl::string_view kind, std::uint64_t checksum, absl::string_view extension) {
  return absl::StrFormat("%s-%016x.%s", kind, checksum, extension);
}

bool is_blocked(const FusedGraph* graph) {
  return std::ranges::any_of(graph->plan.nodes, [](const NodeInfo& node) {
    return node.op.starts_with(session::kBlockedDomain);
  });
}

bool has_signed_weights(const FusedGraph* graph) {
  const auto has_one = [](const onnx::GraphProto& own) {
    return std::ranges::count(own.initializer(), onnx::TensorProto::INT8,
                              &onnx::TensorProto::data_type) > 0;
  };
  bool found = has_one(graph->model.proto->graph());
  for_each_node(*graph->model.proto, [&](const onnx::NodeProto& node) {
    for_each_subgraph(node, [&](const onnx::GraphProto& inner) { found |= has_one(inner); });
  });
  return found;
}

class WeightWriter {
 public:
  explicit WeightWriter(const ByteSink& sink) : sink_(sink) {}

  absl::Status move(onnx::TensorProto& tensor, const ModelSource& source) {
    const std::optional<RawData> raw = find_raw_data(tensor, source);
    if (!raw) return absl::InternalError("ONNX Runtime has not saved the weight " + tensor.name());
    MEMPLAN_ASSIGN_OR_RETURN(const Bytes offset, copy(*raw));
    for (onnx::StringStringEntryProto& entry : *tensor.mutable_external_data()) {
      if (entry.key() == "offset") entry.set_value(std::to_string(offset));
    }
    return place_prepacked_forms(tensor, [&](FileRange range) { return copy({raw->path, range}); });
  }

  absl::Status finish() { return sink_(std::string(kRangeAlignment, '\0')); }

 private:
  // Returns the offset of those bytes in the new file.
  absl::StatusOr<Bytes> copy(const RawData& raw) {
    MEMPLAN_ASSIGN_OR_RETURN(const std::string bytes, read_range(raw.path, raw.range));
    const auto [known, is_new] =
        copied_.try_emplace({checksum_of_bytes(bytes), raw.range.length}, raw, written_);
    if (!is_new) {
      const auto& [source, offset] = known->second;
      MEMPLAN_ASSIGN_OR_RETURN(const std::string earlier, read_range(source.path, source.range));
      if (earlier == bytes) return offset;
    }
    const Bytes padded = round_up(std::ssize(bytes), kRangeAlignment);
    MEMPLAN_RETURN_IF_ERROR(sink_(bytes));
    MEMPLAN_RETURN_IF_ERROR(sink_(std::string(padded - bytes.size(), '\0')));
    written_ += padded;
    return written_ - padded;
  }

  const ByteSink& sink_;
  Bytes written_ = 0;
  // By checksum and length: where the bytes came from, and their new offset.
  std::map<std::pair<std::uint64_t, Bytes>, std::pair<RawData, Bytes>> copied_;
};

}  // namespace

absl::Status write_graphs(const std::vector<const FusedGraph*>& graphs, const std::string& folder,
                          Manifest& manifest) {
  std::vector<onnx::ModelProto> models(graphs.size());
  const std::string unnamed = "weights";
  MEMPLAN_RETURN_IF_ERROR(write_file_atomically(folder + "/" + unnamed, [&](const ByteSink& sink) {
    WeightWriter writer(sink);
    for (std::size_t i = 0; i < graphs.size(); ++i) {
      const ModelSource& source = graphs[i]->model.source;
      MEMPLAN_ASSIGN_OR_RETURN(const std::string saved, read_file(source.path));
      if (!models[i].ParseFromString(saved))
        return absl::InternalError("the fused model is unreadable");
      for (onnx::TensorProto* tensor : external_tensors(models[i]))
        MEMPLAN_RETURN_IF_ERROR(writer.move(*tensor, source));
    }
    return writer.finish();
  }));
  MEMPLAN_ASSIGN_OR_RETURN(manifest.weights, describe_stored_file(folder, unnamed));
  manifest.weights.name = name_for("weights", manifest.weights.checksum, "bin");
  std::filesystem::rename(folder + "/" + unnamed, folder + "/" + manifest.weights.name);

  for (std::size_t i = 0; i < graphs.size(); ++i) {
    for (std::string* location : external_locations(models[i])) *location = manifest.weights.name;
    const std::string model = models[i].SerializeAsString();
    MEMPLAN_ASSIGN_OR_RETURN(const std::string plan, serialize_schema(graphs[i]->plan));
    const std::uint64_t both = checksum_of_bytes(model + plan);
    Variant& variant = manifest.variants.emplace_back();
    variant.is_split = graphs[i]->is_split;
    MEMPLAN_ASSIGN_OR_RETURN(variant.model,
                             write_stored_file(folder, name_for("graph", both, "onnx"), model));
    MEMPLAN_ASSIGN_OR_RETURN(variant.plan,
                             write_stored_file(folder, name_for("graph", both, "memplan"), plan));
  }
  return absl::OkStatus();
}

absl::Status note_processor(const std::vector<const FusedGraph*>& graphs,
                            const session::Provider& provider, Manifest& manifest) {
  if (std::ranges::any_of(graphs, is_blocked)) {
    MEMPLAN_ASSIGN_OR_RETURN(manifest.block_channels, session::block_channels_of(*provider.ort));
  }
  manifest.wants_exact_products = session::asks_for_exact_products(provider);
  manifest.keeps_signed_weights = std::ranges::any_of(graphs, has_signed_weights);
  if (manifest.wants_exact_products && manifest.keeps_signed_weights) {
    MEMPLAN_ASSIGN_OR_RETURN(const bool were_rewritten,
                             session::rewrites_signed_weights(*provider.ort));
    manifest.keeps_signed_weights = !were_rewritten;
  }
  return absl::OkStatus();
}

absl::Status write_manifest(const Manifest& manifest, const std::string& folder) {
  return write_file_atomically(folder + "/" + kManifestName, serialize_manifest(manifest));
}

}  // namespace memplan::compiling
