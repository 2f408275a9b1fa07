// Finds how far a model's free dims can be raised.
//
// Each dim is raised alone, to a cap. The sizes that are tried keep its remainder by strides, and
// below an invalid one the end is found by bisection, which gives the length of a table such as
// that of the positions. If two dims end at the same table, as past + seq <= 1024, that becomes a
// limit. If the tops are invalid together in some other way, the dims are raised one after another.

#include "planner/advice/found_ranges.h"

#include <algorithm>
#include <bit>

#include <absl/strings/str_cat.h>

namespace memplan {
namespace {

constexpr std::int64_t kFarSize = 16384;
constexpr std::int64_t kFarFactor = 16;
constexpr std::int64_t kMiddleSize = 1024;
constexpr std::int64_t kMiddleFactor = 4;
constexpr std::int64_t kNearFactor = 8;
constexpr std::int64_t kMostRowsOfAState =
    64;  // On CUDA, one that does not grow is held at its top.
// A size that the data decides multiplies all the others, and their product must not overflow.
constexpr std::int64_t kMostRowsBesideDataDims = 256;

std::int64_t power_of_two_below(std::int64_t size) {
  return static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(size)));
}

DimRange widest_range(const FreeDims::Dim& dim, Reach reach) {
  const std::int64_t size = dim.requested;
  const std::int64_t least = std::min<std::int64_t>(size, 1);
  if (dim.is_on_state && dim.is_on_others)
    return {dim.name, least, std::max(size, kMostRowsOfAState)};
  if (dim.is_on_state)
    return {dim.name, 0, reach == Reach::kFar ? kFarSize * kFarFactor : kFarSize};
  switch (reach) {
    case Reach::kFar: return {dim.name, least, std::max(kFarSize, kFarFactor * size)};
    case Reach::kMiddle: return {dim.name, least, std::max(kMiddleSize, kMiddleFactor * size)};
    case Reach::kNear: break;
  }
  return {dim.name, std::max(least, size / kNearFactor),
          size > 1 ? 2 * power_of_two_below(size - 1) : size};
}

bool has_dynamic_tensors(const ShapeInference& inference, const FreeDims& free) {
  Point requested;
  for (const FreeDims::Dim& dim : free.dims) requested.push_back(dim.requested);
  const auto shapes = inference.run({.input_dims = free.input_dims_at(requested)});
  return shapes.ok() && !std::ranges::all_of(*shapes, &TensorShape::is_sized);
}

bool is_batch_of_one(const FreeDims& free, std::size_t dim) {
  return free.dims[dim].requested == 1 && !free.dims[dim].is_on_state &&
         std::ranges::any_of(free.inputs, [&](const std::vector<FreeDims::Axis>& axes) {
           return axes.size() > 1 && axes.front().dims == std::vector{dim};
         });
}

class TopSearch {
 public:
  TopSearch(const ShapeInference& inference, const FreeDims& free)
      : inference_(inference), free_(free) {}

  bool is_valid(const Point& sizes) const {
    return is_valid_at(inference_, free_.input_dims_at(sizes), free_.unusual);
  }

  // The largest size up to `cap` that is found for the dim, with the others as in `start`.
  std::int64_t top_of(std::size_t dim, const Point& start, std::int64_t cap) const {
    const auto is_valid_size = [&](std::int64_t size) {
      Point sizes = start;
      sizes[dim] = size;
      return is_valid(sizes);
    };
    const std::int64_t size = start[dim];
    std::int64_t valid = size;
    std::int64_t invalid = 0;
    for (std::int64_t aim = cap; aim > size && valid == size; aim /= 2) {
      const std::int64_t multiple = size > 0 ? aim / size * size : aim;
      for (const std::int64_t candidate : {aim, multiple, size + power_of_two_below(aim - size)}) {
        if (valid == size && is_valid_size(candidate)) valid = candidate;
      }
      if (valid == size) invalid = aim;
    }
    while (invalid - valid > 1) {
      const std::int64_t middle = valid + (invalid - valid) / 2;
      if (is_valid_size(middle)) {
        valid = middle;
      } else {
        invalid = middle;
      }
    }
    return valid;
  }

 private:
  const ShapeInference& inference_;
  const FreeDims& free_;
};

// Whether the two dims share a table. If so, each may go as far as the other's bottom allows.
bool add_limit_on_sum(const TopSearch& search, std::size_t first, std::size_t second,
                      const Point& start, const Point& tops, FoundRanges& found) {
  const std::int64_t sum = tops[first] + start[second];
  if (tops[second] + start[first] != sum) return false;
  Point balanced = tops;
  balanced[first] = (tops[first] + start[first]) / 2;
  balanced[second] = sum - balanced[first];
  if (!search.is_valid(balanced)) return false;
  DimRange& one = found.dims[first];
  DimRange& other = found.dims[second];
  for (std::size_t dim = 0; dim < tops.size(); ++dim) {
    const std::int64_t top = dim == first    ? sum - other.min
                             : dim == second ? sum - one.min
                                             : tops[dim];
    found.dims[dim].max = std::min(found.dims[dim].max, top);
  }
  found.limits.push_back(absl::StrCat(one.name, "+", other.name, "<=", sum));
  return true;
}

}  // namespace

FoundRanges find_ranges(const ShapeInference& inference, const FreeDims& free,
                        const std::vector<DimRange>& given, Reach reach) {
  FoundRanges found;
  Point start;
  std::vector<bool> is_given;
  const bool has_data_dims = has_dynamic_tensors(inference, free);
  for (const FreeDims::Dim& dim : free.dims) {
    const auto range = std::ranges::find(given, dim.name, &DimRange::name);
    is_given.push_back(range != given.end() && range->expression.empty());
    found.dims.push_back(is_given.back() ? *range : widest_range(dim, reach));
    if (!is_given.back() && has_data_dims && is_batch_of_one(free, start.size()))
      found.dims.back().max = std::min(found.dims.back().max, kMostRowsBesideDataDims);
    start.push_back(dim.valid <= found.dims.back().max ? dim.valid : dim.requested);
  }
  const TopSearch search(inference, free);
  const auto top_of = [&](std::size_t dim, const Point& from) {
    return is_given[dim] ? found.dims[dim].max : search.top_of(dim, from, found.dims[dim].max);
  };
  Point tops;
  for (std::size_t dim = 0; dim < start.size(); ++dim) tops.push_back(top_of(dim, start));

  if (!search.is_valid(tops)) {
    for (std::size_t second = 0; second < tops.size(); ++second) {
      for (std::size_t first = 0; first < second; ++first) {
        if (add_limit_on_sum(search, first, second, start, tops, found)) return found;
      }
    }
    tops = start;
    for (std::size_t dim = 0; dim < tops.size(); ++dim) tops[dim] = top_of(dim, tops);
  }
  for (std::size_t dim = 0; dim < tops.size(); ++dim) found.dims[dim].max = tops[dim];
  return found;
}

}  // namespace memplan
