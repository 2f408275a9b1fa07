// Finds, node by node, which tensors could share bytes at every size.
//
// An operator's row in the table says under what condition it changes nothing, which inputs it may
// overwrite, and whether it joins or cuts parts. This file proves those conditions from the shapes'
// formulas. A Concat of [1, 4] and [1, n] on axis 1 has its parts at 0 and at 4 elements. With the
// inputs swapped, the second part's offset depends on n, so only the first can be in place.

#include "planner/assign/sharing_opportunities.h"

#include <algorithm>
#include <iterator>
#include <numeric>

#include "planner/symbolic/bounds.h"
#include "planner/symbolic/slice.h"

namespace memplan {
namespace {

using Ints = std::vector<std::int64_t>;

// Nothing is shared on the strength of samples: each condition is proved, or taken to fail.
class NodeExaminer {
 public:
  NodeExaminer(const Node& node, const Shapes& shapes)
      : node_(node), traits_(sharing_of(node)), shapes_(shapes) {}

  Opportunity examine() const {
    Opportunity found;
    if (node_.outputs.empty() || !is_dense(node_.outputs[0]) || node_.input(0) == kNoTensor)
      return found;
    const TensorShape& output = shapes_[node_.outputs[0]];
    const bool may_overwrite = !traits_.accumulates || node_.inputs.size() <= 2;
    for (std::size_t i = 0; may_overwrite && i < node_.inputs.size(); ++i) {
      if (has_input(traits_.overwritable, i) && is_dense(node_.inputs[i]) &&
          same_layout(shapes_[node_.inputs[i]], output))
        found.overwritable_inputs |= 1U << i;
    }
    if (!is_dense(node_.inputs[0])) return found;

    const TensorShape& input = shapes_[node_.inputs[0]];
    const bool has_one_output =
        std::ranges::count(node_.outputs, kNoTensor) + 1 == std::ssize(node_.outputs);
    found.is_no_op =
        has_one_output && input.dtype == output.dtype && changes_nothing(input, output);
    if (bit_width(input.dtype) < 8) return found;
    if (traits_.parts == Parts::kJoined)
      found.part_offsets = offsets_along_axis(output, node_.inputs);
    if (traits_.parts == Parts::kSplit)
      found.part_offsets = offsets_along_axis(input, node_.outputs);
    if (traits_.parts == Parts::kSliced)
      found.part_offsets = {within(input, output, slice_offset(input, output))};
    found.some_part_is_whole = traits_.parts != Parts::kJoined && !found.part_offsets.empty() &&
                               std::ranges::any_of(node_.outputs, [&](TensorId part) {
                                 return may_be_all_of(input, shapes_[part]);
                               });
    return found;
  }

 private:
  bool is_dense(TensorId tensor) const { return tensor != kNoTensor && shapes_[tensor].is_dense(); }

  static Formula bytes_of(const TensorShape& shape) {
    return product(shape.sizes()) * (bit_width(shape.dtype) / 8);
  }

  static bool same_layout(const TensorShape& a, const TensorShape& b) {
    return a.bytes == b.bytes && bit_width(a.dtype) == bit_width(b.dtype) &&
           always(same_count(a.sizes(), b.sizes()));
  }

  static bool may_be_all_of(const TensorShape& whole, const TensorShape& part) {
    Formulas part_dims = part.sizes();
    Formulas whole_dims = whole.sizes();
    cancel_common(part_dims, whole_dims);
    const Formula part_count = product(part_dims);
    return !always(less(part_count, product(whole_dims)));
  }

  // A part keeps one offset at every size, and its largest extent must fit in the whole's.
  static Bytes within(const TensorShape& whole, const TensorShape& part, Formula offset) {
    const std::optional<Bytes> fixed = only_value(offset);
    return fixed && *fixed + part.bytes <= whole.bytes ? *fixed : kNoOffset;
  }

  // An operand that older opsets give as an attribute: empty if absent, nullopt if unknown.
  std::optional<Formulas> operand(const char* attribute, std::size_t input) const {
    if (node_.input(input) != kNoTensor) return shapes_[node_.inputs[input]].values;
    const Ints* values = node_.attribute(attribute);
    return values == nullptr ? Formulas() : Formulas(values->begin(), values->end());
  }

  bool is_all_zero(const char* attribute, std::size_t input) const {
    const std::optional<Formulas> values = operand(attribute, input);
    return values &&
           std::ranges::all_of(*values, [](Formula value) { return only_value(value) == 0; });
  }

  bool changes_nothing(const TensorShape& input, const TensorShape& output) const {
    if (traits_.view == ViewWhen::kAlways) return input.bytes == output.bytes;
    if (traits_.view == ViewWhen::kNever || !same_layout(input, output)) return false;
    switch (traits_.view) {
      case ViewWhen::kOrderIsKept: return keeps_order(input.sizes());
      case ViewWhen::kSliceIsWhole: return only_value(slice_offset(input, output)) == 0;
      case ViewWhen::kPadsAreZero:
        return is_all_zero("pads", 1) && node_.attribute("paddings") == nullptr;
      case ViewWhen::kNotTraining: return is_all_zero("", 2);
      default: return true;
    }
  }

  bool keeps_order(const Formulas& dims) const {
    Ints moved(dims.size());
    std::iota(moved.rbegin(), moved.rend(), 0);
    if (const Ints* permutation = node_.attribute("perm")) moved = *permutation;
    std::erase_if(moved, [&](std::int64_t axis) { return only_value(dims.at(axis)) == 1; });
    return std::ranges::is_sorted(moved);
  }

  std::vector<Bytes> offsets_along_axis(const TensorShape& whole,
                                        const std::vector<TensorId>& parts) const {
    const auto is_usable = [&](TensorId part) {
      return is_dense(part) && !shapes_[part].is_sampled();
    };
    if (whole.is_sampled() || !std::ranges::all_of(parts, is_usable)) return {};
    const Ints* attribute = node_.attribute("axis");
    if (attribute == nullptr ? traits_.parts == Parts::kJoined : attribute->size() != 1) return {};
    const Formulas dims = whole.sizes();
    std::int64_t axis = attribute == nullptr ? 0 : attribute->front();
    if (axis < 0) axis += std::ssize(dims);
    if (axis < 0 || axis >= std::ssize(dims) ||
        only_value(product(absl::MakeConstSpan(dims).first(axis))) != 1)
      return {};
    std::vector<Bytes> offsets;
    Formula next = 0;
    for (const TensorId part : parts) {
      offsets.push_back(within(whole, shapes_[part], next));
      next = next + bytes_of(shapes_[part]);
    }
    return offsets;
  }

  // Unknown unless the slice is always one unbroken run.
  Formula slice_offset(const TensorShape& input, const TensorShape& output) const {
    const auto starts = operand("starts", 1);
    const auto ends = operand("ends", 2);
    const auto axes = operand("axes", 3);
    const auto steps = operand("", 4);
    if (!starts || !ends || !axes || !steps || input.is_sampled() || output.is_sampled()) return {};
    const Formulas dims = input.sizes();
    std::vector<SliceFormulas> cuts;
    for (const Formula dim : dims) cuts.push_back({0, 1, dim});
    for (std::size_t i = 0; i < starts->size(); ++i) {
      const Formula named = axes->empty() ? static_cast<std::int64_t>(i) : (*axes)[i];
      const Formula step = steps->empty() ? 1 : (*steps)[i];
      if (!named.is_constant() || !step.is_constant()) return {};
      const std::size_t axis = (named.constant() + dims.size()) % dims.size();
      cuts[axis] = slice_formulas(dims[axis], (*starts)[i], (*ends)[i], step.constant());
    }
    // From the innermost axis out: whole axes, then one run, then single indices.
    Formula stride = bit_width(input.dtype) / 8;
    Formula offset = 0;
    bool is_cut = false;
    for (std::size_t axis = dims.size(); axis-- > 0;) {
      const SliceFormulas& cut = cuts[axis];
      const bool is_run = !is_cut && cut.step == 1 && always(less(0, cut.count));
      if (!is_run && only_value(cut.count) != 1) return {};
      is_cut |= !always(equal(cut.count, dims[axis]));
      offset = offset + cut.start * stride;
      stride = stride * dims[axis];
    }
    return offset;
  }

  const Node& node_;
  const SharingTraits& traits_;
  const Shapes& shapes_;
};

}  // namespace

std::vector<Opportunity> find_opportunities(const Graph& graph, const Shapes& shapes) {
  std::vector<Opportunity> found;
  found.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) found.push_back(NodeExaminer(node, shapes).examine());
  return found;
}

}  // namespace memplan
