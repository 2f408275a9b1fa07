// Proves that a decoder can take its prompt a few tokens at a time.
//
// Tokens may meet only in an attention that is causal and keeps its keys in the state, since a
// later piece then finds there all that it would have seen. Every other node must treat each token
// by itself. A backward pass from the outputs and from those attentions asks each node's flow for
// that, as the proof for rows does, and whatever a node reads whole must be the same for every
// piece.
//
// An attention that is written out reads all tokens so far as keys and values. The same pass
// follows those back, each token by itself, to the Concat that appends to a cache. Its mask is
// proved element by element: it hides every later token, never the token itself, and depends on
// nothing but their distance.

#include "planner/split/prompt_pieces.h"

#include <algorithm>
#include <ranges>

#include "planner/operators/axis_flow.h"
#include "planner/operators/cached_attention.h"
#include "planner/operators/element_formulas.h"
#include "planner/operators/written_attention.h"
#include "planner/symbolic/algebra.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/describe.h"

namespace memplan::split {
namespace {

const Cut kTokens{1};
constexpr int kCacheTokenAxis = 2;
constexpr std::int64_t kRangeOfScores = 1000;

class PromptProof {
 public:
  PromptProof(const Model& model, const SymbolicShapes& symbolic)
      : model_(model),
        graph_(model.graph),
        symbolic_(symbolic),
        shapes_(symbolic.shapes),
        is_invariant_(shapes_.size()),
        cuts_(shapes_.size()),
        elements_(model, shapes_) {}

  absl::StatusOr<PromptPieces> run() {
    MEMPLAN_RETURN_IF_ERROR(find_attentions());
    find_invariants();
    prepare_elements();
    for (TensorId id = 0; id < std::ssize(shapes_); ++id) {
      if (graph_.tensors[id].is_graph_output &&
          std::ranges::count(graph_.states, id, &StatePair::output) == 0 &&
          !(has_tokens_on_axis_1(id) && demand(id, kTokens)))
        return refused("the output ", name(id), " does not have the tokens on axis 1");
    }
    for (const NodeId id : std::views::reverse(graph_.file_order)) {
      if (!visit_backwards(id))
        return refused(
            describe_node(id, graph_.nodes[id]),
            has_unproved_mask_ ? " has a mask that is not known to be causal" : " may mix tokens");
    }
    PromptPieces pieces{symbolic_.space.independent()[token_dim_].name};
    if (mask_ != kNoTensor) pieces.mask = graph_.tensors[mask_].name;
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
  bool is_free(Formula formula, absl::Span<const Formula> but_for = {}) const {
    if (formula.term() == nullptr) return formula.is_known();
    const Domain& domain = symbolic_.algebra->domain();
    return std::ranges::none_of(domain.dims_of(formula.term()->step), [&](int dim) {
      const auto is_it = [&](Formula own) { return domain.steps()[own.term()->step].value == dim; };
      return dim == token_dim_ || dim == past_dim_ ||
             (std::cmp_greater_equal(dim, symbolic_.space.first_data_dim()) &&
              std::ranges::none_of(but_for, is_it));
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
      if (id == kNoNode) return refused("no node makes the state ", name(pair.output));
      if (!add_concat(id, pair) && !add_attention(id))
        return refused(describe_node(id, graph_.nodes[id]),
                       " is not known to be a causal attention over a growing cache");
    }
    for (const GraphInput& input : graph_.inputs) {
      const TensorShape& shape = shapes_[input.tensor];
      if (mask_ == kNoTensor && can_be_cut(shape) && shape.sizes() == Formulas{batch_, total()})
        mask_ = input.tensor;
    }
    return absl::OkStatus();
  }

  Formula total() const { return past_ + tokens_; }

  bool agrees_with_the_others(Formula batch, Formula tokens, Formula past) {
    if (!tokens_.is_known()) {
      std::tie(batch_, tokens_, past_) = std::tuple(batch, tokens, past);
      token_dim_ = dim_of(tokens).value_or(-1);
      past_dim_ = dim_of(past).value_or(-1);
    }
    return token_dim_ >= 0 && past_dim_ >= 0 && tokens == tokens_ && past == past_;
  }

  bool add_concat(NodeId id, const StatePair& pair) {
    const std::optional<int> axis = appended_axis(model_, shapes_, pair);
    if (!axis) return false;
    const Formulas added = shapes_[graph_.nodes[id].inputs[1]].sizes();
    concats_[id] = {*axis};
    return agrees_with_the_others(added[0], added[*axis], shapes_[pair.input].sizes()[*axis]);
  }

  bool add_attention(NodeId id) {
    const std::optional<CachedAttention> found = cached_attention(model_, shapes_, id);
    const auto is_state = [&](const StatePair& cache) {
      return std::ranges::count(graph_.states, cache) > 0;
    };
    if (!found || !std::ranges::all_of(found->caches, is_state) ||
        !shapes_[found->token_inputs.front()].is_dense() || !shapes_[found->mask].is_dense())
      return false;
    const Formulas query = shapes_[found->token_inputs.front()].sizes();
    const Formula past = shapes_[found->caches.front().input].sizes().at(kCacheTokenAxis);
    if (mask_ == kNoTensor) mask_ = found->mask;
    attentions_[id] = *found;
    return agrees_with_the_others(query.at(0), query.at(1), past) && found->mask == mask_ &&
           found->total == total() && shapes_[mask_].sizes() == Formulas{batch_, total()};
  }

  void prepare_elements() {
    const Interval any{0, total().bounds().high};
    token_ = symbolic_.algebra->add_dim(any);
    distance_ = symbolic_.algebra->add_dim(any);
    score_ = symbolic_.algebra->add_dim({0, kRangeOfScores});
    if (mask_ != kNoTensor) elements_.assume(mask_, 1);
  }

  // With a batch of one, and unknown on any other axis that is longer.
  Formulas index_into(TensorId id) const {
    Formulas index = shapes_[id].sizes();
    for (Formula& own : index) own = own == 1 || own == batch_ ? 0 : Formula();
    return index;
  }

  bool is_causal(const WrittenAttention& attention) {
    const auto masked = [&](Formula key) {
      Formulas index = index_into(attention.masked);
      index[index.size() - 2] = token_;
      index.back() = key;
      elements_.assume(attention.scores, score_, index);
      return elements_.element(attention.masked, index);
    };
    const Formula own = past_ + token_;
    const Formula later = masked(own + 1 + distance_);
    return later.is_known() && later.bounds().high < ElementFormulas::kVeryLow &&
           masked(own) == score_ && is_free(masked(own - distance_), {distance_, score_});
  }

  // As positions are that a model counts from the length of its cache.
  bool is_position(TensorId id, Cut cut) {
    Formulas index = index_into(id);
    index[cut.axis] = token_;
    return cut.outer == 1 && is_free(elements_.element(id, index) - past_ - token_);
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

  bool demand(TensorId id, Cut cut) { return demand(id, cut, tokens_); }
  // `length` is that of the piece, or of all tokens so far.
  bool demand(TensorId id, Cut cut, Formula length) {
    const TensorShape& shape = shapes_[id];
    const bool has_tokens = id != mask_ && can_be_cut(shape) &&
                            cut.axis < std::ssize(*shape.dims) && cut.length_in(shape) == length;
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
    if (const auto found = concats_.find(id); found != concats_.end()) {
      return std::ranges::all_of(wanted, [&](const Cut& cut) { return cut == found->second; }) &&
             demand(node.inputs[1], found->second);
    }
    if (wanted.size() != 1) return wanted.empty();
    const Cut cut = wanted.front();
    const TensorId output = node.outputs[0];
    if (output == kNoTensor || !can_be_cut(shapes_[output]) ||
        cut.axis >= std::ssize(*shapes_[output].dims))
      return false;
    const Formula length = cut.length_in(shapes_[output]);
    if (length == tokens_ && is_position(output, cut)) return true;
    const std::optional<WrittenAttention> attention = written_attention(model_, shapes_, id);
    return attention ? length == tokens_ && cut == from_the_end(output, 2) && visit(*attention)
                     : follow_flow(id, cut, length);
  }

  Cut from_the_end(TensorId id, int axes) const {
    return {static_cast<int>(shapes_[id].dims->size()) - axes};
  }

  bool visit(const WrittenAttention& attention) {
    has_unproved_mask_ = !is_causal(attention);
    return !has_unproved_mask_ && demand(attention.queries, from_the_end(attention.queries, 2)) &&
           demand(attention.keys, from_the_end(attention.keys, 1), total()) &&
           demand(attention.values, from_the_end(attention.values, 2), total()) &&
           std::ranges::all_of(attention.scales,
                               [&](TensorId own) -> bool { return is_invariant_[own]; });
  }

  bool follow_flow(NodeId id, Cut cut, Formula length) {
    const Node& node = graph_.nodes[id];
    const std::optional<AxisFlow> flow = flow_through(model_, shapes_, id, cut);
    if (!flow || !flow->is_blockwise || flow->blocks != length) return false;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const TensorId input = node.inputs[i];
      const bool is_read = input != kNoTensor && !has_input(flow->replaced_inputs, i);
      if (is_read &&
          !(flow->inputs[i] ? demand(input, *flow->inputs[i], length) : is_invariant_[input]))
        return false;
    }
    return true;
  }

  const Model& model_;
  const Graph& graph_;
  const SymbolicShapes& symbolic_;
  const Shapes& shapes_;
  std::map<NodeId, CachedAttention> attentions_;
  std::map<NodeId, Cut> concats_;  // That append to a cache.
  Formula batch_;
  Formula tokens_;
  Formula past_;
  int token_dim_ = -1;
  int past_dim_ = -1;
  TensorId mask_ = kNoTensor;
  bool has_unproved_mask_ = false;
  // By TensorId.
  std::vector<bool> is_invariant_;
  std::vector<std::optional<Cut>> cuts_;
  // Any token of a piece, any distance from it, and any score.
  Formula token_;
  Formula distance_;
  Formula score_;
  ElementFormulas elements_;
};

}  // namespace

absl::StatusOr<PromptPieces> prove_prompt_pieces(const Model& model,
                                                 const SymbolicShapes& symbolic) {
  return PromptProof(model, symbolic).run();
}

}  // namespace memplan::split
