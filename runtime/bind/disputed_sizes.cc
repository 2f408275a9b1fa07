#include "runtime/bind/disputed_sizes.h"

#include <algorithm>
#include <cmath>

#include "runtime/ort/kernel_facts.h"
#include "schema/base/errors.h"
#include "schema/onnx/tensor_data.h"

// There are two cases. After no iteration, a loop's stacked outputs get zeros for the dims that its
// body does not declare. And the length of a Range with fractions depends on how it is rounded.
namespace memplan::session {
namespace {

bool is_fractional(DatumType dtype) {
  return dtype == DatumType::kFloat32 || dtype == DatumType::kFloat64 ||
         dtype == DatumType::kFloat16 || dtype == DatumType::kBFloat16;
}

class Disputes {
 public:
  Disputes(const ParsedModel& model, const Constants& constants, const Profile& profile)
      : model_(model), constants_(constants), profile_(profile) {}

  absl::StatusOr<bool> is_rounded_range(const NodeInfo& node) const {
    if (!counts_in_steps(node.op) || node.inputs.size() != 3) return false;
    MEMPLAN_ASSIGN_OR_RETURN(const bool has_whole_start, is_whole(node.inputs[0]));
    MEMPLAN_ASSIGN_OR_RETURN(const bool has_whole_step, is_whole(node.inputs[2]));
    return !has_whole_start || !has_whole_step;
  }

 private:
  absl::StatusOr<bool> is_whole(TensorId id) const {
    const DatumType dtype = profile_.tensors[id].dtype;
    if (!is_fractional(dtype)) return true;
    for (const NodeInfo& node : model_.schema.nodes) {
      if (only_converts_type(node.op) && node.outputs.front() == id)
        return is_whole(node.inputs.front());
    }
    if (model_.schema.tensors[id].origin == TensorOrigin::kGraphInput) return false;
    MEMPLAN_ASSIGN_OR_RETURN(const std::optional<SessionValue> stored, constants_.initializer(id));
    if (!stored) return false;
    const std::string bytes(stored->owner.data_as<char>(), stored->owner.bytes());
    return std::ranges::all_of(decode_numbers(dtype, bytes),
                               [](Number number) { return number == std::floor(number); });
  }

  const ParsedModel& model_;
  const Constants& constants_;
  const Profile& profile_;
};

bool may_be_empty(const TensorGuarantee& guarantee) {
  return guarantee.fixed_dims &&
         (guarantee.fixed_dims->empty() || guarantee.fixed_dims->front() <= 0);
}

}  // namespace

absl::Status withdraw_disputed(const ParsedModel& model, const Constants& constants,
                               const Profile& profile, std::vector<TensorGuarantee>& guarantees) {
  const Disputes disputes(model, constants, profile);
  std::vector<bool> is_disputed(guarantees.size());
  for (const NodeId id : profile.order) {
    const NodeInfo& node = model.schema.nodes[id];
    MEMPLAN_ASSIGN_OR_RETURN(const bool is_rounded, disputes.is_rounded_range(node));
    const bool follows = std::ranges::any_of(
        reads_of(node), [&](TensorId read) -> bool { return is_disputed[read]; });
    const std::size_t carried = carried_outputs(model.node(id));
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const TensorId output = node.outputs[i];
      if (output == kNoTensor) continue;
      is_disputed[output] =
          follows || is_rounded || (i >= carried && may_be_empty(guarantees[output]));
      if (is_disputed[output]) guarantees[output] = {};
    }
  }
  return absl::OkStatus();
}

}  // namespace memplan::session
