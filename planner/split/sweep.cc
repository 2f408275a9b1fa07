#include "planner/split/sweep.h"

#include <algorithm>

namespace memplan::split {
namespace {

// Of the nodes that run before the pieces, those with a negligible share of the peak are not
// counted.
constexpr std::size_t kMostRunBefore = 48;
constexpr Bytes kNegligibleShare = 128;

// The two pieces of a single cut each have half of the halo.
double halo_share(int pieces) { return pieces == 2 ? 0.5 : 1; }

double piece_bytes(const ScheduledGraph::Tensor& tensor) {
  return tensor.is_folded ? 0 : static_cast<double>(tensor.bytes);
}

}  // namespace

Sweep::Sweep(ScheduledGraph& scheduled, int last_step, int axis)
    : scheduled_(scheduled),
      last_(last_step),
      axis_(axis),
      next_(last_step),
      kept_bytes_(scheduled.steps()[last_step].live_after) {}

bool Sweep::is_read_later(TensorId tensor) const {
  return scheduled_.tensor(tensor).last_read > last_;
}

Sweep::Demand& Sweep::demand_of(TensorId tensor) {
  return demands_.try_emplace(tensor, Demand{.keeps = is_read_later(tensor) ? 1 : 0}).first->second;
}

Sweep::Hold& Sweep::hold_of(TensorId value) {
  const auto [found, is_new] = holds_.try_emplace(value);
  for (const TensorId view : scheduled_.tensor(value).views) {
    if (is_new && scheduled_.tensor(view).made <= last_ && is_read_later(view))
      ++found->second.keeps;
  }
  return found->second;
}

void Sweep::change_hold(TensorId tensor, int keeps, int slices) {
  const ScheduledGraph::Tensor& own = scheduled_.tensor(tensor);
  Demand& demand = demand_of(tensor);
  demand.keeps += keeps;
  demand.slices += slices;
  Hold& hold = hold_of(own.value);
  const auto count = [&](int sign) {
    kept_bytes_ += hold.keeps > 0 ? sign * own.held : 0;
    sliced_bytes_ += hold.keeps == 0 && hold.slices > 0 ? sign * own.held : 0;
  };
  count(-1);
  hold.keeps += keeps;
  hold.slices += slices;
  count(1);
}

void Sweep::close(TensorId tensor) {
  Demand& demand = demand_of(tensor);
  if (!demand.is_open) return;
  demand.is_open = false;
  open_count_ -= scheduled_.tensor(tensor).made >= 0 ? 1 : 0;
  open_bytes_ -= piece_bytes(scheduled_.tensor(tensor));
  open_halo_bytes_ -= piece_bytes(scheduled_.tensor(tensor)) * demand.halo;
}

void Sweep::ask_for(TensorId tensor, Cut cut, double halo) {
  close(tensor);
  change_hold(tensor, 0, 1);
  Demand& demand = demand_of(tensor);
  fusions_cut_ += !demand.cut && scheduled_.tensor(tensor).is_within_fusion ? 1 : 0;
  demand.is_needed_whole |= demand.cut && *demand.cut != cut;
  demand.cut = cut;
  demand.halo = std::min(std::max(demand.halo, halo), 1.0);
  demand.is_open = true;
  open_count_ += scheduled_.tensor(tensor).made >= 0 ? 1 : 0;
  open_bytes_ += piece_bytes(scheduled_.tensor(tensor));
  open_halo_bytes_ += piece_bytes(scheduled_.tensor(tensor)) * demand.halo;
}

// A branch that runs beside the region is tried along the same axis.
std::optional<Cut> Sweep::cut_for(const Node& node) {
  if (node.outputs.empty() || node.outputs[0] == kNoTensor) return std::nullopt;
  const std::optional<Dims>& dims = scheduled_.shape(node.outputs[0]).dims;
  std::optional<Cut> wanted;
  bool is_possible = dims.has_value();
  node.for_each_output([&](TensorId output) {
    const Demand& demand = demand_of(output);
    const bool is_for_caller = next_ != last_ && scheduled_.graph().tensors[output].is_graph_output;
    is_possible = is_possible && !demand.is_needed_whole && !is_for_caller &&
                  (!wanted || !demand.cut || wanted == demand.cut);
    if (demand.cut) wanted = demand.cut;
  });
  if (!is_possible) return std::nullopt;
  if (wanted || next_ == last_) return wanted.value_or(Cut{axis_});
  const TensorId end = scheduled_.graph().nodes[scheduled_.steps()[last_].node].outputs[0];
  const bool is_alike = dims->size() == scheduled_.shape(end).dims->size() &&
                        std::ranges::any_of(node.outputs, [&](TensorId output) {
                          return output != kNoTensor && is_read_later(output);
                        });
  return is_alike ? std::optional(Cut{axis_}) : std::nullopt;
}

bool Sweep::advance() {
  const ScheduledGraph::Step& step = scheduled_.steps()[next_];
  const std::optional<Cut> cut = cut_for(scheduled_.graph().nodes[step.node]);
  const AxisFlow* flow = cut ? scheduled_.flow(step.node, *cut) : nullptr;
  if (next_ == last_) open_count_ = 0;
  if (flow != nullptr) {
    join(step, *cut, *flow);
  } else {
    run_before(step.node);
  }
  --next_;
  return flow != nullptr;
}

void Sweep::run_before(NodeId id) {
  const Node& node = scheduled_.graph().nodes[id];
  node.for_each_output([&](TensorId output) { close(output); });
  node.for_each_read([&](TensorId input) { demand_of(input).is_needed_whole = true; });
  Bytes bytes = 0;
  node.for_each_read([&](TensorId input) { bytes += scheduled_.tensor(input).held; });
  node.for_each_output([&](TensorId output) { bytes += scheduled_.tensor(output).held; });
  if (bytes > scheduled_.assignment().layout.peak / kNegligibleShare) before_.push_back(id);
  if (before_.size() > kMostRunBefore) open_count_ = 0;
}

double Sweep::share(int pieces) const {
  const std::int64_t largest = (blocks_ + pieces - 1) / pieces;
  return static_cast<double>(largest) / static_cast<double>(blocks_);
}

void Sweep::coarsen(Formula blocks) {
  const std::int64_t count = scheduled_.size_of(blocks);
  if (count >= blocks_) return;
  for (std::size_t i = 0; i < kPieceCounts.size(); ++i) piece_peaks_[i] /= share(kPieceCounts[i]);
  blocks_ = count;
  region_.blocks = blocks;
  for (std::size_t i = 0; i < kPieceCounts.size(); ++i) piece_peaks_[i] *= share(kPieceCounts[i]);
}

void Sweep::note_piece_peak(double bytes, double halo_bytes) {
  for (std::size_t i = 0; i < kPieceCounts.size(); ++i) {
    const int pieces = kPieceCounts[i];
    piece_peaks_[i] =
        std::max(piece_peaks_[i], bytes * share(pieces) + halo_bytes * halo_share(pieces));
  }
}

void Sweep::add_result(TensorId tensor, Cut cut) {
  const ScheduledGraph::Tensor& result = scheduled_.tensor(tensor);
  const bool is_first = region_.results.empty();
  region_.results.emplace_back(tensor, cut);
  fusions_cut_ += result.is_within_fusion ? 1 : 0;
  result_bytes_ += result.bytes;
  joining_bytes_ = std::max(joining_bytes_, result.held);
  joins_in_place_ = joins_in_place_ && result.held > 0 && scheduled_.joins_in_place(tensor, cut);
  copied_bytes_ += static_cast<double>(result.bytes);
  // A piece of it stays through the members that come after.
  for (std::size_t i = 0; !is_first && i < kPieceCounts.size(); ++i)
    piece_peaks_[i] += static_cast<double>(result.bytes) * share(kPieceCounts[i]);
}

void Sweep::join(const ScheduledGraph::Step& step, Cut cut, const AxisFlow& flow) {
  const Node& node = scheduled_.graph().nodes[step.node];
  region_.members.push_back({step.node, cut, &flow});
  coarsen(flow.blocks);
  most_pieces_ = std::min({most_pieces_, blocks_, flow.most_pieces});
  double halo = 0;
  double output_bytes = 0;
  node.for_each_output([&](TensorId output) {
    if (is_read_later(output)) add_result(output, cut);
    const Demand demand = demand_of(output);
    fusions_cut_ -= demand.cut && scheduled_.tensor(output).is_within_fusion ? 1 : 0;
    halo = std::max(halo, demand.halo);
    output_bytes += piece_bytes(scheduled_.tensor(output));
    change_hold(output, -demand.keeps, -demand.slices);
    close(output);
  });
  const std::int64_t blocks = scheduled_.size_of(flow.blocks);
  if (halo > 0 && blocks < scheduled_.size_of(cut.length_in(scheduled_.shape(node.outputs[0]))))
    halo += 1.0 / static_cast<double>(blocks);
  repeated_work_ += step.work * std::min(halo, 1.0);
  repeated_cost_ += output_bytes * halo * 2 * kCostOfAByte;

  const NodeRole& role = scheduled_.assignment().roles.nodes[step.node];
  bool needs_own_bytes = !role.is_whole_view;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const TensorId input = node.inputs[i];
    if (input == kNoTensor || has_input(flow.replaced_inputs, i)) continue;
    if (!flow.inputs[i]) {
      demand_of(input).is_needed_whole = true;
      change_hold(input, 1, 0);
      repeated_cost_ += traits_of(node).reads_little
                            ? 0
                            : static_cast<double>(scheduled_.tensor(input).bytes) * kCostOfAByte;
      continue;
    }
    const Demand before = demand_of(input);
    if (!before.is_open && std::ranges::count(role.overwritable, input) > 0)
      needs_own_bytes = false;
    const auto length =
        static_cast<double>(scheduled_.size_of(flow.inputs[i]->length_in(scheduled_.shape(input))));
    const double own_halo =
        halo + (i == 0 ? static_cast<double>(flow.overlap) / std::max(length, 1.0) : 0);
    if (before.is_open && before.halo != own_halo)
      copied_bytes_ += piece_bytes(scheduled_.tensor(input));
    ask_for(input, *flow.inputs[i], own_halo);
  }
  repeated_cost_ += role.is_whole_view ? 0 : kCostOfACall;
  const double written = needs_own_bytes ? output_bytes : 0;
  note_piece_peak(open_bytes_ + written, open_halo_bytes_ + written * halo);
  for (double& peak : piece_peaks_)
    peak = std::max(peak, static_cast<double>(role.padded_workspace));
}

Bytes Sweep::peak_before_pieces() const {
  absl::flat_hash_map<TensorId, bool> is_live;  // By value, where that differs from the holds.
  const auto set_live = [&](TensorId tensor, bool wanted) -> Bytes {
    const ScheduledGraph::Tensor& own = scheduled_.tensor(tensor);
    const auto hold = holds_.find(own.value);
    const auto is_later = [&](TensorId view) {
      return scheduled_.tensor(view).made <= last_ && is_read_later(view);
    };
    const bool is_held = hold != holds_.end()
                             ? hold->second.keeps + hold->second.slices > 0
                             : std::ranges::any_of(scheduled_.tensor(own.value).views, is_later);
    bool& state = is_live.try_emplace(own.value, is_held).first->second;
    return std::exchange(state, wanted) == wanted ? 0 : own.held;
  };
  Bytes live = kept_bytes_ + sliced_bytes_;
  Bytes peak = 0;
  for (const NodeId id : before_) {
    const Node& node = scheduled_.graph().nodes[id];
    const NodeRole& role = scheduled_.assignment().roles.nodes[id];
    Bytes reused = 0;
    node.for_each_read([&](TensorId input) {
      const Bytes added = set_live(input, true);
      live += added;
      if (std::ranges::count(role.overwritable, input) > 0) reused = std::max(reused, added);
    });
    peak = std::max(peak, live - reused + role.padded_workspace);
    node.for_each_output([&](TensorId output) {
      if (scheduled_.tensor(output).value == output) live -= set_live(output, false);
    });
  }
  return peak;
}

std::vector<Estimate> Sweep::estimates() const {
  if (fusions_cut_ > 0) return {};
  const auto kept = static_cast<double>(kept_bytes_);
  const auto sliced = static_cast<double>(sliced_bytes_);
  const auto results = static_cast<double>(result_bytes_);
  const auto before = static_cast<double>(peak_before_pieces());
  const auto slices = static_cast<double>(open_count_ + 1);
  std::vector<Estimate> estimates;
  for (std::size_t i = 0; i < kPieceCounts.size() && kPieceCounts[i] <= most_pieces_; ++i) {
    const int pieces = kPieceCounts[i];
    const double cuts = pieces - 1;
    const double one = results / pieces;
    const double last_slices = open_bytes_ * share(pieces) + open_halo_bytes_ * halo_share(pieces);
    double peak = std::max({sliced + results - 2 * one + piece_peaks_[i],
                            sliced + results - one + last_slices, results - one + piece_peaks_[i],
                            results + static_cast<double>(joining_bytes_)});
    if (joins_in_place_) peak = std::min(peak, sliced + results + piece_peaks_[i]);
    const double copies =
        2 * (copied_bytes_ + open_bytes_ + cuts * open_halo_bytes_) * kCostOfAByte;
    estimates.push_back({pieces, static_cast<Bytes>(std::max(kept + peak, before)),
                         cuts * repeated_work_,
                         cuts * repeated_cost_ + copies + pieces * slices * kCostOfACall,
                         cuts * static_cast<double>(region_.members.size()) + pieces * slices});
  }
  return estimates;
}

Region Sweep::region(int pieces) const {
  Region region = region_;
  region.pieces = pieces;
  return region;
}

}  // namespace memplan::split
