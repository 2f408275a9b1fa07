#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <memplan/device_tensor.h>

namespace memplan {

// Anything that a model takes or gives. An optional is its contents, or kNone.
struct SessionValue {
  enum class Kind : std::uint8_t { kTensor, kSequence, kMap, kNone };

  Kind kind = Kind::kTensor;
  DatumType dtype = DatumType::kUndefined;
  std::vector<std::int64_t> shape = {};
  const void* data = nullptr;             // A tensor of numbers, dense and row-major.
  std::vector<std::string> strings = {};  // A tensor of strings, in row-major order.
  // A sequence's members, or a map's keys and its values as two tensors. All are on the host.
  std::vector<SessionValue> items = {};
  DeviceTensor owner = {};  // Of `data`, in an output.

  static SessionValue of(const DeviceTensor& tensor) {
    return {.dtype = tensor.dtype(),
            .shape = {tensor.shape().begin(), tensor.shape().end()},
            .data = tensor.data(),
            .owner = tensor};
  }
  bool holds_numbers() const { return kind == Kind::kTensor && dtype != DatumType::kString; }
};

struct NamedValue {
  std::string name;
  SessionValue value;
};

}  // namespace memplan
