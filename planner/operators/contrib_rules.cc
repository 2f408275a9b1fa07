#include "planner/operators/contrib_rules.h"

#include <algorithm>

#include "planner/shapes/interpreter.h"
#include "planner/shapes/library.h"

namespace memplan::shapes::contrib {
namespace {

constexpr DatumType kFloat = DatumType::kFloat32;

std::optional<Dims> with_last(std::optional<Dims> dims, std::int64_t last) {
  if (dims) (*dims)[normalize_axis(-1, dims->size())] = last;
  return dims;
}

DatumType type_or(const Call& call, int input, DatumType fallback) {
  return call.has(input) ? call.in(input).dtype : fallback;
}

// The dims that the standard operator `op` gives on float tensors with these dims.
std::optional<Dims> dims_as(Call& call, const char* op,
                            const std::vector<std::optional<Dims>>& operands) {
  Facts inputs;
  for (const auto& dims : operands)
    inputs.push_back(call.interpreter().keep(tensor_fact(kFloat, dims)));
  return infer_as(call, op, inputs).dims;
}

// The same, where the first operand and the result may have their channels last.
std::optional<Dims> image_dims_as(Call& call, const char* op,
                                  std::vector<std::optional<Dims>> operands, bool channels_last) {
  if (!channels_last) return dims_as(call, op, operands);
  std::optional<Dims>& image = operands[0];
  if (!image || image->size() < 3) return std::nullopt;
  std::rotate(image->begin() + 1, image->end() - 1, image->end());
  std::optional<Dims> dims = dims_as(call, op, operands);
  if (dims && dims->size() > 2) std::rotate(dims->begin() + 1, dims->begin() + 2, dims->end());
  return dims;
}

bool is_channels_last(const Call& call) {
  return call.op().starts_with("Nhwc") || call.int_attribute("channels_last", 0) != 0;
}

std::optional<Dims> matmul_dims(Call& call) {
  const auto operand = [&](int input, const char* transpose, const char* transpose_batch) {
    std::optional<Dims> dims = call.in(input).dims;
    if (!dims || dims->size() < 2) return dims;
    if (call.int_attribute(transpose_batch, 0) != 0)
      std::rotate(dims->begin(), dims->begin() + 1, dims->end() - 1);
    if (call.int_attribute(transpose, 0) != 0) std::iter_swap(dims->end() - 2, dims->end() - 1);
    return dims;
  };
  return dims_as(call, "MatMul",
                 {operand(0, "transA", "transBatchA"), operand(1, "transB", "transBatchB")});
}

}  // namespace

// Also in the default domain below opset 17, where ONNX Runtime's optimizer puts it.
void layer_norm(Call& call) {
  const Fact& input = call.in(0);
  call.set(0, call.step().op->schema != nullptr ? input.dtype : call.in(1).dtype, input.dims);
  std::optional<Dims> statistics = input.dims;
  if (statistics) {
    const auto axis = static_cast<std::ptrdiff_t>(
        normalize_axis(call.int_attribute("axis", -1), statistics->size()));
    std::fill(statistics->begin() + axis, statistics->end(), 1);
  }
  for (const int output : {1, 2})
    call.set(output, static_cast<DatumType>(call.int_attribute("stash_type", 1)), statistics);
}

void skip_layer_norm(Call& call) {
  for (const int output : {0, 3}) call.set_like(output, 0);
  for (const int output : {1, 2}) call.set(output, kFloat, with_last(call.in(0).dims, 1));
}

void skip_group_norm(Call& call) {
  for (const int output : {0, 1}) call.set_like(output, 0);
}

void embed_layer_norm(Call& call) {
  const Dims dims = {call.in(0).dim(0), call.in(0).dim(1), call.in(2).dim(1)};
  const DatumType dtype = call.op().starts_with('Q') ? kFloat : call.in(2).dtype;
  for (const int output : {0, 2}) call.set(output, dtype, dims);
  call.set(1, DatumType::kInt32, Dims{dims[0]});
}

void bias_dropout(Call& call) {
  call.set_like(0, 0);
  call.set(1, DatumType::kBool, call.in(0).dims);
}

void bias_split_gelu(Call& call) {
  call.set(0, call.in(0).dtype, with_last(call.in(0).dims, divide_dim(call.in(0).dim(-1), 2)));
}

void conv(Call& call) {
  call.set(0, call.in(0).dtype,
           image_dims_as(call, "Conv", {call.in(0).dims, call.in(1).dims}, is_channels_last(call)));
}

void qlinear_conv(Call& call) {
  call.set(0, call.in(7).dtype,
           image_dims_as(call, "Conv", {call.in(0).dims, call.in(3).dims}, is_channels_last(call)));
}

void pool(Call& call) {
  const char* op = call.op() == "NhwcMaxPool"          ? "MaxPool"
                   : call.op() == "QLinearAveragePool" ? "AveragePool"
                                                       : "GlobalAveragePool";
  call.set(0, call.in(0).dtype, image_dims_as(call, op, {call.in(0).dims}, is_channels_last(call)));
}

void gemm(Call& call) {
  call.set(0, call.in(0).dtype, dims_as(call, "Gemm", {call.in(0).dims, call.in(1).dims}));
}

void qgemm(Call& call) {
  call.set(0, type_or(call, 8, kFloat), dims_as(call, "Gemm", {call.in(0).dims, call.in(3).dims}));
}

void matmul_integer16(Call& call) {
  const bool is_unsigned =
      call.in(0).dtype == DatumType::kUint16 && call.in(1).dtype == DatumType::kUint16;
  call.set(0, is_unsigned ? DatumType::kUint32 : DatumType::kInt32, matmul_dims(call));
}

void matmul_low_bit(Call& call) {
  const char* columns = call.int_attribute("transB", 1) != 0 ? "N" : "K";
  call.set(0, call.in(0).dtype, with_last(call.in(0).dims, call.size_attribute(columns)));
}

void gather_block_quantized(Call& call) {
  const Fact& data = call.in(0);
  call.set(0, call.in(2).dtype, std::nullopt);
  if (!data.dims || !call.in(1).dims) return;
  const auto axis = static_cast<std::ptrdiff_t>(
      normalize_axis(call.int_attribute("gather_axis", 0), data.rank()));
  Dims dims = *data.dims;
  // uint8 data packs several elements into a byte along the last axis.
  if (data.dtype == DatumType::kUint8)
    dims.back() = multiply_dims(dims.back(), divide_dim(8, call.int_attribute("bits", 4)));
  dims.insert(dims.erase(dims.begin() + axis), call.in(1).dims->begin(), call.in(1).dims->end());
  call.out().dims = dims;
}

void qlinear_binary(Call& call) {
  call.set(0, call.in(0).dtype, broadcast(call.in(0).dims, call.in(3).dims));
}

void qlinear_where(Call& call) {
  call.set(0, call.in(1).dtype,
           broadcast(call.in(0).dims, broadcast(call.in(1).dims, call.in(4).dims)));
}

void qlinear_concat(Call& call) {
  std::vector<std::optional<Dims>> pieces = {call.in(2).dims};
  for (int input = 5; input < call.input_count(); input += 3) pieces.push_back(call.in(input).dims);
  call.set(0, call.in(1).dtype, dims_as(call, "Concat", pieces));
}

void qlinear_reduce_mean(Call& call) {
  call.set_like(0, 0);
  if (!call.in(0).dims) return;
  Ints axes = call.ints_attribute("axes");
  for (std::int64_t& axis : axes)
    axis = static_cast<std::int64_t>(normalize_axis(axis, call.in(0).rank()));
  Dims& dims = call.out().dims.emplace();
  for (int axis = 0; axis < call.in(0).rank(); ++axis) {
    const bool is_reduced = axes.empty() || std::ranges::count(axes, axis) > 0;
    if (!is_reduced || call.int_attribute("keepdims", 1) != 0)
      dims.push_back(is_reduced ? 1 : call.in(0).dim(axis));
  }
}

void quantize(Call& call) { call.set(0, type_or(call, 2, DatumType::kUint8), call.in(0).dims); }
void dequantize(Call& call) { call.set(0, call.in(1).dtype, call.in(0).dims); }

void quantized_lstm(Call& call) {
  const std::int64_t directions = call.string_attribute("direction", "") == "bidirectional" ? 2 : 1;
  const Dims state = {directions, call.in(0).dim(1), call.size_attribute("hidden_size")};
  call.set(0, call.in(0).dtype, Dims{call.in(0).dim(0), state[0], state[1], state[2]});
  for (const int output : {1, 2}) call.set(output, call.in(0).dtype, state);
}

void matmul(Call& call) { call.set(0, call.in(0).dtype, matmul_dims(call)); }
void matmul_integer_to_float(Call& call) { call.set(0, call.in(2).dtype, matmul_dims(call)); }

}  // namespace memplan::shapes::contrib
