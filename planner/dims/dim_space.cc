#include "planner/dims/dim_space.h"

#include <algorithm>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "planner/dims/sampling.h"
#include "schema/arithmetic.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/describe.h"

namespace memplan {
namespace {

using Names = std::vector<std::string>;

// Splits at commas outside parentheses.
Names split_list(absl::string_view text) {
  Names parts(1);
  int depth = 0;
  for (const char c : text) {
    depth += c == '(' ? 1 : c == ')' ? -1 : 0;
    if (c == ',' && depth == 0) {
      parts.emplace_back();
    } else {
      parts.back() += c;
    }
  }
  std::erase_if(parts,
                [](const std::string& part) { return absl::StripAsciiWhitespace(part).empty(); });
  return parts;
}

absl::StatusOr<std::pair<std::string, std::string>> split_assignment(absl::string_view text,
                                                                     const char* example) {
  const std::size_t equals = text.rfind('=');
  if (equals == absl::string_view::npos || equals == 0)
    return invalid(quote(text), " should look like ", example);
  return std::pair<std::string, std::string>(absl::StripAsciiWhitespace(text.substr(0, equals)),
                                             absl::StripAsciiWhitespace(text.substr(equals + 1)));
}

// The names that must be bound for `text` to have a value.
Names needs_of(const std::string& text, const std::set<std::string>& bound) {
  return bound.contains(text) ? Names{text} : names_in_dim(text).value_or(Names{text});
}

void append_new(const std::string& name, Names& names) {
  if (std::ranges::find(names, name) == names.end()) names.push_back(name);
}

std::string join_printable(const Names& names) { return printable(absl::StrJoin(names, ", ")); }

}  // namespace

absl::Status check_dim_ranges(const std::vector<DimRange>& dims) {
  for (const DimRange& dim : dims) {
    const std::string name = "dim " + quote(dim.name);
    const std::string sizes =
        absl::StrCat(dim.min, dim.min == dim.max ? "" : absl::StrCat("..", dim.max));
    if (std::ranges::count(dims, dim.name, &DimRange::name) > 1)
      return invalid(name, " is given twice");
    if (dim.min < 0 || dim.max > kMaxBytes) return invalid(name, " cannot be ", sizes);
    if (dim.max < dim.min) return invalid(name, " has the empty range ", sizes);
    if (!dim.expression.empty())
      MEMPLAN_RETURN_IF_ERROR(with_context(name, names_in_dim(dim.expression).status()));
  }
  return absl::OkStatus();
}

absl::StatusOr<DimRange> parse_dim_range(const std::string& name, absl::string_view value) {
  if (value.empty()) return invalid("dim ", quote(name), " has no size");
  DimRange range{name};
  const std::pair<absl::string_view, absl::string_view> ends =
      absl::StrSplit(value, absl::MaxSplits("..", 1));
  const bool is_range = absl::StrContains(value, "..");
  const bool is_numeric = absl::SimpleAtoi(ends.first, &range.min) &&
                          absl::SimpleAtoi(is_range ? ends.second : ends.first, &range.max);
  if (!is_numeric) range = {name, 0, 0, std::string(value)};
  MEMPLAN_RETURN_IF_ERROR(check_dim_ranges({range}));
  return range;
}

absl::StatusOr<std::vector<DimRange>> parse_dim_bindings(const std::vector<std::string>& texts) {
  std::vector<DimRange> bindings;
  for (const std::string& text : texts) {
    for (const std::string& part : split_list(text)) {
      MEMPLAN_ASSIGN_OR_RETURN(const auto binding, split_assignment(part, "batch=8 or seq=1..512"));
      MEMPLAN_ASSIGN_OR_RETURN(bindings.emplace_back(),
                               parse_dim_range(binding.first, binding.second));
    }
  }
  MEMPLAN_RETURN_IF_ERROR(check_dim_ranges(bindings));
  return bindings;
}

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
  if (input_expressions_[index]) return invalid("--shape: input ", quote(name), " is given twice");
  if (!graph.inputs[index].is_tensor)
    return invalid("--shape: input ", quote(name), " is not a tensor");
  // Commas let a dim's name contain an x.
  const Names parts = absl::StrContains(shape, ',') || shape.empty()
                          ? split_list(shape)
                          : Names(absl::StrSplit(shape, 'x'));
  const auto& declared = graph.inputs[index].shape;
  if (declared && declared->size() != parts.size()) {
    return invalid("--shape: input ", quote(name), " has ", declared->size(), " dims, not ",
                   parts.size());
  }
  Names& expressions = input_expressions_[index].emplace();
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

absl::Status DimSpace::check_names(const Graph& graph) const {
  std::set<std::string> bound;
  for (const DimRange& dim : dims_) bound.insert(dim.name);
  Names used;
  Names unbound;
  Names inputs_with_unbound;
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    for (const std::string& text : input_expressions_[i].value_or(Names())) {
      for (const std::string& name : needs_of(text, bound)) {
        append_new(name, used);
        if (bound.contains(name)) continue;
        append_new(name, unbound);
        append_new(quote(graph.tensors[graph.inputs[i].tensor].name), inputs_with_unbound);
      }
    }
  }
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
  for (const std::string& name : unbound)
    absl::StrAppend(&flags, " --dim ", printable(name), flags.empty() ? "=1" : "=1..512");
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
  std::set<std::string> bound;
  for (const DimRange& dim : dims_) bound.insert(dim.name);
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

absl::StatusOr<DimSpace> DimSpace::create(const Graph& graph, std::vector<DimRange> bindings,
                                          const std::vector<std::string>& input_shapes,
                                          const std::vector<DimRange>& bounded_dims) {
  DimSpace space;
  space.dims_ = std::move(bindings);
  space.input_expressions_.resize(graph.inputs.size());
  for (const std::string& text : input_shapes)
    MEMPLAN_RETURN_IF_ERROR(space.add_override(graph, text));
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    const GraphInput& input = graph.inputs[i];
    if (space.input_expressions_[i] || !input.is_tensor) continue;
    const std::string name = printable(graph.tensors[input.tensor].name);
    if (!input.shape)
      return invalid("input \"", name, "\" declares no shape\n  give one, for example --shape ",
                     name, "=1x3x224x224");
    Names& expressions = space.input_expressions_[i].emplace();
    Names example;
    for (const DeclaredDim& dim : *input.shape) {
      expressions.push_back(dim.size == kUnknownDim ? dim.name : absl::StrCat(dim.size));
      example.push_back(absl::StrCat(dim.size == kUnknownDim ? 1 : dim.size));
    }
    if (std::ranges::count(expressions, "") > 0) {
      return invalid(
          "input \"", name,
          "\" has dims with neither a size nor a name\n  give its shape, for example --shape ",
          name, "=", absl::StrJoin(example, "x"));
    }
  }
  MEMPLAN_RETURN_IF_ERROR(space.check_names(graph));
  MEMPLAN_RETURN_IF_ERROR(space.order_dims());
  std::ranges::copy(bounded_dims, std::back_inserter(space.independent_));
  return space;
}

std::vector<std::vector<std::int64_t>> DimSpace::sample(std::int64_t node_count) const {
  return sample_ranges(independent_, node_count);
}

absl::StatusOr<DimPoint> DimSpace::point(const std::vector<std::int64_t>& sizes) const {
  DimPoint point;
  std::vector<DimRange> shown;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    point.values[independent_[i].name] = sizes[i];
    shown.push_back({independent_[i].name, sizes[i], sizes[i]});
  }
  point.description = format_dims(shown);
  const auto size_of = [&](const std::string& text) {
    absl::StatusOr<std::int64_t> size = evaluate_dim(text, point.values);
    return size.ok() && *size < 0 ? invalid(quote(text), " is negative") : size;
  };
  for (const DimRange& dim : dims_) {
    if (dim.expression.empty()) continue;
    MEMPLAN_ASSIGN_OR_RETURN(const std::int64_t size, size_of(dim.expression));
    point.values[dim.name] = size;
  }
  for (const auto& expressions : input_expressions_) {
    Dims& dims = point.input_dims.emplace_back();
    if (!expressions) continue;
    for (const std::string& text : *expressions) {
      MEMPLAN_ASSIGN_OR_RETURN(dims.emplace_back(), size_of(text));
    }
  }
  return point;
}

}  // namespace memplan
