#include "planner/sharing/opportunities.h"

#include <algorithm>
#include <iterator>
#include <numeric>

#include "planner/graph/slice.h"

namespace memplan {
namespace {

using Ints = std::vector<std::int64_t>;

class NodeExaminer {
 public:
  NodeExaminer(const Node& node, const Shapes& shapes)
      : node_(node), traits_(sharing_of(node)), shapes_(shapes) {}

  Opportunity examine() const {
    Opportunity found;
    const auto is_dense = [&](TensorId tensor) {
      return tensor != kNoTensor && shapes_[tensor].is_dense();
    };
    if (node_.outputs.empty() || !is_dense(node_.outputs[0]) || node_.input(0) == kNoTensor)
      return found;
    const TensorShape& output = shapes_[node_.outputs[0]];
    for (std::size_t i = 0; i < std::min<std::size_t>(node_.inputs.size(), 3); ++i) {
      if (is_dense(node_.inputs[i]) && same_layout(shapes_[node_.inputs[i]], output))
        found.overwritable_inputs |= 1U << i;
    }
    const bool keeps_count = (found.overwritable_inputs & 1) != 0;
    found.overwritable_inputs &= traits_.overwritable;
    if (traits_.accumulates && node_.inputs.size() > 2) found.overwritable_inputs = 0;
    if (!is_dense(node_.inputs[0])) return found;

    const TensorShape& input = shapes_[node_.inputs[0]];
    const bool has_one_output =
        std::ranges::count(node_.outputs, kNoTensor) + 1 == std::ssize(node_.outputs);
    found.is_no_op =
        keeps_count && has_one_output && input.dtype == output.dtype && changes_nothing(input);
    if (bit_width(input.dtype) < 8) return found;
    if (traits_.parts == Parts::kJoined && std::ranges::all_of(node_.inputs, is_dense))
      found.part_offsets = offsets_along_axis(output, node_.inputs);
    if (traits_.parts == Parts::kSplit && std::ranges::all_of(node_.outputs, is_dense))
      found.part_offsets = offsets_along_axis(input, node_.outputs);
    if (traits_.parts == Parts::kSliced) found.part_offsets = {slice_offset(input)};
    found.some_part_is_whole = traits_.parts != Parts::kJoined && !found.part_offsets.empty() &&
                               std::ranges::any_of(node_.outputs, [&](TensorId part) {
                                 return shapes_[part].bytes == input.bytes;
                               });
    return found;
  }

 private:
  static std::int64_t count_of(ShapeView dims) {
    return std::accumulate(dims.begin(), dims.end(), std::int64_t{1}, std::multiplies());
  }

  static bool same_layout(const TensorShape& a, const TensorShape& b) {
    return a.bytes == b.bytes && bit_width(a.dtype) == bit_width(b.dtype) &&
           count_of(*a.dims) == count_of(*b.dims);
  }

  // An operand that older opsets give as an attribute: empty if absent, nullopt if unknown.
  std::optional<Ints> operand(const char* attribute, std::size_t input) const {
    if (node_.input(input) != kNoTensor) return shapes_[node_.inputs[input]].values;
    return node_.attribute(attribute) == nullptr ? Ints() : *node_.attribute(attribute);
  }

  bool is_all_zero(const char* attribute, std::size_t input) const {
    const std::optional<Ints> values = operand(attribute, input);
    return values && std::ranges::count(*values, 0) == std::ssize(*values);
  }

  // Given that the element count is unchanged.
  bool changes_nothing(const TensorShape& input) const {
    switch (traits_.view) {
      case ViewWhen::kNever: return false;
      case ViewWhen::kAlways:
      case ViewWhen::kCountIsKept: return true;
      case ViewWhen::kOrderIsKept: return keeps_order(input);
      case ViewWhen::kSliceIsWhole: return slice_offset(input) == 0;
      case ViewWhen::kPadsAreZero:
        return is_all_zero("pads", 1) && node_.attribute("paddings") == nullptr;
      case ViewWhen::kNotTraining: return is_all_zero("", 2);
    }
    return false;
  }

  bool keeps_order(const TensorShape& input) const {
    Ints moved(input.dims->size());
    std::iota(moved.rbegin(), moved.rend(), 0);
    if (const Ints* permutation = node_.attribute("perm")) moved = *permutation;
    std::erase_if(moved, [&](std::int64_t axis) { return input.dims->at(axis) == 1; });
    return std::ranges::is_sorted(moved);
  }

  std::vector<Bytes> offsets_along_axis(const TensorShape& whole,
                                        const std::vector<TensorId>& parts) const {
    const Ints* attribute = node_.attribute("axis");
    if (attribute == nullptr ? traits_.parts == Parts::kJoined : attribute->size() != 1) return {};
    std::int64_t axis = attribute == nullptr ? 0 : attribute->front();
    if (axis < 0) axis += std::ssize(*whole.dims);
    if (axis < 0 || axis >= std::ssize(*whole.dims) ||
        count_of(ShapeView(*whole.dims).first(axis)) != 1)
      return {};
    std::vector<Bytes> offsets;
    Bytes next = 0;
    for (const TensorId part : parts) {
      offsets.push_back(std::exchange(next, next + shapes_[part].bytes));
      if (next > whole.bytes) return {};
    }
    return offsets;
  }

  Bytes slice_offset(const TensorShape& input) const {
    const auto starts = operand("starts", 1);
    const auto ends = operand("ends", 2);
    const auto axes = operand("axes", 3);
    const auto steps = operand("", 4);
    if (!starts || !ends || !axes || !steps) return kNoOffset;
    const Dims& dims = *input.dims;
    std::vector<SliceAxis> cuts;
    for (const std::int64_t dim : dims) cuts.push_back({0, 1, dim});
    for (std::size_t i = 0; i < starts->size(); ++i) {
      const std::int64_t named = axes->empty() ? static_cast<std::int64_t>(i) : (*axes)[i];
      const std::size_t axis = named < 0 ? named + dims.size() : named;
      cuts[axis] =
          slice_axis(dims[axis], (*starts)[i], (*ends)[i], steps->empty() ? 1 : (*steps)[i]);
    }
    // From the innermost axis out: whole axes, then one run, then single indices.
    Bytes stride = bit_width(input.dtype) / 8;
    Bytes offset = 0;
    bool is_cut = false;
    for (std::size_t axis = dims.size(); axis-- > 0;) {
      if (cuts[axis].count != 1 && (is_cut || cuts[axis].step != 1 || cuts[axis].count == 0))
        return kNoOffset;
      is_cut |= cuts[axis].count != dims[axis];
      offset += cuts[axis].start * stride;
      stride *= dims[axis];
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

void intersect(std::vector<Opportunity>& kept, const std::vector<Opportunity>& other) {
  for (std::size_t id = 0; id < kept.size(); ++id) {
    kept[id].is_no_op &= other[id].is_no_op;
    kept[id].overwritable_inputs &= other[id].overwritable_inputs;
    kept[id].some_part_is_whole |= other[id].some_part_is_whole;
    std::vector<Bytes>& offsets = kept[id].part_offsets;
    if (offsets.size() != other[id].part_offsets.size()) offsets.clear();
    for (std::size_t i = 0; i < offsets.size(); ++i) {
      if (offsets[i] != other[id].part_offsets[i]) offsets[i] = kNoOffset;
    }
  }
}

}  // namespace memplan
