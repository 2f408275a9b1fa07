#include "schema/onnx/external_files.h"

#include <filesystem>

namespace memplan {
namespace {

// By reflection, since tensors are in initializers, attributes, subgraphs and functions alike.
void collect_external(google::protobuf::Message& message,
                      std::vector<onnx::TensorProto*>& tensors) {
  if (auto* tensor = google::protobuf::DynamicCastMessage<onnx::TensorProto>(&message)) {
    if (tensor->external_data_size() > 0) tensors.push_back(tensor);
    return;
  }
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const google::protobuf::FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr) continue;
    if (!field->is_repeated())
      collect_external(*reflection.MutableMessage(&message, field), tensors);
    for (int i = 0; field->is_repeated() && i < reflection.FieldSize(message, field); ++i)
      collect_external(*reflection.MutableRepeatedMessage(&message, field, i), tensors);
  }
}

}  // namespace

std::vector<onnx::TensorProto*> external_tensors(onnx::ModelProto& model) {
  std::vector<onnx::TensorProto*> tensors;
  collect_external(model, tensors);
  return tensors;
}

std::vector<std::string*> external_locations(onnx::ModelProto& model) {
  std::vector<std::string*> locations;
  for (onnx::TensorProto* tensor : external_tensors(model)) {
    for (auto& entry : *tensor->mutable_external_data()) {
      if (entry.key() == "location") locations.push_back(entry.mutable_value());
    }
  }
  return locations;
}

std::set<std::string> external_files(onnx::ModelProto model, const ModelSource& source) {
  const std::filesystem::path path = source.path;
  std::error_code ignored;
  const std::filesystem::path link_target = std::filesystem::canonical(path, ignored);
  std::set<std::string> files;
  for (const std::string* location : external_locations(model)) {
    files.insert(path.parent_path() / *location);
    files.insert(link_target.parent_path() / *location);
  }
  return files;
}

}  // namespace memplan
