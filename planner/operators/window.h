#pragma once

#include "planner/operators/common_rules.h"

// What convolutions and pools share: a window that slides over an image.
namespace memplan::operators {

enum class Channels : std::uint8_t { kByAttribute, kLast };

inline bool has_channels_last(const NodeView& node, Channels channels) {
  return channels == Channels::kLast || node.int_attribute("channels_last", 0) != 0;
}

// The attributes of a window, with an entry for each spatial axis.
class Window {
 public:
  Window(const NodeView& node, const Formulas& image, const Formulas& weights)
      : node_(node), axes_(std::ssize(image) - 2) {
    if (axes_ < 1) throw InvalidModel("its input has no spatial axis");
    const Ints named = node.ints_attribute("kernel_shape");
    kernel.assign(named.begin(), named.end());
    if (kernel.empty() && weights.size() > 2) kernel.assign(weights.begin() + 2, weights.end());
    if (std::ssize(kernel) != axes_) throw InvalidModel("its kernel does not fit its input's rank");
    dilations = positive_list("dilations");
    for (std::int64_t axis = 0; axis < axes_; ++axis)
      extents.push_back((kernel[axis] - 1) * dilations[axis] + 1);
    strides = positive_list("strides");
    const std::string auto_pad = node.string_attribute("auto_pad", "");
    is_same = auto_pad.starts_with("SAME");
    is_explicit = auto_pad.empty() || auto_pad == "NOTSET";
    pads = is_same || auto_pad == "VALID" ? Ints(2 * axes_, 0) : list("pads", 2 * axes_, 0);
  }

  std::int64_t axes() const { return axes_; }
  Formula padding(std::int64_t axis) const { return Formula(pads[axis]) + pads[axes_ + axis]; }

  Ints list(const char* name, std::int64_t count, std::int64_t fallback) const {
    const Ints values = node_.ints_attribute(name);
    if (!values.empty() && std::ssize(values) != count)
      throw InvalidModel(std::string(name) + " has the wrong length");
    return values.empty() ? Ints(count, fallback) : values;
  }

  Formulas kernel;
  Formulas extents;  // Of the dilated kernel.
  Ints dilations;
  Ints strides;
  Ints pads;
  bool is_same = false;
  bool is_explicit = false;  // No auto_pad.

 private:
  Ints positive_list(const char* name) const {
    Ints values = list(name, axes_, 1);
    if (std::ranges::min(values) < 1) throw InvalidModel(std::string(name) + " must be positive");
    return values;
  }

  const NodeView& node_;
  std::int64_t axes_;
};

// The image with the number of windows on each spatial axis.
Formulas window_counts(const FormulaCall& call, Formulas dims, const Formulas& weights);

// Applies `rule` to the first input with its channels second, wherever the node has them.
template <typename Rule>
void set_image(FormulaCall& call, Channels channels, const Rule& rule) {
  const bool is_channels_last = has_channels_last(call, channels);
  Formulas dims = call.dims(0);
  if (dims.size() < 3) throw NoFormula();
  if (is_channels_last) std::rotate(dims.begin() + 1, dims.end() - 1, dims.end());
  dims = rule(std::move(dims));
  if (is_channels_last) std::rotate(dims.begin() + 1, dims.begin() + 2, dims.end());
  call.set(0, dims);
}

// One spatial axis of a window.
struct Slide {
  Formula size;
  Formula count;
  std::int64_t extent = 1;  // Of the dilated kernel.
  std::int64_t stride = 1;
  Formula before = 0;
  Formula after = 0;
};

// By spatial axis. Empty where engines disagree on the padding, or the kernel's size may change.
std::vector<Slide> slides_of(const FlowCall& call, int weights, int first_axis);

AxisFlow along_image(const FlowCall& call, std::int64_t overlap);

// Which inputs a convolution has, besides the image.
struct Operands {
  int weights = 0;                   // 0 for a pool.
  InputMask of_output_channels = 0;  // Biases, scales and zero points.
  int addend = 0;
  Channels channels = Channels::kByAttribute;
};

// The flow of a convolution or a pool, along any axis.
Flow convolve(const FlowCall& call, const Operands& operands);

}  // namespace memplan::operators
