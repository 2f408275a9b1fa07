#include "planner/operators/contrib_rules.h"

#include <algorithm>

#include "planner/operators/math_formulas.h"
#include "planner/operators/movement_formulas.h"
#include "planner/operators/window_formulas.h"

namespace memplan::shapes::contrib {
namespace {

constexpr DatumType kFloat = DatumType::kFloat32;

DatumType type_or(const FormulaCall& call, int input, DatumType fallback) {
  return call.has(input) ? call.dtype(input) : fallback;
}

// Applies `rule` to the first input with its channels second, wherever the node has them.
template <typename Rule>
void set_image(FormulaCall& call, const Rule& rule) {
  const bool is_channels_last =
      call.node().op().starts_with("Nhwc") || call.node().int_attribute("channels_last", 0) != 0;
  Formulas dims = call.dims(0);
  if (dims.size() < 3) throw NoFormula();
  if (is_channels_last) std::rotate(dims.begin() + 1, dims.end() - 1, dims.end());
  dims = rule(std::move(dims));
  if (is_channels_last) std::rotate(dims.begin() + 1, dims.begin() + 2, dims.end());
  call.set(0, dims);
}

Formulas transposed_operand(const FormulaCall& call, int input, const char* transpose,
                            const char* transpose_batch) {
  Formulas dims = call.dims(input);
  if (dims.size() < 2) return dims;
  if (call.node().int_attribute(transpose_batch, 0) != 0)
    std::rotate(dims.begin(), dims.begin() + 1, dims.end() - 1);
  if (call.node().int_attribute(transpose, 0) != 0) std::iter_swap(dims.end() - 2, dims.end() - 1);
  return dims;
}

}  // namespace

// Also in the default domain below opset 17, where ONNX Runtime's optimizer puts it.
void layer_norm(FormulaCall& call) {
  const Call& node = call.node();
  if (node.step().op->schema == nullptr) call.set_type(0, call.dtype(1));
  for (const int output : {1, 2})
    call.set_type(output, static_cast<DatumType>(node.int_attribute("stash_type", 1)));
  Formulas dims = call.dims(0);
  call.set(0, dims);
  std::fill(&dim_at(dims, node.int_attribute("axis", -1)), dims.data() + dims.size(), 1);
  for (const int output : {1, 2}) call.set(output, dims);
}

void skip_layer_norm(FormulaCall& call) {
  for (const int output : {1, 2}) call.set_type(output, kFloat);
  for (const int output : {0, 3}) call.set(output, call.dims(0));
  for (const int output : {1, 2}) call.set(output, with_last(call.dims(0), 1));
}

void embed_layer_norm(FormulaCall& call) {
  for (const int output : {0, 2}) {
    call.set_type(output, call.node().op().starts_with('Q') ? kFloat : call.dtype(2));
    call.set(output, {call.dim(0, 0), call.dim(0, 1), call.dim(2, 1)});
  }
  call.set_type(1, DatumType::kInt32);
  call.set(1, {call.dim(0, 0)});
}

void bias_dropout(FormulaCall& call) {
  call.set_type(1, DatumType::kBool);
  formulas::all_like_input(call);
}

void bias_split_gelu(FormulaCall& call) {
  call.set(0, with_last(call.dims(0), call.divide_exactly(call.dim(0, -1), 2)));
}

void conv(FormulaCall& call) {
  set_image(call, [&](Formulas image) { return formulas::conv_dims(call, std::move(image), 1); });
}

void qlinear_conv(FormulaCall& call) {
  call.set_type(0, call.dtype(7));
  set_image(call, [&](Formulas image) { return formulas::conv_dims(call, std::move(image), 3); });
}

void pool(FormulaCall& call) {
  set_image(call, [&](Formulas image) { return formulas::pool_dims(call, std::move(image)); });
}

void global_pool(FormulaCall& call) { set_image(call, formulas::global_pool_dims); }

void qgemm(FormulaCall& call) {
  call.set_type(0, type_or(call, 8, kFloat));
  call.set(0, formulas::gemm_dims(call, 3));
}

void matmul(FormulaCall& call) {
  call.set(0, formulas::matmul_dims(call, transposed_operand(call, 0, "transA", "transBatchA"),
                                    transposed_operand(call, 1, "transB", "transBatchB")));
}

void matmul_integer_to_float(FormulaCall& call) {
  call.set_type(0, call.dtype(2));
  matmul(call);
}

void matmul_integer16(FormulaCall& call) {
  const bool is_unsigned =
      call.dtype(0) == DatumType::kUint16 && call.dtype(1) == DatumType::kUint16;
  call.set_type(0, is_unsigned ? DatumType::kUint32 : DatumType::kInt32);
  matmul(call);
}

void matmul_low_bit(FormulaCall& call) {
  const char* columns = call.node().int_attribute("transB", 1) != 0 ? "N" : "K";
  call.set(0, with_last(call.dims(0), call.node().size_attribute(columns)));
}

void gather_block_quantized(FormulaCall& call) {
  call.set_type(0, call.dtype(2));
  Formulas dims = call.dims(0);
  const Formulas indices = call.dims(1);
  const auto axis = static_cast<std::ptrdiff_t>(
      normalize_axis(call.node().int_attribute("gather_axis", 0), dims.size()));
  // uint8 data packs several elements into a byte along the last axis.
  if (call.dtype(0) == DatumType::kUint8)
    dims.back() = dims.back() * call.divide_exactly(8, call.node().int_attribute("bits", 4));
  dims.insert(dims.erase(dims.begin() + axis), indices.begin(), indices.end());
  call.set(0, dims);
}

void qlinear_binary(FormulaCall& call) {
  call.set(0, formulas::broadcast_dims(call, call.dims(0), call.dims(3)));
}

void qlinear_where(FormulaCall& call) {
  call.set_type(0, call.dtype(1));
  call.set(0, formulas::broadcast_dims(call, call.dims(0),
                                       formulas::broadcast_dims(call, call.dims(1), call.dims(4))));
}

void qlinear_concat(FormulaCall& call) {
  call.set_type(0, call.dtype(1));
  std::vector<int> pieces = {2};
  for (int input = 5; input < call.node().input_count(); input += 3) pieces.push_back(input);
  call.set(0, formulas::concat_dims(call, pieces));
}

void expand_dims(FormulaCall& call) {
  Formulas dims = call.dims(0);
  const Ints axes = call.fixed_list("", 1);
  if (axes.size() != 1) throw InvalidModel("it needs one axis");
  dims.insert(dims.begin() + static_cast<std::ptrdiff_t>(normalize_axis(axes[0], dims.size() + 1)),
              1);
  call.set(0, dims);
}

void distances(FormulaCall& call) { call.set(0, {call.dim(0, 0), call.dim(1, 0)}); }

void crop_and_resize(FormulaCall& call) {
  Formulas dims = call.integers(3);
  dims.insert(dims.begin(), {call.dim(1, 0), call.dim(0, 1)});
  call.set(0, dims);
}

void unfold(FormulaCall& call) {
  Formulas dims = call.dims(0);
  const Formula size = call.node().size_attribute("size");
  Formula& dim = dim_at(dims, call.node().int_attribute("dim", -1));
  dim = floor_divide(dim - size, call.node().int_attribute("step", 1)) + 1;
  dims.push_back(size);
  call.set(0, dims);
}

void hash(FormulaCall& call) {
  const bool is_positive = call.node().int_attribute("positive", 1) != 0;
  call.set_type(0, is_positive ? DatumType::kUint32 : DatumType::kInt32);
  formulas::like_input(call);
}

void restore_padding(FormulaCall& call) {
  call.set(0, {call.dim(1, 0), call.dim(1, 1), call.dim(0, 1)});
}

void quantize(FormulaCall& call) {
  call.set_type(0, type_or(call, 2, DatumType::kUint8));
  formulas::like_input(call);
}

void dequantize(FormulaCall& call) {
  call.set_type(0, call.dtype(1));
  formulas::like_input(call);
}

}  // namespace memplan::shapes::contrib
