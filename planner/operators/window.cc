// How a piece of a window's output is computed from a part of the image.
//
// Output rows [b, e) read input rows [b * stride - pad, (e - 1) * stride - pad + extent). A piece
// gets just those, and is padded only where they pass the image's edge. With a kernel of 3, a pad
// of 1 and 8 rows, the piece [0, 4) reads rows [0, 5) with a pad before, and the piece [4, 8) reads
// rows [3, 8) with a pad after. Pads are attributes, so where they would change with the image's
// size, the piece is instead the unchanged node on a smaller image, whose wrong edges are dropped.

#include "planner/operators/window.h"

#include "planner/symbolic/bounds.h"

namespace memplan::operators {
namespace {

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

Flow along_window(const FlowCall& call, const Operands& operands, int first_axis) {
  const std::vector<Slide> slides = slides_of(call, operands.weights, first_axis);
  if (slides.empty() || !call.is_plain() || !is_never_empty(call.length())) return std::nullopt;
  const std::size_t index = call.axis() - first_axis;
  const Slide& slide = slides[index];
  // Each window must have some of the image in it, and one whole window must fit.
  const Formula spare = slide.size + slide.before + slide.after - slide.extent;
  if (!is_never_empty(slide.extent - max(slide.before, slide.after)) ||
      !is_never_empty(slide.size) || !is_never_empty(spare + 1))
    return std::nullopt;
  AxisFlow flow = along_image(call, slide.extent - slide.stride);
  if (operands.addend != 0 && call.has(operands.addend)) flow.inputs[operands.addend] = call.cut();
  flow.piece_for = [slides, index, inputs = flow.inputs.size()](Range wanted) {
    const Range taken = with_an_element(wanted, slides[index].count);
    std::optional<Piece> piece = with_own_pads(slides, index, taken);
    if (!piece) piece = as_smaller_image(slides[index], taken);
    piece->inputs.resize(inputs, piece->output);
    return *piece;
  };
  return flow;
}

}  // namespace

Formulas window_counts(const FormulaCall& call, Formulas dims, const Formulas& weights) {
  const Window window(call, dims, weights);
  const bool rounds_up = call.int_attribute("ceil_mode", 0) != 0;
  for (std::int64_t axis = 0; axis < window.axes(); ++axis) {
    const Formula size = dims[axis + 2];
    const std::int64_t stride = window.strides[axis];
    const Formula room = size + window.padding(axis) - window.extents[axis];
    Formula& count = dims[axis + 2];
    if (window.is_same) {
      count = ceil_divide(size, stride);
    } else if (!rounds_up) {
      count = truncating_divide(room, stride) + 1;
    } else {
      // A window that would start in the right padding is dropped.
      const Formula moves = ceil_divide(room, stride);
      count = moves + less(moves * stride, size + window.pads[axis]);
    }
  }
  return dims;
}

std::vector<Slide> slides_of(const FlowCall& call, int weights, int first_axis) {
  const Window window(call, call.dims(0), weights != 0 ? call.dims(weights) : Formulas());
  if (!std::ranges::all_of(window.extents, &Formula::is_constant) ||
      (!window.is_explicit && call.int_attribute("ceil_mode", 0) != 0))
    return {};
  std::vector<Slide> slides;
  for (std::int64_t axis = 0; axis < window.axes(); ++axis) {
    Slide& own =
        slides.emplace_back(call.dims(0)[first_axis + axis], call.output_dims()[first_axis + axis],
                            window.extents[axis].constant(), window.strides[axis],
                            window.pads[axis], window.pads[window.axes() + axis]);
    if (!window.is_same) continue;
    const bool is_dilated_pool = weights == 0 && window.dilations[axis] != 1;
    if (own.extent < own.stride || is_dilated_pool) return {};
    const bool pads_more_before = call.string_attribute("auto_pad", "") == "SAME_LOWER";
    const Formula total = (own.count - 1) * own.stride + own.extent - own.size;
    own.before = floor_divide(total + (pads_more_before ? 1 : 0), 2);
    own.after = total - own.before;
  }
  return slides;
}

AxisFlow along_image(const FlowCall& call, std::int64_t overlap) {
  AxisFlow flow = through_first_input(call);
  flow.overlap = std::max<std::int64_t>(overlap, 0);
  flow.most_pieces = most_pieces_of_image(call.length());
  return flow;
}

Flow convolve(const FlowCall& call, const Operands& operands) {
  const int channel_axis = has_channels_last(call, operands.channels) ? call.rank(0) - 1 : 1;
  if (call.axis() != 0 && call.axis() != channel_axis)
    return along_window(call, operands, channel_axis == 1 ? 2 : 1);
  const std::int64_t groups = call.int_attribute("group", 1);
  const bool cuts_groups = call.axis() == channel_axis && groups > 1;
  BlockFlow flow(call, cuts_groups ? groups : call.length());
  flow.empty_only_in_batch().only_if(call.has_one_output());
  if (operands.addend != 0) flow.cut(operands.addend, call.axis());
  if (call.axis() == 0 || operands.weights == 0) return flow.cut(0, call.axis()).done();

  flow.cut(operands.weights, 0);
  for (int input = 0; input < call.input_count(); ++input) {
    if (has_input(operands.of_output_channels, input))
      flow.cut_unless_broadcast(input, 0, call.dims(operands.weights)[0]);
  }
  if (!cuts_groups) return flow.done();
  const auto adjust = [](Piece& piece, Formula count) {
    piece.settings = {{Setting::Kind::kInt, "group", 0, {count}}};
  };
  return flow.only_if(call.is_plain()).cut(0, channel_axis).replacing(0, adjust).done();
}

}  // namespace memplan::operators
