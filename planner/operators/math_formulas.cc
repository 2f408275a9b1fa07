#include "planner/operators/math_formulas.h"

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <algorithm>
#include <map>

namespace memplan::shapes::formulas {
namespace {

Formula broadcast_dim(FormulaCall& call, Formula a, Formula b) {
  constexpr const char* kProblem = "its inputs do not broadcast";
  if (a == 1 || a == b) return b;
  if (b == 1) return a;
  const Formula a_is_one = equal(a, 1);
  const Formula b_is_one = equal(b, 1);
  if (a_is_one == 0 && b_is_one == 0) {
    call.require_equal(a, b, kProblem);
    return b.is_constant() ? b : a;
  }
  const Formula are_equal = equal(a, b);
  call.require(either(are_equal, either(a_is_one, b_is_one)), kProblem);
  if (a_is_one == 0 || b_is_one == 1 || are_equal == 1) return a;
  if (b_is_one == 0 || a_is_one == 1) return b;
  const bool are_positive = less(0, a) == 1 && less(0, b) == 1;
  return are_positive ? max(a, b) : choose(a_is_one, b, a);
}

Formulas reduced(const Formulas& dims, const Ints& axes, bool keeps_dims) {
  std::vector<bool> is_reduced(dims.size(), axes.empty());
  for (const std::int64_t axis : axes) is_reduced[normalize_axis(axis, dims.size())] = true;
  Formulas result;
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    if (!is_reduced[axis] || keeps_dims) result.push_back(is_reduced[axis] ? 1 : dims[axis]);
  }
  return result;
}

// An Einsum's axes by label, and those that its ellipsis stands for.
struct EinsumAxes {
  std::map<char, Formula> sizes;
  std::map<char, int> uses;
  Formulas ellipsis;
};

void add_einsum_term(FormulaCall& call, const std::string& term, const Formulas& dims,
                     EinsumAxes& axes) {
  const bool has_ellipsis = term.find('*') != std::string::npos;
  const std::ptrdiff_t spare = std::ssize(dims) - std::ssize(term) + (has_ellipsis ? 1 : 0);
  if (spare < 0 || (spare > 0 && !has_ellipsis) || std::ranges::count(term, '*') > 1)
    throw InvalidModel("the equation does not fit an input's rank");
  auto dim = dims.begin();
  for (const char label : term) {
    if (label == '*') {
      axes.ellipsis = broadcast_dims(call, axes.ellipsis, Formulas(dim, dim + spare));
      dim += spare;
      continue;
    }
    Formula& size = axes.sizes.try_emplace(label, 1).first->second;
    size = broadcast_dim(call, size, *dim);
    ++axes.uses[label];
    ++dim;
  }
}

}  // namespace

Formulas broadcast_dims(FormulaCall& call, Formulas a, Formulas b) {
  const std::size_t rank = std::max(a.size(), b.size());
  a.insert(a.begin(), rank - a.size(), 1);
  b.insert(b.begin(), rank - b.size(), 1);
  for (std::size_t axis = 0; axis < rank; ++axis) a[axis] = broadcast_dim(call, a[axis], b[axis]);
  return a;
}

Formulas matmul_dims(FormulaCall& call, Formulas a, Formulas b) {
  if (a.empty() || b.empty()) throw InvalidModel("an operand is a scalar");
  Formulas rows_and_columns;
  if (a.size() > 1) rows_and_columns.push_back(dim_at(a, -2));
  if (b.size() > 1) rows_and_columns.push_back(b.back());
  call.require_equal(a.back(), dim_at(b, b.size() > 1 ? -2 : 0), "its inner dims differ");
  a.resize(std::max<std::size_t>(a.size(), 2) - 2);
  b.resize(std::max<std::size_t>(b.size(), 2) - 2);
  Formulas dims = broadcast_dims(call, a, b);
  dims.insert(dims.end(), rows_and_columns.begin(), rows_and_columns.end());
  return dims;
}

Formulas gemm_dims(FormulaCall& call, int second) {
  return {call.dim(0, call.node().int_attribute("transA", 0) != 0 ? 1 : 0),
          call.dim(second, call.node().int_attribute("transB", 0) != 0 ? 0 : 1)};
}

void like_input(FormulaCall& call) { call.set(0, call.dims(0)); }
void like_second_input(FormulaCall& call) { call.set(0, call.dims(1)); }

void all_like_input(FormulaCall& call) {
  for (int output = 0; output < call.node().output_count(); ++output)
    call.set(output, call.dims(0));
}

void broadcast(FormulaCall& call) {
  // Before opset 7, only the second operand was broadcast.
  if (call.node().opset() < 7) return like_input(call);
  Formulas dims = call.dims(0);
  for (int input = 1; input < call.node().input_count(); ++input)
    dims = broadcast_dims(call, dims, call.dims(input));
  call.set(0, dims);
}

void batch_norm(FormulaCall& call) {
  for (int output = 1; output < call.node().output_count(); ++output)
    call.set(output, {call.dim(1, 0)});
  like_input(call);
}

void dynamic_quantize(FormulaCall& call) {
  for (const int output : {1, 2}) call.set(output, {});
  like_input(call);
}

void matmul(FormulaCall& call) { call.set(0, matmul_dims(call, call.dims(0), call.dims(1))); }
void qlinear_matmul(FormulaCall& call) {
  call.set(0, matmul_dims(call, call.dims(0), call.dims(3)));
}
void gemm(FormulaCall& call) { call.set(0, gemm_dims(call, 1)); }

void einsum(FormulaCall& call) {
  const std::string equation =
      absl::StrReplaceAll(call.node().string_attribute("equation", ""), {{" ", ""}, {"...", "*"}});
  const std::vector<std::string> sides = absl::StrSplit(equation, "->");
  const std::vector<std::string> terms = absl::StrSplit(sides[0], ',');
  if (sides.size() > 2 || std::ssize(terms) != call.node().input_count())
    throw InvalidModel("the equation does not fit the inputs");
  EinsumAxes axes;
  for (int input = 0; input < std::ssize(terms); ++input)
    add_einsum_term(call, terms[input], call.dims(input), axes);
  std::string result = sides.size() == 2 ? sides[1] : "*";
  for (const auto& [label, uses] : axes.uses) {
    if (sides.size() == 1 && uses == 1) result += label;
  }
  Formulas dims;
  for (const char label : result) {
    if (label != '*' && !axes.sizes.contains(label))
      throw InvalidModel("the equation's result has a label that no input has");
    const Formulas named = label == '*' ? axes.ellipsis : Formulas{axes.sizes[label]};
    dims.insert(dims.end(), named.begin(), named.end());
  }
  call.set(0, dims);
}

void reduce(FormulaCall& call) {
  const Ints axes = call.fixed_list("axes", 1);
  const bool keeps_dims = call.node().int_attribute("keepdims", 1) != 0;
  if (axes.empty() && call.node().int_attribute("noop_with_empty_axes", 0) != 0)
    return like_input(call);
  call.set(0, axes.empty() && !keeps_dims ? Formulas() : reduced(call.dims(0), axes, keeps_dims));
}

void reduce_by_attribute(FormulaCall& call) {
  call.set(0, reduced(call.dims(0), call.node().ints_attribute("axes"),
                      call.node().int_attribute("keepdims", 1) != 0));
}

void arg_reduce(FormulaCall& call) {
  call.set(0, reduced(call.dims(0), {call.node().int_attribute("axis", 0)},
                      call.node().int_attribute("keepdims", 1) != 0));
}

void determinant(FormulaCall& call) {
  call.set(0, reduced(call.dims(0), {-2, -1}, /*keeps_dims=*/false));
}

void loss(FormulaCall& call) {
  call.set(0,
           call.node().string_attribute("reduction", "mean") == "none" ? call.dims(1) : Formulas());
  call.set(1, call.dims(0));
}

void multinomial(FormulaCall& call) {
  call.set(0, {call.dim(0, 0), call.node().int_attribute("sample_size", 1)});
}

void recurrent(FormulaCall& call) {
  const Call& node = call.node();
  const std::int64_t directions = node.string_attribute("direction", "") == "bidirectional" ? 2 : 1;
  const Formula hidden = node.attribute("hidden_size") != nullptr
                             ? node.size_attribute("hidden_size")
                             : call.dim(2, -1);
  const bool is_batch_first = node.int_attribute("layout", 0) != 0;
  const Formula batch = call.dim(0, is_batch_first ? 0 : 1);
  const Formula length = call.dim(0, is_batch_first ? 1 : 0);
  call.set(0, is_batch_first ? Formulas{batch, length, directions, hidden}
                             : Formulas{length, directions, batch, hidden});
  for (const int output : {1, 2})
    call.set(output, is_batch_first ? Formulas{batch, directions, hidden}
                                    : Formulas{directions, batch, hidden});
}

// Inputs are [batch, heads, length, head size], or [batch, length, heads * head size].
void attention(FormulaCall& call) {
  for (const int output : {1, 3}) call.set_type(output, call.dtype(0));
  call.set_type(2, call.dtype(2));
  const bool is_flat = call.dims(0).size() == 3;
  const auto by_head = [&](int input, const char* attribute) {
    if (!is_flat)
      return Formulas{call.dim(input, 0), call.dim(input, 1), call.dim(input, 2),
                      call.dim(input, 3)};
    const std::int64_t heads = call.node().size_attribute(attribute);
    return Formulas{call.dim(input, 0), heads, call.dim(input, 1),
                    floor_divide(call.dim(input, 2), heads)};
  };
  const Formulas query = by_head(0, "q_num_heads");
  const Formulas key = by_head(1, "kv_num_heads");
  const Formulas value = by_head(2, "kv_num_heads");
  const Formula total = key[2] + (call.has(4) ? call.dim(4, 2) : 0);
  call.set(0, is_flat ? Formulas{query[0], query[2], query[1] * value[3]}
                      : Formulas{query[0], query[1], query[2], value[3]});
  call.set(1, {query[0], key[1], total, key[3]});
  call.set(2, {query[0], value[1], total, value[3]});
  call.set(3, {query[0], query[1], query[2], total});
}

}  // namespace memplan::shapes::formulas
