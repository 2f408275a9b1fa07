#include "planner/operators/standard_rules.h"

#include <algorithm>
#include <set>

#include <absl/strings/str_cat.h>

#include "planner/shapes/formula_call.h"
#include "planner/shapes/interpreter.h"
#include "planner/shapes/onnx_inference.h"
#include "schema/plan/describe.h"

namespace memplan::shapes::rules {
namespace {

constexpr DatumType kInt64 = DatumType::kInt64;

std::int64_t dim_from(Number value) {
  if (value < 0) throw InvalidModel(absl::StrCat("a dim of ", to_int(value), " is negative"));
  return is_known(value) ? to_int(value) : kUnknownDim;
}

// A shape operand's elements, unknown ones included; nullopt if even their number is unknown.
std::optional<Values> shape_operand(const Call& call, int input) {
  const std::int64_t length = call.in(input).count();
  if (length == kUnknownDim) return std::nullopt;
  if (length > kMaxRank)
    throw Refusal(absl::StrCat(call.describe(), " gives a rank over ", kMaxRank));
  const Values* values = call.values(input);
  return values != nullptr ? *values : Values(length, kUnknownValue);
}

std::optional<Dims> dims_operand(const Call& call, int input) {
  const std::optional<Values> values = shape_operand(call, input);
  if (!values) return std::nullopt;
  Dims dims(values->size());
  std::ranges::transform(*values, dims.begin(), dim_from);
  return dims;
}

void set_values(Call& call, DatumType dtype, Dims dims, Values values) {
  call.set(0, dtype, std::move(dims));
  call.out().values = std::move(values);
}

Number value_from(std::int64_t dim) {
  return dim == kUnknownDim ? kUnknownValue : static_cast<Number>(dim);
}

// How many of the first `limit` elements are not zero.
std::int64_t count_true(const Values* values, std::int64_t limit) {
  if (values == nullptr || limit == kUnknownDim || !std::ranges::all_of(*values, is_known))
    return kUnknownDim;
  return std::count_if(values->begin(), values->begin() + std::min(limit, std::ssize(*values)),
                       [](Number value) { return value != 0; });
}

}  // namespace

void constant(Call& call) {
  if (const auto* tensor = call.attribute("value")) return call.set(0, constant_fact(tensor->t()));
  if (const auto* sparse = call.attribute("sparse_value"))
    return call.set(0, constant_fact(sparse->sparse_tensor()));
  if (const auto* one = call.attribute("value_int"))
    return set_values(call, kInt64, {}, {static_cast<Number>(one->i())});
  if (const auto* list = call.attribute("value_ints")) {
    return set_values(call, kInt64, {list->ints_size()},
                      Values(list->ints().begin(), list->ints().end()));
  }
  for (const char* name : {"value_float", "value_floats"}) {
    if (const auto* floats = call.attribute(name))
      return call.set(0, call.interpreter().floats_fact(*floats));
  }
  infer_with_onnx(call);
}

void shape(Call& call) {
  const Fact& input = call.in(0);
  if (!input.dims) return call.set(0, kInt64, Dims{kUnknownDim});
  const SliceAxis part = slice_axis(input.rank(), call.int_attribute("start", 0),
                                    call.int_attribute("end", input.rank()), 1);
  Values values;
  for (std::int64_t i = 0; i < part.count; ++i)
    values.push_back(value_from(input.dim(part.start + i)));
  set_values(call, kInt64, {part.count}, std::move(values));
  if (!input.is_shaped()) call.out().cause = input.cause;
}

void size(Call& call) {
  set_values(call, kInt64, {}, {value_from(call.in(0).count())});
  if (!call.in(0).is_shaped()) call.out().cause = call.in(0).cause;
}

void cast(Call& call) {
  if (call.opset() < 6) return infer_with_onnx(call);
  call.set(0, static_cast<DatumType>(call.int_attribute("to", 0)), call.in(0).dims);
}

void compare(Call& call) {
  call.set(0, DatumType::kBool, broadcast(call.in(0).dims, call.in(1).dims));
}

void dropout(Call& call) {
  call.set_like(0, 0);
  call.set(1, call.opset() < 10 ? call.in(0).dtype : DatumType::kBool, call.in(0).dims);
}

// The library does not notice when the element count changes.
void reshape(Call& call) {
  const Fact& input = call.in(0);
  const Ints attribute = call.ints_attribute("shape");
  const std::optional<Values> target =
      call.has(1) ? shape_operand(call, 1) : Values(attribute.begin(), attribute.end());
  if (!target) return call.set(0, input.dtype, std::nullopt);
  if (std::ranges::count(*target, -1) > 1)
    throw InvalidModel("the target shape has two dims of -1");
  const bool zero_copies = call.int_attribute("allowzero", 0) == 0;
  Dims dims;
  Dims rest_of_input = input.dims.value_or(Dims{kUnknownDim});
  Dims rest_of_output;
  for (std::int64_t axis = 0; axis < std::ssize(*target); ++axis) {
    const Number value = (*target)[axis];
    const bool is_copied = value == 0 && zero_copies;
    dims.push_back(is_copied ? input.dim(axis) : value == -1 ? kUnknownDim : dim_from(value));
    // A copied dim cancels out, even if it is unknown.
    if (is_copied && input.dims && dims.back() == kUnknownDim) {
      rest_of_input[axis] = 1;
    } else if (value != -1) {
      rest_of_output.push_back(dims.back());
    }
  }
  const std::int64_t have = product_of(rest_of_input);
  const std::int64_t used = product_of(rest_of_output);
  const auto inferred = std::ranges::find(*target, -1);
  if (have != kUnknownDim && used != kUnknownDim) {
    const bool fits = inferred == target->end() ? have == used : used != 0 && have % used == 0;
    if (!fits)
      throw InvalidModel(
          absl::StrCat("cannot reshape ", format_shape(*input.dims), " to ", format_shape(dims)));
    if (inferred != target->end()) dims[inferred - target->begin()] = have / used;
  }
  call.set(0, input.dtype, dims);
}

void slice(Call& call) {
  call.set(0, call.in(0).dtype, std::nullopt);
  if (!call.in(0).dims) return;
  Dims& dims = call.out().dims.emplace();
  for (const SliceAxis& axis : resolve_slice(call)) dims.push_back(axis.count);
}

// The library reads a size for each output from a list of `num_outputs`.
void split(Call& call) {
  if (call.int_attribute("num_outputs", call.output_count()) != call.output_count())
    throw InvalidModel("num_outputs is not the number of outputs");
  infer_with_onnx(call);
}

void expand(Call& call) {
  call.set(0, call.in(0).dtype, broadcast(call.in(0).dims, dims_operand(call, 1)));
}

void constant_of_shape(Call& call) {
  const onnx::AttributeProto* value = call.attribute("value");
  call.set(0,
           value == nullptr ? DatumType::kFloat32 : static_cast<DatumType>(value->t().data_type()),
           dims_operand(call, 0));
}

void tile(Call& call) {
  std::optional<Dims> dims = dims_operand(call, 1);
  if (dims && call.in(0).dims && std::ssize(*dims) != call.in(0).rank())
    throw InvalidModel("repeats must have one entry for each axis");
  if (!dims && call.in(0).dims) dims.emplace(call.in(0).rank(), kUnknownDim);
  for (std::int64_t axis = 0; dims && axis < std::ssize(*dims); ++axis)
    (*dims)[axis] = multiply_dims((*dims)[axis], call.in(0).dim(axis));
  call.set(0, call.in(0).dtype, dims);
}

std::optional<std::pair<std::int64_t, std::int64_t>> range_lengths(const Call& call) {
  const auto start = call.scalar(0);
  const auto limit = call.scalar(1);
  const auto delta = call.scalar(2);
  const DatumType dtype = call.in(0).dtype;
  if (!start || !limit || !delta) return std::nullopt;
  if (*delta == 0) throw InvalidModel("delta is 0");
  const auto length = [](Number steps) { return to_int(std::max<Number>(std::ceil(steps), 0)); };
  const Number span = *limit - *start;
  if (dtype != DatumType::kFloat32 && dtype != DatumType::kFloat64)
    return std::pair(length(span / *delta), length(span / *delta));
  const auto step = static_cast<double>(*delta);
  return std::pair(length(static_cast<double>(round_to_type(span, dtype)) / step),
                   length(static_cast<double>(span) / step));
}

void range(Call& call) {
  const auto lengths = range_lengths(call);
  const bool is_agreed = lengths && lengths->first == lengths->second;
  call.set(0, call.in(0).dtype, Dims{is_agreed ? lengths->first : kUnknownDim});
}

void top_k(Call& call) {
  std::optional<Dims> dims = call.in(0).dims;
  const std::optional<Number> k = call.has(1) ? call.scalar(1) : call.int_attribute("k", 0);
  if (dims) {
    std::int64_t& dim = (*dims)[normalize_axis(call.int_attribute("axis", -1), dims->size())];
    if (k && dim != kUnknownDim && *k > dim)
      throw InvalidModel(absl::StrCat("k is over the axis's size ", dim));
    dim = dim_from(k.value_or(kUnknownValue));
  }
  call.set(0, call.in(0).dtype, dims);
  call.set(1, kInt64, dims);
}

// A reduction of everything is a scalar, whatever went in.
void reduce(Call& call) {
  infer_with_onnx(call);
  const std::optional<Ints> axes = call.list("axes", 1);
  if (axes && axes->empty() && call.int_attribute("keepdims", 1) == 0 &&
      call.int_attribute("noop_with_empty_axes", 0) == 0) {
    call.set(0, call.in(0).dtype, Dims());
  }
}

void non_zero(Call& call) {
  // ONNX gives a scalar no rows and ONNX Runtime one; the larger is the safe one.
  const std::int64_t rows = call.in(0).dims ? std::max(call.in(0).rank(), 1) : kUnknownDim;
  call.set(0, kInt64, Dims{rows, count_true(call.values(0), kMaxValueCount)});
}

void compress(Call& call) {
  const Fact& input = call.in(0);
  if (call.attribute("axis") == nullptr)
    return call.set(0, input.dtype, Dims{count_true(call.values(1), input.count())});
  call.set_like(0, 0);
  if (!input.dims) return;
  std::int64_t& dim =
      (*call.out().dims)[normalize_axis(call.int_attribute("axis", 0), input.rank())];
  dim = count_true(call.values(1), dim);
}

void unique(Call& call) {
  const Fact& input = call.in(0);
  const bool has_axis = call.attribute("axis") != nullptr;
  std::optional<Dims> dims = has_axis ? input.dims : Dims{input.count()};
  std::int64_t length = kUnknownDim;
  std::int64_t distinct = kUnknownDim;
  if (dims) {
    const std::size_t axis = normalize_axis(call.int_attribute("axis", 0), dims->size());
    length = (*dims)[axis];
    const Values* values = call.values(0);
    if (values != nullptr && !values->empty() && std::ranges::all_of(*values, is_known)) {
      const std::int64_t inner = product_of(ShapeView(*dims).subspan(axis + 1));
      std::vector<Values> slices(length);
      for (std::int64_t i = 0; i < std::ssize(*values); ++i)
        slices[i / inner % length].push_back((*values)[i]);
      distinct = std::ssize(std::set<Values>(slices.begin(), slices.end()));
    }
    (*dims)[axis] = distinct;
  }
  call.set(0, input.dtype, dims);
  call.set(1, kInt64, Dims{distinct});
  call.set(2, kInt64, Dims{length});
  call.set(3, kInt64, Dims{distinct});
}

// The library takes `onesided` to be off by default, and the specification on.
void stft(Call& call) {
  const std::int64_t step = dim_from(call.scalar(1).value_or(kUnknownValue));
  const std::int64_t signal = call.in(0).dim(1);
  const std::int64_t frame =
      call.has(3) ? dim_from(call.scalar(3).value_or(kUnknownValue)) : call.in(2).dim(0);
  const bool is_known = step != kUnknownDim && signal != kUnknownDim && frame != kUnknownDim;
  if (is_known && (step == 0 || frame > signal))
    throw InvalidModel("the frames do not fit the signal");
  const std::int64_t bins =
      frame != kUnknownDim && call.int_attribute("onesided", 1) != 0 ? frame / 2 + 1 : frame;
  call.set(0, call.in(0).dtype,
           Dims{call.in(0).dim(0), is_known ? (signal - frame) / step + 1 : kUnknownDim, bins, 2});
}

void max_unpool(Call& call) {
  if (!call.has(2)) return infer_with_onnx(call);
  call.set(0, call.in(0).dtype, dims_operand(call, 2));
}

// Kernels multiply by a scale in single precision, where 0.7 times 10 is 7; the library gets 6.
void resize(Call& call) {
  if (call.string_attribute("keep_aspect_ratio_policy", "stretch") != "stretch")
    return correct_by_formula(call);
  infer_with_onnx(call);
  const int scales_input = call.op() == "Upsample" || call.opset() < 11 ? 1 : 2;
  const Fact& input = call.in(0);
  if (!input.dims || call.out().rank() != input.rank()) return;
  const Ints axes = call.ints_attribute("axes");
  // The library takes a size of 0 for an unknown one.
  const Ints sizes = call.ints(3).value_or(Ints());
  for (std::size_t i = 0;
       i < std::min(sizes.size(), axes.empty() ? input.dims->size() : axes.size()); ++i) {
    if (sizes[i] == 0)
      (*call.out().dims)[axes.empty() ? i : normalize_axis(axes[i], input.rank())] = 0;
  }
  const Values* scales = call.values(scales_input);
  if (scales == nullptr) return;
  if (!scales->empty() && scales->size() != (axes.empty() ? input.dims->size() : axes.size()))
    throw InvalidModel("scales has the wrong length");
  for (std::size_t i = 0; i < scales->size(); ++i) {
    const std::size_t axis = axes.empty() ? i : normalize_axis(axes[i], input.rank());
    if ((*input.dims)[axis] == kUnknownDim) continue;
    (*call.out().dims)[axis] = dim_from(
        std::floor(static_cast<float>((*input.dims)[axis]) * static_cast<float>((*scales)[i])));
  }
}

// With ceil_mode, a window that would start in the right padding is dropped. The library does so
// only from opset 22 on, and kernels always. They also differ from it under auto_pad.
void pool(Call& call) {
  const bool is_plain = call.string_attribute("auto_pad", "NOTSET") == "NOTSET" &&
                        call.int_attribute("ceil_mode", 0) == 0;
  is_plain ? infer_with_onnx(call) : infer_by_formula(call);
}

// The library leaves output_padding out of SAME, and gives up on an output_shape that crops.
void conv_transpose(Call& call) {
  const bool is_plain = call.string_attribute("auto_pad", "NOTSET") == "NOTSET" &&
                        call.attribute("output_shape") == nullptr;
  is_plain ? infer_with_onnx(call) : infer_by_formula(call);
}

void squeeze(Call& call) {
  const bool has_empty_axes = call.has(1) && call.in(1).count() == 0;
  has_empty_axes ? infer_by_formula(call) : infer_with_onnx(call);
}

void like_input(Call& call) { call.set_like(0, 0); }

absl::InlinedVector<SliceAxis, 5> resolve_slice(const Call& call) {
  const Dims& dims = *call.in(0).dims;
  const auto operand = [&](const char* attribute, int input) -> std::optional<Values> {
    const Ints list = call.ints_attribute(attribute);
    return call.has(input) ? shape_operand(call, input) : Values(list.begin(), list.end());
  };
  const std::optional<Values> starts = operand("starts", 1);
  const std::optional<Values> ends = operand("ends", 2);
  const std::optional<Values> steps = operand("steps", 4);
  const std::optional<Ints> axes = call.list("axes", 3);
  absl::InlinedVector<SliceAxis, 5> result(dims.size(), {0, 1, kUnknownDim});
  if (!axes || !starts || !ends || !steps) return result;
  for (std::size_t axis = 0; axis < dims.size(); ++axis) result[axis].count = dims[axis];
  const std::size_t count = starts->size();
  if (ends->size() != count || (!axes->empty() && axes->size() != count) ||
      (!steps->empty() && steps->size() != count)) {
    throw InvalidModel("starts, ends, axes and steps differ in length");
  }
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t axis =
        normalize_axis(axes->empty() ? static_cast<std::int64_t>(i) : (*axes)[i], dims.size());
    const Number step = steps->empty() ? 1 : (*steps)[i];
    if (std::abs(step) < 1) throw InvalidModel("a step is 0");
    const bool is_resolved =
        dims[axis] != kUnknownDim && is_known((*starts)[i] + (*ends)[i] + step);
    result[axis] =
        is_resolved ? slice_axis(dims[axis], to_int((*starts)[i]), to_int((*ends)[i]), to_int(step))
                    : SliceAxis{0, 1, kUnknownDim};
  }
  return result;
}

}  // namespace memplan::shapes::rules
