#include "tools/execute/audited_model.h"

#include <algorithm>

#include "planner/operators/sharing_traits.h"
#include "runtime/access.h"
#include "runtime/resolve/bind_dims.h"
#include "runtime/serving/arena_set_state.h"
#include "schema/base/text.h"
#include "tools/execute/compare.h"
#include "tools/execute/seeded_data.h"
#include "tools/execute/step_auditor.h"

namespace memplan::execute {
namespace {

using internal::Access;

// So that a node draws the same numbers alone as in the whole model.
void seed_random_draws(onnx::NodeProto& node) {
  const bool is_dropout = node.op_type() == "Dropout" && node.input_size() > 2;
  if ((is_dropout || is_random_op(node.op_type())) &&
      std::ranges::count(node.attribute(), "seed", &onnx::AttributeProto::name) == 0) {
    onnx::AttributeProto& seed = *node.add_attribute();
    seed.set_name("seed");
    seed.set_type(is_dropout ? onnx::AttributeProto::INT : onnx::AttributeProto::FLOAT);
    if (is_dropout) {
      seed.set_i(1);
    } else {
      seed.set_f(1);
    }
  }
  for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
    if (attribute.has_g())
      std::ranges::for_each(*attribute.mutable_g()->mutable_node(), seed_random_draws);
  }
}

absl::Status compare_outputs(const DeviceResolvedMemSchema& schema, const Values& stepped,
                             const Values& whole) {
  bool proves_something = false;
  for (std::size_t id = 0; id < whole.size(); ++id) {
    if (!whole[id].is_set()) continue;
    proves_something |= is_informative(whole[id]);
    const std::string differs =
        "output " + quote(schema.tensors[id].name) + " differs from a run of the whole model";
    MEMPLAN_RETURN_IF_ERROR(
        compare_values(stepped[id], whole[id], tolerance_for(schema), differs).status());
  }
  return proves_something
             ? absl::OkStatus()
             : refused("every output is empty, zero or NaN, so the run proves nothing");
}

}  // namespace

AuditedModel::AuditedModel(const Model& model, const session::OrtLibrary& ort, ArenaSet arenas)
    : graph_(model.graph),
      ort_(ort),
      weights_{model.source, seeded_weight},
      proto_(*model.proto),
      arenas_(std::move(arenas)) {
  std::ranges::for_each(*proto_.mutable_graph()->mutable_node(), seed_random_draws);
  for (onnx::FunctionProto& function : *proto_.mutable_functions())
    std::ranges::for_each(*function.mutable_node(), seed_random_draws);
}

absl::StatusOr<std::unique_ptr<AuditedModel>> AuditedModel::open(const Model& model,
                                                                 DeviceResolvedMemSchema schema,
                                                                 std::size_t profile) {
  MEMPLAN_ASSIGN_OR_RETURN(const session::OrtLibrary* ort, session::OrtLibrary::open("", 1));
  schema.profiles = {schema.profiles[profile]};
  MEMPLAN_ASSIGN_OR_RETURN(
      ArenaSet arenas,
      ArenaSet::create({schema}, {.device = Device::host(), .features = schema.features}));
  return std::unique_ptr<AuditedModel>(new AuditedModel(model, *ort, std::move(arenas)));
}

const DeviceResolvedMemSchema& AuditedModel::schema() const {
  return *Access::contents(arenas_).plans[0]->schema;
}

absl::Status AuditedModel::prepare() {
  // Fresh kernels start their random draws over, as the whole model does.
  if (program_ && std::ranges::all_of(graph_.nodes, &Node::is_deterministic))
    return absl::OkStatus();
  // What the engine file says of its kernels is put to the test, but for those known to fail it
  // here.
  FeatureSet::Operators in_place;
  for (const Node& node : graph_.nodes) {
    if (!sharing_of(node).rereads_input) in_place.insert(node.op);
  }
  program_.reset();
  absl::StatusOr<session::Program> program =
      session::prepare({ort_, proto_, schema(), weights_, /*has_one_thread=*/true,
                        std::move(in_place), /*is_observed=*/true});
  if (!program.ok()) return refused(program.status().message());
  program_ = *std::move(program);
  return absl::OkStatus();
}

// The weights go in as inputs, so they are neither copied nor held to protobuf's 2 GiB.
absl::StatusOr<Values> AuditedModel::run_whole(Values values) const {
  onnx::ModelProto whole;
  *whole.mutable_opset_import() = proto_.opset_import();
  *whole.mutable_functions() = proto_.functions();
  for (onnx::FunctionProto& function : *whole.mutable_functions()) {
    for (onnx::NodeProto& node : *function.mutable_node())
      MEMPLAN_RETURN_IF_ERROR(weights_.embed(node));
  }
  onnx::GraphProto& graph = *whole.mutable_graph();
  for (const NodeId id : graph_.file_order)
    *graph.add_node() = proto_.graph().node(static_cast<int>(id));
  MEMPLAN_RETURN_IF_ERROR(weights_.embed(graph));
  Values results(values.size());
  std::vector<Value*> inputs;
  std::vector<Value*> outputs;
  for (TensorId id = 0; id < std::ssize(values); ++id) {
    const TensorInfo& tensor = graph_.tensors[id];
    if (tensor.origin == TensorOrigin::kInitializer) values[id] = program_->constants[id];
    if (values[id].is_set()) {
      inputs.push_back(&values[id]);
      onnx::ValueInfoProto& input = *graph.add_input();
      input.set_name(tensor.name);
      *input.mutable_type() = session::tensor_type(values[id].dtype);
    } else if (tensor.is_graph_output) {
      outputs.push_back(&results[id]);
      graph.add_output()->set_name(tensor.name);
    }
  }
  if (outputs.empty()) return results;
  const auto kernel = session::Kernel::create(ort_, std::move(whole), /*has_one_thread=*/true);
  const absl::Status status = kernel.ok() ? (*kernel)->run(inputs, outputs) : kernel.status();
  if (!status.ok())
    return absl::OutOfRangeError(
        absl::StrCat("ONNX Runtime cannot run the model: ", status.message()));
  return results;
}

absl::StatusOr<AuditedModel::Result> AuditedModel::run_in_steps(const Values& inputs,
                                                                const State* state) const {
  std::vector<internal::InputShape> shapes;
  shapes.reserve(graph_.inputs.size());
  for (const GraphInput& input : graph_.inputs)
    shapes.push_back({input.tensor, inputs[input.tensor].shape});
  std::optional<ResolvedPlan> plan;
  if (schema().profiles[0].formulas) {
    MEMPLAN_ASSIGN_OR_RETURN(
        const internal::Binding binding,
        bind_dims(schema(), *Access::contents(arenas_).plans[0]->resolutions, shapes));
    plan = binding.plan;
  }
  MEMPLAN_ASSIGN_OR_RETURN(const Lease lease, arenas_.acquire());
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceMemoryPool pool, lease.pool(0));
  poison(lease.block());
  session::Execution execution(*program_, 0, pool, lease.block(), plan ? &*plan : nullptr);
  for (const GraphInput& input : graph_.inputs) {
    const Value& given = inputs[input.tensor];
    const Value copy = session::allocate_value(given.dtype, given.shape);
    session::copy_bytes(given, copy.data);
    MEMPLAN_RETURN_IF_ERROR(execution.feed(input.tensor, copy));
  }
  std::optional<StateRun> state_run;
  if (state != nullptr) {
    MEMPLAN_ASSIGN_OR_RETURN(StateRun begun, state->begin_run(plan.value()));
    MEMPLAN_RETURN_IF_ERROR(execution.use_state(state_run.emplace(std::move(begun))));
  }
  MEMPLAN_ASSIGN_OR_RETURN(const verify::Liveness liveness,
                           verify::derive_liveness(graph_, pool.profile().order));
  StepAuditor auditor(graph_, liveness, execution, pool, inputs, state != nullptr);
  MEMPLAN_RETURN_IF_ERROR(execution.run(&auditor));
  MEMPLAN_RETURN_IF_ERROR(auditor.check_end());
  if (state_run) MEMPLAN_RETURN_IF_ERROR(state_run->commit());
  return Result{auditor.outputs(), auditor.slots_were_exact()};
}

absl::StatusOr<AuditedModel::Result> AuditedModel::run(const Values& inputs, const State* state) {
  MEMPLAN_RETURN_IF_ERROR(prepare());
  MEMPLAN_ASSIGN_OR_RETURN(const Values whole, run_whole(inputs));
  absl::StatusOr<Result> stepped = run_in_steps(inputs, state);
  if (!stepped.ok()) return refused(stepped.status().message());
  MEMPLAN_RETURN_IF_ERROR(compare_outputs(schema(), stepped->outputs, whole));
  return stepped;
}

}  // namespace memplan::execute
