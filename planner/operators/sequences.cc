// Sequences. ONNX's inference keeps one shape for all of a sequence's members, and these rules keep
// each member's.

#include "planner/operators/row.h"
#include "planner/symbolic/bounds.h"

namespace memplan::operators {
namespace {

using Sizes = FormulaCall::Sizes;

// `list` gives the members, or their dims, at this point or at every size.
template <typename List>
auto try_listing(const Call& call, Sizes sizes, const List& list) {
  FormulaCall formulas(call, sizes);
  using Result = std::optional<decltype(list(formulas))>;
  try {
    return Result(list(formulas));
  } catch (const NoFormula&) {
    return Result();
  }
}

constexpr std::int64_t kMostMembers = 4096;

void trace_sequence(Call& call, bool has_members) {
  call.interpreter().tracer().trace(call);
  if (call.out().trace != nullptr) call.out().trace->has_members = has_members;
}

// For an operator whose members are tensors that exist already.
void rearrange(Call& call, Members (*list)(const FormulaCall&)) {
  infer_with_onnx(call);
  if (std::optional<Members> members = try_listing(call, Sizes::kAtThisPoint, list);
      members && std::ssize(*members) <= kMostMembers)
    call.out().members = call.interpreter().keep(*std::move(members));
  trace_sequence(call, try_listing(call, Sizes::kTraced, list).has_value());
}

void sequence_empty_shape(Call& call) {
  rearrange(call, [](const FormulaCall&) { return Members(); });
}

void sequence_construct_shape(Call& call) {
  rearrange(call, [](const FormulaCall& formulas) {
    return Members(formulas.facts().inputs.begin(), formulas.facts().inputs.end());
  });
}

std::int64_t fixed(Formula formula) {
  const std::optional<std::int64_t> value = only_value(formula);
  if (!value) throw NoFormula();
  return *value;
}

// Counts from the back if negative.
std::ptrdiff_t member_position(const FormulaCall& call, int input, std::int64_t fallback,
                               std::int64_t last) {
  const std::int64_t named = call.has(input) ? fixed(call.scalar(input)) : fallback;
  const std::int64_t index = named < 0 ? named + std::ssize(call.members(0)) : named;
  if (index < 0 || index > last) throw InvalidModel("the position is outside the sequence");
  return index;
}

void sequence_insert_shape(Call& call) {
  rearrange(call, [](const FormulaCall& formulas) {
    Members members = formulas.members(0);
    const std::int64_t end = std::ssize(members);
    members.insert(members.begin() + member_position(formulas, 2, end, end),
                   &formulas.facts().in(1));
    return members;
  });
  if (call.has(2)) return;
  call.out().extension = call.interpreter().keep(Extension{&call.in(0), &call.in(1)});
  if (call.out().trace != nullptr) call.out().trace->has_extension = true;
}

void sequence_erase_shape(Call& call) {
  rearrange(call, [](const FormulaCall& formulas) {
    Members members = formulas.members(0);
    members.erase(members.begin() + member_position(formulas, 1, -1, std::ssize(members) - 1));
    return members;
  });
}

Formulas piece_sizes(const FormulaCall& call, Formula whole) {
  if (call.has(1) && !call.dims(1).empty()) return call.integers(1);
  const Formula size = call.has(1) ? call.scalar(1) : 1;
  if (less(0, size) != 1) throw NoFormula();
  const std::int64_t count = fixed(ceil_divide(whole, size));
  if (count > kMostMembers) throw NoFormula();
  Formulas sizes(count, size);
  if (count > 0) sizes.back() = whole - size * (count - 1);
  return sizes;
}

bool drops_axis(const FormulaCall& call) {
  if (call.int_attribute("keepdims", 1) != 0) return false;
  if (!call.has(1)) return true;
  if (call.rank(1) != 0 || fixed(call.scalar(1)) != 1) return false;
  call.warn(
      "ONNX Runtime drops the axis here and the specification keeps it; ONNX Runtime is "
      "followed");
  return true;
}

std::vector<Formulas> piece_shapes(const FormulaCall& call) {
  const Formulas whole = call.dims(0);
  const auto axis =
      static_cast<std::ptrdiff_t>(normalize_axis(call.int_attribute("axis", 0), whole.size()));
  std::vector<Formulas> shapes;
  for (const Formula size : piece_sizes(call, whole[axis])) {
    Formulas& dims = shapes.emplace_back(whole);
    dims[axis] = size;
    if (drops_axis(call)) dims.erase(dims.begin() + axis);
  }
  return shapes;
}

void sequence_split_shape(Call& call) {
  Interpreter& interpreter = call.interpreter();
  infer_with_onnx(call);
  const auto shapes = try_listing(call, Sizes::kAtThisPoint, piece_shapes);
  const auto traced = try_listing(call, Sizes::kTraced, piece_shapes);
  Members members;
  Fact common = tensor_fact(call.in(0).dtype);
  for (std::size_t i = 0; shapes && i < shapes->size(); ++i) {
    Fact& member = *interpreter.keep(tensor_fact(call.in(0).dtype, checked_dims((*shapes)[i])));
    if (traced) interpreter.tracer().set_dims(call, member, traced->at(i));
    common = i == 0 ? member : common_fact(common, member);
    members.push_back(&member);
  }
  if (shapes) call.out().members = interpreter.keep(std::move(members));
  // ONNX's shape has the axis that ONNX Runtime may drop.
  if (call.has(1) && call.int_attribute("keepdims", 1) == 0)
    call.out().container = sequence_type_of(common, interpreter);
  trace_sequence(call, traced.has_value());
}

using Stretch = FormulaCall::Stretch;

Formula member_count(const FormulaCall& call) {
  if (call.facts().in(0).members != nullptr) return std::ssize(call.members(0));
  Formula count = 0;
  for (const Stretch& stretch : call.stretches(0)) count = count + stretch.count;
  return count;
}

void sequence_length_shape(Call& call) {
  call.set(0, DatumType::kInt64, Dims());
  const std::optional<Formula> count = try_listing(call, Sizes::kAtThisPoint, member_count);
  if (count && count->is_known())
    call.out().values = Values{static_cast<Number>(count->constant())};
}

void sequence_length_formula(FormulaCall& call) {
  call.set(0, {});
  call.set_contents({member_count(call)});
}

void sequence_at_formula(FormulaCall& call) {
  const std::vector<Stretch> stretches = call.stretches(0);
  const auto is_like_first = [&](const Stretch& other) { return other.dims == stretches[0].dims; };
  const bool has_fixed_length = call.facts().in(0).members != nullptr;
  if (!has_fixed_length && std::ranges::all_of(stretches, is_like_first))
    return call.set(0, stretches.at(0).dims);
  const Members& members = call.members(0);
  call.set(0, call.dims_of(*members[member_position(call, 1, 0, std::ssize(members) - 1)]));
}

void sequence_concat_formula(FormulaCall& call) {
  const std::vector<Stretch> stretches = call.stretches(0);
  if (stretches.empty()) throw NoFormula();
  const bool stacks = call.int_attribute("new_axis", 0) != 0;
  Formulas dims = stretches[0].dims;
  const std::size_t axis =
      normalize_axis(call.int_attribute("axis", 0), dims.size() + (stacks ? 1 : 0));
  if (stacks) {
    dims.insert(dims.begin() + static_cast<std::ptrdiff_t>(axis), member_count(call));
    return call.set(0, dims);
  }
  dims[axis] = 0;
  for (const Stretch& stretch : stretches) {
    if (stretch.dims.size() != dims.size()) throw NoFormula();
    const Formula added = stretch.dims[axis] * stretch.count;
    // ONNX Runtime passes over empty members, whatever their other axes are.
    const Formula is_first = both(equal(dims[axis], 0), less(0, added));
    for (std::size_t other = 0; other < dims.size(); ++other) {
      if (other != axis && is_first != 0 && dims[other] != stretch.dims[other])
        dims[other] = choose(is_first, stretch.dims[other], dims[other]);
    }
    dims[axis] = dims[axis] + added;
  }
  call.set(0, dims);
}

}  // namespace

constinit const Rows kSequencesRows = {
    {.names = "SequenceEmpty", .shape = sequence_empty_shape, .traits = {.traces_itself = true}},
    {.names = "SequenceConstruct",
     .shape = sequence_construct_shape,
     .traits = {.traces_itself = true}},
    {.names = "SequenceInsert", .shape = sequence_insert_shape, .traits = {.traces_itself = true}},
    {.names = "SequenceErase", .shape = sequence_erase_shape, .traits = {.traces_itself = true}},
    {.names = "SplitToSequence", .shape = sequence_split_shape, .traits = {.traces_itself = true}},
    {.names = "SequenceLength", .shape = sequence_length_shape, .formula = sequence_length_formula},
    {.names = "SequenceAt", .shape = correct_by_formula, .formula = sequence_at_formula},
    {.names = "ConcatFromSequence",
     .shape = correct_by_formula,
     .formula = sequence_concat_formula},
};

}  // namespace memplan::operators
