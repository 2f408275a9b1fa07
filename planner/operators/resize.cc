// Resize, and Upsample, which it replaced.

#include "planner/operators/row.h"

namespace memplan::operators {
namespace {

// Kernels multiply by a scale in single precision, where 0.7 times 10 is 7; ONNX gets 6.
void resize_shape(Call& call) {
  if (call.string_attribute("keep_aspect_ratio_policy", "stretch") != "stretch")
    return correct_by_formula(call);
  infer_with_onnx(call);
  const int scales_input = call.opset() < 11 ? 1 : 2;
  const Fact& input = call.in(0);
  if (!input.dims || call.out().rank() != input.rank()) return;
  const Ints axes = call.ints_attribute("axes");
  // ONNX takes a size of 0 for an unknown one.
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

// A Resize that keeps the aspect ratio. Its arithmetic is in floats, so it needs constants.
Formulas scaled_alike(const FormulaCall& call, Formulas dims, const Ints& axes,
                      const Formulas& sizes) {
  if (std::ranges::min(axes) < 0) {
    call.warn("ONNX Runtime overlooks negative axes under an aspect policy, so it stays dynamic");
    return Formulas(dims.size());
  }
  std::vector<std::pair<Number, Number>> ratios;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Formula dim = dim_at(dims, axes[i]);
    if (!dim.is_constant() || !sizes[i].is_constant() || dim == 0) throw NoFormula();
    ratios.emplace_back(sizes[i].constant(), dim.constant());
  }
  std::ranges::sort(ratios, {}, [](const auto& ratio) { return ratio.first / ratio.second; });
  const bool takes_least = call.string_attribute("keep_aspect_ratio_policy", "") == "not_larger";
  const auto [to, from] = takes_least ? ratios.front() : ratios.back();
  const float scale = static_cast<float>(to) / static_cast<float>(from);
  for (int i = 0; i < std::ssize(axes); ++i) {
    Formula& dim = dim_at(dims, axes[i]);
    dim = call.disputed(i, {to_int(std::round(dim.constant() * to / from)),
                            to_int(std::round(scale * static_cast<float>(dim.constant())))});
  }
  return dims;
}

void resize_formula(FormulaCall& call) {
  Formulas dims = call.dims(0);
  const Ints named_axes = call.ints_attribute("axes");
  const Formulas sizes = call.has(3) ? call.integers(3) : Formulas();
  if (!sizes.empty()) {
    const Ints axes = axes_or_first(named_axes, sizes.size());
    if (call.string_attribute("keep_aspect_ratio_policy", "stretch") != "stretch")
      return call.set(0, scaled_alike(call, dims, axes, sizes));
    for (std::size_t i = 0; i < axes.size(); ++i) dim_at(dims, axes[i]) = sizes[i];
    return call.set(0, dims);
  }
  Elements scales;
  if (const onnx::AttributeProto* attribute = call.attribute("scales")) {
    std::ranges::transform(attribute->floats(), std::back_inserter(scales), fixed_element);
  } else {
    scales = call.elements(call.opset() < 11 ? 1 : 2);
  }
  const Ints axes = axes_or_first(named_axes, scales.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    Formula& dim = dim_at(dims, axes[i]);
    const Element size = elements::cast({dim}, DatumType::kFloat32);
    dim = elements::floor(elements::multiply(size, scales[i], DatumType::kFloat32)).numerator;
  }
  call.set(0, dims);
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

// Along an axis that it keeps, or enlarges by a whole factor.
Flow resize_flow(const FlowCall& call) {
  const int scales_input = call.opset() < 11 ? 1 : 2;
  const Formula size = call.dims(0)[call.axis()];
  const std::optional<Formula> factor = exact_quotient(call.output_dims()[call.axis()], size);
  const std::optional<std::int64_t> reach = resize_reach(call);
  const bool crops =
      call.string_attribute("coordinate_transformation_mode", "") == "tf_crop_and_resize";
  if (!factor || !factor->is_constant() || crops || call.attribute("axes") != nullptr ||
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
  flow->is_blockwise = false;
  flow->overlap = 2 * *reach;
  flow->most_pieces = most_pieces_of_image(size);
  flow->piece_for = [inner = flow->piece_for, margin = *factor * *reach,
                     length = call.length()](Range wanted) {
    return inner({max(wanted.begin - margin, 0), min(wanted.end + margin, length)});
  };
  return flow;
}

void blocked_upsample_formula(FormulaCall& call) {
  Formulas dims = call.dims(0);
  const Ints scales = call.ints_attribute("scales");
  if (scales.size() != dims.size()) throw InvalidModel("scales has the wrong length");
  for (std::size_t axis = 0; axis < dims.size(); ++axis) dims[axis] = dims[axis] * scales[axis];
  call.set(0, dims);
}

}  // namespace

constinit const Rows kResizeRows = {
    {.names = "Resize Upsample",
     .shape = resize_shape,
     .formula = resize_formula,
     .flow = resize_flow,
     .traits = {.has_operands_by_axis = true}},
    {.domain = kBlocked,
     .names = "Upsample",
     .formula = blocked_upsample_formula,
     .flow = along_batch},
};

}  // namespace memplan::operators
