#include "tools/export/running/compare.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include <absl/strings/str_format.h>

#include "planner/operators/table.h"
#include "planner/shapes/fact.h"
#include "schema/onnx/tensor_data.h"

namespace memplan::running {
namespace {

// Two runs may take different paths in a kernel.
constexpr double kTolerance = 1e-3;
// ONNX Runtime keeps single precision between nodes, where a checked run rounds at each.
constexpr double kToleranceOf16Bits = 3e-2;
// A difference in the last bit can move a quantized value by a whole step.
constexpr double kToleranceOfQuantized = 5e-2;

// A Number takes 16 bytes, so a tensor is read a part at a time.
constexpr Bytes kBytesOfAPart = 16 << 10;

std::vector<Number> numbers_of(const DeviceTensor& value, Bytes start) {
  std::string bytes(value.data_as<char>() + start, std::min(kBytesOfAPart, value.bytes() - start));
  // The spare bits after an odd number of 4-bit elements are anyone's.
  std::int64_t bits = bit_width(value.dtype());
  for (const std::int64_t dim : value.shape()) bits *= dim;
  if (bits % 8 != 0 && start + kBytesOfAPart >= value.bytes())
    bytes.back() = static_cast<char>(bytes.back() & ((1 << bits % 8) - 1));
  return decode_numbers(is_number_type(value.dtype()) ? value.dtype() : DatumType::kUint8, bytes);
}

Number scale_of(const std::vector<Number>& numbers) {
  Number scale = 0;
  for (const Number number : numbers)
    scale = std::isfinite(number) ? std::max(scale, std::abs(number)) : scale;
  return scale;
}

Number largest_error(const std::vector<Number>& actual, const std::vector<Number>& expected) {
  Number largest = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]))) continue;
    const Number error = std::abs(actual[i] - expected[i]);
    largest = std::isnan(error) ? INFINITY : std::max(largest, error);
  }
  return largest;
}

}  // namespace

double tolerance_for(const DeviceResolvedMemSchema& schema) {
  return std::ranges::any_of(schema.profiles.front().tensors, shapes::is_16_bit_float,
                             &TensorSlot::dtype)
             ? kToleranceOf16Bits
             : kTolerance;
}

double tolerance_of_rewriting(const Graph& graph, const DeviceResolvedMemSchema& schema) {
  const bool is_quantized = std::ranges::any_of(graph.nodes, [](const Node& node) {
    const Quantization role = traits_of(node).quantization;
    return role == Quantization::kQuantizes || role == Quantization::kRounds;
  });
  return is_quantized ? kToleranceOfQuantized : tolerance_for(schema);
}

absl::StatusOr<double> compare_values(const DeviceTensor& actual, const DeviceTensor& expected,
                                      double tolerance, const std::string& differs) {
  if (actual.dtype() != expected.dtype()) return absl::DataLossError(differs + " in type");
  if (actual.shape() != expected.shape()) return absl::DataLossError(differs + " in shape");
  if (actual.bytes() == 0 || std::memcmp(actual.data(), expected.data(), actual.bytes()) == 0)
    return 0;
  Number scale = 0;
  Number error = 0;
  for (Bytes start = 0; start < expected.bytes(); start += kBytesOfAPart) {
    const std::vector<Number> numbers = numbers_of(expected, start);
    scale = std::max(scale, scale_of(numbers));
    error = std::max(error, largest_error(numbers_of(actual, start), numbers));
  }
  if (error <= tolerance * scale) return error == 0 ? 0 : static_cast<double>(error / scale);
  return absl::DataLossError(
      absl::StrFormat("%s by up to %.3g; its largest element is %.3g, and %.3g is allowed", differs,
                      error, scale, tolerance * scale));
}

bool is_informative(const DeviceTensor& value) {
  for (Bytes start = 0; start < value.bytes(); start += kBytesOfAPart) {
    if (scale_of(numbers_of(value, start)) > 0) return true;
  }
  return false;
}

}  // namespace memplan::running
