#include "planner/operators/window_flows.h"

#include <numeric>

#include "planner/symbolic/bounds.h"

namespace memplan::flows {
namespace {

// Which inputs a convolution has, besides the image.
struct Operands {
  std::size_t weights = 0;           // 0 for a pool.
  InputMask of_output_channels = 0;  // Biases, scales and zero points.
  std::size_t addend = 0;
};

// One spatial axis of a window.
struct Slide {
  Formula size;
  Formula count;
  std::int64_t extent = 1;  // Of the dilated kernel.
  std::int64_t stride = 1;
  Formula before = 0;
  Formula after = 0;
};

class Window {
 public:
  Window(const FlowCall& call, std::size_t weights, int first_axis)
      : auto_pad_(call.string_attribute("auto_pad", "NOTSET")) {
    const std::size_t axes = call.rank(0) - 2;
    const Ints named = call.ints_attribute("kernel_shape");
    Formulas kernel(named.begin(), named.end());
    if (weights != 0) kernel = call.dims(weights);
    if (weights != 0) kernel.erase(kernel.begin(), kernel.begin() + 2);
    const Ints dilations = call.ints_attribute("dilations", Ints(axes, 1));
    const Ints strides = call.ints_attribute("strides", Ints(axes, 1));
    const Ints pads = is_explicit() ? call.ints_attribute("pads", Ints(2 * axes)) : Ints(2 * axes);
    is_regular = std::ranges::all_of(kernel, &Formula::is_constant) && kernel.size() == axes &&
                 (is_explicit() || call.int_attribute("ceil_mode", 0) == 0);
    for (std::size_t axis = 0; is_regular && axis < axes; ++axis) {
      Slide& slide = slides.emplace_back(call.dims(0)[first_axis + axis],
                                         call.output_dims()[first_axis + axis],
                                         (kernel[axis].constant() - 1) * dilations[axis] + 1,
                                         strides[axis], pads[axis], pads[axes + axis]);
      if (!auto_pad_.starts_with("SAME")) continue;
      // Engines disagree on what these two are padded with.
      is_regular = slide.extent >= slide.stride && (weights != 0 || dilations[axis] == 1);
      const Formula total = (slide.count - 1) * slide.stride + slide.extent - slide.size;
      slide.before = floor_divide(total + (auto_pad_ == "SAME_LOWER" ? 1 : 0), 2);
      slide.after = total - slide.before;
    }
  }

  bool is_explicit() const { return auto_pad_ == "NOTSET" || auto_pad_.empty(); }

  std::vector<Slide> slides;
  bool is_regular = false;

 private:
  std::string auto_pad_;
};

// Reads just what it needs, and is padded only at the image's edge. Pads are attributes, so this
// fails where they would change with the size.
std::optional<Piece> with_own_pads(std::vector<Slide> slides, std::size_t index, Range taken) {
  Slide& slide = slides[index];
  const Formula first = taken.begin * slide.stride - slide.before;
  const Formula end = taken.end == slide.count
                          ? slide.size + slide.after
                          : (taken.end - 1) * slide.stride - slide.before + slide.extent;
  Piece piece{taken, {{max(first, 0), min(end, slide.size)}}};
  slide.before = max(-first, 0);
  slide.after = clamp(end - slide.size, 0, slide.after);
  Formulas pads(2 * slides.size());
  for (std::size_t axis = 0; axis < slides.size(); ++axis) {
    pads[axis] = slides[axis].before;
    pads[slides.size() + axis] = slides[axis].after;
  }
  for (Formula& pad : pads) {
    const std::optional<std::int64_t> fixed = only_value(pad);
    if (!fixed) return std::nullopt;
    pad = *fixed;
  }
  piece.settings = {{Setting::Kind::kRemoved, "auto_pad"}, {Setting::Kind::kInts, "pads", 0, pads}};
  return piece;
}

// The node as it is, on an image with some whole strides left off each end.
Piece as_smaller_image(const Slide& slide, Range taken) {
  const Interval before = range_of(slide.before);
  const Formula skipped = max(taken.begin - ceil_divide(before.high, slide.stride), 0);
  const Formula end = (taken.end - 1) * slide.stride - before.low + slide.extent;
  const Formula dropped = max(floor_divide(slide.size - end, slide.stride), 0);
  return {{skipped, slide.count - dropped},
          {{skipped * slide.stride, slide.size - dropped * slide.stride}}};
}

AxisFlow along_image(const FlowCall& call, std::int64_t overlap) {
  AxisFlow flow = through_first_input(call);
  flow.overlap = std::max<std::int64_t>(overlap, 0);
  flow.most_pieces = most_pieces_of_image(call.length());
  return flow;
}

Flow along_window(const FlowCall& call, const Operands& operands, int first_axis) {
  const Window window(call, operands.weights, first_axis);
  if (!window.is_regular || !call.is_plain() || !is_never_empty(call.length())) return std::nullopt;
  const std::size_t index = call.axis() - first_axis;
  const Slide& slide = window.slides[index];
  // Each window must have some of the image in it, and one whole window must fit.
  const Formula spare = slide.size + slide.before + slide.after - slide.extent;
  if (!is_never_empty(slide.extent - max(slide.before, slide.after)) ||
      !is_never_empty(slide.size) || !is_never_empty(spare + 1))
    return std::nullopt;
  AxisFlow flow = along_image(call, slide.extent - slide.stride);
  if (operands.addend != 0 && call.has(operands.addend)) flow.inputs[operands.addend] = call.cut();
  flow.piece_for = [slides = window.slides, index, inputs = flow.inputs.size()](Range wanted) {
    const Range taken = with_an_element(wanted, slides[index].count);
    std::optional<Piece> piece = with_own_pads(slides, index, taken);
    if (!piece) piece = as_smaller_image(slides[index], taken);
    piece->inputs.resize(inputs, piece->output);
    return *piece;
  };
  return flow;
}

bool has_channels_last(const FlowCall& call) {
  return call.int_attribute("channels_last", 0) != 0 ||
         call.node().op.find(":Nhwc") != std::string::npos;
}

Flow convolve(const FlowCall& call, const Operands& operands) {
  const int channel_axis = has_channels_last(call) ? call.rank(0) - 1 : 1;
  if (call.axis() != 0 && call.axis() != channel_axis)
    return along_window(call, operands, channel_axis == 1 ? 2 : 1);
  const std::int64_t groups = call.int_attribute("group", 1);
  const bool cuts_groups = call.axis() == channel_axis && groups > 1;
  BlockFlow flow(call, cuts_groups ? groups : call.length());
  flow.empty_only_in_batch().only_if(call.has_one_output());
  if (operands.addend != 0) flow.cut(operands.addend, call.axis());
  if (call.axis() == 0 || operands.weights == 0) return flow.cut(0, call.axis()).done();

  flow.cut(operands.weights, 0);
  for (std::size_t input = 0; input < call.node().inputs.size(); ++input) {
    if (has_input(operands.of_output_channels, input))
      flow.cut_unless_broadcast(input, 0, call.dims(operands.weights)[0]);
  }
  if (!cuts_groups) return flow.done();
  const auto adjust = [](Piece& piece, Formula count) {
    piece.settings = {{Setting::Kind::kInt, "group", 0, {count}}};
  };
  return flow.only_if(call.is_plain()).cut(0, channel_axis).replacing(0, adjust).done();
}

// How far outside its own element of the input an output of Resize reads. Nothing if shifting the
// input would not merely shift the output.
std::optional<std::int64_t> resize_reach(const FlowCall& call) {
  const bool is_old = call.opset() < 11;
  const std::string coordinates =
      call.string_attribute("coordinate_transformation_mode", is_old ? "asymmetric" : "half_pixel");
  if (coordinates != "asymmetric" && coordinates != "half_pixel" &&
      coordinates != "pytorch_half_pixel")
    return std::nullopt;
  const std::string mode = call.string_attribute("mode", "nearest");
  if (mode != "nearest") return mode == "cubic" ? 2 : 1;
  // Where a tie is rounded, the last bit of a coordinate would choose the element.
  const std::string rounding =
      call.string_attribute("nearest_mode", is_old ? "floor" : "round_prefer_floor");
  const bool stays_inside =
      coordinates == "asymmetric" ? rounding == "floor" : rounding.starts_with("round");
  return stays_inside ? std::optional(0) : std::nullopt;
}

std::int64_t product_from(const Dims& dims, std::size_t first) {
  return std::accumulate(dims.begin() + std::min(first, dims.size()), dims.end(), std::int64_t{1},
                         std::multiplies());
}

}  // namespace

Flow conv(const FlowCall& call) { return convolve(call, {1, 0b100, 3}); }
Flow integer_conv(const FlowCall& call) { return convolve(call, {1, 0b1000}); }
Flow qlinear_conv(const FlowCall& call) { return convolve(call, {3, 0b100110000}); }

// MaxPool's indices count from the start of the whole tensor.
Flow pool(const FlowCall& call) {
  return call.has_one_output() ? convolve(call, {}) : std::nullopt;
}

// Within one image, ONNX Runtime's blocked layout is not what the shape says.
Flow blocked_conv(const FlowCall& call) { return call.axis() == 0 ? conv(call) : std::nullopt; }

Flow conv_transpose(const FlowCall& call) {
  if (call.axis() == 0)
    return BlockFlow(call)
        .cut(0, 0)
        .only_if(call.node().attribute("output_shape") == nullptr)
        .done();
  const Window window(call, 1, 2);
  if (call.axis() == 1 || !window.is_regular || !window.is_explicit() || !call.is_plain() ||
      call.node().attribute("output_shape") != nullptr)
    return std::nullopt;
  const Slide slide = window.slides[call.axis() - 2];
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

// Along an axis that it keeps, or enlarges by a whole factor.
Flow resize(const FlowCall& call) {
  const std::size_t scales_input = call.opset() < 11 ? 1 : 2;
  const Formula size = call.dims(0)[call.axis()];
  const std::optional<Formula> factor = exact_quotient(call.output_dims()[call.axis()], size);
  const std::optional<std::int64_t> reach = resize_reach(call);
  const bool crops =
      call.string_attribute("coordinate_transformation_mode", "") == "tf_crop_and_resize";
  if (!factor || !factor->is_constant() || crops || call.node().attribute("axes") != nullptr ||
      call.string_attribute("keep_aspect_ratio_policy", "stretch") != "stretch" ||
      (*factor != 1 && (!reach || !call.is_plain() || !is_never_empty(size))))
    return std::nullopt;
  if (!call.has(3)) {
    const auto scales = call.has(scales_input) ? call.constant(scales_input) : std::nullopt;
    if (!scales || scales->at(call.axis()) != factor->constant()) return std::nullopt;
  }
  const auto adjust = [sizes = call.output_dims(), cut = call.cut(), has_sizes = call.has(3)](
                          Piece& piece, Formula) {
    if (!has_sizes) return;
    piece.settings = {{Setting::Kind::kOperand, "", 3, sizes}};
    piece.settings[0].values[cut.axis] = cut.outer * piece.output.size();
  };
  Flow flow = BlockFlow(call, floor_divide(call.length(), *factor))
                  .cut(0, call.axis())
                  .empty_only_in_batch()
                  .replacing(0b1000, adjust)
                  .done();
  if (!flow || *factor == 1) return flow;
  flow->overlap = 2 * *reach;
  flow->most_pieces = most_pieces_of_image(size);
  flow->piece_for = [inner = flow->piece_for, margin = *factor * *reach,
                     length = call.length()](Range wanted) {
    return inner({max(wanted.begin - margin, 0), min(wanted.end + margin, length)});
  };
  return flow;
}

std::int64_t conv_work(const Node& node, DimsOf dims_of) {
  const bool is_qlinear = node.op.ends_with("QLinearConv");
  return product_from(dims_of(node.inputs[is_qlinear ? 3 : 1]), 1);
}

std::int64_t conv_transpose_work(const Node& node, DimsOf dims_of) {
  const Dims weights = dims_of(node.inputs[1]);
  return product_from(dims_of(node.inputs[0]), 0) * product_from(weights, 1) /
         std::max<std::int64_t>(product_from(dims_of(node.outputs[0]), 0), 1);
}

}  // namespace memplan::flows
