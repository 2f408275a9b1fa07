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

// Grows a region backwards from one step and one axis of its output, a step at a time. A node joins
// if all that the region wants of it is a part along one axis. One that does not runs before the
// pieces, whole, and then so must all that it reads.
//
// Sizes are estimated as shares of the whole tensors, so one sweep serves every count of pieces.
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
  struct Demand {
    std::optional<Cut> cut;
    double halo = 0;  // What a piece needs beyond its share, as a share of the whole.
    bool is_open = false;
    bool is_needed_whole = false;  // Or along two axes.
    int keeps = 0;                 // These count the tensor's part in its value's Hold.
    int slices = 0;
  };
  // Why a value is whole while the pieces run.
  struct Hold {
    int keeps = 0;
    int slices = 0;  // With these alone, it dies as the last piece starts.
  };

  Demand& demand_of(TensorId tensor);
  Hold& hold_of(TensorId value);
  void change_hold(TensorId tensor, int keeps, int slices);
  void close(TensorId tensor);
  void ask_for(TensorId tensor, Cut cut, double halo);

  bool is_read_later(TensorId tensor) const;
  std::optional<Cut> cut_for(const Node& node);
  void join(const ScheduledGraph::Step& step, Cut cut, const AxisFlow& flow);
  void add_result(TensorId tensor, Cut cut);
  void note_piece_peak(double bytes, double halo_bytes);
  void coarsen(Formula blocks);
  void run_before(NodeId id);
  Bytes peak_before_pieces() const;
  double share(int pieces) const;

  ScheduledGraph& scheduled_;
  const int last_;
  const int axis_;
  int next_;
  Region region_;
  std::int64_t blocks_ = INT32_MAX;
  std::int64_t most_pieces_ = INT64_MAX;
  absl::flat_hash_map<TensorId, Demand> demands_;
  absl::flat_hash_map<TensorId, Hold> holds_;
  std::vector<NodeId> before_;

  // Tensors of which a piece is wanted, and that no member makes so far.
  int open_count_ = 1;
  int fusions_cut_ = 0;
  double open_bytes_ = 0;
  double open_halo_bytes_ = 0;
  std::array<double, kPieceCounts.size()> piece_peaks_{};

  Bytes kept_bytes_ = 0;
  Bytes sliced_bytes_ = 0;
  Bytes result_bytes_ = 0;
  Bytes joining_bytes_ = 0;  // The largest result.
  bool joins_in_place_ = true;
  double repeated_work_ = 0;  // For each cut,
  double repeated_cost_ = 0;  // and for each further piece.
  double copied_bytes_ = 0;
};

}  // namespace memplan::split
