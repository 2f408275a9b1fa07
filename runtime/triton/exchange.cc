#include "runtime/triton/exchange.h"

#include "runtime/triton/data_types.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan::triton {
namespace {

// Triton has each string as its length in this type, and then its bytes.
using Length = std::uint32_t;

absl::StatusOr<std::vector<std::string>> parse_strings(absl::string_view bytes, Bytes count) {
  std::vector<std::string> strings;
  while (bytes.size() >= sizeof(Length)) {
    Length length = 0;
    std::memcpy(&length, bytes.data(), sizeof(length));
    if (length > bytes.size() - sizeof(length)) break;
    strings.emplace_back(bytes.substr(sizeof(length), length));
    bytes.remove_prefix(sizeof(length) + length);
  }
  if (bytes.empty() && std::ssize(strings) == count) return strings;
  return invalid("its bytes are not ", count, " strings");
}

std::string serialize_strings(absl::Span<const std::string> strings) {
  std::string bytes;
  for (const std::string& text : strings) {
    const auto length = static_cast<Length>(text.size());
    bytes.append(reinterpret_cast<const char*>(&length), sizeof(length)).append(text);
  }
  return bytes;
}

// Binary data follows a text of any length in an HTTP body.
bool is_aligned(const Buffer& buffer, DatumType dtype) {
  return reinterpret_cast<std::uintptr_t>(buffer.data) % (bit_width(dtype) / 8) == 0;
}

absl::Status gather(absl::Span<const Buffer> pieces, Buffer& rest, Copier& copier) {
  for (const Buffer& piece : pieces) {
    MEMPLAN_RETURN_IF_ERROR(copier.copy(rest, piece));
    rest.data += piece.bytes;
  }
  return absl::OkStatus();
}

}  // namespace

Exchange::Exchange(Request* own, const ModelConfig& config, const Device& device, Copier& copier)
    : request(own), config_(config), gpu_(gpu_of(device)), copier_(copier) {
  status = without_exceptions([this] { return read(); });
}

absl::Status Exchange::read() {
  MEMPLAN_RETURN_IF_ERROR(check(TRITONBACKEND_ResponseNew(&response_, request)));
  bool is_cancelled = false;
  MEMPLAN_RETURN_IF_ERROR(check(TRITONBACKEND_RequestIsCancelled(request, &is_cancelled)));
  if (is_cancelled) return absl::CancelledError("the request was cancelled");
  std::uint32_t count = 0;
  MEMPLAN_RETURN_IF_ERROR(check(TRITONBACKEND_RequestInputCount(request, &count)));
  for (std::uint32_t i = 0; i < count; ++i) {
    Input* input = nullptr;
    MEMPLAN_RETURN_IF_ERROR(check(TRITONBACKEND_RequestInputByIndex(request, i, &input)));
    MEMPLAN_RETURN_IF_ERROR(read_input(input));
  }
  std::ranges::sort(inputs, {}, &Given::name);
  MEMPLAN_RETURN_IF_ERROR(check(TRITONBACKEND_RequestOutputCount(request, &count)));
  for (std::uint32_t i = 0; i < count; ++i) {
    const char* name = nullptr;
    MEMPLAN_RETURN_IF_ERROR(check(TRITONBACKEND_RequestOutputName(request, i, &name)));
    outputs.emplace_back(name);
  }
  return absl::OkStatus();
}

absl::Status Exchange::read_input(Input* input) {
  const char* name = nullptr;
  DataType type = 0;
  const std::int64_t* shape = nullptr;
  std::uint32_t rank = 0;
  std::uint32_t pieces = 0;
  MEMPLAN_RETURN_IF_ERROR(
      check(TRITONBACKEND_InputProperties(input, &name, &type, &shape, &rank, nullptr, &pieces)));
  if (!config_.inputs.contains(name)) return absl::OkStatus();
  Given& given = inputs.emplace_back(name, kDataTypes.at(type).dtype);
  given.shape.assign(shape, shape + rank);
  Bytes bytes = 0;
  for (std::uint32_t i = 0; i < pieces; ++i) {
    const void* data = nullptr;
    std::uint64_t size = 0;
    MemoryType memory = gpu_ ? MemoryType::kGpu : MemoryType::kCpu;
    std::int64_t device = gpu_.value_or(0);
    MEMPLAN_RETURN_IF_ERROR(
        check(TRITONBACKEND_InputBuffer(input, i, &data, &size, &memory, &device)));
    given.pieces.push_back({static_cast<std::byte*>(const_cast<void*>(data)),
                            static_cast<Bytes>(size), gpu_of(memory, device)});
    bytes += given.pieces.back().bytes;
  }
  const bool has_strings = given.dtype == DatumType::kString;
  MEMPLAN_ASSIGN_OR_RETURN(
      const Bytes needed, tensor_bytes(has_strings ? DatumType::kUint8 : given.dtype, given.shape));
  if (config_.scalars.contains(name) && given.shape == std::vector<std::int64_t>{1})
    given.shape.clear();
  if (!has_strings)
    return bytes == needed ? absl::OkStatus()
                           : invalid("input ", quote(name), " has ", bytes,
                                     " bytes, and its shape needs ", needed);
  std::string all(bytes, '\0');
  Buffer rest{reinterpret_cast<std::byte*>(all.data())};
  MEMPLAN_RETURN_IF_ERROR(gather(std::exchange(given.pieces, {}), rest, copier_));
  absl::StatusOr<std::vector<std::string>> strings = parse_strings(all, needed);
  if (strings.ok()) std::swap(given.strings, *strings);
  return with_context("input " + quote(name), strings.status());
}

bool Exchange::can_join(const Exchange& other) const {
  return outputs == other.outputs &&
         std::ranges::equal(inputs, other.inputs, [](const Given& own, const Given& theirs) {
           return own.name == theirs.name &&
                  ShapeView(own.shape).subspan(1) == ShapeView(theirs.shape).subspan(1);
         });
}

bool Exchange::wants_gpu_outputs() const {
  return gpu_ && std::ranges::any_of(outputs, [&](const std::string& name) {
           MemoryType memory = MemoryType::kGpu;
           std::int64_t device = *gpu_;
           return check(TRITONBACKEND_RequestOutputBufferProperties(request, name.c_str(), nullptr,
                                                                    &memory, &device))
                      .ok() &&
                  gpu_of(memory, device) == gpu_;
         });
}

// A run that is repeated asks again.
absl::StatusOr<Buffer> Exchange::buffer_for(const std::string& name, DatumType dtype,
                                            ShapeView shape, Bytes bytes) {
  if (const auto found = buffers_.find(name); found != buffers_.end()) {
    if (found->second.bytes == bytes) return found->second;
    return absl::InternalError("an output has changed its size");
  }
  constexpr std::array<std::int64_t, 1> kOneElement = {1};
  if (shape.empty()) shape = kOneElement;
  Output* output = nullptr;
  void* data = nullptr;
  MemoryType memory = gpu_ ? MemoryType::kGpu : MemoryType::kCpu;
  std::int64_t device = gpu_.value_or(0);
  MEMPLAN_RETURN_IF_ERROR(check(TRITONBACKEND_ResponseOutput(
      response_, &output, name.c_str(), data_type_of(dtype), shape.data(), shape.size())));
  MEMPLAN_RETURN_IF_ERROR(
      check(TRITONBACKEND_OutputBuffer(output, &data, bytes, &memory, &device)));
  return buffers_[name] = {static_cast<std::byte*>(data), bytes, gpu_of(memory, device)};
}

void* Exchange::place_for(const std::string& name, DatumType dtype, ShapeView shape) {
  if (!status.ok() || std::ranges::count(outputs, name) == 0) return nullptr;
  const absl::StatusOr<Buffer> buffer =
      buffer_for(name, dtype, shape, tensor_bytes(dtype, shape).value_or(0));
  status = buffer.status();
  if (!buffer.ok() || (buffer->gpu && buffer->gpu != gpu_) || !is_aligned(*buffer, dtype))
    return nullptr;
  // A client may name one region of shared memory for an input and for an output.
  const auto overlaps = [&](const Buffer& piece) {
    return piece.data < buffer->data + buffer->bytes && buffer->data < piece.data + piece.bytes;
  };
  const bool is_read = std::ranges::any_of(
      inputs, [&](const Given& input) { return std::ranges::any_of(input.pieces, overlaps); });
  return is_read ? nullptr : buffer->data;
}

absl::Status Exchange::answer(const std::string& name, const SessionValue& value, bool is_on_gpu,
                              std::optional<std::int64_t> first_row) {
  if (value.kind != SessionValue::Kind::kTensor)
    return absl::UnimplementedError("an output is no tensor");
  std::vector<std::int64_t> shape = value.shape;
  if (first_row) shape.front() = rows();
  MEMPLAN_ASSIGN_OR_RETURN(
      const Bytes size,
      tensor_bytes(value.holds_numbers() ? value.dtype : DatumType::kUint8, shape));
  const Bytes start = first_row ? size / rows() * *first_row : 0;
  std::string strings = value.holds_numbers()
                            ? ""
                            : serialize_strings(absl::MakeSpan(value.strings).subspan(start, size));
  const Buffer from =
      value.holds_numbers()
          ? Buffer{value.owner.data_as<std::byte>() + start, size, is_on_gpu ? gpu_ : std::nullopt}
          : Buffer{reinterpret_cast<std::byte*>(strings.data()), std::ssize(strings)};
  MEMPLAN_ASSIGN_OR_RETURN(const Buffer to, buffer_for(name, value.dtype, shape, from.bytes));
  return to.data == from.data ? absl::OkStatus() : copier_.copy(to, from);
}

void Exchange::send() {
  Error* error = error_for(status);
  absl::Status sent = response_ != nullptr
                          ? check(TRITONBACKEND_ResponseSend(response_, kFinalResponse, error))
                          : status;
  check(error).IgnoreError();
  sent.Update(check(TRITONBACKEND_RequestRelease(request, kReleaseAll)));
  if (!sent.ok()) warn(absl::StrCat("memplan: a response was not sent: ", sent.message()));
}

absl::StatusOr<std::vector<NamedValue>> join_inputs(absl::Span<Exchange* const> batch,
                                                    const Device& device, Copier& copier) {
  std::vector<NamedValue> joined;
  for (const Exchange::Given& first : batch.front()->inputs) {
    const std::size_t index = joined.size();
    SessionValue& value =
        joined.emplace_back(first.name, SessionValue{.dtype = first.dtype, .shape = first.shape})
            .value;
    std::vector<Buffer> pieces;
    for (const Exchange* exchange : batch) {
      const Exchange::Given& own = exchange->inputs[index];
      if (exchange != batch.front()) value.shape.front() += own.shape.front();
      std::ranges::copy(own.pieces, std::back_inserter(pieces));
      std::ranges::copy(own.strings, std::back_inserter(value.strings));
    }
    if (!value.holds_numbers()) continue;
    const auto is_on_own_gpu = [&](const Buffer& piece) {
      return piece.gpu && piece.gpu == gpu_of(device);
    };
    if (pieces.size() == 1 && (!pieces.front().gpu || is_on_own_gpu(pieces.front())) &&
        is_aligned(pieces.front(), value.dtype)) {
      value.data = pieces.front().data;
      continue;
    }
    const Device home = std::ranges::any_of(pieces, is_on_own_gpu) ? device : Device::host();
    MEMPLAN_ASSIGN_OR_RETURN(const Bytes bytes, tensor_bytes(value.dtype, value.shape));
    MEMPLAN_ASSIGN_OR_RETURN(value.owner, DeviceTensor::allocate(home, std::max<Bytes>(bytes, 1)));
    value.data = value.owner.data();
    Buffer rest{value.owner.data_as<std::byte>(), bytes, gpu_of(home)};
    MEMPLAN_RETURN_IF_ERROR(gather(pieces, rest, copier));
  }
  return joined;
}

}  // namespace memplan::triton
