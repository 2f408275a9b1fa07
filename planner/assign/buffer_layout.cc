// Groups tensors into buffers with lifetimes, for a given order.
//
// A tensor and its views are one value, which lives until the last of them is read. An output that
// is written over an input that dies at its node joins that input's group. Then a Concat's inputs,
// or a Split's outputs, may move inside the group of the whole. That saves a copy, but the whole
// must live as long as its parts, so a merge is taken only if it does not raise the peak of the
// steps affected.
//
// In `a = Conv(x)  b = Relu(a)  c = Conv(x)  y = Concat(b, c)`, b is written over a, and both b and
// c lie inside y. There is one buffer, which is live from the first step.

#include "planner/assign/buffer_layout.h"

#include <algorithm>
#include <iterator>

#include "planner/assign/live_bytes.h"

namespace memplan {
namespace {

using Step = std::int64_t;
constexpr Step kNever = INT64_MAX;
constexpr std::size_t kMostSubsetsTried = 16;

// Values that share one buffer. Groups form a forest: a merged one points into its parent.
struct Group {
  Bytes size = 0;
  Step first = 0;
  Step last = 0;
  Bytes alignment = 1;           // Values that share bytes have elements of one width.
  std::vector<Step> overwrites;  // The steps at which something in it is replaced in place.
  std::int64_t parent = -1;
  Bytes offset = 0;

  Step first_overwrite_after(Step step) const {
    Step earliest = kNever;
    for (const Step overwrite : overwrites)
      earliest = overwrite > step ? std::min(earliest, overwrite) : earliest;
    return earliest;
  }
};

struct Merge {
  const Part* part;
  std::int64_t group;
};

class LayoutBuilder {
 public:
  LayoutBuilder(const Workload& workload, const Roles& roles, std::vector<NodeId> order)
      : workload_(workload),
        graph_(workload.graph),
        roles_(roles),
        end_(std::ssize(order)),
        layout_{std::move(order), std::vector<TensorLayout>(graph_.tensors.size()),
                std::vector<NodeLayout>(graph_.nodes.size())},
        value_end_(graph_.tensors.size()),
        group_of_(graph_.tensors.size(), -1) {}

  Layout build() {
    find_lifetimes();
    chain_in_place_writes();
    if (roles_.has_parts()) merge_parts();
    make_buffers();
    return std::move(layout_);
  }

 private:
  TensorId value_of(TensorId tensor) const { return roles_.tensors[tensor].value; }

  // While deciding, what is pinned lives one step past the last node, so that nothing sees it die.
  void find_lifetimes() {
    for (Step step = 0; step < end_; ++step) {
      const Node& node = graph_.nodes[layout_.order[step]];
      node.for_each_output([&](TensorId tensor) {
        layout_.tensors[tensor].first_step = step;
        layout_.tensors[tensor].last_step = step;
      });
      node.for_each_read([&](TensorId tensor) { layout_.tensors[tensor].last_step = step; });
      layout_.nodes[layout_.order[step]].action = roles_.nodes[layout_.order[step]].action;
    }
    for (TensorId id = 0; id < std::ssize(graph_.tensors); ++id) {
      TensorLayout& tensor = layout_.tensors[id];
      const TensorRole& role = roles_.tensors[id];
      if (graph_.tensors[id].is_graph_output ||
          graph_.tensors[id].origin == TensorOrigin::kGraphInput) {
        tensor.last_step = std::max<Step>(end_ - 1, 0);
      }
      value_end_[role.value] = roles_.tensors[role.value].is_pinned
                                   ? end_
                                   : std::max(value_end_[role.value], tensor.last_step);
      if (role.view_of == kNoTensor) continue;
      tensor.sharing = Sharing::kView;
      tensor.alias_of = role.view_of;
      tensor.offset = role.view_offset;
    }
  }

  void start_group(TensorId value) {
    if (!roles_.is_arena_value(value) || group_of_[value] >= 0) return;
    group_of_[value] = std::ssize(groups_);
    groups_.push_back({roles_.tensors[value].padded_bytes, layout_.tensors[value].first_step,
                       value_end_[value], workload_.alignment_of(value)});
  }

  void chain_in_place_writes() {
    for (const GraphInput& input : graph_.inputs) start_group(input.tensor);
    for (Step step = 0; step < end_; ++step) {
      const NodeId id = layout_.order[step];
      const Node& node = graph_.nodes[id];
      for (const TensorId input : roles_.nodes[id].overwritable) {
        if (value_end_[value_of(input)] != step) continue;
        const TensorId output = node.outputs[0];
        group_of_[output] = group_of_[value_of(input)];
        Group& group = groups_[group_of_[output]];
        group.last = value_end_[output];
        group.overwrites.push_back(step);
        layout_.tensors[output].sharing = Sharing::kInPlace;
        layout_.tensors[output].alias_of = input;
        break;
      }
      node.for_each_output([&](TensorId tensor) { start_group(tensor); });
    }
  }

  // The outermost group that holds a value, and the value's offset in it.
  std::pair<std::int64_t, Bytes> locate(TensorId value) {
    Group& own = groups_[group_of_[value]];
    if (own.parent < 0) return {group_of_[value], 0};
    absl::InlinedVector<Group*, 8> path;
    for (Group* group = &own; group->parent >= 0; group = &groups_[group->parent])
      path.push_back(group);
    for (std::size_t i = path.size() - 1; i-- > 0;) {
      path[i]->offset += path[i + 1]->offset;
      path[i]->parent = path[i + 1]->parent;
    }
    return {own.parent, own.offset};
  }

  void merge_parts() {
    LiveBytes live(end_ + 1);
    for (const Group& group : groups_) live.add(group.first, group.last, group.size);
    for (Step step = 0; step < end_; ++step)
      live.add(step, step, roles_.nodes[layout_.order[step]].padded_workspace);
    for (Step step = 0; step < end_; ++step) {
      const NodeId id = layout_.order[step];
      if (roles_.nodes[id].parts.empty()) continue;
      if (joins_parts(graph_.nodes[id])) {
        merge_concat(id, step, live);
      } else {
        merge_split(id, step, live);
      }
    }
  }

  // Once a piece and the output are the same bytes, neither may be overwritten while the other is
  // needed.
  void merge_concat(NodeId id, Step step, LiveBytes& live) {
    const Node& node = graph_.nodes[id];
    const std::int64_t whole = group_of_[node.outputs[0]];
    const Step overwritten = groups_[whole].first_overwrite_after(step);
    std::vector<Merge> merges;
    for (const Part& part : roles_.nodes[id].parts) {
      const std::int64_t index = group_of_[part.value];
      const Group& group = groups_[index];
      // A value that already lies inside another cannot move.
      if (group.parent < 0 && index != whole && group.first_overwrite_after(step) == kNever &&
          group.last < overwritten && std::ranges::count(merges, index, &Merge::group) == 0) {
        merges.push_back({&part, index});
      }
    }
    std::ranges::stable_sort(merges, {},
                             [&](const Merge& merge) { return groups_[merge.group].first; });
    NodeLayout& layout = layout_.nodes[id];
    for (const Merge& merge : commit_best(whole, 0, merges, live))
      layout.inputs_in_place.push_back(static_cast<std::int64_t>(merge.part->index));
    std::ranges::sort(layout.inputs_in_place);
    const auto has_bytes = [&](TensorId input) { return workload_.shapes[input].bytes > 0; };
    if (std::ssize(layout.inputs_in_place) == std::ranges::count_if(node.inputs, has_bytes))
      layout.action = NodeAction::kSkip;
  }

  void merge_split(NodeId id, Step step, LiveBytes& live) {
    const Node& node = graph_.nodes[id];
    const auto [whole, base] = locate(value_of(node.inputs[0]));
    const Step overwritten = groups_[whole].first_overwrite_after(step);
    std::vector<Merge> merges;
    for (const Part& part : roles_.nodes[id].parts) {
      const Group& group = groups_[group_of_[part.value]];
      if (group.parent < 0 && group_of_[part.value] != whole && group.last < overwritten &&
          groups_[whole].last < group.first_overwrite_after(step)) {
        merges.push_back({&part, group_of_[part.value]});
      }
    }
    std::ranges::stable_sort(merges, std::greater(),
                             [&](const Merge& merge) { return groups_[merge.group].last; });
    merges = commit_best(whole, base, merges, live);
    for (const Merge& merge : merges) {
      layout_.tensors[merge.part->value].sharing = Sharing::kView;
      layout_.tensors[merge.part->value].alias_of = node.inputs[0];
    }
    if (merges.size() == node.outputs.size()) layout_.nodes[id].action = NodeAction::kSkip;
  }

  // Adds the change in live bytes from `merges`, or with `sign` -1 takes it back.
  void account(const Group& whole, absl::Span<const Merge> merges, int sign,
               LiveBytes& live) const {
    Step first = whole.first;
    Step last = whole.last;
    for (const Merge& merge : merges) {
      const Group& part = groups_[merge.group];
      live.add(part.first, part.last, -sign * part.size);
      first = std::min(first, part.first);
      last = std::max(last, part.last);
    }
    live.add(whole.first, whole.last, -sign * whole.size);
    live.add(first, last, sign * whole.size);
  }

  // `merges` lists first the parts that would lengthen the whole's life most. Takes the best tail.
  std::vector<Merge> commit_best(std::int64_t whole_index, Bytes base, std::vector<Merge> merges,
                                 LiveBytes& live) {
    Group& whole = groups_[whole_index];
    Step first = whole.first;
    Step last = whole.last;
    for (const Merge& merge : merges) {
      first = std::min(first, groups_[merge.group].first);
      last = std::max(last, groups_[merge.group].last);
    }
    Bytes best_peak = live.peak(first, last) + 1;
    std::size_t best_skipped = merges.size();
    for (std::size_t skipped = 0; skipped < std::min(merges.size(), kMostSubsetsTried); ++skipped) {
      const auto tail = absl::MakeConstSpan(merges).subspan(skipped);
      account(whole, tail, 1, live);
      if (const Bytes peak = live.peak(first, last); peak < best_peak) {
        best_peak = peak;
        best_skipped = skipped;
      }
      account(whole, tail, -1, live);
    }
    merges.erase(merges.begin(), merges.begin() + static_cast<std::ptrdiff_t>(best_skipped));
    account(whole, merges, 1, live);
    for (const Merge& merge : merges) {
      Group& part = groups_[merge.group];
      whole.first = std::min(whole.first, part.first);
      whole.last = std::max(whole.last, part.last);
      std::ranges::copy(part.overwrites, std::back_inserter(whole.overwrites));
      part.parent = whole_index;
      part.offset = base + merge.part->offset;
    }
    return merges;
  }

  void make_buffers() {
    const Step steps = std::max<Step>(end_, 1);
    std::vector<Bytes> change(steps + 1);
    const auto add_buffer = [&](Step first, Step last, Bytes size, Bytes alignment) {
      const Buffer& buffer =
          layout_.buffers.emplace_back(first, std::min(last + 1, steps), size, alignment);
      change[buffer.lower] += size;
      change[buffer.upper] -= size;
      return std::ssize(layout_.buffers) - 1;
    };
    std::vector<std::int64_t> buffer_of(groups_.size());
    for (std::size_t i = 0; i < groups_.size(); ++i) {
      if (groups_[i].parent < 0)
        buffer_of[i] =
            add_buffer(groups_[i].first, groups_[i].last, groups_[i].size, groups_[i].alignment);
    }
    for (TensorId id = 0; id < std::ssize(graph_.tensors); ++id) {
      if (!roles_.in_arena(id)) continue;
      const auto [group, offset] = locate(value_of(id));
      layout_.tensors[id].buffer = buffer_of[group];
      layout_.tensors[id].offset = offset;
    }
    for (Step step = 0; step < end_; ++step) {
      NodeLayout& node = layout_.nodes[layout_.order[step]];
      const Bytes workspace = roles_.nodes[layout_.order[step]].padded_workspace;
      if (workspace > 0 && node.action == NodeAction::kRun)
        node.workspace_buffer = add_buffer(step, step, workspace, workload_.untyped_alignment());
    }
    Bytes live = 0;
    for (const Bytes delta : change) {
      live += delta;
      layout_.peak = std::max(layout_.peak, live);
    }
  }

  const Workload& workload_;
  const Graph& graph_;
  const Roles& roles_;
  Step end_;
  Layout layout_;
  std::vector<Step> value_end_;         // By value.
  std::vector<std::int64_t> group_of_;  // By value.
  std::vector<Group> groups_;
};

}  // namespace

Layout lay_out(const Workload& workload, const Roles& roles, std::vector<NodeId> order) {
  return LayoutBuilder(workload, roles, std::move(order)).build();
}

}  // namespace memplan
