#include "runtime/bind/confirm_order.h"

#include <algorithm>

#include "runtime/ort/kernel_facts.h"
#include "schema/onnx/proto_walk.h"
#include "schema/plan/streaming.h"

// The plan lets a tensor take the bytes of one whose last planned read is at an earlier step, or at
// the same step if it is written in place. ONNX Runtime may run the nodes otherwise: it expands
// functions, adds casts and copies, and puts off a node that has no marker. So this walks the
// actual graph, and notes the positions at which each tensor is written and last used. A tensor is
// confirmed if it is written before it is read, and is done with before anything that the plan
// writes later is actually written.
//
// Say the plan has `a = Exp(x)  s = SplitToSequence(a)  b = Neg(x)  y = SequenceAt(s, i)`, with b
// in a's bytes. A sequence gets no marker, so ONNX Runtime splits only when it needs s, after b is
// written. Then a is not confirmed, and comes from the pool.

namespace memplan::session {
namespace {

using Position = std::int64_t;  // Of a node in the actual graph.
constexpr Position kBeforeTheRun = -1;
constexpr Position kNever = INT64_MAX;

void collect_reads(const onnx::NodeProto& node, std::vector<absl::string_view>& names) {
  names.insert(names.end(), node.input().begin(), node.input().end());
  // A subgraph's own names are taken too, which can only lengthen a life.
  for_each_subgraph(node, [&](const onnx::GraphProto& graph) {
    for (const onnx::NodeProto& inner : graph.node()) collect_reads(inner, names);
    for (const onnx::ValueInfoProto& output : graph.output()) names.push_back(output.name());
  });
}

class Confirmer {
 public:
  Confirmer(const BindingRules& rules, const Bindings& bindings, const GraphInterface& interface)
      : rules_(rules),
        schema_(rules.schema),
        profile_(rules.profile),
        bindings_(bindings),
        interface_(interface),
        uses_(schema_.tensors.size()) {
    for (TensorId id = 0; id < std::ssize(schema_.tensors); ++id) {
      ids_[schema_.tensors[id].name] = id;
      if (bindings.has_address(id)) holds_[schema_.tensors[id].name] = bindings.sources[id];
      if (bindings.roles[id] == Role::kInput) uses_[id].written = kBeforeTheRun;
    }
    if (interface.head) {
      ids_[kInputOfTheHead] = interface.head->input;
      holds_[kInputOfTheHead] = bindings.sources[interface.head->input];
    }
    for (const Port& fetch : interface.fetches) ids_[fetch.name] = fetch.tensor;
    for (const TensorId id : interface.constants) {
      if (profile_.tensors[id].bytes <= kLargestSmallConstant) continue;
      holds_[schema_.tensors[id].name] = {id};
      uses_[id].written = kBeforeTheRun;
      made_.weight_reads[id] = {};
    }
  }

  Schedule confirm(const onnx::GraphProto& actual) {
    made_.steps.emplace_back();
    for (Position position = 0; position < actual.node_size(); ++position)
      visit(actual.node(static_cast<int>(position)), position);
    keep_to_the_end(actual.node_size());
    find_planned_lives();
    find_late_uses();
    if (made_.unconfirmed.empty()) list_live_tensors();
    return std::move(made_);
  }

 private:
  struct Uses {
    Position written = kNever;
    Position last = kBeforeTheRun;
    std::int64_t first_planned_step = 0;
    std::int64_t last_planned_step = 0;
  };

  TensorId find(absl::string_view name) const {
    const auto found = ids_.find(name);
    return found != ids_.end() ? found->second : kNoTensor;
  }
  bool is_written(TensorId id) const {
    return id != kNoTensor && bindings_.roles[id] == Role::kWritten;
  }

  void visit(const onnx::NodeProto& node, Position position) {
    Step& step = made_.steps.back();
    if (const std::optional<NodeId> marked = marked_node(node)) {
      step.marked_node = marked;
      marker_positions_.push_back(position);
      made_.steps.emplace_back();
      return;
    }
    const std::string op = kernel_of(node);
    ++step.kernel_calls;
    step.has_custom_kernel |= is_custom_op(op);
    step.may_keep_scratch |= rules_.device.is_cuda() && may_keep_scratch(op);
    made_.is_replayable &= is_replayable(op);
    for_each_subgraph(node, [&](const onnx::GraphProto&) { made_.is_replayable = false; });
    const std::vector<TensorId> sources = note_reads(node, op, position);
    for (const std::string& name : node.output()) {
      if (name.empty()) continue;
      const TensorId id = find(name);
      if (is_written(id)) {
        note_write(id, op, sources, position);
        continue;
      }
      step.has_unbound_output = true;
      // Whoever reads such an output may be reading the arena. A sequence may hold its members so.
      const bool is_container = id != kNoTensor && profile_.tensors[id].dtype == DatumType{};
      if (may_alias_input(op) || is_container) {
        std::vector<TensorId> held = first_input_sources(node, sources);
        holds_[name] = std::move(held);
      }
    }
  }

  // A Reshape's output has the bytes of its data alone, not those of its shape.
  std::vector<TensorId> first_input_sources(const onnx::NodeProto& node,
                                            const std::vector<TensorId>& all) const {
    const std::string op = kernel_of(node);
    if (!may_alias_input(op) || is_custom_op(op) || node.input().empty()) return all;
    const auto held = holds_.find(node.input(0));
    return held != holds_.end() ? held->second : std::vector<TensorId>();
  }

  // Returns the inputs and written tensors whose bytes the node reads.
  std::vector<TensorId> note_reads(const onnx::NodeProto& node, const std::string& op,
                                   Position position) {
    std::vector<absl::string_view> names;
    if (!reads_only_shape(op)) collect_reads(node, names);
    std::vector<TensorId> sources;
    for (const absl::string_view name : names) {
      const auto held = holds_.find(name);
      if (held == holds_.end()) continue;
      std::ranges::copy(held->second, std::back_inserter(sources));
      const TensorId id = find(name);
      if (id != kNoTensor && bindings_.has_address(id)) made_.steps.back().reads.push_back(id);
    }
    for (const TensorId source : sources) {
      if (uses_[source].written >= position) made_.unconfirmed.push_back(source);
      if (bindings_.roles[source] == Role::kConstant) note_weight_read(source, op);
      uses_[source].last = position;
    }
    return sources;
  }

  // Any node but its lookup, such as a cast that has been added, would read all of a table.
  void note_weight_read(TensorId id, const std::string& op) {
    StepRange& reads = made_.weight_reads.at(id);
    reads.last = made_.steps.size() - 1;
    if (uses_[id].last == kBeforeTheRun) reads.first = reads.last;
    for (const FedLookup& lookup : interface_.lookups) {
      if (std::ranges::count(lookup.tables, id) > 0 && op != schema_.nodes[lookup.node].op)
        made_.unconfirmed.push_back(id);
    }
  }

  void note_write(TensorId id, const std::string& op, const std::vector<TensorId>& sources,
                  Position position) {
    made_.steps.back().writes.push_back(id);
    uses_[id].written = position;
    uses_[id].last = position;
    const TensorSlot& slot = profile_.tensors[id];
    if (slot.sharing != Sharing::kInPlace || is_safe_in_place(op, slot.dtype, rules_.device))
      return;
    // The kernel is never given the same bytes twice if what it writes over is itself unbound.
    TensorId overwritten = slot.alias_of;
    while (!bindings_.has_address(overwritten) &&
           profile_.tensors[overwritten].sharing == Sharing::kView)
      overwritten = profile_.tensors[overwritten].alias_of;
    const auto is_overwritten = [&](TensorId source) {
      return std::ranges::count(bindings_.sources[overwritten], source) > 0 &&
             std::ranges::count(made_.unconfirmed, source) == 0;
    };
    if (std::ranges::any_of(sources, is_overwritten)) made_.unconfirmed.push_back(id);
  }

  bool is_state(TensorId id, TensorId StatePair::* side) const {
    return std::ranges::count(profile_.states, id, side) > 0;
  }

  bool lasts_to_the_end(TensorId id) const {
    return schema_.tensors[id].is_graph_output ||
           (bindings_.roles[id] == Role::kInput && !is_state(id, &StatePair::input));
  }

  void keep_to_the_end(Position end) {
    for (TensorId id = 0; id < std::ssize(uses_); ++id) {
      if (is_written(id) && uses_[id].written == kNever) made_.unconfirmed.push_back(id);
      if (!lasts_to_the_end(id)) continue;
      for (const TensorId source : bindings_.sources[id]) uses_[source].last = end;
      for (const TensorId source : holds_[schema_.tensors[id].name]) {
        if (bindings_.roles[source] == Role::kConstant)
          made_.weight_reads.at(source).last = made_.steps.size() - 1;
      }
    }
  }

  // From the order alone, backwards: a tensor lives as long as what the plan makes of its bytes.
  void find_planned_lives() {
    const auto extend = [&](TensorId id, std::int64_t step) {
      uses_[id].last_planned_step = std::max(uses_[id].last_planned_step, step);
    };
    const std::int64_t steps = std::ssize(profile_.order);
    for (TensorId id = 0; id < std::ssize(uses_); ++id)
      extend(id, lasts_to_the_end(id) ? steps : 0);
    for (std::int64_t step = steps - 1; step >= 0; --step) {
      const NodeInfo& node = schema_.nodes[profile_.order[step]];
      const bool is_skipped = profile_.nodes[profile_.order[step]].action == NodeAction::kSkip;
      for (const TensorId output : outputs_of(node)) {
        uses_[output].first_planned_step = step;
        extend(output, step);
        const TensorSlot& slot = profile_.tensors[output];
        const std::int64_t last = uses_[output].last_planned_step;
        if (slot.sharing == Sharing::kView) {
          extend(slot.alias_of, last);
        } else if (is_skipped) {
          for (const TensorId piece : reads_of(node)) extend(piece, last);
        }
      }
      if (reads_only_shape(node.op)) continue;
      for (const TensorId read : reads_of(node)) extend(read, step);
    }
  }

  // For each planned step, the last position at which a tensor that dies there may be used.
  std::vector<Position> find_limits() const {
    const std::size_t steps = profile_.order.size();
    std::vector<Position> first_write(steps + 1, kNever);
    std::vector<Position> limits(steps + 1, kNever);
    for (TensorId id = 0; id < std::ssize(uses_); ++id) {
      if (!is_written(id)) continue;
      const auto& [written, last, step, last_step] = uses_[id];
      first_write[step] = std::min(first_write[step], written);
      const auto is_own_pair = [&](const StatePair& pair) {
        return pair.output == id && pair.is_in_place;
      };
      if (profile_.tensors[id].sharing == Sharing::kInPlace ||
          std::ranges::any_of(profile_.states, is_own_pair))
        limits[step] = std::min(limits[step], written);
    }
    Position first_later_write = kNever;
    for (std::size_t step = steps + 1; step-- > 0;) {
      limits[step] = std::min(limits[step], first_later_write - 1);
      first_later_write = std::min(first_later_write, first_write[step]);
    }
    return limits;
  }

  void find_late_uses() {
    const std::vector<Position> limits = find_limits();
    for (TensorId id = 0; id < std::ssize(uses_); ++id) {
      if (uses_[id].last <= limits[uses_[id].last_planned_step]) continue;
      if (is_written(id)) made_.unconfirmed.push_back(id);
      if (!is_state(id, &StatePair::input)) continue;
      // A state's input is where it is, so nothing may be written to the state during the run.
      for (const StatePair& pair : profile_.states) {
        if (is_written(pair.output)) made_.unconfirmed.push_back(pair.output);
      }
    }
  }

  void list_live_tensors() {
    const auto step_at = [&](Position position) {
      return std::ranges::lower_bound(marker_positions_, position) - marker_positions_.begin();
    };
    for (TensorId id = 0; id < std::ssize(uses_); ++id) {
      if (uses_[id].written == kNever || profile_.tensors[id].placement != Placement::kArena)
        continue;
      const std::int64_t last = step_at(uses_[id].last);
      for (std::int64_t step = step_at(uses_[id].written); step <= last; ++step)
        made_.steps[step].live.push_back(id);
    }
  }

  const BindingRules& rules_;
  const DeviceResolvedMemSchema& schema_;
  const Profile& profile_;
  const Bindings& bindings_;
  const GraphInterface& interface_;
  absl::flat_hash_map<absl::string_view, TensorId> ids_;
  // By a name in the actual graph: the inputs and written tensors whose bytes it may be.
  absl::flat_hash_map<absl::string_view, std::vector<TensorId>> holds_;
  std::vector<Uses> uses_;  // By TensorId.
  std::vector<Position> marker_positions_;
  Schedule made_;
};

}  // namespace

Schedule confirm_order(const BindingRules& rules, const Bindings& bindings,
                       const GraphInterface& interface, const onnx::GraphProto& actual) {
  return Confirmer(rules, bindings, interface).confirm(actual);
}

}  // namespace memplan::session
