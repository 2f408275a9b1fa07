// Convolutions. An image is [batch, channels, ...], unless its channels are last.

#include "planner/operators/row.h"
#include "planner/operators/window.h"

namespace memplan::operators {
namespace {

Formulas conv_dims(FormulaCall& call, Formulas image, int weights) {
  Formulas dims = window_counts(call, std::move(image), call.dims(weights));
  dims[1] = call.dim(weights, 0);
  return dims;
}

void conv_formula(FormulaCall& call) { call.set(0, conv_dims(call, call.dims(0), 1)); }

Flow conv_flow(const FlowCall& call) { return convolve(call, {1, 0b100, 3}); }

std::int64_t product_from(const Dims& dims, std::size_t first) {
  return std::accumulate(dims.begin() + std::min(first, dims.size()), dims.end(), std::int64_t{1},
                         std::multiplies());
}

template <int kWeights>
std::int64_t conv_work(const FlowCall& call) {
  return product_from(call.largest_dims(kWeights), 1);
}

// Within one image, ONNX Runtime's blocked layout is not what the shape says.
Flow blocked_conv_flow(const FlowCall& call) {
  return call.axis() == 0 ? conv_flow(call) : std::nullopt;
}

Flow integer_conv_flow(const FlowCall& call) { return convolve(call, {1, 0b1000}); }

void qlinear_conv_formula(FormulaCall& call) { call.set(0, conv_dims(call, call.dims(0), 3)); }

Flow qlinear_conv_flow(const FlowCall& call) { return convolve(call, {3, 0b100110000}); }

void contrib_qlinear_conv_formula(FormulaCall& call) {
  call.set_type(0, call.dtype(7));
  set_image(call, Channels::kByAttribute,
            [&](Formulas image) { return conv_dims(call, std::move(image), 3); });
}

template <Channels kChannels>
void fused_conv_formula(FormulaCall& call) {
  set_image(call, kChannels, [&](Formulas image) { return conv_dims(call, std::move(image), 1); });
}

// ONNX leaves output_padding out of SAME, and gives up on an output_shape that crops.
void conv_transpose_shape(Call& call) {
  const bool is_plain = call.string_attribute("auto_pad", "NOTSET") == "NOTSET" &&
                        call.attribute("output_shape") == nullptr;
  is_plain ? infer_with_onnx(call) : infer_by_formula(call);
}

void conv_transpose_formula(FormulaCall& call) {
  Formulas dims = call.dims(0);
  const Window window(call, dims, call.dims(1));
  const Ints extra = window.list("output_padding", window.axes(), 0);
  const Ints given = call.ints_attribute("output_shape");
  dims[1] = call.dim(1, 1) * call.int_attribute("group", 1);
  for (int axis = 0; axis < window.axes(); ++axis) {
    Formula& size = dims[axis + 2];
    const Formula stretched = size * window.strides[axis];
    const Formula whole = stretched - window.strides[axis] + extra[axis] + window.extents[axis];
    if (std::ssize(given) >= window.axes()) {
      size = given[given.size() - window.axes() + axis];
    } else if (window.is_same) {
      // ONNX Runtime crops to the specification's size, but never pads to it.
      size = call.disputed(axis, {stretched, min(whole, stretched)});
    } else {
      size = whole - window.padding(axis);
    }
  }
  call.set(0, dims);
}

Flow conv_transpose_flow(const FlowCall& call) {
  if (call.axis() == 0)
    return BlockFlow(call).cut(0, 0).only_if(call.attribute("output_shape") == nullptr).done();
  const std::vector<Slide> slides = slides_of(call, 1, 2);
  const std::string auto_pad = call.string_attribute("auto_pad", "NOTSET");
  if (call.axis() == 1 || slides.empty() || (auto_pad != "NOTSET" && !auto_pad.empty()) ||
      !call.is_plain() || call.attribute("output_shape") != nullptr)
    return std::nullopt;
  const Slide slide = slides[call.axis() - 2];
  if (!is_never_empty(slide.size) || !is_never_empty(slide.count)) return std::nullopt;
  AxisFlow flow = along_image(call, (slide.extent + slide.stride - 1) / slide.stride);
  flow.piece_for = [slide](Range wanted) {
    const Range taken = with_an_element(wanted, slide.count);
    const Formula first_read =
        ceil_divide(taken.begin + slide.before - slide.extent + 1, slide.stride);
    const Formula skipped =
        clamp(min(first_read, floor_divide(taken.begin, slide.stride)), 0, slide.size - 1);
    const Formula unread =
        slide.size - 1 - floor_divide(taken.end - 1 + slide.before, slide.stride);
    const Formula dropped =
        max(min(unread, floor_divide(slide.count - taken.end, slide.stride)), 0);
    return Piece{{skipped * slide.stride, slide.count - dropped * slide.stride},
                 {{skipped, slide.size - dropped}}};
  };
  return flow;
}

std::int64_t conv_transpose_work(const FlowCall& call) {
  return product_from(call.largest_dims(0), 0) * product_from(call.largest_dims(1), 1) /
         std::max<std::int64_t>(product_from(call.largest_output_dims(), 0), 1);
}

void col2im_formula(FormulaCall& call) {
  Formulas dims = call.integers(1);
  dims.insert(dims.begin(),
              {call.dim(0, 0), floor_divide(call.dim(0, 1), product(call.integers(2)))});
  call.set(0, dims);
}

}  // namespace

constinit const Rows kConvolutionRows = {
    {.names = "Conv", .formula = conv_formula, .flow = conv_flow, .work = conv_work<1>},
    {.domain = kBlocked,
     .names = "Conv",
     .formula = conv_formula,
     .sharing = {.overwritable = 0b1000},
     .flow = blocked_conv_flow,
     .work = conv_work<1>},
    {.names = "DeformConv", .formula = conv_formula},
    {.names = "ConvInteger",
     .formula = conv_formula,
     .flow = integer_conv_flow,
     .work = conv_work<1>},
    {.names = "QLinearConv",
     .formula = qlinear_conv_formula,
     .flow = qlinear_conv_flow,
     .work = conv_work<3>},
    {.domain = kContrib,
     .names = "QLinearConv",
     .formula = contrib_qlinear_conv_formula,
     .flow = qlinear_conv_flow,
     .work = conv_work<3>},
    {.domain = kContrib,
     .names = "FusedConv",
     .formula = fused_conv_formula<Channels::kByAttribute>,
     .flow = conv_flow,
     .work = conv_work<1>},
    {.domain = kContrib,
     .names = "NhwcConv NhwcFusedConv",
     .formula = fused_conv_formula<Channels::kLast>},
    {.names = "ConvTranspose",
     .shape = conv_transpose_shape,
     .formula = conv_transpose_formula,
     .flow = conv_transpose_flow,
     .work = conv_transpose_work},
    {.names = "Col2Im", .formula = col2im_formula, .traits = {.has_operands_by_axis = true}},
};

}  // namespace memplan::operators
