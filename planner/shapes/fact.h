#pragma once

#include <cmath>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include <onnx/onnx_pb.h>

#include "planner/model/graph.h"
#include "schema/onnx/tensor_data.h"

namespace memplan::shapes {

class Call;
struct Fact;
struct Trace;

using Members = std::vector<const Fact*>;

// Contents in row-major order. NaN marks an unknown element, so that the Shape of a tensor with
// one unknown dim still tells the others.
using Values = std::vector<Number>;
inline constexpr Number kUnknownValue = NAN;
inline bool is_known(Number value) { return !std::isnan(value); }

// Larger tensors are never evaluated.
inline constexpr std::int64_t kMaxValueCount = 65536;

// The model cannot run at these dims.
struct InvalidModel : std::runtime_error {
  using std::runtime_error::runtime_error;
  NodeId node = kNoNode;  // The outermost that it has passed through.
};

// Callers seldom mean these, so they show dims to be tied, unless a real request has just that.
struct UnusualSizes : InvalidModel {
  UnusualSizes(const char* message, bool fails) : InvalidModel(message), kernel_fails(fails) {}
  bool kernel_fails;
};

// Planning must stop, whatever the dims.
struct Refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A sequence that is another one, followed by members of one shape.
struct Extension {
  const Fact* start = nullptr;
  const Fact* member = nullptr;
  const Fact* times = nullptr;  // Its one dim counts those members. Null for a single one.
};

// What is known of one value. Contents are worked out only when a rule asks for them, which is how
// weights stay unread.
struct Fact {
  DatumType dtype = DatumType::kUndefined;
  std::optional<Dims> dims;
  const onnx::TypeProto* container = nullptr;  // The type of a sequence, map or optional.
  const Members* members = nullptr;            // Those of a sequence whose length is known.
  const std::string* cause = nullptr;          // The root reason why dims or contents are unknown.
  const Extension* extension = nullptr;
  Bytes opaque_bytes = -1;

  // Where contents can come from; cleared once they have been worked out.
  const onnx::TensorProto* constant = nullptr;
  Call* producer = nullptr;
  int output_index = 0;
  std::optional<Values> values;

  Trace* trace = nullptr;  // Null unless it may change with the dims.

  int rank() const { return dims ? static_cast<int>(dims->size()) : -1; }
  // Counts from the back if negative. kUnknownDim if the rank is unknown.
  std::int64_t dim(std::int64_t axis) const;
  std::int64_t count() const;  // kUnknownDim unless every dim is known.
  bool is_shaped() const { return count() != kUnknownDim; }
  bool may_have_values() const {
    return constant != nullptr || producer != nullptr || values.has_value();
  }
  // The same type and shape, with unknown contents.
  Fact without_values() const {
    return {.dtype = dtype,
            .dims = dims,
            .container = container,
            .members = members,
            .cause = cause,
            .extension = extension,
            .trace = trace};
  }
};

Fact tensor_fact(DatumType dtype, std::optional<Dims> dims = std::nullopt);

// What holds for both; used where control flow joins.
Fact common_fact(const Fact& a, const Fact& b);

// Arithmetic on dims that may be unknown. These throw InvalidModel.
std::int64_t add_dims(std::int64_t a, std::int64_t b);
std::int64_t multiply_dims(std::int64_t a, std::int64_t b);
std::int64_t product_of(ShapeView dims);
std::optional<Dims> broadcast(const std::optional<Dims>& a, const std::optional<Dims>& b);
std::size_t normalize_axis(std::int64_t axis, std::size_t rank);
std::int64_t to_int(Number value);

inline bool is_real(DatumType dtype) {
  return dtype == DatumType::kFloat32 || dtype == DatumType::kFloat64 ||
         dtype == DatumType::kFloat16 || dtype == DatumType::kBFloat16;
}
// ONNX Runtime's CPU provider computes these in single precision.
inline bool is_16_bit_float(DatumType dtype) {
  return dtype == DatumType::kFloat16 || dtype == DatumType::kBFloat16;
}

// What storing `value` in a tensor of that type gives; unknown where that is undefined.
Number round_to_type(Number value, DatumType dtype);

}  // namespace memplan::shapes
