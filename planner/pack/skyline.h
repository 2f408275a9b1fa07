#pragma once

#include <cstdint>
#include <vector>

#include "planner/pack/instance.h"

namespace memplan::packing {

// Builds a packing bottom-up in about n log n: into the lowest stretch of the skyline goes the
// item of highest priority that lies within it, and a stretch that holds none is raised to its
// lower neighbour. Some priorities give an optimal packing. Not for instances with fixed items.
class SkylinePacker {
 public:
  explicit SkylinePacker(const Instance& instance);

  // An empty solution if interrupted. Adds to `work`.
  Solution pack(const std::vector<double>& priorities, const Interrupt& interrupt,
                std::int64_t& work);

 private:
  // A k-d tree over (begin, end), stored as a sorted array: each range's middle is its root.
  struct Entry {
    int item, begin, end;
    int max_begin, min_end;  // Over the subtree.
    double priority;
    double best;  // The highest priority of the unplaced items in the subtree.
  };
  struct Query {
    int begin, end;
    int found = -1;
    double priority;
    std::int64_t visits = 0;
  };

  void build(int low, int high, bool by_end);
  double best_in(int low, int high) const;
  void refresh(int low, int high);
  void refresh_all(int low, int high);
  void remove(int position, int low, int high);
  void find(int low, int high, Query& query) const;

  const Instance& instance_;
  std::vector<Entry> tree_;
};

}  // namespace memplan::packing
