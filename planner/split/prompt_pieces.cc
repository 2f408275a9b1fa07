// Proves that a decoder can take its prompt a few tokens at a time.
//
// Tokens may meet only in an attention that is causal and keeps its keys in the state, since a
// later piece then finds there all that it would have seen. Every other node must treat each token
// by itself. A backward pass from the outputs and from those attentions asks each node's flow for
// that, as the proof for rows does, and whatever a node reads whole must be the same for every
// piece.

#include "planner/split/prompt_pieces.h"

#include <algorithm>
#include <ranges>

#include "planner/operators/axis_flow.h"
#include "planner/operators/cached_attention.h"
#include "planner/symbolic/algebra.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/describe.h"

namespace memplan::split {
namespace {

const Cut kTokens{1};
constexpr int kCacheTokenAxis = 2;

class PromptProof {
 public:
  PromptProof(const Model& model, const SymbolicShapes& symbolic)
      : model_(model),
        graph_(model.graph),
        symbolic_(symbolic),
        shapes_(symbolic.shapes),
        is_invariant_(shapes_.size()),
        cuts_(shapes_.size()) {}

  absl::StatusOr<PromptPieces> run() {
    MEMPLAN_RETURN_IF_ERROR(find_attentions());
    find_invariants();
    for (TensorId id = 0; id < std::ssize(shapes_); ++id) {
      if (graph_.tensors[id].is_graph_output &&
          std::ranges::count(graph_.states, id, &StatePair::output) == 0 &&
          !(has_tokens_on_axis_1(id) && demand(id, kTokens)))
        return refused("the output ", name(id), " does not have the tokens on axis 1");
    }
    for (const NodeId id : std::views::reverse(graph_.file_order)) {
      if (!visit_backwards(id))
        return refused(describe_node(id, graph_.nodes[id]), " may mix them");
    }
    PromptPieces pieces{
        symbolic_.space.independent()[token_dim_].name, {}, graph_.tensors[mask_].name};
    for (const GraphInput& input : graph_.inputs) {
      const TensorId id = input.tensor;
      if (id == mask_ || is_invariant_[id] ||
          std::ranges::count(graph_.states, id, &StatePair::input) > 0)
        continue;
      if (!has_tokens_on_axis_1(id) || cuts_[id].value_or(kTokens) != kTokens)
        return refused("the input ", name(id), " does not have the tokens on axis 1");
      pieces.inputs.push_back(graph_.tensors[id].name);
    }
    if (pieces.inputs.empty()) return refused("no input has the tokens");
    return pieces;
  }

 private:
  std::string name(TensorId id) const { return quote(graph_.tensors[id].name); }

  std::optional<int> dim_of(Formula size) const {
    if (size.term() == nullptr) return std::nullopt;
    const FormulaStep& step = symbolic_.algebra->domain().steps()[size.term()->step];
    const bool is_named =
        step.op == FormulaOp::kDim && std::cmp_less(step.value, symbolic_.space.first_data_dim());
    return is_named ? std::optional(static_cast<int>(step.value)) : std::nullopt;
  }

  // Whether it is the same for every piece.
  bool is_free(Formula formula) const {
    if (formula.term() == nullptr) return formula.is_known();
    return std::ranges::none_of(
        symbolic_.algebra->domain().dims_of(formula.term()->step), [&](int dim) {
          return dim == token_dim_ || dim == past_dim_ ||
                 std::cmp_greater_equal(dim, symbolic_.space.first_data_dim());
        });
  }
  bool are_free(const Formulas& formulas) const {
    return std::ranges::all_of(formulas, [&](Formula formula) { return is_free(formula); });
  }

  bool has_tokens_on_axis_1(TensorId id) const {
    if (!can_be_cut(shapes_[id]) || bit_width(shapes_[id].dtype) < 8) return false;
    Formulas sizes = shapes_[id].sizes();
    return sizes.size() > 1 && sizes[0] == batch_ && std::exchange(sizes[1], 1) == tokens_ &&
           are_free(sizes);
  }

  absl::Status find_attentions() {
    for (const StatePair& pair : graph_.states) {
      const NodeId id = graph_.producers[pair.output];
      const std::optional<CachedAttention> found = cached_attention(model_, shapes_, id);
      const auto is_state = [&](const StatePair& cache) {
        return std::ranges::count(graph_.states, cache) > 0;
      };
      if (!found || !std::ranges::all_of(found->caches, is_state) ||
          !shapes_[found->token_inputs.front()].is_dense() || !shapes_[found->mask].is_dense() ||
          !agrees_with_the_others(*found))
        return refused(describe_node(id, graph_.nodes[id]),
                       " is not known to be a causal attention over a growing cache");
      attentions_[id] = *found;
    }
    return absl::OkStatus();
  }

  bool agrees_with_the_others(const CachedAttention& attention) {
    const Formulas query = shapes_[attention.token_inputs.front()].sizes();
    const Formula past = shapes_[attention.caches.front().input].sizes().at(kCacheTokenAxis);
    if (attentions_.empty()) {
      batch_ = query.at(0);
      tokens_ = query.at(1);
      token_dim_ = dim_of(tokens_).value_or(-1);
      past_dim_ = dim_of(past).value_or(-1);
      mask_ = attention.mask;
    }
    return token_dim_ >= 0 && query[1] == tokens_ && dim_of(past) == past_dim_ &&
           attention.mask == mask_ && attention.total == past + tokens_ &&
           shapes_[mask_].sizes() == Formulas{batch_, attention.total};
  }

  void find_invariants() {
    for (TensorId id = 0; id < std::ssize(shapes_); ++id) {
      const TensorOrigin origin = graph_.tensors[id].origin;
      is_invariant_[id] = origin == TensorOrigin::kInitializer ||
                          (origin == TensorOrigin::kGraphInput && shapes_[id].is_dense() &&
                           are_free(shapes_[id].sizes()));
    }
    for (const NodeId id : graph_.file_order) {
      const Node& node = graph_.nodes[id];
      bool is_alike = node.is_deterministic;
      node.for_each_read([&](TensorId input) { is_alike &= is_invariant_[input]; });
      node.for_each_output([&](TensorId output) {
        const TensorShape& shape = shapes_[output];
        is_invariant_[output] =
            is_alike || (shape.values && shape.is_fixed() && are_free(*shape.values));
      });
    }
  }

  bool demand(TensorId id, Cut cut) {
    const TensorShape& shape = shapes_[id];
    const bool has_tokens = id != mask_ && can_be_cut(shape) &&
                            cut.axis < std::ssize(*shape.dims) && cut.length_in(shape) == tokens_;
    if (!has_tokens || cuts_[id].value_or(cut) != cut) return false;
    Formulas across = shape.sizes();
    across[cut.axis] = cut.outer;
    cuts_[id] = cut;
    return are_free(across);
  }

  bool visit_backwards(NodeId id) {
    const Node& node = graph_.nodes[id];
    std::vector<Cut> wanted;
    node.for_each_output([&](TensorId output) {
      if (cuts_[output] && std::ranges::count(wanted, *cuts_[output]) == 0)
        wanted.push_back(*cuts_[output]);
    });
    if (const auto found = attentions_.find(id); found != attentions_.end()) {
      const CachedAttention& attention = found->second;
      return std::ranges::all_of(wanted, [](const Cut& cut) { return cut == kTokens; }) &&
             std::ranges::all_of(attention.token_inputs,
                                 [&](TensorId input) { return demand(input, kTokens); }) &&
             std::ranges::all_of(attention.whole_inputs,
                                 [&](TensorId input) -> bool { return is_invariant_[input]; });
    }
    if (wanted.empty()) return true;
    const std::optional<AxisFlow> flow = flow_through(model_, shapes_, id, wanted.front());
    if (wanted.size() > 1 || !flow || !flow->is_blockwise || flow->blocks != tokens_) return false;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const TensorId input = node.inputs[i];
      const bool is_read = input != kNoTensor && !has_input(flow->replaced_inputs, i);
      if (is_read && !(flow->inputs[i] ? demand(input, *flow->inputs[i]) : is_invariant_[input]))
        return false;
    }
    return true;
  }

  const Model& model_;
  const Graph& graph_;
  const SymbolicShapes& symbolic_;
  const Shapes& shapes_;
  std::map<NodeId, CachedAttention> attentions_;
  Formula batch_;
  Formula tokens_;
  int token_dim_ = -1;
  int past_dim_ = -1;
  TensorId mask_ = kNoTensor;
  // By TensorId.
  std::vector<bool> is_invariant_;
  std::vector<std::optional<Cut>> cuts_;
};

}  // namespace

absl::StatusOr<PromptPieces> prove_prompt_pieces(const Model& model,
                                                 const SymbolicShapes& symbolic) {
  return PromptProof(model, symbolic).run();
}

}  // namespace memplan::split
