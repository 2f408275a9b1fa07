// Keeps the shapes of values as expressions of dims, and turns them into a part's options.
//
// A part must be resolved from the shapes of its inputs alone, so each of its dims has to be an
// axis of one. With inputs of [n] and [2*n], a part has the dim n. With [2*n] alone, that axis gets
// a dim of its own, whose range is that of the expression.

#include "planner/stages/value_shapes.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include "planner/symbolic/bounds.h"
#include "planner/symbolic/formula_text.h"

namespace memplan::stages {
namespace {

// A model must be valid at the top of a range. This is beyond any memory for all but the narrowest
// tensors, is a multiple of every number up to 16 and of 2^17, and is exact as a float.
constexpr std::int64_t kWideTop = std::int64_t{720720} << 13;
// For sizes that are multiplied with each other, or with a float's significand.
constexpr std::int64_t kLowerTop = std::int64_t{1} << 24;

std::vector<std::string> names_in_text(const std::string& text) {
  return names_in_dim(text).value_or(std::vector<std::string>{text});
}

}  // namespace

Axis fixed_axis(std::int64_t size) { return {absl::StrCat(size), {size, size}}; }

ValueShapes::ValueShapes(const SymbolicShapes& whole, std::vector<StageValue>& values)
    : whole_(whole), values_(values) {
  for (std::size_t i = 0; i < whole.space.first_data_dim(); ++i) {
    const DimRange& dim = whole.space.independent()[i];
    const std::string name = new_name(dim.name);
    dims_[name] = {dims_.size(), {dim.min, dim.max}, /*is_data=*/false, /*is_settled=*/true};
    names_in_whole_.push_back(name);
  }
  const Domain& domain = whole.algebra->domain();
  for (const Condition& limit : domain.limits()) {
    const std::optional<std::string> text = text_of_step(domain, limit.formula, names_in_whole_);
    const Interval reach = domain.bounds(limit.formula);
    if (text && limit.allowed.high < reach.high)
      limits_.push_back(absl::StrCat(*text, "<=", limit.allowed.high));
    if (text && limit.allowed.low > reach.low)
      limits_.push_back(absl::StrCat(*text, ">=", limit.allowed.low));
  }
}

// Only a name of letters, digits and underscores can stand in an expression.
std::string ValueShapes::new_name(const std::string& wanted) const {
  constexpr std::size_t kLongestName = 48;
  std::string name = wanted.substr(wanted.size() - std::min(wanted.size(), kLongestName));
  std::ranges::replace_if(name, [](char c) { return !absl::ascii_isalnum(c); }, '_');
  name.erase(0, std::ranges::find_if(name, absl::ascii_isalpha) - name.begin());
  if (name.empty()) name = "size";
  while (dims_.contains(name)) name += '_';
  return name;
}

ValueId ValueShapes::add(StageValue value, Axes axes) {
  values_.push_back(std::move(value));
  axes_.resize(values_.size());
  set_axes(std::ssize(values_) - 1, std::move(axes));
  return std::ssize(values_) - 1;
}

void ValueShapes::set_axes(ValueId id, Axes axes) {
  StageValue& value = values_[id];
  if (value.is_sequence || bit_width(value.dtype) == 0) axes.reset();
  value.shape.reset();
  if (axes) value.shape.emplace();
  for (const Axis& axis : axes.value_or(std::vector<Axis>()))
    value.shape->push_back(is_point(axis.range) ? axis.range.low : kUnknownDim);
  axes_[id] = std::move(axes);
}

Axis ValueShapes::new_axis(const std::string& tensor, std::size_t axis,
                           std::optional<Interval> range, bool is_data) {
  const Interval own = range.value_or(Interval{0, kWideTop});
  if (is_point(own)) return fixed_axis(own.low);
  const std::string name = new_name(absl::StrCat(tensor, "_", axis));
  dims_[name] = {dims_.size(), own, is_data};
  return {name, own, is_data};
}

std::vector<std::string> ValueShapes::names_in(const SymbolicShapes& traced) const {
  if (&traced == &whole_) return names_in_whole_;
  std::vector<std::string> names;
  names.reserve(traced.space.first_data_dim());
  for (std::size_t i = 0; i < traced.space.first_data_dim(); ++i)
    names.push_back(traced.space.independent()[i].name);
  return names;
}

std::optional<Axis> ValueShapes::traced_axis(const std::string& tensor, std::size_t axis,
                                             const TensorShape& shape,
                                             const SymbolicShapes& traced) {
  if (!shape.dims || shape.is_sampled() || (*shape.dims)[axis] == kUnknownDim) return std::nullopt;
  const Formula size = shape.sizes()[axis];
  if (!size.is_known()) return std::nullopt;
  if (size.is_constant()) return fixed_axis(size.constant());
  Interval range = range_of(size);
  range.low = std::max<std::int64_t>(range.low, 0);
  if (is_point(range)) return fixed_axis(range.low);
  const Domain& domain = traced.algebra->domain();
  const std::vector<std::string> names = names_in(traced);
  const bool is_data = std::ranges::any_of(domain.dims_of(size.term()->step), [&](int dim) {
    return dim < std::ssize(names) && dims_.at(names[dim]).is_data;
  });
  const std::optional<std::string> text = text_of_step(domain, size.term()->step, names);
  return text ? Axis{*text, range, is_data} : new_axis(tensor, axis, range, is_data);
}

// Returns the ranges that it has changed, as they were.
std::map<std::string, Interval> ValueShapes::narrow(Formula condition,
                                                    const SymbolicShapes& traced) {
  std::map<std::string, Interval> before;
  if (condition.term() == nullptr) return before;
  // With more, hardly any size of one is ruled out whatever the others are.
  constexpr std::size_t kMostDimsOfACondition = 3;
  const DimSet dims = traced.algebra->domain().dims_of(condition.term()->step);
  if (dims.size() > kMostDimsOfACondition) return before;
  const std::vector<std::string> names = names_in(traced);
  for (const TensorShape& shape : traced.shapes) {
    for (const Formula size : shape.formulas) {
      if (size.term() == nullptr) continue;
      const FormulaStep step = traced.algebra->domain().steps()[size.term()->step];
      if (step.op != FormulaOp::kDim || std::ranges::count(dims, step.value) == 0 ||
          step.value >= std::ssize(names) || before.contains(names[step.value]))
        continue;
      Interval& range = dims_.at(names[step.value]).range;
      before[names[step.value]] = range;
      const Formula from_below = choose(condition, size, range.high);
      const Formula from_above = choose(condition, size, range.low);
      if (!from_below.is_known() || !from_above.is_known()) continue;
      const Interval narrowed =
          intersection(range, {range_of(from_below).low, range_of(from_above).high});
      if (!is_empty(narrowed)) range = narrowed;
    }
  }
  return before;
}

bool ValueShapes::are_same(const Axis& a, const Axis& b) const {
  const auto plain = [&](const Axis& axis) {
    const auto found = stand_ins_.find(axis.text);
    return found != stand_ins_.end() ? found->second : axis.text;
  };
  return plain(a) == plain(b);
}

bool ValueShapes::has_only_first_dims(const Axis& axis, std::size_t count) const {
  return std::ranges::all_of(names_in_text(axis.text), [&](const std::string& name) {
    return dims_.at(name).number < count;
  });
}

std::set<std::string> ValueShapes::dims_of(const std::vector<ValueId>& inputs) const {
  std::set<std::string> names;
  for (const ValueId id : inputs) {
    for (const Axis& axis : axes_[id].value_or(std::vector<Axis>())) {
      if (dims_.contains(axis.text)) names.insert(axis.text);
    }
  }
  return names;
}

InputSizes ValueShapes::sizes_for(const std::vector<ValueId>& inputs) {
  std::set<std::string> names = dims_of(inputs);
  const auto has_its_dims = [&](const std::string& text) {
    return std::ranges::all_of(names_in_text(text),
                               [&](const std::string& name) { return names.contains(name); });
  };
  InputSizes sizes;
  for (const ValueId id : inputs) {
    if (!axes_[id]) continue;
    std::string& shape = sizes.options.input_shapes.emplace_back(values_[id].name + "=");
    for (std::size_t index = 0; index < axes_[id]->size(); ++index) {
      const Axis& axis = (*axes_[id])[index];
      std::string text = axis.text;
      if (!has_its_dims(text)) {
        std::string& stand_in = stand_ins_[text];
        if (stand_in.empty())
          stand_in = new_axis(values_[id].name, index, axis.range, axis.is_data).text;
        text = *names.insert(stand_in).first;
      }
      absl::StrAppend(&shape, text, ",");
    }
  }
  for (const std::string& name : names) {
    const Dim& dim = dims_.at(name);
    sizes.options.dims.push_back({name, dim.range.low, dim.range.high});
    if (dim.is_data) sizes.data_dims.push_back(name);
  }
  for (const std::string& limit : limits_) {
    if (has_its_dims(parse_limit(limit)->left)) sizes.options.limits.push_back(limit);
  }
  return sizes;
}

bool ValueShapes::retry_with(Retry retry, const std::vector<ValueId>& inputs) {
  bool has_changed = false;
  for (const ValueId id : inputs) {
    Axes axes = axes_[id];
    for (std::size_t index = 0; axes && index < axes->size(); ++index) {
      Axis& axis = (*axes)[index];
      const auto found = dims_.find(axis.text);
      if (found == dims_.end() || found->second.is_settled) continue;
      if (retry == Retry::kLower && axis.range.high <= kLowerTop) continue;
      if (retry == Retry::kWideAgain && axis.range.high != kLowerTop) continue;
      const Interval range = {0, retry == Retry::kLower ? kLowerTop : kWideTop};
      has_changed |= retry == Retry::kWithoutShapes || axis.range != range;
      found->second.range = axis.range = range;
      found->second.is_data = axis.is_data = true;
      if (retry == Retry::kWithoutShapes) axes.reset();
    }
    set_axes(id, std::move(axes));
  }
  return has_changed;
}

void ValueShapes::retry_with_settled_lower(const std::vector<ValueId>& inputs,
                                           absl::FunctionRef<bool()> succeeds) {
  std::map<std::string, std::int64_t> tops;
  for (const std::string& name : dims_of(inputs)) {
    Dim& dim = dims_.at(name);
    if (dim.is_data && dim.range.low < kLowerTop && dim.range.high > kLowerTop)
      tops[name] = std::exchange(dim.range.high, kLowerTop);
  }
  if (!tops.empty() && succeeds()) return;
  for (const auto& [name, top] : tops) dims_.at(name).range.high = top;
}

void ValueShapes::settle(const std::vector<ValueId>& inputs) {
  for (const std::string& name : dims_of(inputs)) dims_.at(name).is_settled = true;
}

std::optional<std::string> ValueShapes::restate(const std::string& text, bool may_exceed,
                                                const std::vector<DimRange>& dims) const {
  Algebra algebra;
  const absl::StatusOr<DimFormulas> formulas = whole_.space.formulas(algebra);
  const Formula size = formulas.ok() ? formulas->evaluate(text).value_or(Formula()) : Formula();
  if (!size.is_known()) return std::nullopt;
  if (size.is_constant()) return absl::StrCat(size.constant());
  std::optional<std::string> own =
      text_of_step(algebra.domain(), size.term()->step, names_in_whole_);
  const auto is_there = [&](const std::string& name) {
    return std::ranges::count(dims, name, &DimRange::name) > 0;
  };
  if (own && std::ranges::all_of(names_in_text(*own), is_there)) return own;
  return may_exceed ? std::optional(absl::StrCat(size.bounds().high)) : std::nullopt;
}

}  // namespace memplan::stages
