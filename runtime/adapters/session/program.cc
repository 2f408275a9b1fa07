#include "runtime/adapters/session/program.h"

#include <algorithm>

#include "planner/read/fingerprint.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/describe.h"

namespace memplan::session {
namespace {

class Preparer {
 public:
  Preparer(const Recipe& recipe, const Profile& profile, KernelShop& shop)
      : recipe_(recipe), schema_(recipe.schema), profile_(profile), shop_(shop) {
    for (const TensorInfo& tensor : schema_.tensors)
      made_.is_constant.push_back(tensor.origin == TensorOrigin::kInitializer);
  }

  absl::StatusOr<Program::ForProfile> prepare() {
    MEMPLAN_RETURN_IF_ERROR(lay_out_steps());
    const bool is_last_profile = &profile_ == &schema_.profiles.back();
    for (Step& step : made_.steps) {
      MEMPLAN_RETURN_IF_ERROR(
          with_context(describe_node(step.node, schema_.nodes[step.node]), prepare(step)));
      for (const TensorId tensor : step.dying) {
        if (recipe_.is_observed && made_.is_constant[tensor])
          MEMPLAN_RETURN_IF_ERROR(shop_.keep(tensor));
        if (is_last_profile) shop_.drop_unless_kept(tensor);
      }
    }
    for (TensorId id = 0; id < std::ssize(schema_.tensors); ++id) {
      if (made_.is_constant[id] && schema_.tensors[id].is_graph_output)
        MEMPLAN_RETURN_IF_ERROR(shop_.keep(id));
    }
    return std::move(made_);
  }

 private:
  absl::Status lay_out_steps() {
    constexpr std::int64_t kNotMade = -1;
    std::vector<std::int64_t> last_step(schema_.tensors.size(), kNotMade);
    for (const NodeId id : profile_.order) {
      const std::int64_t step = std::ssize(made_.steps);
      bool can_run = true;
      for_each_read(schema_.nodes[id], [&](TensorId tensor) {
        can_run &= schema_.tensors[tensor].origin != TensorOrigin::kNodeOutput ||
                   last_step[tensor] != kNotMade;
        last_step[tensor] = step;
      });
      if (!can_run)
        return refused("the plan runs ", describe_node(id, schema_.nodes[id]),
                       " before its input exists");
      for (const TensorId output : present_outputs(schema_.nodes[id])) last_step[output] = step;
      made_.steps.push_back({id});
    }
    for (TensorId id = 0; id < std::ssize(last_step); ++id) {
      const TensorInfo& tensor = schema_.tensors[id];
      if (last_step[id] != kNotMade && !tensor.is_graph_output &&
          tensor.origin != TensorOrigin::kGraphInput)
        made_.steps[last_step[id]].dying.push_back(id);
    }
    return absl::OkStatus();
  }

  bool is_always_exact(TensorId tensor) const {
    if (!profile_.formulas || profile_.tensors[tensor].placement == Placement::kDynamic)
      return false;
    const internal::TensorFormulas& own = profile_.formulas->tensors[tensor];
    return !own.is_sampled && (own.shape.empty() || profile_.formulas->data_dims.empty());
  }

  bool has_values(TensorId tensor) const {
    const DatumType dtype = profile_.tensors[tensor].dtype;
    return profile_.formulas && profile_.formulas->tensors[tensor].values &&
           profile_.tensors[tensor].sharing != Sharing::kView &&
           (dtype == DatumType::kInt64 || dtype == DatumType::kInt32 || dtype == DatumType::kBool);
  }

  absl::Status prepare(Step& step) {
    const NodeInfo& node = schema_.nodes[step.node];
    const NodeSlot& slot = profile_.nodes[step.node];
    const std::vector<TensorId> outputs = present_outputs(node);
    step.is_constant = std::ranges::all_of(outputs, [&](TensorId output) {
      return profile_.tensors[output].placement == Placement::kConstant;
    });
    for_each_read(node, [&](TensorId input) {
      step.is_constant &= outputs.empty() || made_.is_constant[input];
    });
    if (step.is_constant) {
      for (const TensorId output : outputs) made_.is_constant[output] = true;
      return shop_.fold(step.node);
    }

    step.runs_in_place = recipe_.run_in_place.contains(node.op);
    step.is_shape_arithmetic =
        std::ranges::all_of(outputs, [&](TensorId output) { return has_values(output); });
    const bool moves_bytes_only = slot.action == NodeAction::kSkip || !slot.inputs_in_place.empty();
    const bool needs_no_kernel =
        !recipe_.is_observed &&
        std::ranges::all_of(outputs, [&](TensorId output) { return is_always_exact(output); }) &&
        (moves_bytes_only || (step.is_shape_arithmetic && profile_.formulas->data_dims.empty()));
    if (!needs_no_kernel) {
      MEMPLAN_ASSIGN_OR_RETURN(step.call, shop_.make_call(step.node, made_.is_constant));
    }
    step.runs_by_rows =
        (node.op == "com.microsoft:BiasGelu" || node.op == "com.microsoft:FastGelu") &&
        !step.call.feeds.empty() && step.call.feeds[0] == node.inputs[0] &&
        std::ranges::count(node.inputs, node.inputs[0]) == 1;
    std::vector<TensorId> read_here = step.call.feeds;
    if (!slot.inputs_in_place.empty())
      read_here.insert(read_here.end(), node.inputs.begin(), node.inputs.end());
    for (const TensorId output : outputs) {
      if (profile_.tensors[output].sharing == Sharing::kView)
        read_here.push_back(profile_.tensors[output].alias_of);
    }
    for (const TensorId tensor : read_here) {
      if (tensor != kNoTensor && made_.is_constant[tensor])
        MEMPLAN_RETURN_IF_ERROR(shop_.keep(tensor));
    }
    return absl::OkStatus();
  }

  const Recipe& recipe_;
  const DeviceResolvedMemSchema& schema_;
  const Profile& profile_;
  KernelShop& shop_;
  Program::ForProfile made_;
};

}  // namespace

absl::Status check_model(const onnx::ModelProto& model, const ModelSource& source,
                         const DeviceResolvedMemSchema& schema) {
  const std::uint64_t fingerprint = fingerprint_of(model, source);
  if (fingerprint != schema.fingerprint) {
    return refused("the plan is for another graph: its fingerprint is ",
                   format_fingerprint(schema.fingerprint), " and the model's is ",
                   format_fingerprint(fingerprint));
  }
  const auto is_named = [&](TensorId id, const std::string& name) {
    return id == kNoTensor ? name.empty() : schema.tensors[id].name == name;
  };
  const auto is_same = [&](const NodeInfo& planned, const onnx::NodeProto& node) {
    return planned.op == qualified_op(node) &&
           std::ranges::equal(planned.inputs, node.input(), is_named) &&
           std::ranges::equal(planned.outputs, node.output(), is_named);
  };
  return std::ranges::equal(schema.nodes, model.graph().node(), is_same)
             ? absl::OkStatus()
             : refused("the plan lists other nodes or tensors than the model has");
}

absl::StatusOr<Program> prepare(const Recipe& recipe) {
  MEMPLAN_ASSIGN_OR_RETURN(KernelShop shop, KernelShop::open(recipe));
  Program program;
  for (const Profile& profile : recipe.schema.profiles) {
    MEMPLAN_ASSIGN_OR_RETURN(program.profiles.emplace_back(),
                             Preparer(recipe, profile, shop).prepare());
  }
  program.constants = shop.take_constants();
  return program;
}

}  // namespace memplan::session
