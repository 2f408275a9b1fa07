// Checks each state pair against the plan's order.
//
// A read of a view counts as a read of the tensor that owns the bytes. The pair's input must not be
// read after the step at which the plan gives it up. It may be updated in place only by an operator
// in the list below, which must be its last reader. The output must fit as the next run's input.

#include "planner/verify/check_states.h"

#include <algorithm>
#include <string_view>

#include <absl/container/flat_hash_map.h>

#include "planner/symbolic/algebra.h"
#include "planner/symbolic/bounds.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan::verify {
namespace {

struct CacheUpdate {
  std::string_view op;
  std::size_t input;
  std::size_t output;
};

constexpr CacheUpdate kCacheUpdates[] = {
    {"ScatterElements", 0, 0},
    {"ScatterND", 0, 0},
    {"TensorScatter", 0, 0},
    {"com.microsoft:Attention", 4, 1},
    {"com.microsoft:DecoderMaskedMultiHeadAttention", 5, 1},
    {"com.microsoft:DecoderMaskedMultiHeadAttention", 6, 2},
    {"com.microsoft:DecoderMaskedSelfAttention", 4, 1},
    {"com.microsoft:GroupQueryAttention", 3, 1},
    {"com.microsoft:GroupQueryAttention", 4, 2},
    {"com.microsoft:MultiHeadAttention", 6, 1},
    {"com.microsoft:MultiHeadAttention", 7, 2},
    {"com.microsoft:PagedAttention", 3, 1},
    {"com.microsoft:PagedAttention", 4, 2},
    {"com.microsoft:SparseAttention", 3, 1},
    {"com.microsoft:SparseAttention", 4, 2},
};

class StateChecker {
 public:
  StateChecker(const Graph& graph, const Shapes& shapes, const Liveness& liveness,
               const Profile& profile)
      : graph_(graph),
        shapes_(shapes),
        liveness_(liveness),
        profile_(profile),
        read_at_(graph.tensors.size()) {
    std::vector<TensorId> owner(graph.tensors.size());
    for (TensorId id = 0; id < std::ssize(owner); ++id) owner[id] = id;
    for (std::int64_t step = 0; step < std::ssize(profile.order); ++step) {
      const Node& node = graph.nodes[profile.order[step]];
      node.for_each_output([&](TensorId output) {
        const TensorSlot& slot = profile.tensors[output];
        if (slot.sharing == Sharing::kView) owner[output] = owner[slot.alias_of];
      });
      if (node.op == "Shape" || node.op == "Size") continue;
      for (const TensorId read : liveness.reads[profile.order[step]])
        read_at_[owner[read]].push_back(step);
    }
    for (TensorId id = 0; id < std::ssize(owner); ++id) {
      if (graph.tensors[id].is_graph_output)
        read_at_[owner[id]].push_back(std::ssize(profile.order));
    }
  }

  absl::Status check(const StatePair& pair) {
    const std::vector<std::int64_t>& steps = read_at_[pair.input];
    const std::int64_t written = liveness_.born[pair.output];
    if (profile_.tensors[pair.output].first_step != written)
      return refused("the step recorded for ", name(pair.output), " is wrong");
    if (!steps.empty() && steps.back() > pair.last_read_step)
      return refused("it is given up after step ", pair.last_read_step, ", but read at step ",
                     steps.back());
    if (pair.is_in_place && (!is_cache_update(pair) || steps.back() > written ||
                             std::ranges::count(steps, written) > 1))
      return refused(name(pair.output), " cannot be written over it");
    return check_next_run(pair);
  }

  std::string name(TensorId id) const { return quote(graph_.tensors[id].name); }

 private:
  bool is_cache_update(const StatePair& pair) const {
    const Node& node = graph_.nodes[graph_.producers[pair.output]];
    return std::ranges::any_of(kCacheUpdates, [&](const CacheUpdate& update) {
      return update.op == node.op && node.input(update.input) == pair.input &&
             update.output < node.outputs.size() && node.outputs[update.output] == pair.output;
    });
  }

  // Otherwise the data decides it, and a run refuses inputs that then disagree.
  bool follows_from_inputs(Formula size) const {
    const auto dims_in = [](Formula formula) {
      return formula.term() != nullptr
                 ? formula.term()->algebra->domain().dims_of(formula.term()->step)
                 : DimSet();
    };
    DimSet of_inputs;
    for (const GraphInput& input : graph_.inputs) {
      for (const Formula axis : shapes_[input.tensor].formulas)
        of_inputs = united(of_inputs, dims_in(axis));
    }
    return std::ranges::includes(of_inputs, dims_in(size));
  }

  absl::Status check_next_run(const StatePair& pair) {
    const TensorShape& input = shapes_[pair.input];
    const TensorShape& output = shapes_[pair.output];
    const auto unfit = [&] {
      return refused(name(pair.output), " cannot take its place in the next run");
    };
    if (!input.is_dense() || !output.is_dense() || input.dtype != output.dtype ||
        input.dims->size() != output.dims->size())
      return unfit();
    const Formulas before = input.sizes();
    const Formulas after = output.sizes();
    // Such an output is copied in, and held against the input's shape then.
    const bool may_be_empty = pair.keeps_when_empty && (output.bytes == 0 || !output.is_fixed());
    for (std::int64_t axis = 0; !may_be_empty && axis < std::ssize(before); ++axis) {
      const bool may_grow = axis == pair.token_axis && !pair.is_in_place;
      if (!may_grow && !always(equal(before[axis], after[axis]))) return unfit();
      if (before[axis].term() == nullptr || !follows_from_inputs(after[axis])) continue;
      // Inputs that share a dim must still agree on it.
      const Formula next = next_size_.try_emplace(before[axis].term(), after[axis]).first->second;
      if (!always(equal(next, after[axis]))) return unfit();
    }
    const bool fits = input.bytes <= profile_.tensors[pair.input].bytes &&
                      output.bytes <= profile_.tensors[pair.output].bytes;
    return fits ? absl::OkStatus() : refused("its slot is too small");
  }

  const Graph& graph_;
  const Shapes& shapes_;
  const Liveness& liveness_;
  const Profile& profile_;
  std::vector<std::vector<std::int64_t>> read_at_;  // Steps, by the tensor that owns the bytes.
  absl::flat_hash_map<const Term*, Formula> next_size_;
};

}  // namespace

absl::Status check_states(const Graph& graph, const Shapes& shapes, const Liveness& liveness,
                          const Profile& profile) {
  if (profile.states.empty()) return absl::OkStatus();
  StateChecker checker(graph, shapes, liveness, profile);
  for (const StatePair& pair : profile.states)
    MEMPLAN_RETURN_IF_ERROR(
        with_context("the state " + checker.name(pair.input), checker.check(pair)));
  return absl::OkStatus();
}

}  // namespace memplan::verify
