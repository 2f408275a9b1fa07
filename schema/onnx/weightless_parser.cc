// Parses a model without reading its weights.
//
// The file is walked as protobuf's wire format, along every path of fields that can lead to a
// tensor. Everything is copied to a smaller message, except the elements of large tensors, which
// are sought past. Each such tensor is marked with its range in the file, so its contents can be
// read later if a shape depends on them. Protobuf then parses the smaller message.

#include "schema/onnx/weightless_parser.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <limits>

#include <absl/strings/match.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/wire_format_lite.h>

#include "schema/base/errors.h"

namespace memplan {
namespace {

using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

// Messages up to this size are copied unread.
constexpr std::uint32_t kSmallMessageBytes = 1280;

enum class Message : std::uint8_t {
  kOther,
  kModel,
  kFunction,
  kGraph,
  kNode,
  kAttribute,
  kSparse,
  kTensor,
  kTraining
};

struct Edge {
  Message parent;
  int field;
  Message child;
};

// Every path from a model to a tensor.
constexpr std::array<Edge, 18> kEdges = {{
    {Message::kModel, onnx::ModelProto::kGraphFieldNumber, Message::kGraph},
    {Message::kModel, onnx::ModelProto::kFunctionsFieldNumber, Message::kFunction},
    {Message::kModel, onnx::ModelProto::kTrainingInfoFieldNumber, Message::kTraining},
    {Message::kTraining, onnx::TrainingInfoProto::kInitializationFieldNumber, Message::kGraph},
    {Message::kTraining, onnx::TrainingInfoProto::kAlgorithmFieldNumber, Message::kGraph},
    {Message::kFunction, onnx::FunctionProto::kNodeFieldNumber, Message::kNode},
    {Message::kFunction, onnx::FunctionProto::kAttributeProtoFieldNumber, Message::kAttribute},
    {Message::kGraph, onnx::GraphProto::kNodeFieldNumber, Message::kNode},
    {Message::kGraph, onnx::GraphProto::kInitializerFieldNumber, Message::kTensor},
    {Message::kGraph, onnx::GraphProto::kSparseInitializerFieldNumber, Message::kSparse},
    {Message::kNode, onnx::NodeProto::kAttributeFieldNumber, Message::kAttribute},
    {Message::kAttribute, onnx::AttributeProto::kTFieldNumber, Message::kTensor},
    {Message::kAttribute, onnx::AttributeProto::kTensorsFieldNumber, Message::kTensor},
    {Message::kAttribute, onnx::AttributeProto::kGFieldNumber, Message::kGraph},
    {Message::kAttribute, onnx::AttributeProto::kGraphsFieldNumber, Message::kGraph},
    {Message::kAttribute, onnx::AttributeProto::kSparseTensorFieldNumber, Message::kSparse},
    {Message::kSparse, onnx::SparseTensorProto::kValuesFieldNumber, Message::kTensor},
    {Message::kSparse, onnx::SparseTensorProto::kIndicesFieldNumber, Message::kTensor},
}};

Message child_of(Message parent, int field) {
  for (const Edge& edge : kEdges) {
    if (edge.parent == parent && edge.field == field) return edge.child;
  }
  return Message::kOther;
}

bool holds_elements(int field) {
  using Tensor = onnx::TensorProto;
  return field == Tensor::kRawDataFieldNumber || field == Tensor::kFloatDataFieldNumber ||
         field == Tensor::kInt32DataFieldNumber || field == Tensor::kInt64DataFieldNumber ||
         field == Tensor::kDoubleDataFieldNumber || field == Tensor::kUint64DataFieldNumber ||
         field == Tensor::kStringDataFieldNumber;
}

void append_varint(std::uint64_t value, std::string& out) {
  std::array<std::uint8_t, 10> bytes{};
  out.append(bytes.data(), CodedOutputStream::WriteVarint64ToArray(value, bytes.data()));
}

absl::Status damaged() { return invalid("not an ONNX model, or a damaged one"); }

// Copies the wire format field by field, leaving out the elements of large tensors.
class Filter {
 public:
  explicit Filter(CodedInputStream& in) : in_(in) {}

  absl::Status copy(Message message, std::int64_t end, int depth, std::string& out) {
    if (depth > 3 * (kMaxNesting + 2)) return invalid("subgraphs nest over ", kMaxNesting, " deep");
    const std::int64_t start = in_.CurrentPosition();
    bool skipped = false;
    while (in_.CurrentPosition() < end) {
      const std::uint32_t tag = in_.ReadTag();
      const int field = WireFormatLite::GetTagFieldNumber(tag);
      if (field == 0) return damaged();
      if (message == Message::kTensor && holds_elements(field)) {
        if (!WireFormatLite::SkipField(&in_, tag)) return damaged();
        skipped = true;
        continue;
      }
      append_varint(tag, out);
      MEMPLAN_RETURN_IF_ERROR(copy_value(tag, child_of(message, field), end, depth, out));
    }
    if (in_.CurrentPosition() != end) return damaged();
    if (skipped) {
      onnx::TensorProto marker;
      onnx::StringStringEntryProto& entry = *marker.add_external_data();
      entry.set_key(kSkippedTensorKey);
      entry.set_value(absl::StrCat(start, ":", end - start));
      out += marker.SerializeAsString();
    }
    return absl::OkStatus();
  }

 private:
  absl::Status copy_bytes(std::uint32_t count, std::string& out) {
    out.resize(out.size() + count);
    return in_.ReadRaw(out.data() + out.size() - count, static_cast<int>(count)) ? absl::OkStatus()
                                                                                 : damaged();
  }

  absl::Status copy_value(std::uint32_t tag, Message child, std::int64_t end, int depth,
                          std::string& out) {
    const WireFormatLite::WireType type = WireFormatLite::GetTagWireType(tag);
    if (type == WireFormatLite::WIRETYPE_FIXED32) return copy_bytes(4, out);
    if (type == WireFormatLite::WIRETYPE_FIXED64) return copy_bytes(8, out);
    std::uint64_t number = 0;
    if (!in_.ReadVarint64(&number)) return damaged();
    if (type == WireFormatLite::WIRETYPE_VARINT) {
      append_varint(number, out);
      return absl::OkStatus();
    }
    if (type != WireFormatLite::WIRETYPE_LENGTH_DELIMITED || in_.CurrentPosition() > end)
      return damaged();
    if (number > static_cast<std::uint64_t>(end - in_.CurrentPosition())) {
      if (depth > 0 || child != Message::kGraph) return damaged();
      return invalid("the model is truncated: its graph needs ", number, " bytes, and ",
                     end - in_.CurrentPosition(), " are left in the file");
    }
    if (child == Message::kOther || number <= kSmallMessageBytes) {
      append_varint(number, out);
      return copy_bytes(number, out);
    }
    std::string inner;
    MEMPLAN_RETURN_IF_ERROR(
        copy(child, in_.CurrentPosition() + static_cast<std::int64_t>(number), depth + 1, inner));
    append_varint(inner.size(), out);
    out += inner;
    return absl::OkStatus();
  }

  CodedInputStream& in_;
};

absl::Status refuse_other_formats(absl::string_view head) {
  struct Signature {
    std::size_t position;
    absl::string_view bytes;
    const char* format;
  };
  constexpr std::array<Signature, 11> kSignatures = {{
      {0, "version https://git-lfs", "a Git LFS pointer (run `git lfs pull`)"},
      {0, "PK\x03\x04", "a zip archive, such as a PyTorch checkpoint"},
      {0, "\x1f\x8b", "a gzip archive"},
      {0, "GGUF", "a GGUF file"},
      {0, "\x89HDF", "an HDF5 file"},
      {0, "<", "markup or text, such as a downloaded web page"},
      {0, "{\"", "JSON"},
      {4, "TFL3", "a TensorFlow Lite model"},
      {4, "ORTM", "an ONNX Runtime .ort file"},
      {4, "MPLN", "a plan"},
      {7, absl::string_view("\0{\"", 3), "a safetensors file"},
  }};
  if (absl::StrContains(head, "ir_version") || absl::StrContains(head, "irVersion"))
    return invalid("this is a model in a text format; load it with onnx.load and save it as .onnx");
  for (const Signature& signature : kSignatures) {
    if (absl::StartsWith(absl::ClippedSubstr(head, signature.position), signature.bytes)) {
      return invalid("this is ", signature.format, ", not an ONNX model");
    }
  }
  return absl::OkStatus();
}

absl::Status parse_stream(google::protobuf::io::ZeroCopyInputStream& stream, std::int64_t size,
                          absl::string_view head, onnx::ModelProto& model) {
  if (size == 0) return invalid("the file is empty");
  MEMPLAN_RETURN_IF_ERROR(refuse_other_formats(head));
  if (size >= std::numeric_limits<int>::max()) {
    return invalid("the file is over protobuf's limit of 2 GiB; export with external data");
  }
  CodedInputStream in(&stream);
  std::string filtered;
  MEMPLAN_RETURN_IF_ERROR(Filter(in).copy(Message::kModel, size, 0, filtered));
  if (!model.ParseFromString(filtered)) return damaged();
  if (!model.has_graph()) return invalid("not an ONNX model: it has no graph");
  if (model.opset_import().empty() && model.ir_version() >= 3) {
    return invalid("the model imports no opset; it may be truncated");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status parse_without_weights(const ModelSource& source, onnx::ModelProto& model) {
  if (const auto& bytes = source.bytes) {
    google::protobuf::io::ArrayInputStream stream(bytes->data(), static_cast<int>(bytes->size()));
    return parse_stream(stream, std::ssize(*bytes), *bytes, model);
  }
  const int file = ::open(source.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return absl::ErrnoToStatus(errno, "cannot open");
  google::protobuf::io::FileInputStream stream(file);
  stream.SetCloseOnDelete(true);
  struct stat info{};
  if (::fstat(file, &info) != 0 || !S_ISREG(info.st_mode)) return invalid("not a regular file");
  std::array<char, 32> head{};
  const ssize_t head_size = std::max<ssize_t>(::pread(file, head.data(), head.size(), 0), 0);
  return parse_stream(stream, info.st_size, {head.data(), static_cast<std::size_t>(head_size)},
                      model);
}

}  // namespace memplan
