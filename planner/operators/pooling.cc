// Pools, over a window or a whole image.

#include "planner/operators/row.h"
#include "planner/operators/window.h"

namespace memplan::operators {
namespace {

// With ceil_mode, a window that would start in the right padding is dropped. ONNX does so
// only from opset 22 on, and kernels always. They also differ from it under auto_pad.
void pool_shape(Call& call) {
  const bool is_plain = call.string_attribute("auto_pad", "NOTSET") == "NOTSET" &&
                        call.int_attribute("ceil_mode", 0) == 0;
  is_plain ? infer_with_onnx(call) : infer_by_formula(call);
}

Formulas pool_dims(FormulaCall& call, Formulas image) {
  const Window window(call, image, {});
  if (call.attribute("pads") != nullptr && call.string_attribute("auto_pad", "NOTSET") != "NOTSET")
    call.warn("ONNX forbids pads beside auto_pad; they are ignored, as by ONNX Runtime");
  Formulas dims = window_counts(call, std::move(image), {});
  // ONNX Runtime pads for the kernel as if it were not dilated.
  for (int axis = 0; window.is_same && axis < window.axes(); ++axis) {
    const Formula unpadded = window.extents[axis] - window.kernel[axis];
    Formula& count = dims[axis + 2];
    count = call.disputed(axis, {count, count - ceil_divide(unpadded, window.strides[axis])});
  }
  return dims;
}

void pool_formula(FormulaCall& call) {
  call.set_type(1, DatumType::kInt64);
  const Formulas dims = pool_dims(call, call.dims(0));
  for (const int output : {0, 1}) call.set(output, dims);
}

// MaxPool's indices count from the start of the whole tensor.
template <Channels kChannels>
Flow pool_flow(const FlowCall& call) {
  return call.has_one_output() ? convolve(call, {.channels = kChannels}) : std::nullopt;
}

template <Channels kChannels>
void contrib_pool_formula(FormulaCall& call) {
  set_image(call, kChannels, [&](Formulas image) { return pool_dims(call, std::move(image)); });
}

Formulas global_pool_dims(Formulas image) {
  if (image.size() > 2) std::fill(image.begin() + 2, image.end(), 1);
  return image;
}

void global_pool_formula(FormulaCall& call) { call.set(0, global_pool_dims(call.dims(0))); }

Flow global_pool_flow(const FlowCall& call) {
  return BlockFlow(call).only_if(call.axis() < 2).cut(0, call.axis()).empty_only_in_batch().done();
}

void contrib_global_pool_formula(FormulaCall& call) {
  set_image(call, Channels::kByAttribute, global_pool_dims);
}

void max_unpool_shape(Call& call) {
  if (!call.has(2)) return infer_with_onnx(call);
  call.set(0, call.in(0).dtype, dims_operand(call, 2));
}

void max_unpool_formula(FormulaCall& call) {
  if (call.has(2)) return call.set(0, call.integers(2));
  Formulas dims = call.dims(0);
  const Window window(call, dims, {});
  for (std::int64_t axis = 0; axis < window.axes(); ++axis)
    dims[axis + 2] =
        (dims[axis + 2] - 1) * window.strides[axis] + window.extents[axis] - window.padding(axis);
  call.set(0, dims);
}

}  // namespace

constinit const Rows kPoolingRows = {
    {.names = "AveragePool LpPool MaxPool",
     .shape = pool_shape,
     .formula = pool_formula,
     .flow = pool_flow<Channels::kByAttribute>},
    {.domain = kBlocked,
     .names = "AveragePool MaxPool",
     .formula = pool_formula,
     .flow = along_batch},
    {.domain = kContrib, .names = "MaxpoolWithMask", .formula = pool_formula},
    {.domain = kContrib,
     .names = "NhwcMaxPool",
     .formula = contrib_pool_formula<Channels::kLast>,
     .flow = pool_flow<Channels::kLast>},
    {.domain = kContrib,
     .names = "QLinearAveragePool",
     .formula = contrib_pool_formula<Channels::kByAttribute>,
     .flow = pool_flow<Channels::kByAttribute>},
    {.names = "GlobalAveragePool GlobalMaxPool",
     .formula = global_pool_formula,
     .sharing = kMayChangeNothing,
     .flow = global_pool_flow},
    {.domain = kBlocked,
     .names = "GlobalAveragePool GlobalMaxPool",
     .formula = global_pool_formula,
     .flow = along_batch},
    {.names = "GlobalLpPool", .formula = global_pool_formula, .flow = global_pool_flow},
    {.domain = kContrib,
     .names = "QLinearGlobalAveragePool",
     .formula = contrib_global_pool_formula},
    {.names = "MaxUnpool", .shape = max_unpool_shape, .formula = max_unpool_formula},
};

}  // namespace memplan::operators
