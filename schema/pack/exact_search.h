#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include <absl/container/inlined_vector.h>

#include "schema/pack/instance.h"
#include "schema/pack/level.h"
#include "schema/pack/trail.h"

namespace memplan::packing {

// A complete search for a packing under a capacity. Its source file has the rules.
class ExactSearch {
 public:
  enum class Outcome : std::uint8_t { kFound, kImpossible, kGaveUp };

  // Whether the tables of an instance would be small enough.
  static bool can_handle(const Instance& instance);

  explicit ExactSearch(const Instance& instance);

  // One descent from scratch that gives up after `failures` dead ends. Among equally fitting
  // items, those of higher priority are tried first. Adds to `work`.
  Outcome run(Bytes capacity, const std::vector<double>& priorities, std::int64_t failures,
              const Interrupt& interrupt, std::int64_t& work);

  Solution solution() const;

 private:
  struct Range {
    int begin = 0;
    int end = 0;

    bool overlaps(Range other) const { return begin < other.end && other.begin < end; }
    void include(Range other) {
      begin = std::min(begin, other.begin);
      end = std::max(end, other.end);
    }
  };
  struct Part : Range {
    double weight = 0;
  };
  struct Mark {
    std::size_t levels = 0;
    std::size_t counts = 0;
  };
  struct Valley : Range {
    Level level;
    Level left;  // The neighbours' levels.
    Level right;
  };
  struct Choice {
    Valley valley;
    int section = -1;  // -1 if no item fits the valley.
    double score = 0;
  };

  bool solve(Range range);
  absl::InlinedVector<Part, 2> independent_parts(Range range) const;
  bool solve_connected(Range range);
  Choice choose(Range range);
  bool score_sections(const Valley& valley, Choice& best);
  absl::InlinedVector<int, 16> candidates(const Choice& choice) const;
  bool branch(Range range, const Choice& choice);
  bool give_up_valley(const Valley& valley);
  bool wastes_a_hole(const Valley& valley, Level side) const;
  bool place(int index, Level level);
  bool lift(Range range, Level level);
  bool has_room(int section);
  Range explain_overflow(int section);
  bool is_candidate(int item, Level level) const;
  bool waits_for_an_equal_item(int item) const;
  bool fail(Range conflict);
  Range with_neighbours(Range range) const;
  void undo(Mark mark);

  const Instance& instance_;
  const std::vector<Item>& items_;
  std::vector<std::vector<int>> covering_;  // By section.
  std::vector<int> first_from_;         // By section: the first item that begins there or later.
  std::vector<bool> repeats_previous_;  // By item.

  std::vector<Level> level_;      // By section.
  std::vector<Bytes> remaining_;  // By section.
  // By section: unplaced items that also cover the one before.
  std::vector<std::int64_t> crossing_;
  std::vector<Level> floor_;  // By item: the highest level under it; kPlaced once placed.
  std::vector<Bytes> offsets_;
  Trail<Level> level_trail_;
  Trail<std::int64_t> count_trail_;

  std::vector<int> witness_;    // By section: an item that was low enough when last checked.
  std::vector<double> weight_;  // By section: how often it failed lately.
  std::vector<int> count_change_;
  Range conflict_;

  Bytes capacity_ = 0;
  const std::vector<double>* priorities_ = nullptr;
  const Interrupt* interrupt_ = nullptr;
  std::int64_t failures_left_ = 0;
  std::int64_t work_ = 0;
  std::int64_t next_interrupt_check_ = 0;
  int depth_ = 0;
};

}  // namespace memplan::packing
