#pragma once

#include <algorithm>
#include <vector>

namespace memplan::packing {

// Maxima over half-open ranges of a fixed list of values that are not negative.
template <typename Value>
class RangeMax {
 public:
  explicit RangeMax(const std::vector<Value>& values) : size_(values.size()), tree_(2 * size_) {
    std::ranges::copy(values, tree_.begin() + static_cast<std::ptrdiff_t>(size_));
    for (std::size_t node = size_; node-- > 1;)
      tree_[node] = std::max(tree_[2 * node], tree_[2 * node + 1]);
  }

  Value over(std::size_t begin, std::size_t end) const {
    Value largest{};
    for (begin += size_, end += size_; begin < end; begin /= 2, end /= 2) {
      if (begin % 2 == 1) largest = std::max(largest, tree_[begin++]);
      if (end % 2 == 1) largest = std::max(largest, tree_[--end]);
    }
    return largest;
  }

 private:
  std::size_t size_;
  std::vector<Value> tree_;
};

}  // namespace memplan::packing
