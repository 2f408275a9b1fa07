#include "planner/verify/aliasing.h"

#include <algorithm>
#include <iterator>
#include <set>

namespace memplan::verify {
namespace {

using Ints = std::vector<std::int64_t>;

std::int64_t elements(const TensorShape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t dim : *shape.dims) count *= dim;
  return count;
}

// An operand's values, from an input or else an attribute; `absent` if it is neither.
std::optional<Ints> operand(const Node& node, std::size_t input, const char* attribute,
                            const Shapes& shapes, const Ints& absent = {}) {
  if (node.input(input) != kNoTensor) return shapes[node.inputs[input]].values;
  const Ints* values = node.attribute(attribute);
  return values != nullptr ? *values : absent;
}

// The output reads the input at start + sum(index * stride). It is a view if those strides are the
// ones that a dense tensor of its shape has.
bool has_dense_strides(const Dims& dims, const Ints& strides) {
  std::int64_t dense = 1;
  for (std::size_t axis = dims.size(); axis-- > 0; dense *= dims[axis]) {
    if (dims[axis] != 1 && strides[axis] != dense) return false;
  }
  return true;
}

Ints strides_of(const Dims& dims) {
  Ints strides(dims.size(), 1);
  for (std::size_t axis = dims.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * dims[axis];
  return strides;
}

std::optional<std::int64_t> first_sliced_element(const Node& node, const Dims& in, const Dims& out,
                                                 const Shapes& shapes) {
  const auto starts = operand(node, 1, "starts", shapes);
  const auto axes = operand(node, 3, "axes", shapes);
  const auto steps = operand(node, 4, "", shapes);
  if (!starts || !axes || !steps) return std::nullopt;
  Ints strides = strides_of(in);
  std::int64_t first = 0;
  for (std::size_t i = 0; i < starts->size(); ++i) {
    const std::size_t axis = axes->empty() ? i : ((*axes)[i] + in.size()) % in.size();
    const std::int64_t start = (*starts)[i] < 0 ? (*starts)[i] + in[axis] : (*starts)[i];
    first += std::clamp<std::int64_t>(start, 0, in[axis] - 1) * strides[axis];
    if (!steps->empty() && (*steps)[i] != 1) strides[axis] = -1;
  }
  return has_dense_strides(out, strides) ? std::optional(first) : std::nullopt;
}

// `parts` lie side by side along one axis of `whole`.
std::optional<Bytes> offset_among(const std::vector<TensorId>& parts, std::size_t index,
                                  const TensorShape& whole, const Shapes& shapes) {
  Bytes offset = 0;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (parts[i] == kNoTensor || !shapes[parts[i]].is_dense() ||
        shapes[parts[i]].dims->size() != whole.dims->size())
      return std::nullopt;
    const TensorShape& part = shapes[parts[i]];
    if (i < index) offset += part.bytes;
    // The axes before the one that is cut must all be 1, or the parts interleave.
    std::int64_t rows = 1;
    for (std::size_t axis = 0;
         axis < part.dims->size() && (*part.dims)[axis] == (*whole.dims)[axis]; ++axis)
      rows *= (*part.dims)[axis];
    if (part.bytes > 0 && part.bytes < whole.bytes && (rows != 1 || bit_width(part.dtype) < 8))
      return std::nullopt;
  }
  return offset;
}

// Whether the operator leaves the values alone, at least where it keeps their number.
bool may_only_move_elements(const Node& node) {
  static const auto* const operators = new std::set<std::string>{"Cast",
                                                                 "CastLike",
                                                                 "Concat",
                                                                 "Dropout",
                                                                 "Expand",
                                                                 "Flatten",
                                                                 "GlobalAveragePool",
                                                                 "GlobalMaxPool",
                                                                 "Identity",
                                                                 "MemcpyFromHost",
                                                                 "MemcpyToHost",
                                                                 "Pad",
                                                                 "ReduceMax",
                                                                 "ReduceMean",
                                                                 "ReduceMin",
                                                                 "ReduceProd",
                                                                 "ReduceSum",
                                                                 "Reshape",
                                                                 "Slice",
                                                                 "Split",
                                                                 "Squeeze",
                                                                 "Tile",
                                                                 "Transpose",
                                                                 "Unsqueeze",
                                                                 "com.microsoft:ExpandDims"};
  return node.is_custom || operators->contains(node.op);
}

}  // namespace

std::optional<Bytes> view_offset(const Node& node, std::size_t output, const Shapes& shapes) {
  const TensorShape& in = shapes[node.inputs[0]];
  const TensorShape& out = shapes[node.outputs[output]];
  if (!may_only_move_elements(node) || in.dtype != out.dtype || in.is_opaque || out.is_opaque)
    return std::nullopt;
  if (!in.is_sized() || !out.is_sized()) {
    const std::set<std::string> reshapes = {"Flatten", "Identity", "Reshape", "Squeeze",
                                            "Unsqueeze"};
    return reshapes.contains(node.op) ? std::optional(0) : std::nullopt;
  }
  if (node.op == "Split") return offset_among(node.outputs, output, in, shapes);
  if (out.bytes == 0) return 0;
  if (node.op == "Slice") {
    const std::optional<std::int64_t> first =
        first_sliced_element(node, *in.dims, *out.dims, shapes);
    if (!first || *first * bit_width(in.dtype) % 8 != 0) return std::nullopt;
    return *first * bit_width(in.dtype) / 8;
  }
  bool is_unchanged = output == 0 && elements(in) == elements(out);
  if (node.op == "Pad" || node.op == "Dropout") {
    const auto changes =
        node.op == "Pad" ? operand(node, 1, "pads", shapes, {1}) : operand(node, 2, "", shapes);
    is_unchanged = is_unchanged && changes &&
                   std::ranges::all_of(*changes, [](std::int64_t value) { return value == 0; });
  }
  if (node.op == "Transpose" && is_unchanged) {
    const Ints source = strides_of(*in.dims);
    Ints strides(source.rbegin(), source.rend());
    const Ints* permutation = node.attribute("perm");
    for (std::size_t axis = 0; permutation != nullptr && axis < strides.size(); ++axis)
      strides[axis] = source.at(permutation->at(axis));
    is_unchanged = has_dense_strides(*out.dims, strides);
  }
  return is_unchanged ? std::optional(0) : std::nullopt;
}

std::optional<Bytes> piece_offset(const Node& node, std::size_t input, const Shapes& shapes) {
  if (node.op != "Concat" || node.outputs[0] == kNoTensor || !shapes[node.outputs[0]].is_dense())
    return std::nullopt;
  return offset_among(node.inputs, input, shapes[node.outputs[0]], shapes);
}

bool is_read_in_step(const Node& node, std::size_t input, const Shapes& shapes) {
  const TensorShape& in = shapes[node.inputs[input]];
  const TensorShape& out = shapes[node.outputs[0]];
  if (!in.is_dense() || !out.is_dense() || in.bytes != out.bytes || elements(in) != elements(out) ||
      !node.subgraphs.empty())
    return false;
  if (node.op == "Sum" || node.op == "Mean" || node.op == "Min" || node.op == "Max")
    return node.inputs.size() <= 2;
  if (node.op.find("Scatter") != std::string::npos) return input == 0;
  if (node.op.find("Normalization") != std::string::npos)
    return input <= (node.op.find("Skip") != std::string::npos ? 1 : 0);
  return true;
}

}  // namespace memplan::verify
