// Operators that quantize or pack elements, or work on quantized ones.

#include <bit>

#include "planner/operators/row.h"

namespace memplan::operators {
namespace {

Flow quantize_flow(const FlowCall& call) {
  BlockFlow flow(call);
  flow.cut(0, call.axis()).empty_only_in_rows();
  const bool is_scaled_axis = call.axis() == call.axis_attribute(1);
  const bool has_blocks = call.int_attribute("block_size", 0) > 0;
  const Formula dim = call.dims(0)[call.axis()];
  for (const int input : {1, 2}) {
    if (has_blocks) flow.only_if(!is_scaled_axis).cut(input, call.axis());
    if (!has_blocks && is_scaled_axis) flow.cut_unless_broadcast(input, 0, dim);
  }
  return flow.done();
}

void quantize_formula(FormulaCall& call) {
  call.set_type(0, type_or(call, 2, DatumType::kUint8));
  like_input(call);
}

void dequantize_formula(FormulaCall& call) {
  call.set_type(0, call.dtype(1));
  like_input(call);
}

void dynamic_quantize_formula(FormulaCall& call) {
  for (const int output : {1, 2}) call.set(output, {});
  like_input(call);
}

void qlinear_binary_formula(FormulaCall& call) {
  call.set(0, broadcast_dims(call, call.dims(0), call.dims(3)));
}

Flow quantized_binary_flow(const FlowCall& call) {
  return BlockFlow(call).broadcast(0).broadcast(3).empty_only_in_rows().done();
}

void qlinear_where_formula(FormulaCall& call) {
  call.set_type(0, call.dtype(1));
  call.set(0, broadcast_dims(call, call.dims(0), broadcast_dims(call, call.dims(1), call.dims(4))));
}

// The bits of the largest number that `digits` digits of that radix can spell.
std::int64_t bits_of_group(std::int64_t radix, std::int64_t digits) {
  if (radix < 2) throw InvalidModel("radix is under 2");
  std::int64_t numbers = 1;
  for (std::int64_t i = 0; i < digits; ++i) numbers = multiply_dims(numbers, radix);
  return std::bit_width(static_cast<std::uint64_t>(numbers - 1));
}

Formula& packed_axis(const FormulaCall& call, Formulas& dims) {
  return dim_at(dims, call.int_attribute("axis", -1));
}

void pack_formula(FormulaCall& call) {
  const auto word =
      static_cast<DatumType>(call.int_attribute("output_type", onnx::TensorProto::UINT8));
  call.set_type(0, word);
  const bool is_grouped = call.attribute("radix") != nullptr;
  const std::int64_t group = is_grouped ? call.size_attribute("group_size") : 1;
  const std::int64_t bits =
      is_grouped ? bits_of_group(call.size_attribute("radix"), group) : call.size_attribute("bits");
  Formulas dims = call.dims(0);
  Formula& dim = packed_axis(call, dims);
  dim = ceil_divide(ceil_divide(dim, group) * bits, bit_width(word));
  call.set(0, dims);
}

void unpack_formula(FormulaCall& call) {
  call.set_type(0, DatumType::kUint8);
  Formulas dims = call.dims(0);
  packed_axis(call, dims) = call.scalar(1);
  call.set(0, dims);
}

void dequantize_packed_formula(FormulaCall& call) {
  call.set_type(0, static_cast<DatumType>(call.int_attribute("output_dtype", 1)));
  const Ints shape = call.ints_attribute("shape");
  call.set(0, {shape.begin(), shape.end()});
}

}  // namespace

constinit const Rows kQuantizationRows = {
    {.names = "QuantizeLinear",
     .formula = like_input,
     .flow = quantize_flow,
     .traits = {.quantization = Quantization::kQuantizes}},
    {.domain = kContrib,
     .names = "QuantizeLinear",
     .formula = quantize_formula,
     .flow = quantize_flow,
     .traits = {.quantization = Quantization::kRounds}},
    {.names = "DequantizeLinear",
     .formula = like_input,
     .flow = quantize_flow,
     .traits = {.quantization = Quantization::kDequantizes}},
    {.domain = kContrib,
     .names = "DequantizeLinear",
     .formula = dequantize_formula,
     .flow = quantize_flow,
     .traits = {.quantization = Quantization::kDequantizes}},
    {.names = "DynamicQuantizeLinear",
     .formula = dynamic_quantize_formula,
     .traits = {.quantization = Quantization::kRounds}},
    {.domain = kContrib,
     .names = "QLinearAdd QLinearMul",
     .formula = qlinear_binary_formula,
     .flow = quantized_binary_flow},
    {.domain = kContrib, .names = "QLinearWhere", .formula = qlinear_where_formula},
    {.domain = kContrib,
     .names = "QLinearLeakyRelu QLinearSigmoid",
     .formula = like_input,
     .flow = first_input_flow},
    {.names = "Pack", .since_opset = 29, .formula = pack_formula},
    {.names = "Unpack", .since_opset = 29, .formula = unpack_formula},
    {.names = "DequantizePacked", .since_opset = 29, .formula = dequantize_packed_formula},
};

}  // namespace memplan::operators
