#include "planner/operators/newer_rules.h"

#include <bit>

namespace memplan::shapes::newer {
namespace {

Formula& packed_axis(const FormulaCall& call, Formulas& dims) {
  return dim_at(dims, call.node().int_attribute("axis", -1));
}

// The bits of the largest number that `digits` digits of that radix can spell.
std::int64_t bits_of_group(std::int64_t radix, std::int64_t digits) {
  if (radix < 2) throw InvalidModel("radix is under 2");
  std::int64_t numbers = 1;
  for (std::int64_t i = 0; i < digits; ++i) numbers = multiply_dims(numbers, radix);
  return std::bit_width(static_cast<std::uint64_t>(numbers - 1));
}

}  // namespace

// The first operand may have any rank.
void gemm(FormulaCall& call) {
  Formulas dims = call.dims(0);
  if (dims.size() > 1 && call.node().int_attribute("transA", 0) != 0)
    std::swap(dim_at(dims, -1), dim_at(dims, -2));
  call.set(0, with_last(dims, call.dim(1, call.node().int_attribute("transB", 0) != 0 ? 0 : 1)));
}

void grouped_matmul(FormulaCall& call) {
  const int columns = call.node().int_attribute("transB", 0) != 0 ? 1 : 2;
  call.set(0, {call.dim(0, 0), call.dim(2, 1), call.dim(1, columns)});
}

void pack(FormulaCall& call) {
  const Call& node = call.node();
  const auto word =
      static_cast<DatumType>(node.int_attribute("output_type", onnx::TensorProto::UINT8));
  call.set_type(0, word);
  const bool is_grouped = node.attribute("radix") != nullptr;
  const std::int64_t group = is_grouped ? node.size_attribute("group_size") : 1;
  const std::int64_t bits =
      is_grouped ? bits_of_group(node.size_attribute("radix"), group) : node.size_attribute("bits");
  Formulas dims = call.dims(0);
  Formula& dim = packed_axis(call, dims);
  dim = ceil_divide(ceil_divide(dim, group) * bits, bit_width(word));
  call.set(0, dims);
}

void unpack(FormulaCall& call) {
  call.set_type(0, DatumType::kUint8);
  Formulas dims = call.dims(0);
  packed_axis(call, dims) = call.scalar(1);
  call.set(0, dims);
}

void dequantize_packed(FormulaCall& call) {
  call.set_type(0, static_cast<DatumType>(call.node().int_attribute("output_dtype", 1)));
  const Ints shape = call.node().ints_attribute("shape");
  call.set(0, {shape.begin(), shape.end()});
}

}  // namespace memplan::shapes::newer
