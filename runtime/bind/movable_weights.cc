#include "runtime/bind/movable_weights.h"

#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan::session {
namespace {

absl::StatusOr<StoredWeight> store(const Constants& constants, TensorId id, LoadingFiles& files) {
  const onnx::TensorProto declared = constants.declaration_of(id);
  StoredWeight weight;
  MEMPLAN_ASSIGN_OR_RETURN(
      weight.bytes, tensor_bytes(static_cast<DatumType>(declared.data_type()), declared.dims()));
  const std::optional<RawData> raw = constants.raw_data(id);
  if (!raw || raw->path.empty()) {
    MEMPLAN_ASSIGN_OR_RETURN(const std::vector<DeviceTensor> loaded, constants.load({id}));
    weight.copy = loaded.front();
    weight.data = weight.copy.data_as<std::byte>();
    return weight;
  }
  MEMPLAN_ASSIGN_OR_RETURN(weight.file, files.open(raw->path));
  weight.ranges = {raw->range};
  if (constants.is_mapped_by_ort(id)) {
    MEMPLAN_ASSIGN_OR_RETURN(const std::vector<FileRange> prepacked,
                             constants.prepacked_ranges(id));
    std::ranges::copy(prepacked, std::back_inserter(weight.ranges));
    return weight;
  }
  MEMPLAN_ASSIGN_OR_RETURN(weight.data, weight.file->bytes_at({raw->range.offset, weight.bytes}));
  weight.file->keep(raw->range);
  return weight;
}

}  // namespace

// A compiled folder's graphs name no other file.
absl::StatusOr<std::shared_ptr<WeightFile>> LoadingFiles::open(const std::string& path) {
  if (folder_file_ != nullptr) return folder_file_;
  if (!files_.contains(path)) {
    MEMPLAN_ASSIGN_OR_RETURN(auto mapped, WeightFile::open(path));
    files_[path] = std::move(mapped);
  }
  return files_[path];
}

absl::Status LoadingFiles::end_loading() const {
  for (const auto& [path, file] : files_) MEMPLAN_RETURN_IF_ERROR(file->end_loading());
  return absl::OkStatus();
}

absl::StatusOr<std::vector<StoredWeight>> store_movable_weights(
    absl::Span<const GraphWithWeights> graphs, LoadingFiles& files, OpenSessions& opened) {
  std::vector<StoredWeight> stored;
  for (const GraphWithWeights& graph : graphs) {
    if (graph.constants->is_compiled() && graph.constants->compiled_file() == nullptr) continue;
    for (const auto& [id, is_streamed] : graph.movable) {
      const std::string& name = graph.constants->model().name(id);
      if (!opened.weight_indices.try_emplace({name, is_streamed}, stored.size()).second) continue;
      absl::StatusOr<StoredWeight> weight = store(*graph.constants, id, files);
      MEMPLAN_RETURN_IF_ERROR(with_context("weight " + quote(name), weight.status()));
      stored.emplace_back(*std::move(weight)).is_streamed = is_streamed;
    }
  }
  return stored;
}

}  // namespace memplan::session
