#include "planner/model/topological_order.h"

#include <functional>
#include <iterator>
#include <queue>

namespace memplan {

std::vector<std::int64_t> topological_order(const std::vector<std::vector<std::int64_t>>& needs) {
  std::vector<std::vector<std::int64_t>> blocked_on(needs.size());
  std::vector<std::int64_t> missing(needs.size());
  std::vector<bool> done(needs.size());
  std::priority_queue<std::int64_t, std::vector<std::int64_t>, std::greater<>> ready;
  std::vector<std::int64_t> order;
  for (std::int64_t item = 0; item < std::ssize(needs); ++item) {
    for (const std::int64_t needed : needs[item]) {
      if (done[needed]) continue;
      blocked_on[needed].push_back(item);
      ++missing[item];
    }
    if (missing[item] == 0) ready.push(item);
    while (!ready.empty()) {
      order.push_back(ready.top());
      ready.pop();
      done[order.back()] = true;
      for (const std::int64_t waiter : blocked_on[order.back()]) {
        if (--missing[waiter] == 0) ready.push(waiter);
      }
    }
  }
  return order;
}

}  // namespace memplan
