#include "planner/operators/window_formulas.h"

#include <algorithm>

namespace memplan::shapes::formulas {
namespace {

// The attributes of a window, with an entry for each spatial axis.
class Window {
 public:
  Window(const Call& node, const Formulas& image, const Formulas& weights)
      : node_(node), axes_(std::ssize(image) - 2) {
    if (axes_ < 1) throw InvalidModel("its input has no spatial axis");
    const Ints named = node.ints_attribute("kernel_shape");
    kernel.assign(named.begin(), named.end());
    if (kernel.empty() && weights.size() > 2) kernel.assign(weights.begin() + 2, weights.end());
    if (std::ssize(kernel) != axes_) throw InvalidModel("its kernel does not fit its input's rank");
    const Ints dilations = positive_list("dilations");
    for (std::int64_t axis = 0; axis < axes_; ++axis)
      extents.push_back((kernel[axis] - 1) * dilations[axis] + 1);
    strides = positive_list("strides");
    const std::string auto_pad = node.string_attribute("auto_pad", "");
    is_same = auto_pad.starts_with("SAME");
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
  Ints strides;
  Ints pads;
  bool is_same = false;

 private:
  Ints positive_list(const char* name) const {
    Ints values = list(name, axes_, 1);
    if (std::ranges::min(values) < 1) throw InvalidModel(std::string(name) + " must be positive");
    return values;
  }

  const Call& node_;
  std::int64_t axes_;
};

Formulas slide(const FormulaCall& call, Formulas dims, const Formulas& weights) {
  const Window window(call.node(), dims, weights);
  const bool rounds_up = call.node().int_attribute("ceil_mode", 0) != 0;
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

}  // namespace

Formulas conv_dims(FormulaCall& call, Formulas image, int weights) {
  Formulas dims = slide(call, std::move(image), call.dims(weights));
  dims[1] = call.dim(weights, 0);
  return dims;
}

Formulas pool_dims(FormulaCall& call, Formulas image) {
  const Window window(call.node(), image, {});
  if (call.node().attribute("pads") != nullptr &&
      call.node().string_attribute("auto_pad", "NOTSET") != "NOTSET")
    call.warn("ONNX forbids pads beside auto_pad; they are ignored, as by ONNX Runtime");
  Formulas dims = slide(call, std::move(image), {});
  // ONNX Runtime pads for the kernel as if it were not dilated.
  for (int axis = 0; window.is_same && axis < window.axes(); ++axis) {
    const Formula unpadded = window.extents[axis] - window.kernel[axis];
    Formula& count = dims[axis + 2];
    count = call.disputed(axis, {count, count - ceil_divide(unpadded, window.strides[axis])});
  }
  return dims;
}

Formulas global_pool_dims(Formulas image) {
  if (image.size() > 2) std::fill(image.begin() + 2, image.end(), 1);
  return image;
}

void conv(FormulaCall& call) { call.set(0, conv_dims(call, call.dims(0), 1)); }
void qlinear_conv(FormulaCall& call) { call.set(0, conv_dims(call, call.dims(0), 3)); }
void global_pool(FormulaCall& call) { call.set(0, global_pool_dims(call.dims(0))); }

void pool(FormulaCall& call) {
  call.set_type(1, DatumType::kInt64);
  const Formulas dims = pool_dims(call, call.dims(0));
  for (const int output : {0, 1}) call.set(output, dims);
}

void conv_transpose(FormulaCall& call) {
  Formulas dims = call.dims(0);
  const Window window(call.node(), dims, call.dims(1));
  const Ints extra = window.list("output_padding", window.axes(), 0);
  const Ints given = call.node().ints_attribute("output_shape");
  dims[1] = call.dim(1, 1) * call.node().int_attribute("group", 1);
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

void max_unpool(FormulaCall& call) {
  if (call.has(2)) return call.set(0, call.integers(2));
  Formulas dims = call.dims(0);
  const Window window(call.node(), dims, {});
  for (std::int64_t axis = 0; axis < window.axes(); ++axis)
    dims[axis + 2] =
        (dims[axis + 2] - 1) * window.strides[axis] + window.extents[axis] - window.padding(axis);
  call.set(0, dims);
}

void col2im(FormulaCall& call) {
  Formulas dims = call.integers(1);
  dims.insert(dims.begin(),
              {call.dim(0, 0), floor_divide(call.dim(0, 1), product(call.integers(2)))});
  call.set(0, dims);
}

void grid_sample(FormulaCall& call) {
  Formulas dims = call.dims(1);
  if (dims.size() < 3) throw InvalidModel("its grid has no spatial axis");
  dims.pop_back();
  dims[0] = call.dim(0, 0);
  dims.insert(dims.begin() + 1, call.dim(0, 1));
  call.set(0, dims);
}

void affine_grid(FormulaCall& call) {
  Formulas dims = call.integers(1);
  if (dims.size() < 3) throw InvalidModel("its size has no spatial axis");
  dims.erase(dims.begin() + 1);
  dims.emplace_back(std::ssize(dims) - 1);
  call.set(0, dims);
}

void roi_align(FormulaCall& call) {
  call.set(0, {call.dim(1, 0), call.dim(0, 1), call.node().int_attribute("output_height", 1),
               call.node().int_attribute("output_width", 1)});
}

void max_roi_pool(FormulaCall& call) {
  const Ints pooled = call.node().ints_attribute("pooled_shape");
  Formulas dims = {call.dim(1, 0), call.dim(0, 1)};
  dims.insert(dims.end(), pooled.begin(), pooled.end());
  call.set(0, dims);
}

// Its border is left, top, right and bottom.
void crop(FormulaCall& call) {
  const Ints border = call.node().ints_attribute("border");
  const Ints size = call.node().ints_attribute("scale");
  if (border.size() != 4 || (!size.empty() && size.size() != 2))
    throw InvalidModel("border or scale has the wrong length");
  call.set(0, {call.dim(0, 0), call.dim(0, 1),
               size.empty() ? call.dim(0, 2) - border[1] - border[3] : size[0],
               size.empty() ? call.dim(0, 3) - border[0] - border[2] : size[1]});
}

void signal_window(FormulaCall& call) {
  call.set_type(0, static_cast<DatumType>(call.node().int_attribute("output_datatype", 1)));
  call.set(0, {call.scalar(0)});
}

void dft(FormulaCall& call) {
  const Call& node = call.node();
  Formulas dims = call.dims(0);
  const std::int64_t default_axis = node.opset() < 20 ? node.int_attribute("axis", 1) : -2;
  Formula& length = dim_at(dims, call.has(2) ? call.fixed_list("", 2).at(0) : default_axis);
  const bool is_one_sided = node.int_attribute("onesided", 0) != 0;
  const bool gives_reals = is_one_sided && node.int_attribute("inverse", 0) != 0;
  if (gives_reals) length = 2 * (length - 1);
  if (call.has(1)) length = call.scalar(1);
  if (is_one_sided && !gives_reals) length = floor_divide(length, 2) + 1;
  dims.back() = gives_reals ? 1 : 2;
  call.set(0, dims);
}

void stft(FormulaCall& call) {
  const Formula step = call.scalar(1);
  const Formula frame = call.has(3) ? call.scalar(3) : call.dim(2, 0);
  if (step.is_known())
    call.require_at_most(frame, call.dim(0, 1), "the frames do not fit the signal");
  const Formula bins =
      call.node().int_attribute("onesided", 1) != 0 ? floor_divide(frame, 2) + 1 : frame;
  call.set(0, {call.dim(0, 0), floor_divide(call.dim(0, 1) - frame, step) + 1, bins, 2});
}

}  // namespace memplan::shapes::formulas
