// Finds which sizes of a model's inputs can change, and which must change together, by trying
// them near one valid request. The model's own names are only a hint, since exporters reuse and
// omit them, and ONNX Runtime does not hold a request to them.
//
// Axes with the same name and size form a group. A move is a smallest set of groups that can change
// by the same amount. Each move becomes a dim, named after a group that is in no other move. For a
// decoder the moves are {batch}, {seq, total} and {past, total}, and so total = past + seq.
//
// A size of 1 broadcasts, which would hide its ties, so small groups are raised before the search.
// A wrong guess is safe. The plan is proved for whatever is found, and refuses other requests.

#include "planner/advice/free_dims.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <set>

#include <absl/strings/str_join.h>

#include "planner/advice/ties.h"
#include "planner/shapes/call.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan {
namespace {

using GroupSet = std::uint32_t;  // A bit for each group.

constexpr std::size_t kMostGroups = 8;  // All their subsets may be tried.
constexpr std::size_t kMostRaisesTried = 512;
constexpr std::array<std::int64_t, 3> kSteps = {2, 64, 448};  // The larger are for strides.
constexpr std::int64_t kLeastSizeToProbe = 4;  // It can go down a step, and not to 1.
constexpr std::array<std::int64_t, 5> kSmallSizes = {2, 1, 32, 224, 512};  // 1 may broadcast.

struct Group {
  std::string name;
  std::size_t axis = 0;
  std::int64_t size = 0;
  bool is_of_state = false;
};

// The request's axes, but for those that the model fixes.
class Groups {
 public:
  Groups(const Graph& graph, std::vector<Dims> request, bool by_name)
      : request_(std::move(request)) {
    for (std::size_t input = 0; input < request_.size(); ++input) {
      const auto& declared = graph.inputs[input].shape;
      const bool is_declared = declared && declared->size() == request_[input].size();
      const bool is_state =
          std::ranges::count(graph.states, graph.inputs[input].tensor, &StatePair::input) > 0;
      auto& own = group_of_.emplace_back();
      for (std::size_t axis = 0; axis < request_[input].size(); ++axis) {
        const DeclaredDim dim = is_declared ? (*declared)[axis] : DeclaredDim();
        own.push_back(
            dim.size == kUnknownDim
                ? std::optional(add({dim.name, axis, request_[input][axis], is_state}, by_name))
                : std::nullopt);
      }
    }
  }

  // Names are dropped if there are too many, as where each axis has its own.
  static Groups of(const Graph& graph, const std::vector<Dims>& request) {
    Groups by_name(graph, request, /*by_name=*/true);
    return by_name.list.size() <= kMostGroups ? by_name : Groups(graph, request, /*by_name=*/false);
  }

  Point sizes() const {
    Point all;
    for (const Group& group : list) all.push_back(group.size);
    return all;
  }
  std::optional<std::size_t> group_of(std::size_t input, std::size_t axis) const {
    return group_of_[input][axis];
  }
  std::vector<Dims> input_dims_at(const Point& sizes) const {
    std::vector<Dims> dims = request_;
    for (std::size_t input = 0; input < dims.size(); ++input) {
      for (std::size_t axis = 0; axis < dims[input].size(); ++axis) {
        if (const auto group = group_of(input, axis)) dims[input][axis] = sizes[*group];
      }
    }
    return dims;
  }
  // The smallest first. With too many groups, the later small keep their sizes.
  std::vector<GroupSet> subsets() const {
    std::vector<GroupSet> all((1U << std::min(list.size(), kMostGroups)) - 1);
    std::iota(all.begin(), all.end(), 1);
    std::ranges::stable_sort(all, {}, [](GroupSet set) { return std::popcount(set); });
    return all;
  }

  std::vector<Group> list;

 private:
  std::size_t add(const Group& axis, bool by_name) {
    // A recurrent state has its batch on another axis than the inputs beside it.
    const auto is_same = [&](const Group& group) {
      const bool names_tell = by_name && names_in_dim(axis.name).ok();
      return group.size == axis.size && (!by_name || group.name == axis.name) &&
             (names_tell || (group.axis == axis.axis && group.is_of_state == axis.is_of_state));
    };
    const std::size_t index = std::ranges::find_if(list, is_same) - list.begin();
    if (index == list.size()) list.push_back(axis);
    return index;
  }

  std::vector<Dims> request_;
  std::vector<std::vector<std::optional<std::size_t>>> group_of_;
};

bool contains(GroupSet set, std::size_t group) {
  return group < kMostGroups && (set >> group & 1) != 0;
}

Point moved(Point sizes, GroupSet set, std::int64_t step) {
  for (std::size_t group = 0; group < sizes.size(); ++group)
    sizes[group] += contains(set, group) ? step : 0;
  return sizes;
}

GroupSet small_groups(const Point& sizes) {
  GroupSet small = 0;
  for (std::size_t group = 0; group < std::min(sizes.size(), kMostGroups); ++group)
    small |= sizes[group] < kLeastSizeToProbe ? 1U << group : 0;
  return small;
}

class MoveSearch {
 public:
  MoveSearch(const ShapeInference& inference, const Groups& groups)
      : unusual(is_valid_at(inference, groups.input_dims_at(groups.sizes())) ? Unusual::kNone
                                                                             : Unusual::kAll),
        inference_(inference),
        groups_(groups) {}

  const Unusual unusual;

  // The valid sizes with the fewest small groups that raising those can reach. A mask of size 1 may
  // broadcast, and then be left behind, so the first way that is valid need not be the best.
  Point without_small_sizes(const Point& sizes) {
    const GroupSet small = small_groups(sizes);
    std::vector<GroupSet> sets = groups_.subsets();
    std::erase_if(sets, [&](GroupSet set) { return (set & small) == 0; });
    std::ranges::stable_sort(sets, std::greater(),
                             [&](GroupSet set) { return std::popcount(set & small); });
    Point best = sizes;
    for (const GroupSet set : sets) {
      if (small_groups(best) == 0 || raised_.size() >= kMostRaisesTried) break;
      const Point raised = moved(sizes, set, kLeastSizeToProbe);
      if (!raised_.insert(raised).second || !is_valid(raised, sizes)) continue;
      Point reached = without_small_sizes(raised);
      if (std::popcount(small_groups(reached)) < std::popcount(small_groups(best)))
        best = std::move(reached);
    }
    return best;
  }

  // Moves that go both ways come first, since a mask that is too long may be valid, and is still
  // tied. One way is enough for the rest, such as a length that has reached the end of a table.
  std::vector<GroupSet> moves_at(const Point& sizes) const {
    std::vector<GroupSet> moves;
    const auto can_go = [&](GroupSet set, int direction) {
      return std::ranges::any_of(kSteps, [&](std::int64_t step) {
        return is_valid(moved(sizes, set, direction * step), sizes);
      });
    };
    const auto is_new = [&](GroupSet set) {
      return std::ranges::none_of(moves, [&](GroupSet move) { return (move & set) == move; });
    };
    GroupSet covered = 0;
    for (const GroupSet set : groups_.subsets()) {
      if (!is_new(set) || !can_go(set, -1) || !can_go(set, 1)) continue;
      moves.push_back(set);
      covered |= set;
    }
    for (const GroupSet set : groups_.subsets()) {
      if ((set & ~covered) != 0 && is_new(set) && (can_go(set, 1) || can_go(set, -1)))
        moves.push_back(set);
    }
    return moves;
  }

 private:
  bool is_valid(const Point& sizes, const Point& before) const {
    const auto is_no_special_size = [](std::int64_t size, std::int64_t old) {
      return size > 1 || size == old;
    };
    return std::ranges::equal(sizes, before, is_no_special_size) &&
           is_valid_at(inference_, groups_.input_dims_at(sizes), unusual);
  }

  const ShapeInference& inference_;
  const Groups& groups_;
  std::set<Point> raised_;
};

std::string name_for(const Group& group, const std::vector<FreeDims::Dim>& others) {
  const auto names = names_in_dim(group.name);
  const bool is_plain = names.ok() && *names == std::vector{group.name};
  std::string name = is_plain ? group.name : absl::StrCat("axis", group.axis);
  while (std::ranges::count(others, name, &FreeDims::Dim::name) > 0) name += "_";
  return name;
}

// The dims of the moves that hold at `valid`, or nothing if they do not lead back to the request.
std::optional<FreeDims> dims_at(const ShapeInference& inference, const Groups& groups,
                                const Point& valid) {
  const MoveSearch search(inference, groups);
  const std::vector<GroupSet> moves = search.moves_at(valid);
  FreeDims found{.unusual = search.unusual};
  std::vector<FreeDims::Axis> sums;
  for (const std::int64_t size : valid) sums.push_back({size});
  for (const GroupSet move : moves) {
    GroupSet own = move;
    for (const GroupSet other : moves) own &= other == move ? own : ~other;
    if (own == 0) continue;
    const std::size_t first = std::countr_zero(own);
    for (std::size_t group = 0; group < sums.size(); ++group) {
      if (!contains(move, group)) continue;
      sums[group].constant -= valid[first];
      sums[group].dims.push_back(found.dims.size());
    }
    found.dims.push_back(
        {name_for(groups.list[first], found.dims), groups.list[first].size, valid[first]});
  }

  const Graph& graph = inference.graph();
  const std::vector<Dims> request = groups.input_dims_at(groups.sizes());
  for (std::size_t input = 0; input < request.size(); ++input) {
    const bool is_state =
        std::ranges::count(graph.states, graph.inputs[input].tensor, &StatePair::input) > 0;
    std::vector<FreeDims::Axis>& axes = found.inputs.emplace_back();
    for (std::size_t axis = 0; axis < request[input].size(); ++axis) {
      const auto group = groups.group_of(input, axis);
      const FreeDims::Axis& sum =
          axes.emplace_back(group ? sums[*group] : FreeDims::Axis{request[input][axis]});
      if (sum.dims.size() != 1) continue;
      found.dims[sum.dims.front()].is_on_state |= is_state;
      found.dims[sum.dims.front()].is_on_others |= !is_state;
    }
  }
  Point requested;
  for (const FreeDims::Dim& dim : found.dims) requested.push_back(dim.requested);
  return found.input_dims_at(requested) == request ? std::optional(std::move(found)) : std::nullopt;
}

}  // namespace

std::vector<Dims> FreeDims::input_dims_at(const Point& sizes) const {
  std::vector<Dims> all;
  for (const std::vector<Axis>& axes : inputs) {
    Dims& own = all.emplace_back();
    for (const Axis& axis : axes) {
      own.push_back(axis.constant);
      for (const std::size_t dim : axis.dims) own.back() += sizes[dim];
    }
  }
  return all;
}

std::string FreeDims::expression_of(const Axis& axis) const {
  std::vector<std::string> terms;
  terms.reserve(axis.dims.size() + 1);
  for (const std::size_t dim : axis.dims) terms.push_back(dims[dim].name);
  if (axis.constant > 0 || terms.empty()) terms.push_back(absl::StrCat(axis.constant));
  return absl::StrJoin(terms, "+") + (axis.constant < 0 ? absl::StrCat(axis.constant) : "");
}

std::vector<std::string> FreeDims::input_shapes(const Graph& graph) const {
  std::vector<std::string> shapes;
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    std::string& shape = shapes.emplace_back(graph.tensors[graph.inputs[input].tensor].name + "=");
    for (const Axis& axis : inputs[input]) absl::StrAppend(&shape, expression_of(axis), ",");
  }
  return shapes;
}

bool is_valid_at(const ShapeInference& inference, std::vector<Dims> input_dims, Unusual allowed) {
  const auto is_negative = [](const Dims& dims) {
    return std::ranges::any_of(dims, [](std::int64_t size) { return size < 0; });
  };
  const auto check = [&](shapes::Call& call) {
    try {
      if (call.op().check != nullptr) call.op().check(call);
    } catch (const shapes::UnusualSizes& sizes) {
      if (allowed < (sizes.kernel_fails ? Unusual::kAll : Unusual::kThoseThatRun)) throw;
    }
  };
  return std::ranges::none_of(input_dims, is_negative) &&
         inference.run({.input_dims = std::move(input_dims)}, check).ok();
}

absl::StatusOr<FreeDims> find_free_dims(const ShapeInference& inference,
                                        const std::vector<Dims>& request) {
  MEMPLAN_RETURN_IF_ERROR(inference.run({.input_dims = request}).status());
  const Groups groups = Groups::of(inference.graph(), request);
  std::optional<FreeDims> found =
      dims_at(inference, groups, MoveSearch(inference, groups).without_small_sizes(groups.sizes()));
  // The request itself may broadcast a size of 1.
  if (!found) found = dims_at(inference, groups, groups.sizes());
  return *std::move(found);
}

absl::StatusOr<std::vector<Dims>> find_valid_request(const ShapeInference& inference,
                                                     std::vector<DimRange> given) {
  std::ranges::copy(find_fixed_dims(inference), std::back_inserter(given));
  const Graph& graph = inference.graph();
  std::vector<Dims> declared;
  for (const GraphInput& input : graph.inputs) {
    if (!input.shape)
      return invalid("input ", quote(graph.tensors[input.tensor].name), " declares no shape");
    Dims& dims = declared.emplace_back();
    for (const DeclaredDim& dim : *input.shape) dims.push_back(dim.size);
  }
  const Groups groups = Groups::of(graph, declared);
  std::vector<GroupSet> doubled = groups.subsets();
  doubled.insert(doubled.begin(), 0);
  for (const std::int64_t small : kSmallSizes) {
    for (const GroupSet set : doubled) {
      Point sizes = moved(Point(groups.list.size(), small), set, small);
      for (std::size_t group = 0; group < sizes.size(); ++group) {
        const auto range = std::ranges::find(given, groups.list[group].name, &DimRange::name);
        if (range != given.end() && range->expression.empty())
          sizes[group] = std::clamp(sizes[group], range->min, range->max);
      }
      if (!is_valid_at(inference, groups.input_dims_at(sizes))) continue;
      // A mask that is too long may be valid too, and would be tied with that excess.
      for (std::size_t group = 0; group < sizes.size(); ++group) {
        const bool is_given =
            std::ranges::count(given, groups.list[group].name, &DimRange::name) > 0;
        while (!is_given && sizes[group] > std::max<std::int64_t>(small, 2) &&
               is_valid_at(inference, groups.input_dims_at(moved(sizes, 1U << group, -1))))
          --sizes[group];
      }
      return groups.input_dims_at(sizes);
    }
  }
  return invalid("no sizes were found at which the model is valid; give each dim a range");
}

}  // namespace memplan
