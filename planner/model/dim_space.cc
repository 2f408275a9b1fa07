#include "planner/model/dim_space.h"

#include <algorithm>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "planner/model/dim_text.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/describe.h"

namespace memplan {
namespace {

using Names = std::vector<std::string>;

// The names that must be bound for `text` to have a value.
Names needs_of(const std::string& text, const std::set<std::string>& bound) {
  absl::StatusOr<Names> names = names_in_dim(text);
  if (names.ok() && !bound.contains(text)) return *std::move(names);
  return {text};
}

// "batch-size" is one name, unless a part of it is a dim of its own.
bool is_hyphenated_name(const std::string& text, const std::set<std::string>& whole_names) {
  for (const absl::string_view word : absl::StrSplit(text, '-')) {
    const bool is_word =
        !word.empty() && absl::ascii_isalpha(word.front()) &&
        std::ranges::all_of(word, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
    if (!is_word || whole_names.contains(std::string(word))) return false;
  }
  return true;
}

// As one word of a shell's command line.
std::set<std::string> names_of(const std::vector<DimRange>& dims) {
  std::set<std::string> names;
  for (const DimRange& dim : dims) names.insert(dim.name);
  return names;
}

absl::Status check_limit(const std::string& text, const std::set<std::string>& bound) {
  MEMPLAN_ASSIGN_OR_RETURN(const DimLimit limit, parse_limit(text));
  for (const std::string& side : {limit.left, limit.right}) {
    if (bound.contains(side)) continue;
    MEMPLAN_ASSIGN_OR_RETURN(const Names names, names_in_dim(side));
    for (const std::string& name : names) {
      if (!bound.contains(name))
        return invalid("there is no dim ", quote(name),
                       suggestion(name, {bound.begin(), bound.end()}));
    }
  }
  return absl::OkStatus();
}

void append_new(const std::string& name, Names& names) {
  if (std::ranges::find(names, name) == names.end()) names.push_back(name);
}

std::string join_printable(const Names& names) { return printable(absl::StrJoin(names, ", ")); }

// A conversation starts with none of it. Without a state, only the name can tell.
bool is_of_the_past(const Graph& graph, const std::string& name) {
  const auto has_it_beside_state = [&](const GraphInput& input) {
    return input.shape && std::ranges::count(*input.shape, name, &DeclaredDim::name) > 0 &&
           std::ranges::count(graph.states, input.tensor, &StatePair::input) == 0;
  };
  return graph.states.empty() ? absl::StrContains(name, "past")
                              : std::ranges::none_of(graph.inputs, has_it_beside_state);
}

}  // namespace

absl::Status DimSpace::add_override(const Graph& graph, const std::string& text) {
  MEMPLAN_ASSIGN_OR_RETURN(const auto assignment, split_assignment(text, "image=1x3x224x224"));
  const auto& [name, shape] = assignment;
  Names inputs;
  for (const GraphInput& input : graph.inputs) inputs.push_back(graph.tensors[input.tensor].name);
  const std::size_t index = std::ranges::find(inputs, name) - inputs.begin();
  if (index == inputs.size()) {
    return invalid("--shape: no input ", quote(name), " (the inputs are: ", join_printable(inputs),
                   ")", suggestion(name, inputs));
  }
  if (inputs_[index]) return invalid("--shape: input ", quote(name), " is given twice");
  if (!graph.inputs[index].is_tensor)
    return invalid("--shape: input ", quote(name), " is not a tensor");
  // Commas let a dim's name contain an x.
  const Names parts = absl::StrContains(shape, ',') || shape.empty()
                          ? split_list(shape)
                          : Names(absl::StrSplit(shape, 'x'));
  const auto& declared = graph.inputs[index].shape;
  // ONNX Runtime takes any shape for an input that is declared a scalar.
  if (declared && !declared->empty() && declared->size() != parts.size()) {
    return invalid("--shape: input ", quote(name), " has ", declared->size(), " dims, not ",
                   parts.size());
  }
  Names& expressions = inputs_[index].emplace().expressions;
  for (const std::string& part : parts) {
    MEMPLAN_ASSIGN_OR_RETURN(const DimRange range,
                             parse_dim_range(absl::StrCat(name, ":", expressions.size()), part));
    // A stored profile already lists the dims that its overrides made.
    if (range.min != range.max && std::ranges::count(dims_, range.name, &DimRange::name) == 0)
      dims_.push_back(range);
    expressions.push_back(range.min != range.max     ? range.name
                          : range.expression.empty() ? absl::StrCat(range.max)
                                                     : part);
  }
  return absl::OkStatus();
}

DimSpace::Usage DimSpace::usage_of_names(const Graph& graph) const {
  const std::set<std::string> bound = names_of(dims_);
  std::set<std::string> whole_names = bound;
  for (const std::optional<InputDims>& input : inputs_) {
    if (input) whole_names.insert(input->expressions.begin(), input->expressions.end());
  }
  Usage usage;
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    for (const std::string& text : inputs_[i].value_or(InputDims()).expressions) {
      const Names needs =
          is_hyphenated_name(text, whole_names) ? Names{text} : needs_of(text, bound);
      for (const std::string& name : needs) {
        append_new(name, usage.used);
        if (bound.contains(name)) continue;
        append_new(name, usage.unbound);
        append_new(quote(graph.tensors[graph.inputs[i].tensor].name), usage.inputs_with_unbound);
      }
    }
  }
  return usage;
}

absl::Status DimSpace::check_names(const Graph& graph,
                                   const std::map<std::string, std::string>& ties) const {
  const std::set<std::string> bound = names_of(dims_);
  auto [used, unbound, inputs_with_unbound] = usage_of_names(graph);
  const Names model_dims = used;
  for (const DimRange& dim : dims_) {
    if (!dim.expression.empty())
      std::ranges::copy(needs_of(dim.expression, bound), std::back_inserter(used));
  }
  for (const DimRange& dim : dims_) {
    if (std::ranges::find(used, dim.name) != used.end()) continue;
    return invalid("--dim: no input uses a dim ", quote(dim.name),
                   model_dims.empty()
                       ? " (the inputs have no named dims; --shape overrides fixed ones)"
                       : " (the model's dims are: " + join_printable(model_dims) + ")",
                   suggestion(dim.name, model_dims));
  }
  if (unbound.empty()) return absl::OkStatus();
  std::string flags;
  for (const std::string& name : unbound) {
    const char* example = is_of_the_past(graph, name) ? "0..511" : flags.empty() ? "1" : "1..512";
    absl::StrAppend(&flags, " --dim ",
                    shell_word(name + "=" + (ties.contains(name) ? ties.at(name) : example)));
  }
  for (const auto& [name, expression] : ties)
    absl::StrAppend(&flags, "\n  the graph ties ", printable(name), " to ", printable(expression));
  constexpr std::size_t kInputsShown = 4;
  const bool is_cut = inputs_with_unbound.size() > kInputsShown;
  if (is_cut) inputs_with_unbound.resize(kInputsShown);
  const bool is_one = inputs_with_unbound.size() == 1;
  return invalid(is_one ? "input " : "inputs ", absl::StrJoin(inputs_with_unbound, ", "),
                 is_cut ? " and more" : "", is_one ? " has" : " have",
                 " unbound dims: ", join_printable(unbound),
                 "\n  give each a size or a range, for example", flags);
}

absl::Status DimSpace::order_dims() {
  const std::set<std::string> bound = names_of(dims_);
  std::set<std::string> ready;
  const auto is_ready = [&](const DimRange& dim) {
    return dim.expression.empty() ||
           std::ranges::all_of(needs_of(dim.expression, bound),
                               [&](const std::string& name) { return ready.contains(name); });
  };
  std::ranges::sort(
      dims_, {}, [](const DimRange& dim) { return std::pair(!dim.expression.empty(), dim.name); });
  for (auto next = dims_.begin(); next != dims_.end(); ++next) {
    const auto found = std::find_if(next, dims_.end(), is_ready);
    if (found == dims_.end()) {
      return invalid("--dim ", format_dims({*next}),
                     " uses a dim that is unbound or defined in terms of itself");
    }
    std::rotate(next, found, found + 1);
    ready.insert(next->name);
    if (next->expression.empty()) independent_.push_back(*next);
  }
  return absl::OkStatus();
}

absl::Status DimSpace::read_inputs(const Graph& graph, const DimOptions& options) {
  dims_ = options.dims;
  inputs_.resize(graph.inputs.size());
  for (const std::string& text : options.input_shapes)
    MEMPLAN_RETURN_IF_ERROR(add_override(graph, text));
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    const GraphInput& input = graph.inputs[i];
    if (inputs_[i] || !input.is_tensor) continue;
    const std::string& name = graph.tensors[input.tensor].name;
    if (!input.shape)
      return invalid("input ", quote(name), " declares no shape\n  give one, for example --shape ",
                     shell_word(name + "=1x3x224x224"));
    Names& expressions = inputs_[i].emplace(InputDims{.division = Division::kExact}).expressions;
    Names example;
    for (const DeclaredDim& dim : *input.shape) {
      expressions.push_back(dim.size == kUnknownDim ? dim.name : absl::StrCat(dim.size));
      example.push_back(absl::StrCat(dim.size == kUnknownDim ? 1 : dim.size));
    }
    if (std::ranges::count(expressions, "") > 0) {
      return invalid(
          "input ", quote(name),
          " has dims with neither a size nor a name\n  give its shape, for example --shape ",
          shell_word(name + "=" + absl::StrJoin(example, "x")));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<DimSpace> DimSpace::create(const Graph& graph, const DimOptions& options,
                                          const std::map<std::string, std::string>& ties) {
  DimSpace space;
  MEMPLAN_RETURN_IF_ERROR(space.read_inputs(graph, options));
  MEMPLAN_RETURN_IF_ERROR(space.check_names(graph, ties));
  MEMPLAN_RETURN_IF_ERROR(space.order_dims());
  for (const std::string& limit : options.limits)
    MEMPLAN_RETURN_IF_ERROR(with_context("--limit", check_limit(limit, names_of(space.dims_))));
  space.limits_ = options.limits;
  space.first_data_dim_ = space.independent_.size();
  std::ranges::copy(options.data_dims, std::back_inserter(space.independent_));
  return space;
}

std::vector<std::string> DimSpace::unbound_dims(const Graph& graph, const DimOptions& options) {
  DimSpace space;
  return space.read_inputs(graph, options).ok() ? space.usage_of_names(graph).unbound : Names();
}

Point DimSpace::top_corner() const {
  Point top;
  for (const DimRange& dim : independent_) top.push_back(dim.max);
  return top;
}

absl::StatusOr<DimPoint> DimSpace::point(const Point& sizes) const {
  DimPoint point{.sizes = sizes, .covers_open_choices = covers_open_choices_};
  std::vector<DimSize> shown;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    point.values[independent_[i].name] = sizes[i];
    if (i < first_data_dim_ || sizes[i] < independent_[i].max)
      shown.push_back({independent_[i].name, sizes[i]});
  }
  point.description = format_sizes(shown);
  const auto size_of = [&](const std::string& text, Division division) {
    absl::StatusOr<std::int64_t> size = evaluate_dim(text, point.values, division);
    return size.ok() && *size < 0 ? invalid(quote(text), " is negative") : size;
  };
  for (const DimRange& dim : dims_) {
    if (dim.expression.empty()) continue;
    MEMPLAN_ASSIGN_OR_RETURN(const std::int64_t size,
                             size_of(dim.expression, Division::kRoundsDown));
    point.values[dim.name] = size;
  }
  for (const auto& input : inputs_) {
    Dims& dims = point.input_dims.emplace_back();
    if (!input) continue;
    for (const std::string& text : input->expressions) {
      MEMPLAN_ASSIGN_OR_RETURN(dims.emplace_back(), size_of(text, input->division));
    }
  }
  return point;
}

absl::StatusOr<Formula> DimFormulas::evaluate(const std::string& text, Division division) const {
  if (const auto found = values.find(text); found != values.end()) return found->second;
  MEMPLAN_ASSIGN_OR_RETURN(const DimExpression expression, parse_dim_expression(text, division));
  Formulas dims;
  for (const std::string& name : expression.names) {
    if (!values.contains(name)) return invalid("dim ", quote(name), " has no size");
    dims.push_back(values.at(name));
  }
  Formulas results;
  for (const FormulaStep& step : expression.steps)
    results.push_back(apply_step(step, results, dims));
  return results[expression.result];
}

absl::StatusOr<DimFormulas> DimSpace::formulas(Algebra& algebra) const {
  DimFormulas formulas{&algebra};
  for (const DimRange& dim : independent_)
    formulas.values[dim.name] = algebra.add_dim({dim.min, dim.max});
  const auto size_of = [&](const std::string& text, Division division) {
    absl::StatusOr<Formula> size = formulas.evaluate(text, division);
    if (size.ok() && size->term() != nullptr)
      algebra.require(*size, {0, INT64_MAX}, quote(text) + " is negative", /*is_limit=*/true);
    return size;
  };
  for (const DimRange& dim : dims_) {
    if (dim.expression.empty()) continue;
    MEMPLAN_ASSIGN_OR_RETURN(const Formula size, size_of(dim.expression, Division::kRoundsDown));
    formulas.values[dim.name] = size;
  }
  for (const auto& input : inputs_) {
    Formulas& dims = formulas.input_dims.emplace_back();
    if (!input) continue;
    for (const std::string& text : input->expressions) {
      MEMPLAN_ASSIGN_OR_RETURN(dims.emplace_back(), size_of(text, input->division));
    }
  }
  for (const std::string& text : limits_) {
    MEMPLAN_ASSIGN_OR_RETURN(const DimLimit limit, parse_limit(text));
    MEMPLAN_ASSIGN_OR_RETURN(const Formula left, formulas.evaluate(limit.left));
    MEMPLAN_ASSIGN_OR_RETURN(const Formula right, formulas.evaluate(limit.right));
    const Formula difference = left - right;
    if (!difference.is_known())
      return invalid("--limit ", quote(text), " overflows or divides by 0");
    if (is_empty(intersection(difference.bounds(), limit.allowed)))
      return absl::OutOfRangeError(
          absl::StrCat("no size of ", format_dims(dims_), " meets --limit ", quote(text)));
    if (!difference.is_constant())
      algebra.require(difference, limit.allowed, "it breaks the limit " + text, /*is_limit=*/true);
  }
  return formulas;
}

}  // namespace memplan
