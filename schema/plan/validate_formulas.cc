#include "schema/plan/validate_formulas.h"

#include <algorithm>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/arithmetic.h"
#include "schema/plan/describe.h"
#include "schema/plan/formula_steps.h"

namespace memplan {
namespace {

using internal::kNotStacked;
using internal::ProfileFormulas;
using internal::StackedBuffer;
using internal::TensorFormulas;

absl::Status check_arithmetic(const Profile& profile, const ProfileFormulas& formulas) {
  std::vector<Interval> dims;
  for (const DimRange& dim : profile.dims) {
    if (dim.expression.empty()) dims.push_back({dim.min, dim.max});
  }
  for (const Interval dim : formulas.data_dims) {
    if (dim.low < 0 || is_empty(dim)) return invalid("a data-dependent dim has an empty range");
    dims.push_back(dim);
  }
  MEMPLAN_RETURN_IF_ERROR(check_steps(formulas.steps, dims.size()));
  std::vector<Interval> results;
  const absl::Status bounded = bound_steps(formulas.steps, dims, results);
  if (!bounded.ok()) return invalid("at some size, a formula ", bounded.message());
  for (const Condition& condition : formulas.conditions) {
    if (!is_index(condition.formula, formulas.steps)) return invalid("a condition has no formula");
  }
  return absl::OkStatus();
}

absl::Status check_orders(const ProfileFormulas& formulas) {
  const std::size_t buffers = formulas.stack.size();
  const auto refusal = [] { return invalid("an order does not list each stacked buffer once"); };
  if (formulas.other_orders.empty()) return absl::OkStatus();
  if (buffers == 0 || formulas.other_orders.size() % buffers != 0) return refusal();
  std::vector<std::size_t> times_listed(buffers);
  for (std::size_t i = 0; i < formulas.other_orders.size(); ++i) {
    const std::int32_t buffer = formulas.other_orders[i];
    if (!is_index(buffer, formulas.stack) || times_listed[buffer] != i / buffers) return refusal();
    ++times_listed[buffer];
  }
  return absl::OkStatus();
}

absl::Status check_member(const ProfileFormulas& formulas, std::int32_t index, Bytes offset,
                          std::int64_t first_step, std::int64_t last_step) {
  if (!is_index(index, formulas.stack)) return invalid("buffer ", index, " is out of bounds");
  const StackedBuffer& buffer = formulas.stack[index];
  if (offset < buffer.offset || first_step < buffer.first_step || last_step > buffer.last_step)
    return invalid("it does not lie within its buffer");
  return absl::OkStatus();
}

absl::Status check_tensor(const TensorSlot& slot, const TensorFormulas& tensor,
                          const ProfileFormulas& formulas) {
  const auto is_formula = [&](FormulaId id) { return is_index(id, formulas.steps); };
  const auto is_dim = [&](FormulaId id) { return id == kNoFormula || is_formula(id); };
  const bool has_rank =
      tensor.shape.empty() || (slot.shape && slot.shape->size() == tensor.shape.size());
  if (!has_rank || !std::ranges::all_of(tensor.shape, is_dim) ||
      (tensor.values && !std::ranges::all_of(*tensor.values, is_formula)))
    return invalid("its formulas are out of bounds");
  if (slot.sharing != Sharing::kNone && formulas.tensors[slot.alias_of].buffer != tensor.buffer)
    return invalid("it is stacked apart from the tensor that it shares bytes with");
  if (slot.placement == Placement::kArena)
    return check_member(formulas, tensor.buffer, slot.offset, slot.first_step, slot.last_step);
  return tensor.buffer == kNotStacked ? absl::OkStatus()
                                      : invalid("it is stacked, but not in the arena");
}

absl::Status check_node(const NodeInfo& node, const NodeSlot& slot,
                        const internal::NodeFormulas& own, std::int64_t step,
                        const ProfileFormulas& formulas) {
  const auto buffer_of = [&](TensorId tensor) {
    return tensor == kNoTensor ? kNotStacked : formulas.tensors[tensor].buffer;
  };
  for (const std::int64_t input : slot.inputs_in_place) {
    if (node.outputs.empty() || buffer_of(node.inputs[input]) != buffer_of(node.outputs[0]))
      return invalid("input ", input, " is stacked apart from the output that it lies in");
  }
  if (own.workspace_bytes != kNoFormula && !is_index(own.workspace_bytes, formulas.steps))
    return invalid("its workspace's formula is out of bounds");
  if (slot.workspace_bytes == 0 && own.workspace_buffer == kNotStacked) return absl::OkStatus();
  return with_context(
      "workspace", check_member(formulas, own.workspace_buffer, slot.workspace_offset, step, step));
}

}  // namespace

absl::Status validate_formulas(const DeviceResolvedMemSchema& schema, const Profile& profile) {
  const ProfileFormulas& formulas = *profile.formulas;
  if (formulas.tensors.size() != schema.tensors.size() ||
      formulas.nodes.size() != schema.nodes.size())
    return invalid("its formulas do not list each tensor and node once");
  MEMPLAN_RETURN_IF_ERROR(check_arithmetic(profile, formulas));
  MEMPLAN_RETURN_IF_ERROR(check_orders(formulas));
  for (const StackedBuffer& buffer : formulas.stack) {
    MEMPLAN_RETURN_IF_ERROR(check_alignment(buffer.alignment));
    if (buffer.first_step < 0 || buffer.last_step < buffer.first_step ||
        buffer.last_step > std::ssize(profile.order) || buffer.offset < 0 ||
        buffer.alignment < schema.alignment || buffer.offset % buffer.alignment != 0)
      return invalid("a buffer's steps or offset are out of bounds");
  }
  for (std::size_t id = 0; id < schema.tensors.size(); ++id) {
    const absl::Status status = check_tensor(profile.tensors[id], formulas.tensors[id], formulas);
    if (!status.ok()) return with_context("tensor " + quote(schema.tensors[id].name), status);
  }
  for (std::int64_t step = 0; step < std::ssize(profile.order); ++step) {
    const NodeId id = profile.order[step];
    const absl::Status status =
        check_node(schema.nodes[id], profile.nodes[id], formulas.nodes[id], step, formulas);
    if (!status.ok()) return with_context(describe_node(id, schema.nodes[id]), status);
  }
  return absl::OkStatus();
}

}  // namespace memplan
