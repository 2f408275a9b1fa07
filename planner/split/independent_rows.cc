// Proves that a model can run on a few rows of its batch at a time, unchanged.
//
// A forward pass finds the tensors that are the same whatever the batch is. A backward pass then
// starts from the outputs' first axes, and asks each node's flow where it has the rows in its
// inputs. Every flow must be blockwise, with whole blocks in each row, and whatever a node reads
// whole must be one of those invariant tensors. The proof holds if all the cuts end at the inputs'
// first axes.
//
// In `m = ReduceMean(x, axis 0)  y = Sub(x, m)`, the rows of y lead to those of x, but Sub reads m
// whole, and m depends on the batch.
//
// One use of a row's number is allowed, since transformers' masks are exported so: as an index into
// that same row, as in `flat_mask[row * length + token]`.

#include "planner/split/independent_rows.h"

#include <algorithm>
#include <ranges>

#include "planner/operators/axis_flow.h"
#include "planner/operators/flow_call.h"
#include "planner/operators/table.h"
#include "planner/symbolic/algebra.h"
#include "planner/symbolic/bounds.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/describe.h"

namespace memplan::split {
namespace {

// Each element is `stride` times the number of its row, plus something from `low` to `high` that is
// the same in all rows.
struct RowIndex {
  Formula stride;
  Formula low;
  Formula high;
  bool is_first_of_tuple = false;  // Then that holds for the first place on the last axis only.

  bool counts_rows() const { return stride != 0; }
};

class RowProof {
 public:
  RowProof(const Model& model, const SymbolicShapes& symbolic, std::size_t dim)
      : model_(model),
        graph_(model.graph),
        shapes_(symbolic.shapes),
        domain_(symbolic.algebra->domain()),
        dim_(static_cast<int>(dim)),
        first_data_dim_(static_cast<int>(symbolic.space.first_data_dim())),
        is_invariant_(shapes_.size()),
        indices_(shapes_.size()),
        cuts_(shapes_.size()) {}

  // Returns the inputs that have rows.
  absl::StatusOr<std::vector<std::string>> run() {
    for (const Condition& condition : domain_.conditions()) {
      if (depends_on_batch(condition.formula))
        return refused("the model is not valid at every size of the batch");
    }
    MEMPLAN_ASSIGN_OR_RETURN(std::vector<std::string> inputs, find_inputs_with_rows());
    for (const NodeId id : graph_.file_order) visit_forwards(id);
    for (TensorId id = 0; id < std::ssize(shapes_); ++id) {
      if (!graph_.tensors[id].is_graph_output) continue;
      if (counts_rows(id) || bit_width(shapes_[id].dtype) < 8 || !demand(id, Cut{0}))
        return refused("the output ", name(id), " does not have the rows on its first axis");
    }
    for (const NodeId id : std::views::reverse(graph_.file_order)) {
      if (!visit_backwards(id))
        return refused(describe_node(id, graph_.nodes[id]), " may mix them");
    }
    return inputs;
  }

 private:
  std::string name(TensorId id) const { return quote(graph_.tensors[id].name); }

  // A size that the data decides may depend on any row.
  bool depends_on_batch(FormulaId step) const {
    return std::ranges::any_of(domain_.dims_of(step),
                               [&](int dim) { return dim == dim_ || dim >= first_data_dim_; });
  }
  bool is_free(Formula formula) const {
    return formula.is_constant() || (formula.is_known() && !depends_on_batch(formula.term()->step));
  }
  bool are_free(const Formulas& formulas) const {
    return std::ranges::all_of(formulas, [&](Formula formula) { return is_free(formula); });
  }
  bool counts_rows(TensorId id) const { return indices_[id] && indices_[id]->counts_rows(); }

  // How much of `length` each row has, if that is the same at any size of the batch.
  std::optional<Formula> share_of_row(Formula length) const {
    const std::optional<Formula> share = exact_quotient(length, batch_);
    return share && is_free(*share) ? share : std::nullopt;
  }

  absl::StatusOr<std::vector<std::string>> find_inputs_with_rows() {
    std::vector<std::string> names;
    for (TensorId id = 0; id < std::ssize(shapes_); ++id)
      is_invariant_[id] = graph_.tensors[id].origin == TensorOrigin::kInitializer;
    for (const GraphInput& input : graph_.inputs) {
      const TensorShape& shape = shapes_[input.tensor];
      if (!shape.is_dense()) return refused("the input ", name(input.tensor), " has no size");
      Formulas dims = shape.sizes();
      is_invariant_[input.tensor] = are_free(dims);
      if (is_invariant_[input.tensor]) continue;
      batch_ = std::exchange(dims.front(), 1);
      const bool is_the_dim =
          batch_.term() != nullptr &&
          domain_.steps()[batch_.term()->step] == FormulaStep{.op = FormulaOp::kDim, .value = dim_};
      if (!is_the_dim || !are_free(dims) || bit_width(shape.dtype) < 8)
        return refused("the input ", name(input.tensor),
                       " does not have the rows on its first axis");
      names.push_back(graph_.tensors[input.tensor].name);
    }
    return names;
  }

  void visit_forwards(NodeId id) {
    const Node& node = graph_.nodes[id];
    bool reads_invariants = node.is_deterministic;
    node.for_each_read([&](TensorId input) { reads_invariants &= is_invariant_[input]; });
    node.for_each_output([&](TensorId output) {
      const std::optional<Formulas>& values = shapes_[output].values;
      is_invariant_[output] =
          reads_invariants || (values && shapes_[output].is_fixed() && are_free(*values));
    });
    const bool gives_indices = node.outputs.size() == 1 && node.outputs[0] != kNoTensor &&
                               shapes_[node.outputs[0]].dtype == DatumType::kInt64 &&
                               can_be_cut(shapes_[node.outputs[0]]);
    if (gives_indices) indices_[node.outputs[0]] = index_made_by(id);
  }

  std::optional<RowIndex> index_in(NodeId id, int input) const {
    const TensorId tensor = graph_.nodes[id].input(input);
    if (tensor == kNoTensor) return std::nullopt;
    if (indices_[tensor])
      return indices_[tensor]->is_first_of_tuple ? std::nullopt : indices_[tensor];
    const TensorShape& shape = shapes_[tensor];
    if (!is_invariant_[tensor] || shape.dtype != DatumType::kInt64 ||
        shape.bytes != sizeof(std::int64_t) || !shape.is_fixed())
      return std::nullopt;
    const auto values = operators::FlowCall(model_, shapes_, id, Cut()).operand("", input);
    if (!values || values->size() != 1 || !are_free(*values)) return std::nullopt;
    return RowIndex{0, values->front(), values->front()};
  }

  std::optional<RowIndex> index_made_by(NodeId id) const {
    const Node& node = graph_.nodes[id];
    const Indexing role = traits_of(node).indexing;
    if (role == Indexing::kKeeps || sharing_of(node).view == ViewWhen::kAlways)
      return index_in(id, 0);
    if (sharing_of(node).parts == Parts::kJoined) return first_of_tuple(id);
    const auto is_number = [](const std::optional<RowIndex>& index, Formula number) {
      return index && !index->counts_rows() && index->low == number && index->high == number;
    };
    if (role == Indexing::kCounts) {
      if (!is_number(index_in(id, 0), 0) || !is_number(index_in(id, 2), 1)) return std::nullopt;
      const Formula length = shapes_[node.outputs[0]].sizes()[0];
      if (length == batch_) return RowIndex{1, 0, 0};
      return is_invariant_[node.outputs[0]] ? std::optional(RowIndex{0, 0, length - 1})
                                            : std::nullopt;
    }
    if (role != Indexing::kAdds && role != Indexing::kMultiplies) return std::nullopt;
    std::optional<RowIndex> a = index_in(id, 0);
    std::optional<RowIndex> b = index_in(id, 1);
    if (!a || !b) return std::nullopt;
    if (role == Indexing::kAdds)
      return RowIndex{a->stride + b->stride, a->low + b->low, a->high + b->high};
    if (!is_number(b, b->low)) std::swap(a, b);
    if (!is_number(b, b->low) || !always(less(0, b->low))) return std::nullopt;
    return RowIndex{a->stride * b->low, a->low * b->low, a->high * b->low};
  }

  std::optional<RowIndex> first_of_tuple(NodeId id) const {
    const Node& node = graph_.nodes[id];
    std::optional<RowIndex> first = index_in(id, 0);
    if (!first || !first->counts_rows()) return std::nullopt;
    const operators::FlowCall call(model_, shapes_, id, Cut());
    const auto others = absl::MakeConstSpan(node.inputs).subspan(1);
    if (call.axis_attribute(0) != call.rank(0) - 1 || call.dims(0).back() != 1 ||
        std::ranges::any_of(others, [&](TensorId other) { return counts_rows(other); }))
      return std::nullopt;
    first->is_first_of_tuple = true;
    return first;
  }

  // False if the tensor cannot have its rows there.
  bool demand(TensorId id, Cut cut) {
    const TensorShape& shape = shapes_[id];
    if (!can_be_cut(shape) || cut.axis >= std::ssize(*shape.dims) ||
        !share_of_row(cut.length_in(shape)))
      return false;
    Formulas others = shape.sizes();
    others[cut.axis] = cut.outer;
    if (!are_free(others) || cuts_[id].value_or(cut) != cut) return false;
    cuts_[id] = cut;
    return graph_.producers[id] != kNoNode || cut == Cut{0};
  }

  // For a node that looks up elements of its first input by the numbers of their rows.
  bool looks_within_rows(NodeId id, Cut cut) {
    const Node& node = graph_.nodes[id];
    const RowIndex& index = *indices_[node.inputs[1]];
    const TensorShape& data = shapes_[node.inputs[0]];
    if (!can_be_cut(data) || counts_rows(node.inputs[0])) return false;
    const operators::FlowCall call(model_, shapes_, id, cut);
    const bool takes_tuples = traits_of(node).indexing == Indexing::kLooksUpTuples;
    const int index_axes = call.rank(1) - (takes_tuples ? 1 : 0);
    const bool reads_first_axis =
        takes_tuples ? call.int_attribute("batch_dims", 0) == 0 : call.axis_attribute(0) == 0;
    return reads_first_axis && index.is_first_of_tuple == takes_tuples && cut.axis < index_axes &&
           share_of_row(data.sizes()[0]) == index.stride && always(at_most(0, index.low)) &&
           always(less(index.high, index.stride)) && demand(node.inputs[0], Cut{0}) &&
           demand(node.inputs[1], cut);
  }

  bool visit_backwards(NodeId id) {
    const Node& node = graph_.nodes[id];
    std::optional<Cut> cut;
    bool outputs_agree = true;
    node.for_each_output([&](TensorId output) {
      outputs_agree &= !cut || !cuts_[output] || cut == cuts_[output];
      if (cuts_[output]) cut = cuts_[output];
    });
    if (!cut) return true;
    const OperatorTraits& traits = traits_of(node);
    const bool makes_row_numbers = node.outputs[0] != kNoTensor && counts_rows(node.outputs[0]);
    if (traits.is_uniform || (traits.indexing == Indexing::kCounts && makes_row_numbers))
      return true;
    const bool looks_up =
        traits.indexing == Indexing::kLooksUp || traits.indexing == Indexing::kLooksUpTuples;
    if (looks_up && counts_rows(node.inputs[1])) return looks_within_rows(id, *cut);

    const std::optional<AxisFlow> flow = flow_through(model_, shapes_, id, *cut);
    if (!outputs_agree || !flow || !flow->is_blockwise || !share_of_row(flow->blocks)) return false;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const TensorId input = node.inputs[i];
      if (input == kNoTensor || has_input(flow->replaced_inputs, i)) continue;
      if (counts_rows(input) && !makes_row_numbers) return false;
      if (flow->inputs[i] ? !demand(input, *flow->inputs[i]) : !is_invariant_[input]) return false;
    }
    return true;
  }

  const Model& model_;
  const Graph& graph_;
  const Shapes& shapes_;
  const Domain& domain_;
  const int dim_;
  const int first_data_dim_;
  Formula batch_;
  // By TensorId.
  std::vector<bool> is_invariant_;
  std::vector<std::optional<RowIndex>> indices_;
  std::vector<std::optional<Cut>> cuts_;
};

}  // namespace

std::optional<std::size_t> batch_dim_of(const Graph& graph, const SymbolicShapes& symbolic) {
  for (const GraphInput& input : graph.inputs) {
    const Formulas& dims = symbolic.shapes[input.tensor].formulas;
    if (dims.empty() || dims[0].term() == nullptr) continue;
    const FormulaStep& step = symbolic.algebra->domain().steps()[dims[0].term()->step];
    if (step.op == FormulaOp::kDim) return step.value;
  }
  return std::nullopt;
}

absl::StatusOr<IndependentRows> prove_independent_rows(const Model& model,
                                                       const SymbolicShapes& symbolic,
                                                       std::size_t dim) {
  MEMPLAN_ASSIGN_OR_RETURN(std::vector<std::string> inputs, RowProof(model, symbolic, dim).run());
  return IndependentRows{symbolic.space.independent()[dim].name, std::move(inputs)};
}

}  // namespace memplan::split
