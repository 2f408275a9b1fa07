#pragma once

#include <utility>
#include <vector>

namespace memplan::packing {

// Assignments that a search can take back, latest first.
template <typename Value>
class Trail {
 public:
  void set(Value& cell, Value value) {
    entries_.emplace_back(&cell, cell);
    cell = value;
  }

  std::size_t size() const { return entries_.size(); }

  void undo_to(std::size_t size) {
    while (entries_.size() > size) {
      const auto& [cell, earlier] = entries_.back();
      *cell = earlier;
      entries_.pop_back();
    }
  }

 private:
  std::vector<std::pair<Value*, Value>> entries_;
};

}  // namespace memplan::packing
