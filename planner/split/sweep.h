#pragma once

#include <array>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "planner/split/scheduled_graph.h"

namespace memplan::split {

inline constexpr std::array kPieceCounts = {2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24, 32, 48, 64};

// Nodes that run a piece at a time, in place of the last of them.
struct Region {
  struct Member {
    NodeId node = kNoNode;
    Cut cut;
    const AxisFlow* flow = nullptr;
  };
  std::vector<Member> members;                    // From the last to the first.
  std::vector<std::pair<TensorId, Cut>> results;  // What is read outside, and so joined again.
  Formula blocks;                                 // The fewest that any member has.
  int pieces = 0;
};

// What a region would come to, with so many pieces.
struct Estimate {
  int pieces = 0;
  Bytes peak = 0;
  double extra_work = 0;  // Multiply-adds.
  double overhead = 0;    // Of copies, calls, and reading weights again.
  double extra_nodes = 0;
};

// The regions that end at one step and are cut along one axis of its output, each a step longer
// than the last.
class Sweep {
 public:
  Sweep(ScheduledGraph& scheduled, int last_step, int axis);

  bool is_open() const { return next_ >= 0 && open_count_ > 0; }
  // Whether that step's node joined.
  bool advance();
  int first_step() const { return next_ + 1; }

  std::vector<Estimate> estimates() const;
  double least_extra_work() const { return repeated_work_; }
  Region region(int pieces) const;

 private:
  // Why the region needs a value whole.
  struct ValueReads {
    int whole_reads = 0;   // By members, or after the region. It is then kept through all pieces.
    int sliced_reads = 0;  // With these alone, it dies once the last piece has its slices.
  };
  // What the members want of one tensor.
  struct Demand {
    std::optional<Cut> cut;
    double halo = 0;  // What a piece needs beyond its share, as a share of the whole.
    bool is_open = false;
    bool is_needed_whole = false;  // Or along two axes.
    int whole_reads = 0;           // These are the tensor's part of its value's ValueReads.
    int sliced_reads = 0;
  };

  Demand& demand_of(TensorId tensor);
  ValueReads& reads_of(TensorId value);
  void count_reads(TensorId tensor, int whole_reads, int sliced_reads);
  void close(TensorId tensor);
  void ask_for(TensorId tensor, Cut cut, double halo);

  bool is_read_later(TensorId tensor) const;
  int reads_after_region(TensorId value) const;
  std::optional<Cut> cut_for(const Node& node);
  void join(const ScheduledGraph::Step& step, Cut cut, const AxisFlow& flow);
  // Returns whether the piece of that input dies in this node, and so could be written over.
  bool want_piece_of(TensorId input, Cut cut, double halo);
  void want_whole(const Node& node, TensorId input);
  void add_result(TensorId tensor, Cut cut);
  void note_piece_peak(double bytes, double halo_bytes);
  void coarsen(Formula blocks);
  void run_before(NodeId id);
  Bytes peak_before_pieces() const;
  double peak_of_pieces(std::size_t count_index) const;
  double share(int pieces) const;

  ScheduledGraph& scheduled_;
  const int last_;
  const int axis_;
  int next_;
  Region region_;
  std::int64_t blocks_ = INT32_MAX;
  std::int64_t most_pieces_ = INT64_MAX;
  absl::flat_hash_map<TensorId, Demand> demands_;
  absl::flat_hash_map<TensorId, ValueReads> reads_;
  std::vector<NodeId> before_;

  // Tensors of which a piece is wanted, and that no member makes so far.
  int open_count_ = 1;
  int fusions_cut_ = 0;  // Slices and joins within what an engine would fuse.
  double open_bytes_ = 0;
  double open_halo_bytes_ = 0;
  std::array<double, kPieceCounts.size()> piece_peaks_{};  // The most that one piece has live.

  Bytes kept_bytes_ = 0;    // Of values with whole reads.
  Bytes sliced_bytes_ = 0;  // Of values with sliced reads alone.
  Bytes result_bytes_ = 0;
  Bytes joining_bytes_ = 0;  // The largest result.
  bool joins_in_place_ = true;
  double repeated_work_ = 0;  // For each cut,
  double repeated_cost_ = 0;  // and for each further piece.
  double copied_bytes_ = 0;
};

}  // namespace memplan::split
