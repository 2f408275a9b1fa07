#include "runtime/execute/stage_values.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "runtime/ort/ort_values.h"
#include "schema/base/errors.h"
#include "schema/plan/describe.h"

namespace memplan::session {
namespace {

std::int64_t rows_before(ShapeView shape, std::size_t axis) {
  return std::reduce(shape.begin(), shape.begin() + axis, std::int64_t{1}, std::multiplies());
}

Bytes bytes_in(const SessionValue& tensor) {
  return tensor_bytes(tensor.dtype, tensor.shape).value_or(0);
}

const std::byte* start_of(const SessionValue& tensor) {
  return static_cast<const std::byte*>(tensor.data);
}

}  // namespace

absl::StatusOr<bool> StageValues::is_on_gpu(const SessionValue& value) const {
  const Device& device = stream_.device();
  return device.is_cuda() && value.data != nullptr ? device.owns(value.data) : false;
}

absl::StatusOr<std::int64_t> StageValues::read_number(const SessionValue& value,
                                                      DatumType dtype) const {
  const Bytes bytes = bit_width(dtype) / 8;
  if (!value.holds_numbers() || value.dtype != dtype || bytes_in(value) != bytes) {
    return invalid("it needs one ", name_of(dtype), ", and gets ", name_of(value.dtype),
                   format_shape(value.shape));
  }
  std::int64_t number = 0;
  MEMPLAN_ASSIGN_OR_RETURN(const bool must_wait, is_on_gpu(value));
  if (!must_wait) {
    std::memcpy(&number, value.data, bytes);
    return number;
  }
  // The copy would wait too, but without a limit.
  MEMPLAN_RETURN_IF_ERROR(stream_.synchronize(limit_));
  MEMPLAN_RETURN_IF_ERROR(stream_.copy(&number, value.data, bytes));
  return number;
}

absl::StatusOr<SessionValue> StageValues::write_numbers(DatumType dtype, ShapeView shape,
                                                        absl::Span<const std::int64_t> numbers) {
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceTensor tensor, allocate_on_host(dtype, shape));
  const std::size_t width = bit_width(dtype) / 8;
  if (width > sizeof(std::int64_t) || std::cmp_not_equal(numbers.size() * width, tensor.bytes()))
    return refused("the plan gives a value the wrong type or shape");
  for (std::size_t i = 0; i < numbers.size(); ++i)
    std::memcpy(tensor.data_as<std::byte>() + i * width, &numbers[i], width);
  return SessionValue::of(tensor);
}

absl::StatusOr<SessionValue> StageValues::slice(const SessionValue& whole, std::size_t axis,
                                                std::int64_t index) const {
  SessionValue part = whole;
  part.shape.erase(part.shape.begin() + static_cast<std::ptrdiff_t>(axis));
  const std::int64_t rows = rows_before(whole.shape, axis);
  const Bytes row_bytes = rows > 0 ? bytes_in(part) / rows : 0;
  if (row_bytes == 0) return part;
  if (rows == 1) {
    part.data = start_of(whole) + index * row_bytes;
    return part;
  }
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceTensor own,
                           arenas_.allocate(part.dtype, part.shape, stream_.handle()));
  for (std::int64_t row = 0; row < rows; ++row) {
    MEMPLAN_RETURN_IF_ERROR(
        stream_.copy(own.data_as<std::byte>() + row * row_bytes,
                     start_of(whole) + (row * whole.shape[axis] + index) * row_bytes, row_bytes));
  }
  return SessionValue::of(own);
}

absl::StatusOr<SessionValue> StageValues::join(absl::Span<const SessionValue> parts,
                                               std::int64_t axis, bool is_new_axis) const {
  const auto has_elements = [](const SessionValue& part) { return bytes_in(part) > 0; };
  const auto filled = std::ranges::find_if(parts, has_elements);
  const SessionValue& first = filled != parts.end() ? *filled : parts.front();
  const std::int64_t rank = std::ssize(first.shape) + (is_new_axis ? 1 : 0);
  if (axis < -rank || axis >= rank)
    return invalid("a tensor of rank ", rank, " has no axis ", axis);
  if (axis < 0) axis += rank;
  std::vector<std::int64_t> shape = first.shape;
  if (is_new_axis) shape.insert(shape.begin() + axis, 0);
  shape[axis] = 0;
  for (const SessionValue& part : parts) {
    std::vector<std::int64_t> own = part.shape;
    if (!is_new_axis && own.size() == shape.size()) {
      if (own[axis] == 0) continue;  // As ONNX Runtime does, whatever its other axes are.
      own[axis] = first.shape[axis];
    }
    if (!part.holds_numbers() || part.dtype != first.dtype || own != first.shape)
      return invalid("it cannot join ", format_shape(first.shape), " and ",
                     format_shape(part.shape));
    shape[axis] += is_new_axis ? 1 : part.shape[axis];
  }
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceTensor whole,
                           arenas_.allocate(first.dtype, shape, stream_.handle()));
  const std::int64_t rows = whole.bytes() > 0 ? rows_before(shape, axis) : 0;
  auto* next = whole.data_as<std::byte>();
  for (std::int64_t row = 0; row < rows; ++row) {
    for (const SessionValue& part : parts) {
      const Bytes row_bytes = bytes_in(part) / rows;
      MEMPLAN_RETURN_IF_ERROR(stream_.copy(next, start_of(part) + row * row_bytes, row_bytes));
      next += row_bytes;
    }
  }
  return SessionValue::of(whole);
}

absl::StatusOr<SessionValue> StageValues::join_none(const StageValue& value,
                                                    std::int64_t axis) const {
  std::vector<std::int64_t> shape = value.shape.value_or(std::vector<std::int64_t>{0});
  std::ranges::replace(shape, kUnknownDim, 0);
  shape.at(axis < 0 ? axis + shape.size() : axis) = 0;
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceTensor empty,
                           arenas_.allocate(value.dtype, shape, stream_.handle()));
  return SessionValue::of(empty);
}

absl::Status StageValues::copy(const SessionValue& from, const DeviceTensor& to) const {
  return stream_.copy(to.data(), from.data, to.bytes());
}

absl::StatusOr<SessionValue> StageValues::copy_on_device(const SessionValue& tensor) const {
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceTensor own,
                           arenas_.allocate(tensor.dtype, tensor.shape, stream_.handle()));
  MEMPLAN_RETURN_IF_ERROR(copy(tensor, own));
  return SessionValue::of(own);
}

absl::StatusOr<SessionValue> StageValues::copy_on_host(SessionValue value) const {
  for (SessionValue& item : value.items) {
    MEMPLAN_ASSIGN_OR_RETURN(item, copy_on_host(std::move(item)));
  }
  if (!value.holds_numbers()) return value;
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceTensor own, allocate_on_host(value.dtype, value.shape));
  MEMPLAN_RETURN_IF_ERROR(stream_.synchronize(limit_));
  MEMPLAN_RETURN_IF_ERROR(copy(value, own));
  return SessionValue::of(own);
}

}  // namespace memplan::session
