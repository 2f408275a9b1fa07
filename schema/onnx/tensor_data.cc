#include "schema/onnx/tensor_data.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <fstream>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/onnx/weightless_parser.h"

namespace memplan {
namespace {

namespace fs = std::filesystem;
static_assert(std::endian::native == std::endian::little, "raw_data is little-endian");

const std::string* external_entry(const onnx::TensorProto& tensor, absl::string_view key) {
  for (const auto& entry : tensor.external_data()) {
    if (entry.key() == key) return &entry.value();
  }
  return nullptr;
}

absl::StatusOr<std::string> read_own_range(const ModelSource& source, Bytes offset, Bytes length) {
  if (!source.bytes) return read_range(source.path, {offset, length});
  return std::string(absl::ClippedSubstr(*source.bytes, offset, length));
}

bool is_inside(const fs::path& file, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first ==
         folder.end();
}

absl::StatusOr<RawData> find_external(const onnx::TensorProto& tensor, Bytes length,
                                      const ModelSource& source) {
  const std::string* location = external_entry(tensor, "location");
  const std::string* offset_text = external_entry(tensor, "offset");
  Bytes offset = 0;
  if (location == nullptr || (offset_text != nullptr && !absl::SimpleAtoi(*offset_text, &offset))) {
    return invalid("its external data entry is malformed");
  }
  MEMPLAN_ASSIGN_OR_RETURN(std::string file, find_external_file(*location, source));
  return RawData{std::move(file), {offset, length}};
}

// Of a skipped tensor. Writers put the fields in the order of their numbers, so all that comes
// before raw_data is short.
std::optional<FileRange> find_raw_field(FileRange tensor, const ModelSource& source) {
  using Wire = google::protobuf::internal::WireFormatLite;
  constexpr Bytes kLongestHead = 4096;
  const absl::StatusOr<std::string> head =
      read_own_range(source, tensor.offset, std::min(tensor.length, kLongestHead));
  if (!head.ok()) return std::nullopt;
  google::protobuf::io::CodedInputStream fields(reinterpret_cast<const std::uint8_t*>(head->data()),
                                                static_cast<int>(head->size()));
  const std::uint32_t raw_tag =
      Wire::MakeTag(onnx::TensorProto::kRawDataFieldNumber, Wire::WIRETYPE_LENGTH_DELIMITED);
  for (std::uint32_t tag = fields.ReadTag(); tag != raw_tag; tag = fields.ReadTag()) {
    if (tag == 0 || !Wire::SkipField(&fields, tag)) return std::nullopt;
  }
  std::uint32_t length = 0;
  if (!fields.ReadVarint32(&length) || length > tensor.length - fields.CurrentPosition())
    return std::nullopt;
  return FileRange{tensor.offset + fields.CurrentPosition(), length};
}

template <typename Field>
void append_narrowed(const Field& field, std::size_t width, std::string& out) {
  for (const auto value : field)
    out.append(reinterpret_cast<const char*>(&value), std::min(width, sizeof(value)));
}

std::string inline_bytes(const onnx::TensorProto& tensor) {
  if (tensor.has_raw_data()) return tensor.raw_data();
  // Types under 8 bits come packed, one byte to an int32.
  const std::size_t width = std::max(1, bit_width(static_cast<DatumType>(tensor.data_type())) / 8);
  std::string bytes;
  append_narrowed(tensor.float_data(), width, bytes);
  append_narrowed(tensor.double_data(), width, bytes);
  append_narrowed(tensor.int32_data(), width, bytes);
  append_narrowed(tensor.int64_data(), width, bytes);
  append_narrowed(tensor.uint64_data(), width, bytes);
  return bytes;
}

template <typename Stored>
Number decode_plain(const char* bytes) {
  Stored value;
  std::memcpy(&value, bytes, sizeof(value));
  return static_cast<Number>(value);
}

Number decode_bfloat16(const char* bytes) {
  return std::bit_cast<float>(static_cast<std::uint32_t>(decode_plain<std::uint16_t>(bytes)) << 16);
}

Number decode_float16(const char* bytes) {
  const auto bits = static_cast<int>(decode_plain<std::uint16_t>(bytes));
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  const Number magnitude = exponent == 31 ? (fraction == 0 ? INFINITY : NAN)
                                          : std::ldexp(exponent == 0 ? fraction : fraction + 1024,
                                                       std::max(exponent, 1) - 25);
  return bits >= 0x8000 ? -magnitude : magnitude;
}

using Decoder = Number (*)(const char*);

Decoder decoder_for(DatumType type) {
  switch (type) {
    case DatumType::kBool:
    case DatumType::kUint8: return decode_plain<std::uint8_t>;
    case DatumType::kInt8: return decode_plain<std::int8_t>;
    case DatumType::kUint16: return decode_plain<std::uint16_t>;
    case DatumType::kInt16: return decode_plain<std::int16_t>;
    case DatumType::kUint32: return decode_plain<std::uint32_t>;
    case DatumType::kInt32: return decode_plain<std::int32_t>;
    case DatumType::kUint64: return decode_plain<std::uint64_t>;
    case DatumType::kInt64: return decode_plain<std::int64_t>;
    case DatumType::kFloat16: return decode_float16;
    case DatumType::kBFloat16: return decode_bfloat16;
    case DatumType::kFloat32: return decode_plain<float>;
    case DatumType::kFloat64: return decode_plain<double>;
    default: return nullptr;
  }
}

}  // namespace

absl::StatusOr<std::string> read_range(const fs::path& path, FileRange range) {
  const auto [offset, length] = range;
  std::error_code error;
  const auto size = static_cast<Bytes>(fs::file_size(path, error));
  if (error || offset < 0 || length < 0 || offset > size || length > size - offset) {
    return invalid(quote(path.filename().string()), " does not hold ", length, " bytes at offset ",
                   offset);
  }
  std::string bytes(length, '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.seekg(offset).read(bytes.data(), length))
    return invalid("cannot read ", quote(path.filename().string()));
  return bytes;
}

absl::StatusOr<std::string> find_external_file(const std::string& location,
                                               const ModelSource& source) {
  if (source.bytes && source.data_folder.empty())
    return absl::NotFoundError(quote(location) +
                               " is absent: no folder was given for external data");
  std::error_code error;
  const fs::path folder = fs::canonical(
      source.bytes ? fs::path(source.data_folder) : fs::absolute(source.path).parent_path(), error);
  if (error) return invalid("the folder of its external data cannot be opened: ", error.message());
  const fs::path named = (folder / location).lexically_normal();
  const auto outside = [&] { return invalid(quote(location), " is outside the model's folder"); };
  if (!is_inside(named, folder)) return outside();
  const fs::path file = fs::canonical(named, error);
  if (error) return absl::NotFoundError(quote(location) + " is absent");
  // Model caches link both files into one store, so the folder of the link's target counts too.
  const fs::path store = source.bytes ? folder : fs::canonical(source.path, error).parent_path();
  if (!is_inside(file, folder) && !is_inside(file, store)) return outside();
  return file.string();
}

bool has_inline_data(const onnx::TensorProto& tensor) {
  return tensor.data_location() != onnx::TensorProto::EXTERNAL &&
         external_entry(tensor, kSkippedTensorKey) == nullptr;
}

absl::StatusOr<std::optional<FileRange>> skipped_range(const onnx::TensorProto& tensor) {
  const std::string* marker = external_entry(tensor, kSkippedTensorKey);
  if (marker == nullptr) return std::nullopt;
  const std::pair<std::string, std::string> numbers = absl::StrSplit(*marker, ':');
  FileRange range;
  if (!absl::SimpleAtoi(numbers.first, &range.offset) ||
      !absl::SimpleAtoi(numbers.second, &range.length)) {
    return invalid("its external data entry is malformed");
  }
  return range;
}

absl::StatusOr<onnx::TensorProto> restore_skipped(const onnx::TensorProto& tensor,
                                                  const ModelSource& source) {
  MEMPLAN_ASSIGN_OR_RETURN(const std::optional<FileRange> range, skipped_range(tensor));
  if (!range) return tensor;
  MEMPLAN_ASSIGN_OR_RETURN(const std::string bytes,
                           read_own_range(source, range->offset, range->length));
  onnx::TensorProto whole;
  if (!whole.ParseFromString(bytes)) return invalid("its data is damaged");
  return whole;
}

absl::StatusOr<std::string> load_tensor_bytes(const onnx::TensorProto& tensor,
                                              const ModelSource& source) {
  MEMPLAN_ASSIGN_OR_RETURN(const Bytes size,
                           tensor_bytes(static_cast<DatumType>(tensor.data_type()), tensor.dims()));
  if (tensor.data_location() == onnx::TensorProto::EXTERNAL) {
    MEMPLAN_ASSIGN_OR_RETURN(const RawData raw, find_external(tensor, size, source));
    return read_range(raw.path, raw.range);
  }
  std::string bytes;
  if (has_inline_data(tensor)) {
    bytes = inline_bytes(tensor);
  } else {
    MEMPLAN_ASSIGN_OR_RETURN(const onnx::TensorProto whole, restore_skipped(tensor, source));
    bytes = inline_bytes(whole);
  }
  if (std::ssize(bytes) != size)
    return invalid("it holds ", bytes.size(), " bytes, and its shape needs ", size);
  return bytes;
}

std::optional<RawData> find_raw_data(const onnx::TensorProto& tensor, const ModelSource& source) {
  const absl::StatusOr<Bytes> size =
      tensor_bytes(static_cast<DatumType>(tensor.data_type()), tensor.dims());
  if (!size.ok()) return std::nullopt;
  if (tensor.data_location() == onnx::TensorProto::EXTERNAL) {
    absl::StatusOr<RawData> raw = find_external(tensor, *size, source);
    return raw.ok() ? std::optional(*std::move(raw)) : std::nullopt;
  }
  const std::optional<FileRange> whole = skipped_range(tensor).value_or(std::nullopt);
  const std::optional<FileRange> raw = whole ? find_raw_field(*whole, source) : std::nullopt;
  if (!raw || raw->length != *size) return std::nullopt;
  std::error_code has_no_name;
  const fs::path path = source.bytes ? fs::path() : fs::canonical(source.path, has_no_name);
  return RawData{has_no_name ? source.path : path.string(), *raw};
}

bool is_number_type(DatumType type) { return decoder_for(type) != nullptr; }

std::vector<Number> decode_numbers(DatumType type, const std::string& bytes) {
  const Decoder decode = decoder_for(type);
  const std::size_t width = bit_width(type) / 8;
  std::vector<Number> numbers(bytes.size() / width);
  for (std::size_t i = 0; i < numbers.size(); ++i) numbers[i] = decode(&bytes[i * width]);
  return numbers;
}

}  // namespace memplan
