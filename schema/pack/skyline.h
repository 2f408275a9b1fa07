#pragma once

#include <cstdint>
#include <vector>

#include "schema/pack/instance.h"

namespace memplan::packing {

// Builds a packing bottom-up, by priorities. An item that would meet a fixed one goes above it.
class SkylinePacker {
 public:
  // Each placement looks at every fixed item, so they must be few.
  static bool can_handle(const Instance& instance);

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

  Bytes offset_clear_of_fixed(const Item& item, Bytes floor) const;

  const Instance& instance_;
  std::vector<int> fixed_;  // By offset.
  std::vector<Entry> tree_;
};

}  // namespace memplan::packing
