#pragma once

#include <optional>
#include <vector>

#include "planner/split/sweep.h"

namespace memplan::split {

// What all regions together may add.
struct Allowance {
  double work = 0;
  double nodes = 0;
};

struct Pick {
  std::size_t candidate = 0;
  Estimate estimate;
};

// Every stretch of the plan's order that a region could cover, and the cheapest set of them under a
// given peak.
class RegionChoice {
 public:
  RegionChoice(ScheduledGraph& scheduled, double most_work);

  // Nothing if the estimates show no way.
  std::optional<std::vector<Pick>> under(Bytes peak, const Allowance& allowance) const;
  Bytes lowest_peak(const Allowance& allowance) const;

  Region region_of(const Pick& pick) const;
  // For a region that cannot be written. Longer ones with its end and axis would fail too.
  void rule_out(const Pick& pick);

 private:
  struct Candidate {
    int first_step = 0;
    int last_step = 0;
    int axis = 0;
    std::vector<Estimate> estimates;  // With falling peaks.
  };

  void add_candidates(int last_step, int axis, double most_work);
  std::optional<std::vector<Pick>> cheapest(Bytes peak, double work_weight) const;

  ScheduledGraph& scheduled_;
  Bytes peak_ = 0;
  std::vector<Candidate> candidates_;  // By last step.
};

}  // namespace memplan::split
