// Writes a model whose large tensors were never read into memory.
//
// The model is serialized with a stub in place of each such tensor. The bytes are then walked as
// protobuf's wire format, and each stub is exchanged for the tensor's range in the old file. The
// length of every message around it is written anew. Only then are the ranges copied.

#include "schema/onnx/write_model.h"

#include <filesystem>
#include <fstream>
#include <variant>

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/unknown_field_set.h>
#include <google/protobuf/wire_format_lite.h>

#include "schema/base/errors.h"
#include "schema/base/files.h"
#include "schema/base/text.h"
#include "schema/onnx/external_files.h"
#include "schema/onnx/tensor_data.h"
#include "schema/onnx/weightless_parser.h"

namespace memplan {
namespace {

namespace fs = std::filesystem;
namespace pb = google::protobuf;

constexpr Bytes kChunkBytes = 1 << 20;

// A message's bytes, some of which are still in the old file.
struct Stretches {
  std::vector<std::variant<std::string, FileRange>> parts;
  Bytes bytes = 0;

  void add(std::string text) {
    bytes += std::ssize(text);
    parts.emplace_back(std::move(text));
  }
};

std::string field_header(int number, Bytes length) {
  using Wire = pb::internal::WireFormatLite;
  std::array<std::uint8_t, 16> header{};
  std::uint8_t* end = Wire::WriteTagToArray(number, Wire::WIRETYPE_LENGTH_DELIMITED, header.data());
  return {header.data(), pb::io::CodedOutputStream::WriteVarint64ToArray(length, end)};
}

absl::StatusOr<Stretches> with_weights(const std::string& message, const pb::Descriptor* type) {
  Stretches result;
  if (type == nullptr || message.find(kSkippedTensorKey) == std::string::npos) {
    result.add(message);
    return result;
  }
  if (onnx::TensorProto tensor;
      type == onnx::TensorProto::descriptor() && tensor.ParseFromString(message)) {
    MEMPLAN_ASSIGN_OR_RETURN(const std::optional<FileRange> range, skipped_range(tensor));
    return range ? Stretches{{*range}, range->length} : with_weights(message, nullptr);
  }
  pb::UnknownFieldSet fields;
  if (!fields.ParseFromString(message)) return absl::InternalError("cannot encode the model");
  for (int i = 0; i < fields.field_count(); ++i) {
    const pb::UnknownField& field = fields.field(i);
    const pb::FieldDescriptor* known = type->FindFieldByNumber(field.number());
    if (known == nullptr || known->message_type() == nullptr ||
        field.type() != pb::UnknownField::TYPE_LENGTH_DELIMITED) {
      pb::UnknownFieldSet alone;
      alone.AddField(field);
      std::string text;
      if (alone.SerializeToString(&text)) result.add(std::move(text));
      continue;
    }
    MEMPLAN_ASSIGN_OR_RETURN(Stretches inner, with_weights(std::string(field.length_delimited()),
                                                           known->message_type()));
    result.add(field_header(field.number(), inner.bytes));
    result.bytes += inner.bytes;
    std::ranges::move(inner.parts, std::back_inserter(result.parts));
  }
  return result;
}

absl::Status copy_range(const fs::path& from, FileRange range, const ByteSink& sink) {
  for (Bytes done = 0; done < range.length; done += kChunkBytes) {
    MEMPLAN_ASSIGN_OR_RETURN(
        const std::string chunk,
        read_range(from, {range.offset + done, std::min(kChunkBytes, range.length - done)}));
    MEMPLAN_RETURN_IF_ERROR(sink(chunk));
  }
  return absl::OkStatus();
}

bool have_same_contents(const fs::path& a, const fs::path& b) {
  std::ifstream first(a, std::ios::binary);
  std::ifstream second(b, std::ios::binary);
  using Reader = std::istreambuf_iterator<char>;
  return fs::is_regular_file(b) && fs::file_size(a) == fs::file_size(b) &&
         std::equal(Reader(first), Reader(), Reader(second));
}

// Where a model in `folder` finds the file that the old one has at `location`.
absl::StatusOr<std::string> relocate(const std::string& location, const ModelSource& source,
                                     const fs::path& output, std::vector<std::string>& copies) {
  const fs::path folder = fs::weakly_canonical(fs::absolute(output).parent_path());
  const fs::path named = fs::canonical(fs::absolute(source.path).parent_path()) / location;
  const fs::path within = named.lexically_normal().lexically_relative(folder);
  if (within == output.filename())
    return invalid("the output would overwrite the weights in ", quote(location));
  // Readers refuse a link to the data, unless the model is a link into the same store.
  const bool is_linked = fs::weakly_canonical(named) != named.lexically_normal();
  if (!within.empty() && *within.begin() != ".." && !is_linked) return within.generic_string();

  const absl::StatusOr<std::string> file = find_external_file(location, source);
  if (absl::IsNotFound(file.status())) return location;
  MEMPLAN_RETURN_IF_ERROR(file.status());
  fs::path copy = folder / fs::path(location).filename();
  if (fs::is_symlink(copy))
    copy.replace_filename(output.stem().string() + "." + copy.filename().string());
  if (copy.filename() == output.filename() || fs::is_symlink(copy) ||
      (fs::exists(copy) && !have_same_contents(*file, copy)))
    return invalid(printable(copy.string()),
                   " is in the way of a copy of the model's weights; write to another folder, or "
                   "to the model's own");
  if (!fs::exists(copy)) {
    const FileRange whole = {0, static_cast<Bytes>(fs::file_size(*file))};
    MEMPLAN_RETURN_IF_ERROR(write_file_atomically(
        copy, [&](const ByteSink& sink) { return copy_range(*file, whole, sink); }));
    copies.push_back(copy);
  }
  return copy.filename().string();
}

}  // namespace

absl::StatusOr<std::vector<std::string>> write_model(onnx::ModelProto proto,
                                                     const ModelSource& source,
                                                     const std::string& path) {
  std::vector<std::string> copies;
  std::map<std::string, std::string> moved;
  // A pipe or a device has no folder that a reader would look in.
  const bool has_folder =
      !descriptor_named(path) && (!fs::exists(path) || fs::is_regular_file(path));
  for (std::string* location :
       has_folder ? external_locations(proto) : std::vector<std::string*>()) {
    if (!moved.contains(*location)) {
      MEMPLAN_ASSIGN_OR_RETURN(moved[*location], relocate(*location, source, path, copies));
    }
    *location = moved.at(*location);
  }
  MEMPLAN_ASSIGN_OR_RETURN(const Stretches file,
                           with_weights(proto.SerializeAsString(), onnx::ModelProto::descriptor()));
  if (file.bytes >= INT32_MAX)
    return invalid(
        "the new model would be over protobuf's limit of 2 GiB; export with external data");
  MEMPLAN_RETURN_IF_ERROR(write_file_atomically(path, [&](const ByteSink& sink) {
    for (const auto& part : file.parts) {
      const auto* range = std::get_if<FileRange>(&part);
      MEMPLAN_RETURN_IF_ERROR(range != nullptr ? copy_range(source.path, *range, sink)
                                               : sink(std::get<std::string>(part)));
    }
    return absl::OkStatus();
  }));
  return copies;
}

}  // namespace memplan
