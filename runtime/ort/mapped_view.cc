// ONNX Runtime copies the weights that are within a model's file, twice, and maps those that are
// external data. A weight's bytes lie in one piece within that file too, so the file itself can be
// named as the external data.
#include "runtime/ort/mapped_view.h"

#include <filesystem>
#include <set>

#include "runtime/ort/kernel_facts.h"
#include "schema/base/errors.h"
#include "schema/onnx/external_files.h"
#include "schema/onnx/proto_walk.h"
#include "schema/onnx/tensor_data.h"

namespace memplan::session {
namespace {

// Shape inference cannot read external data, and reads only short tensors.
constexpr Bytes kLeastBytesToMap = Bytes{16} << 10;

// Protobuf aligns nothing, so only these can be used wherever they happen to lie.
std::set<std::string> read_at_any_address(const onnx::ModelProto& model) {
  std::set<std::string> names;
  std::set<std::string> others;
  for_each_node(model, [&](const onnx::NodeProto& node) {
    for (int i = 0; i < node.input_size(); ++i)
      (reads_at_any_address(qualified_op(node), i) ? names : others).insert(node.input(i));
  });
  std::erase_if(names, [&](const std::string& name) { return others.contains(name); });
  return names;
}

void set_location(onnx::TensorProto& tensor, const std::string& path, FileRange range) {
  tensor.clear_external_data();
  tensor.set_data_location(onnx::TensorProto::EXTERNAL);
  for (const auto& [key, value] : {std::pair("location", path.substr(1)),
                                   {"offset", std::to_string(range.offset)},
                                   {"length", std::to_string(range.length)}}) {
    onnx::StringStringEntryProto& entry = *tensor.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  }
}

}  // namespace

absl::StatusOr<ModelPaths> paths_of(onnx::ModelProto model, const ModelSource& source) {
  ModelPaths paths = {{"", std::filesystem::canonical(source.path)}};
  for (const std::string* location : external_locations(model)) {
    if (paths.contains(*location)) continue;
    MEMPLAN_ASSIGN_OR_RETURN(paths[*location], find_external_file(*location, source));
  }
  return paths;
}

absl::Status refer_to_weights(onnx::ModelProto& model, const ModelPaths& paths) {
  for (std::string* location : external_locations(model)) *location = paths.at(*location).substr(1);
  const ModelSource own{paths.at("")};
  const std::set<std::string> need_no_alignment = read_at_any_address(model);
  for (onnx::TensorProto* tensor : external_tensors(model)) {
    if (tensor->data_location() == onnx::TensorProto::EXTERNAL) continue;
    const std::optional<RawData> raw = find_raw_data(*tensor, own);
    const int width = std::clamp(bit_width(static_cast<DatumType>(tensor->data_type())) / 8, 1, 8);
    if (raw && raw->range.length >= kLeastBytesToMap &&
        (raw->range.offset % width == 0 || need_no_alignment.contains(tensor->name()))) {
      set_location(*tensor, own.path, raw->range);
      continue;
    }
    // A rewriting may have renamed it.
    const std::string name = tensor->name();
    MEMPLAN_ASSIGN_OR_RETURN(*tensor, restore_skipped(*tensor, own));
    tensor->set_name(name);
  }
  return absl::OkStatus();
}

}  // namespace memplan::session
