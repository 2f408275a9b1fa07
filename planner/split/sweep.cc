// Grows a region backwards from its last node, and estimates what splitting it would save and cost.
//
// The sweep walks the plan's order from the region's end towards its start. It keeps a demand for
// each tensor: the cut along which the members so far want a piece of it, or that they need it
// whole. A node joins if it has a flow for the demand on its outputs, and that flow puts demands on
// its inputs. A node that cannot join runs before the pieces, whole, and so needs all its inputs
// whole. A tensor is open while a piece of it is wanted and no member makes it: if the region began
// here, it would be sliced. The sweep ends when no computed tensor is open.
//
// In `a = Expand(x)  b = Relu(a)  y = ReduceSum(b)`, with a and b large, a sweep from y's axis 0
// first has b open, then a, then x. With all three as members, 4 pieces hold a quarter of a and of
// b.
//
// Sizes are shares of the whole tensors at the largest point, so one sweep serves every count of
// pieces. The estimates assume that pieces are equal, and only propose: the planner has the last
// word.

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
  return demands_.try_emplace(tensor, Demand{.whole_reads = is_read_later(tensor) ? 1 : 0})
      .first->second;
}

int Sweep::reads_after_region(TensorId value) const {
  return static_cast<int>(std::ranges::count_if(scheduled_.tensor(value).views, [&](TensorId view) {
    return scheduled_.tensor(view).made <= last_ && is_read_later(view);
  }));
}

Sweep::ValueReads& Sweep::reads_of(TensorId value) {
  const auto [found, is_new] = reads_.try_emplace(value);
  if (is_new) found->second.whole_reads = reads_after_region(value);
  return found->second;
}

// The counts may be negative, for a tensor that a member turns out to make.
void Sweep::count_reads(TensorId tensor, int whole_reads, int sliced_reads) {
  const ScheduledGraph::Tensor& own = scheduled_.tensor(tensor);
  Demand& demand = demand_of(tensor);
  demand.whole_reads += whole_reads;
  demand.sliced_reads += sliced_reads;

  ValueReads& reads = reads_of(own.value);
  const auto add_to_its_total = [&](Bytes bytes) {
    if (reads.whole_reads > 0) {
      kept_bytes_ += bytes;
    } else if (reads.sliced_reads > 0) {
      sliced_bytes_ += bytes;
    }
  };
  add_to_its_total(-own.held);
  reads.whole_reads += whole_reads;
  reads.sliced_reads += sliced_reads;
  add_to_its_total(own.held);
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
  count_reads(tensor, 0, 1);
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

// That of the largest piece.
double Sweep::share(int pieces) const {
  const std::int64_t largest = (blocks_ + pieces - 1) / pieces;
  return static_cast<double>(largest) / static_cast<double>(blocks_);
}

// Pieces have whole blocks of the member that has the fewest, so they may be less equal from now
// on.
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

// Every piece reads it again.
void Sweep::want_whole(const Node& node, TensorId input) {
  demand_of(input).is_needed_whole = true;
  count_reads(input, 1, 0);
  if (!traits_of(node).reads_little)
    repeated_cost_ += static_cast<double>(scheduled_.tensor(input).bytes) * kCostOfAByte;
}

bool Sweep::want_piece_of(TensorId input, Cut cut, double halo) {
  const Demand earlier = demand_of(input);
  // A reader with another halo gets a slice of the piece.
  if (earlier.is_open && earlier.halo != halo)
    copied_bytes_ += piece_bytes(scheduled_.tensor(input));
  ask_for(input, cut, halo);
  return !earlier.is_open;
}

void Sweep::join(const ScheduledGraph::Step& step, Cut cut, const AxisFlow& flow) {
  const Node& node = scheduled_.graph().nodes[step.node];
  region_.members.push_back({step.node, cut, &flow});
  coarsen(flow.blocks);
  most_pieces_ = std::min({most_pieces_, blocks_, flow.most_pieces});
  // The outputs are now made a piece at a time, so nothing needs them whole.
  double halo = 0;
  double output_bytes = 0;
  node.for_each_output([&](TensorId output) {
    if (is_read_later(output)) add_result(output, cut);
    const Demand demand = demand_of(output);
    fusions_cut_ -= demand.cut && scheduled_.tensor(output).is_within_fusion ? 1 : 0;
    halo = std::max(halo, demand.halo);
    output_bytes += piece_bytes(scheduled_.tensor(output));
    count_reads(output, -demand.whole_reads, -demand.sliced_reads);
    close(output);
  });
  // A halo is rounded up to whole blocks.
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
      want_whole(node, input);
      continue;
    }
    // A window widens the halo of the image alone.
    const auto length =
        static_cast<double>(scheduled_.size_of(flow.inputs[i]->length_in(scheduled_.shape(input))));
    const double overlap = i == 0 ? static_cast<double>(flow.overlap) / std::max(length, 1.0) : 0;
    const bool dies_here = want_piece_of(input, *flow.inputs[i], halo + overlap);
    if (dies_here && std::ranges::count(role.overwritable, input) > 0) needs_own_bytes = false;
  }
  repeated_cost_ += role.is_whole_view ? 0 : kCostOfACall;
  const double written = needs_own_bytes ? output_bytes : 0;
  note_piece_peak(open_bytes_ + written, open_halo_bytes_ + written * halo);
  for (double& peak : piece_peaks_)
    peak = std::max(peak, static_cast<double>(role.padded_workspace));
}

// Walks the nodes that run before the pieces backwards, from what is live as the first piece
// starts.
Bytes Sweep::peak_before_pieces() const {
  const auto is_live_at_first_piece = [&](TensorId value) {
    const auto found = reads_.find(value);
    if (found == reads_.end()) return reads_after_region(value) > 0;
    return found->second.whole_reads + found->second.sliced_reads > 0;
  };
  absl::flat_hash_map<TensorId, bool> is_live;  // By value.
  // Returns the bytes that this adds or takes away.
  const auto set_live = [&](TensorId tensor, bool wanted) -> Bytes {
    const ScheduledGraph::Tensor& own = scheduled_.tensor(tensor);
    bool& state = is_live.try_emplace(own.value, is_live_at_first_piece(own.value)).first->second;
    const bool changes = state != wanted;
    state = wanted;
    return changes ? own.held : 0;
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

// Beside the values that are kept throughout. Results pile up as the pieces run, so the peak is at
// one of four moments near the end.
double Sweep::peak_of_pieces(std::size_t count_index) const {
  const int pieces = kPieceCounts[count_index];
  const double piece = piece_peaks_[count_index];
  const auto sliced = static_cast<double>(sliced_bytes_);
  const auto results = static_cast<double>(result_bytes_);
  const double one_result = results / pieces;
  const double slices = open_bytes_ * share(pieces) + open_halo_bytes_ * halo_share(pieces);

  const double in_next_to_last_piece = sliced + results - 2 * one_result + piece;
  // The last piece takes all its slices first, so that the whole inputs die before it runs.
  const double while_slicing_for_last = sliced + results - one_result + slices;
  const double in_last_piece = results - one_result + piece;
  const double while_joining = results + static_cast<double>(joining_bytes_);
  const double peak =
      std::max({in_next_to_last_piece, while_slicing_for_last, in_last_piece, while_joining});
  // Written in place, the results are whole from the first piece on, and joining takes nothing.
  return joins_in_place_ ? std::min(peak, sliced + results + piece) : peak;
}

std::vector<Estimate> Sweep::estimates() const {
  if (fusions_cut_ > 0) return {};
  const auto kept = static_cast<double>(kept_bytes_);
  const auto before = static_cast<double>(peak_before_pieces());
  const auto slice_nodes = static_cast<double>(open_count_ + 1);  // For each piece.
  const auto members = static_cast<double>(region_.members.size());
  std::vector<Estimate> estimates;
  for (std::size_t i = 0; i < kPieceCounts.size() && kPieceCounts[i] <= most_pieces_; ++i) {
    const int pieces = kPieceCounts[i];
    const double cuts = pieces - 1;
    // Each byte that is copied is read and written.
    const double copies =
        2 * (copied_bytes_ + open_bytes_ + cuts * open_halo_bytes_) * kCostOfAByte;
    estimates.push_back(
        {.pieces = pieces,
         .peak = static_cast<Bytes>(std::max(kept + peak_of_pieces(i), before)),
         .extra_work = cuts * repeated_work_,
         .overhead = cuts * repeated_cost_ + copies + pieces * slice_nodes * kCostOfACall,
         .extra_nodes = cuts * members + pieces * slice_nodes});
  }
  return estimates;
}

Region Sweep::region(int pieces) const {
  Region region = region_;
  region.pieces = pieces;
  return region;
}

}  // namespace memplan::split
