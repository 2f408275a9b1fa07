// Operators that rearrange or sample an image. In ONNX Runtime's blocked layout, channels are
// padded to the processor's block of 8 or 16, and dims are still given as [batch, channels, height,
// width].

#include "planner/operators/row.h"

namespace memplan::operators {
namespace {

void depth_to_space_formula(FormulaCall& call) {
  const Formula block = call.size_attribute("blocksize");
  call.set(0, {call.dim(0, 0), floor_divide(call.dim(0, 1), block * block), call.dim(0, 2) * block,
               call.dim(0, 3) * block});
}

// A piece has whole elements of the smaller image.
template <bool kEnlargesImage>
Flow change_depth_flow(const FlowCall& call) {
  return BlockFlow(call, kEnlargesImage ? call.dims(0)[call.axis()] : call.length())
      .only_if(call.axis() != 1 && call.is_plain())
      .cut(0, call.axis())

      .done();
}

void space_to_depth_formula(FormulaCall& call) {
  const Formula block = call.size_attribute("blocksize");
  call.set(0, {call.dim(0, 0), call.dim(0, 1) * block * block, floor_divide(call.dim(0, 2), block),
               floor_divide(call.dim(0, 3), block)});
}

void grid_sample_formula(FormulaCall& call) {
  Formulas dims = call.dims(1);
  if (dims.size() < 3) throw InvalidModel("its grid has no spatial axis");
  dims.pop_back();
  dims[0] = call.dim(0, 0);
  dims.insert(dims.begin() + 1, call.dim(0, 1));
  call.set(0, dims);
}

void affine_grid_formula(FormulaCall& call) {
  Formulas dims = call.integers(1);
  if (dims.size() < 3) throw InvalidModel("its size has no spatial axis");
  dims.erase(dims.begin() + 1);
  dims.emplace_back(std::ssize(dims) - 1);
  call.set(0, dims);
}

void roi_align_formula(FormulaCall& call) {
  call.set(0, {call.dim(1, 0), call.dim(0, 1), call.int_attribute("output_height", 1),
               call.int_attribute("output_width", 1)});
}

void max_roi_pool_formula(FormulaCall& call) {
  const Ints pooled = call.ints_attribute("pooled_shape");
  Formulas dims = {call.dim(1, 0), call.dim(0, 1)};
  dims.insert(dims.end(), pooled.begin(), pooled.end());
  call.set(0, dims);
}

// Its border is left, top, right and bottom.
void crop_formula(FormulaCall& call) {
  const Ints border = call.ints_attribute("border");
  const Ints size = call.ints_attribute("scale");
  if (border.size() != 4 || (!size.empty() && size.size() != 2))
    throw InvalidModel("border or scale has the wrong length");
  call.set(0, {call.dim(0, 0), call.dim(0, 1),
               size.empty() ? call.dim(0, 2) - border[1] - border[3] : size[0],
               size.empty() ? call.dim(0, 3) - border[0] - border[2] : size[1]});
}

void crop_and_resize_formula(FormulaCall& call) {
  Formulas dims = call.integers(3);
  dims.insert(dims.begin(), {call.dim(1, 0), call.dim(0, 1)});
  call.set(0, dims);
}

void reorder_input_formula(FormulaCall& call) {
  Formulas dims = call.dims(0);
  if (dims.size() < 2) throw InvalidModel("its input has no channel axis");
  if (call.int_attribute("channels_last", 0) != 0)
    std::rotate(dims.begin() + 1, dims.end() - 1, dims.end());
  dims[1] = call.disputed(0, {8 * ceil_divide(dims[1], 8), 16 * ceil_divide(dims[1], 16)});
  call.set(0, dims);
}

void reorder_output_formula(FormulaCall& call) {
  Formulas dims = call.dims(0);
  dim_at(dims, 1) = call.size_attribute("channels");
  if (call.int_attribute("channels_last", 0) != 0)
    std::rotate(dims.begin() + 1, dims.begin() + 2, dims.end());
  call.set(0, dims);
}

}  // namespace

constinit const Rows kImagesRows = {
    {.names = "DepthToSpace",
     .formula = depth_to_space_formula,
     .flow = change_depth_flow</*kEnlargesImage=*/true>},
    {.names = "SpaceToDepth",
     .formula = space_to_depth_formula,
     .flow = change_depth_flow</*kEnlargesImage=*/false>},
    {.names = "SpaceToDepth", .since_opset = 28, .formula = space_to_depth_formula},
    {.names = "GridSample", .formula = grid_sample_formula},
    {.domain = kContrib, .names = "GridSample", .formula = grid_sample_formula},
    {.names = "AffineGrid",
     .formula = affine_grid_formula,
     .traits = {.has_operands_by_axis = true}},
    {.names = "RoiAlign", .formula = roi_align_formula},
    {.names = "MaxRoiPool", .formula = max_roi_pool_formula},
    {.names = "Crop", .shape = infer_by_formula, .formula = crop_formula},
    {.domain = kContrib, .names = "CropAndResize", .formula = crop_and_resize_formula},
    {.domain = kBlocked,
     .names = "ReorderInput",
     .formula = reorder_input_formula,
     .flow = along_batch},
    {.domain = kBlocked,
     .names = "ReorderOutput",
     .formula = reorder_output_formula,
     .flow = along_batch},
};

}  // namespace memplan::operators
