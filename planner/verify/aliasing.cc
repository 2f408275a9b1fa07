// The verifier's own account of when two tensors may share bytes.
//
// Each answer is a condition on the dims, which the caller then proves. It argues by strides, where
// the planner argues by axes: an output is a view if it reads its input with the strides of a dense
// tensor of its own shape. So [1, n, 4] transposed to [n, 1, 4] is a view, and [2, n] transposed is
// one only where n is 1. An empty tensor is a view of anything.

#include "planner/verify/aliasing.h"

#include <algorithm>
#include <iterator>
#include <set>

#include <absl/strings/str_split.h>

namespace memplan::verify {
namespace {

// Whether the operator leaves the values alone, at least where it keeps their number.
bool may_only_move_elements(const Node& node) {
  static const auto* const operators = new std::set<std::string>(absl::StrSplit(
      "Cast CastLike Concat Dropout Expand Flatten GlobalAveragePool GlobalMaxPool Identity "
      "MemcpyFromHost MemcpyToHost Pad ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum "
      "Reshape Slice Split Squeeze Tile Transpose Unsqueeze com.microsoft:ExpandDims",
      ' '));
  return node.is_custom || operators->contains(node.op);
}

bool only_renames_axes(const Node& node) {
  return node.op == "Flatten" || node.op == "Identity" || node.op == "Reshape" ||
         node.op == "Squeeze" || node.op == "Unsqueeze";
}

Formula is_empty(const TensorShape& shape) {
  Formula has_zero = 0;
  for (const Formula dim : shape.sizes()) has_zero = either(has_zero, equal(dim, 0));
  return has_zero;
}

Formula bits_of(const TensorShape& shape) {
  return product(shape.sizes()) * bit_width(shape.dtype);
}

// An operand's values, from an input or else an attribute; `absent` if it is neither.
std::optional<Formulas> operand(const Node& node, std::size_t input, const char* attribute,
                                const Shapes& shapes, const Formulas& absent = {}) {
  if (node.input(input) != kNoTensor) return shapes[node.inputs[input]].values;
  const std::vector<std::int64_t>* values = node.attribute(attribute);
  return values != nullptr ? Formulas(values->begin(), values->end()) : absent;
}

Formulas strides_of(const Formulas& dims) {
  Formulas strides(dims.size(), 1);
  for (std::size_t axis = dims.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * dims[axis];
  return strides;
}

// The output reads the input at start + sum(index * stride). It is a view if those strides are the
// ones that a dense tensor of its shape has.
Formula has_dense_strides(const Formulas& dims, const Formulas& strides) {
  const Formulas dense = strides_of(dims);
  Formula all = 1;
  for (std::size_t axis = 0; axis < dims.size(); ++axis)
    all = both(all, either(equal(dims[axis], 1), equal(strides.at(axis), dense[axis])));
  return all;
}

Formula is_slice_at(const Node& node, Bytes offset, const TensorShape& in, const TensorShape& out,
                    const Shapes& shapes) {
  const auto starts = operand(node, 1, "starts", shapes);
  const auto axes = operand(node, 3, "axes", shapes);
  const auto steps = operand(node, 4, "", shapes);
  if (!starts || !axes || !steps || !std::ranges::all_of(*axes, &Formula::is_constant))
    return in.is_fixed() && out.is_fixed() ? 0 : Formula();
  const Formulas dims = in.sizes();
  Formulas strides = strides_of(dims);
  Formula first = 0;
  for (std::size_t i = 0; i < starts->size(); ++i) {
    const std::size_t axis =
        axes->empty() ? i : ((*axes)[i].constant() + dims.size()) % dims.size();
    const Formula named = max((*starts)[i], -dims[axis].bounds().high);
    const Formula start = choose(less(named, 0), named + dims[axis], named);
    first = first + min(max(start, 0), dims[axis] - 1) * strides[axis];
    if (!steps->empty() && (*steps)[i] != 1) strides[axis] = -1;
  }
  return both(has_dense_strides(out.sizes(), strides),
              equal(first * bit_width(in.dtype), 8 * Formula(offset)));
}

// `parts` lie side by side along the node's axis of `whole`. The axes before it must all be 1, or
// they interleave.
Formula are_unbroken(const Node& node, const std::vector<TensorId>& parts, const TensorShape& whole,
                     const Shapes& shapes) {
  const std::int64_t rank = std::ssize(*whole.dims);
  const std::vector<std::int64_t>* named = node.attribute("axis");
  const std::int64_t fallback = node.op == "Concat" ? 1 : 0;
  const std::int64_t axis = named != nullptr && named->size() == 1 ? named->front() : fallback;
  if (axis < -rank || axis >= rank) return 0;
  const Formulas dims = whole.sizes();
  Formula is_one_row = bit_width(whole.dtype) >= 8 ? 1 : 0;
  for (std::int64_t before = 0; before < (axis + rank) % rank; ++before)
    is_one_row = both(is_one_row, equal(dims[before], 1));
  Formula all = 1;
  for (const TensorId part : parts) {
    if (part == kNoTensor || !shapes[part].is_dense()) return 0;
    if (is_one_row != 1)
      all = both(all, either(is_empty(shapes[part]), have_same_count(shapes[part], whole)));
  }
  return either(is_one_row, all);
}

Formula part_is_at(const std::vector<TensorId>& parts, std::size_t index, Bytes offset,
                   const Shapes& shapes) {
  Formula bits = 0;
  for (std::size_t i = 0; i < index; ++i) bits = bits + bits_of(shapes[parts[i]]);
  return equal(bits, 8 * Formula(offset));
}

Formula is_unchanged(const Node& node, const TensorShape& in, const TensorShape& out,
                     const Shapes& shapes) {
  Formula holds = have_same_count(in, out);
  if (node.op == "Pad" || node.op == "Dropout") {
    const auto changes =
        node.op == "Pad" ? operand(node, 1, "pads", shapes, {1}) : operand(node, 2, "", shapes);
    if (!changes) return in.is_fixed() && out.is_fixed() ? 0 : Formula();
    for (const Formula change : *changes) holds = both(holds, equal(change, 0));
  }
  if (node.op == "Transpose" && holds != 0) {
    const Formulas source = strides_of(in.sizes());
    Formulas strides(source.rbegin(), source.rend());
    const std::vector<std::int64_t>* permutation = node.attribute("perm");
    for (std::size_t axis = 0; permutation != nullptr && axis < strides.size(); ++axis)
      strides[axis] = source.at(permutation->at(axis));
    holds = has_dense_strides(out.sizes(), strides);
  }
  return holds;
}

}  // namespace

Formula have_same_count(const TensorShape& a, const TensorShape& b) {
  return same_count(a.sizes(), b.sizes());
}

Formula is_view_at(const Node& node, std::size_t output, Bytes offset, const Shapes& shapes) {
  const TensorShape& in = shapes[node.inputs[0]];
  const TensorShape& out = shapes[node.outputs[output]];
  if (!may_only_move_elements(node) || in.dtype != out.dtype || in.is_opaque || out.is_opaque)
    return 0;
  // These keep the count wherever the model is valid, so no size need be known.
  if (only_renames_axes(node)) return offset == 0 || out.bytes == 0 ? 1 : 0;
  if (!in.is_sized() || !out.is_sized()) return 0;
  if (in.is_sampled() || out.is_sampled()) return {};
  Formula holds;
  if (node.op == "Split") {
    holds = are_unbroken(node, node.outputs, in, shapes);
    if (holds != 0) holds = both(holds, part_is_at(node.outputs, output, offset, shapes));
  } else if (node.op == "Slice") {
    holds = is_slice_at(node, offset, in, out, shapes);
  } else {
    holds = output == 0 && offset == 0 ? is_unchanged(node, in, out, shapes) : 0;
  }
  return holds == 1 ? holds : either(holds, is_empty(out));
}

Formula pieces_are_unbroken(const Node& node, const Shapes& shapes) {
  if (node.op != "Concat" || node.outputs[0] == kNoTensor || !shapes[node.outputs[0]].is_dense())
    return 0;
  return are_unbroken(node, node.inputs, shapes[node.outputs[0]], shapes);
}

Formula piece_is_at(const Node& node, std::size_t input, Bytes offset, const Shapes& shapes) {
  return part_is_at(node.inputs, input, offset, shapes);
}

Formula is_read_in_step(const Node& node, std::size_t input, const Shapes& shapes) {
  const TensorShape& in = shapes[node.inputs[input]];
  const TensorShape& out = shapes[node.outputs[0]];
  if (!in.is_dense() || !out.is_dense() || bit_width(in.dtype) != bit_width(out.dtype) ||
      !node.subgraphs.empty())
    return 0;
  const bool accumulates =
      node.op == "Sum" || node.op == "Mean" || node.op == "Min" || node.op == "Max";
  if (accumulates && node.inputs.size() > 2) return 0;
  if (node.op.find("Scatter") != std::string::npos && input != 0) return 0;
  if (node.op == "com.microsoft.nchwc:Conv" && input != 3) return 0;  // Only what it adds to.
  const std::size_t normalized_inputs = node.op.find("Skip") != std::string::npos ? 2 : 1;
  if (node.op.find("Normalization") != std::string::npos && input >= normalized_inputs) return 0;
  return have_same_count(in, out);
}

}  // namespace memplan::verify
