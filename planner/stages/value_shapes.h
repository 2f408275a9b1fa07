#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <absl/cleanup/cleanup.h>
#include <absl/functional/function_ref.h>

#include "planner/shapes/symbolic_shapes.h"

namespace memplan::stages {

// One axis of a value that passes between stages.
struct Axis {
  std::string text;  // A number, a dim's name, or an expression of dims.
  Interval range;
  bool is_data = false;  // The data decides it.
};
using Axes = std::optional<std::vector<Axis>>;  // Absent if the rank is unknown.

Axis fixed_axis(std::int64_t size);

// The sizes that a model with some of the values as its inputs is planned for.
struct InputSizes {
  DimOptions options;
  std::vector<std::string> data_dims;
};

// The values of one profile, with their shapes in terms of named dims. Each part of the model is
// traced in an algebra of its own, so what one part learns reaches the next as text.
class ValueShapes {
 public:
  // Takes the dims and the limits of the whole model.
  ValueShapes(const SymbolicShapes& whole, std::vector<StageValue>& values);

  ValueId add(StageValue value, Axes axes);
  const Axes& axes_of(ValueId id) const { return axes_[id]; }
  void set_axes(ValueId id, Axes axes);

  // A dim of its own, named after that axis of the tensor. Without a range, it may be of any size.
  Axis new_axis(const std::string& tensor, std::size_t axis, std::optional<Interval> range,
                bool is_data);
  // Nothing for an axis that has no formula.
  std::optional<Axis> traced_axis(const std::string& tensor, std::size_t axis,
                                  const TensorShape& shape, const SymbolicShapes& traced);

  bool are_same(const Axis& a, const Axis& b) const;  // False if it is not plain.

  // An axis that was learnt within a subgraph holds outside it only if it has no dim made since.
  std::size_t dims_made() const { return dims_.size(); }
  bool has_only_first_dims(const Axis& axis, std::size_t count) const;

  // Within a branch, each dim has only the sizes at which `condition`, a formula of `traced`, can
  // hold. The ranges are as before once the result is destroyed.
  [[nodiscard]] auto narrow_to(Formula condition, const SymbolicShapes& traced) {
    return absl::Cleanup(
        [this, ranges = narrow(condition, traced), before = std::exchange(stand_ins_, {})] {
          for (const auto& [name, range] : ranges) dims_.at(name).range = range;
          stand_ins_ = before;
        });
  }

  InputSizes sizes_for(const std::vector<ValueId>& inputs);

  // A new dim's range is a guess until a model with it has proved valid at its top.
  enum class Retry : std::uint8_t { kAllWide, kLower, kWideAgain, kWithoutShapes };
  bool retry_with(Retry retry, const std::vector<ValueId>& inputs);  // False if nothing changes.
  // For a part that overflows with a data dim that smaller ones have settled. Such dims stay
  // lower only if it then `succeeds`.
  void retry_with_settled_lower(const std::vector<ValueId>& inputs,
                                absl::FunctionRef<bool()> succeeds);
  void settle(const std::vector<ValueId>& inputs);

  // As EnginePart::restate, for a part with these dims.
  std::optional<std::string> restate(const std::string& text, bool may_exceed,
                                     const std::vector<DimRange>& dims) const;

 private:
  struct Dim {
    std::size_t number = 0;
    Interval range;
    bool is_data = false;
    bool is_settled = false;
  };

  std::map<std::string, Interval> narrow(Formula condition, const SymbolicShapes& traced);
  std::string new_name(const std::string& wanted) const;
  std::vector<std::string> names_in(const SymbolicShapes& traced) const;
  std::set<std::string> dims_of(const std::vector<ValueId>& inputs) const;

  const SymbolicShapes& whole_;
  std::vector<StageValue>& values_;
  std::vector<Axes> axes_;
  std::map<std::string, Dim> dims_;
  std::vector<std::string> names_in_whole_;
  std::vector<std::string> limits_;
  std::map<std::string, std::string> stand_ins_;  // By expression, for a part that lacks its dims.
};

}  // namespace memplan::stages
