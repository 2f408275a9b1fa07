#include "tools/export/running/checked_model.h"

#include <algorithm>

#include "runtime/session/provider_for.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/made_up_data.h"
#include "schema/plan/streaming.h"
#include "tools/export/running/kernel_options.h"
#include "tools/export/running/private_plan.h"

namespace memplan::running {
namespace {

using session::Role;
using session::RunTensors;

absl::Status compare_outputs(const DeviceResolvedMemSchema& schema, const Values& planned,
                             const Values& unplanned) {
  bool proves_something = false;
  for (std::size_t id = 0; id < unplanned.size(); ++id) {
    if (!schema.tensors[id].is_graph_output) continue;
    proves_something |= !unplanned[id] || is_informative(unplanned[id]);
    if (!unplanned[id]) continue;
    const std::string differs =
        "output " + quote(schema.tensors[id].name) + " differs from a run without a plan";
    MEMPLAN_RETURN_IF_ERROR(
        compare_values(planned[id], unplanned[id], tolerance_for(schema), differs).status());
  }
  return proves_something
             ? absl::OkStatus()
             : refused("every output is empty, zero or NaN, so the run proves nothing");
}

// Feeds the inputs that have no place yet, runs, and returns the outputs that are tensors of
// numbers.
absl::StatusOr<Values> execute(RunTensors& tensors, const Values& inputs,
                               session::Observer& observer, const WaitLimit& limit = {}) {
  const session::Provider& provider = tensors.program().provider();
  std::deque<SessionValue> fed;
  for (TensorId id = 0; id < std::ssize(inputs); ++id) {
    if (!inputs[id] || tensors.view(id).is_set()) continue;
    MEMPLAN_RETURN_IF_ERROR(
        tensors.feed(id, fed.emplace_back(SessionValue::of(inputs[id])), /*is_on_gpu=*/false));
  }
  MEMPLAN_RETURN_IF_ERROR(tensors.lay_out());
  session::Execution execution(tensors);
  MEMPLAN_RETURN_IF_ERROR(execution.run({.limit = limit, .observer = &observer}));
  Values outputs(inputs.size());
  for (TensorId id = 0; id < std::ssize(outputs); ++id) {
    if (!tensors.steps().schema->tensors[id].is_graph_output) continue;
    if (const session::TensorView& view = tensors.view(id); view.is_set()) {
      MEMPLAN_ASSIGN_OR_RETURN(outputs[id], session::allocate_on_host(view.dtype, view.shape));
      MEMPLAN_RETURN_IF_ERROR(provider.stream.copy(outputs[id].data(), view.data, view.bytes()));
      continue;
    }
    MEMPLAN_ASSIGN_OR_RETURN(
        const SessionValue value,
        session::from_ort(*provider.ort, execution.allocated_output(id), session::copy_on_host));
    outputs[id] = value.owner;
  }
  return outputs;
}

}  // namespace

// One request, and what has been learned of it.
struct CheckedModel::Request {
  const Values& inputs;
  const State* state = nullptr;
  std::optional<ResolvedPlan> resolved = std::nullopt;  // A plan of format 1 has none.
  Values unplanned_outputs = {};
  Digests seen = {};
  // By TensorId. The shapes are exact, and the offsets are those of the whole profile.
  std::vector<ResolvedTensor> tensors = {};
  bool slots_were_exact = true;
};

CheckedModel::CheckedModel(const Model& model, session::Provider provider, ArenaSet arenas,
                           Resolver resolver)
    : graph_(model.graph),
      proto_(model.proto),
      provider_(std::move(provider)),
      arenas_(std::move(arenas)),
      resolver_(std::move(resolver)),
      plan_(resolver_.schema()),
      unplanned_plan_(without_slots(plan_)),
      private_plan_(without_sharing(plan_)),
      model_(*proto_, model.source, plan_,
             [](const onnx::TensorProto& tensor) {
               return made_up_weight(tensor.name(), static_cast<DatumType>(tensor.data_type()),
                                     tensor.dims());
             }),
      constants_(model_) {}

absl::StatusOr<std::unique_ptr<CheckedModel>> CheckedModel::open(const Model& model,
                                                                 DeviceResolvedMemSchema schema,
                                                                 std::size_t profile,
                                                                 const RunKernels& kernels) {
  MEMPLAN_ASSIGN_OR_RETURN(const SessionOptions options, session_options_of(kernels, 1));
  MEMPLAN_ASSIGN_OR_RETURN(session::Provider provider, session::provider_for(options));
  const Device device = provider.device();
  // A search by timing could choose another convolution for each session.
  provider.cuda_options.emplace("cudnn_conv_algo_search", "HEURISTIC");
  // So that a node draws the same numbers in each of the three sessions.
  provider.config_entries[session::kFixesNoise] = "1";
  schema.profiles = {schema.profiles[profile]};
  MEMPLAN_ASSIGN_OR_RETURN(
      ArenaSet arenas, ArenaSet::create({schema}, {.device = device, .features = schema.features}));
  MEMPLAN_ASSIGN_OR_RETURN(Resolver resolver, arenas.resolver(schema));
  return std::unique_ptr<CheckedModel>(
      new CheckedModel(model, std::move(provider), std::move(arenas), std::move(resolver)));
}

// Rounding each float16 tensor lets their slots be put to the test on the host too.
absl::StatusOr<std::unique_ptr<session::Program>> CheckedModel::compile(
    const DeviceResolvedMemSchema& plan, const std::vector<TensorGuarantee>& guarantees) {
  auto programs =
      session::Program::create({{provider_,
                                 &constants_,
                                 &plan,
                                 {.is_replaceable = std::vector<bool>(plan.tensors.size()),
                                  .rounds_float16 = true,
                                  .guarantees = &guarantees}}});
  if (!programs.ok()) return refused(programs.status().message());
  return std::move(programs->front());
}

absl::Status CheckedModel::run_unplanned(Request& request, const WaitLimit& limit) {
  if (unplanned_ == nullptr) {
    MEMPLAN_ASSIGN_OR_RETURN(
        unplanned_, compile(unplanned_plan_, std::vector<TensorGuarantee>(plan_.tensors.size())));
  }
  RunTensors tensors(*unplanned_, 0, arenas_, {});
  StepRecorder recorder(tensors);
  absl::StatusOr<Values> outputs = execute(tensors, request.inputs, recorder, limit);
  if (!outputs.ok()) {
    return absl::OutOfRangeError(
        absl::StrCat("ONNX Runtime cannot run the model: ", outputs.status().message()));
  }
  request.unplanned_outputs = *std::move(outputs);
  request.seen = std::move(recorder.digests);
  return absl::OkStatus();
}

// A shape that the plan has is taken from the plan, so that the kernel is held to it.
absl::Status CheckedModel::find_sizes(Request& request, const DeviceMemoryPool& pool) const {
  const Profile& profile = plan_.profiles.front();
  const std::vector<TensorGuarantee> guarantees = guarantees_of(profile);
  for (TensorId id = 0; id < std::ssize(profile.tensors); ++id) {
    const TensorSlot& slot = profile.tensors[id];
    ResolvedTensor& tensor =
        request.tensors.emplace_back(ResolvedTensor{.dtype = slot.dtype, .offset = slot.offset});
    if (guarantees[id].has_exact_shape) {
      tensor.shape = request.resolved->tensor(id)->shape;
    } else if (request.seen[id] && slot.placement != Placement::kDynamic) {
      tensor.shape = request.seen[id]->shape;
    }
    if (!tensor.shape) continue;
    MEMPLAN_ASSIGN_OR_RETURN(tensor.bytes, tensor_bytes(tensor.dtype, *tensor.shape));
    if (slot.placement != Placement::kArena) continue;
    MEMPLAN_RETURN_IF_ERROR(
        pool.tensor_for_name(plan_.tensors[id].name, tensor.dtype, *tensor.shape).status());
    request.slots_were_exact &= slot.shape && *slot.shape == *tensor.shape;
  }
  return absl::OkStatus();
}

// The reference binds just what the planned run does, since binding decides how float16 is rounded.
absl::Status CheckedModel::prepare_programs(const Request& request) {
  if (planned_ != nullptr) return absl::OkStatus();
  std::vector<TensorGuarantee> guarantees = guarantees_of(plan_.profiles.front());
  for (std::size_t id = 0; id < guarantees.size(); ++id) {
    const std::optional<ShapeView>& seen = request.tensors[id].shape;
    if (seen && !guarantees[id].has_exact_shape)
      guarantees[id] = {.has_exact_shape = true,
                        .fixed_dims = std::vector(seen->begin(), seen->end())};
  }
  MEMPLAN_ASSIGN_OR_RETURN(planned_, compile(plan_, guarantees));
  const session::Bindings& planned = planned_->profiles().front().bindings;
  for (std::size_t id = 0; id < guarantees.size(); ++id) {
    guarantees[id].has_exact_shape &= planned.roles[id] != Role::kUnbound;
    guarantees[id].has_values = false;
  }
  MEMPLAN_ASSIGN_OR_RETURN(private_, compile(private_plan_, guarantees));
  return absl::OkStatus();
}

absl::StatusOr<Digests> CheckedModel::run_privately(const Request& request) const {
  const Profile& profile = plan_.profiles.front();
  const session::Bindings& bindings = private_->profiles().front().bindings;
  std::vector<ResolvedTensor> layout = request.tensors;
  for (std::size_t id = 0; id < layout.size(); ++id) {
    for (const TensorSlot* view = &profile.tensors[id];
         view->placement == Placement::kExternal && view->sharing == Sharing::kView;) {
      view = &profile.tensors[view->alias_of];
      layout[id].offset += view->offset;
    }
    if (bindings.roles[id] != Role::kWritten) layout[id].shape.reset();
  }
  MEMPLAN_ASSIGN_OR_RETURN(const Bytes height, place_privately(graph_, profile.order, layout));
  const Bytes bytes =
      round_up(height, window_alignment(plan_)) + private_plan_.profiles.front().window_bytes;
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceTensor block,
                           DeviceTensor::allocate(provider_.device(), bytes));
  const session::ByteRange arena(block.data_as<std::byte>(), bytes);
  MEMPLAN_RETURN_IF_ERROR(poison(provider_.stream, arena));
  RunTensors tensors(*private_, 0, arenas_, {arena, [&](TensorId id) { return layout[id]; }});
  // Some kernels update a cache only where it is.
  for (const StatePair& pair : profile.states) {
    if (request.state == nullptr || !pair.is_in_place || !bindings.has_address(pair.output))
      continue;
    const DeviceTensor& given = request.inputs[pair.input];
    MEMPLAN_ASSIGN_OR_RETURN(
        const DeviceTensor cache,
        arenas_.allocate(given.dtype(), given.shape(), provider_.stream.handle()));
    MEMPLAN_RETURN_IF_ERROR(provider_.stream.copy(cache.data(), given.data(), given.bytes()));
    tensors.place(pair.input, cache);
    tensors.place(pair.output, cache);
  }
  StepRecorder recorder(tensors);
  MEMPLAN_RETURN_IF_ERROR(execute(tensors, request.inputs, recorder).status());
  return std::move(recorder.digests);
}

absl::StatusOr<CheckedModel::Result> CheckedModel::run_planned(Request& request) {
  if (plan_.profiles.front().formulas) {
    std::vector<FedShape> shapes;
    shapes.reserve(graph_.inputs.size());
    for (const GraphInput& input : graph_.inputs)
      shapes.push_back({input.tensor, request.inputs[input.tensor].shape()});
    MEMPLAN_ASSIGN_OR_RETURN(request.resolved, resolver_.resolve_inputs(shapes));
  }
  MEMPLAN_ASSIGN_OR_RETURN(const Lease lease, arenas_.acquire(provider_.stream.handle()));
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceMemoryPool pool, lease.pool(0));
  MEMPLAN_RETURN_IF_ERROR(find_sizes(request, pool));
  MEMPLAN_RETURN_IF_ERROR(prepare_programs(request));
  MEMPLAN_ASSIGN_OR_RETURN(Digests expected, run_privately(request));

  MEMPLAN_RETURN_IF_ERROR(poison(provider_.stream, lease.block()));
  RunTensors tensors(*planned_, 0, arenas_,
                     {lease.block(), [&](TensorId id) { return request.tensors[id]; },
                      request.resolved ? &*request.resolved : nullptr});
  std::optional<StateRun> state;
  if (request.state != nullptr) {
    MEMPLAN_ASSIGN_OR_RETURN(StateRun begun, request.state->begin_run(request.resolved.value(),
                                                                      provider_.stream.handle()));
    MEMPLAN_RETURN_IF_ERROR(tensors.use_state(state.emplace(std::move(begun))));
  }
  StepComparer comparer(tensors, pool, std::move(expected), state.has_value());
  MEMPLAN_ASSIGN_OR_RETURN(Values outputs, execute(tensors, request.inputs, comparer));
  if (state) MEMPLAN_RETURN_IF_ERROR(state->commit());
  return Result{std::move(outputs), request.slots_were_exact, tensors.steps().unbound_tensors};
}

absl::StatusOr<CheckedModel::Result> CheckedModel::run(const Values& inputs, LoopWatchdog* watchdog,
                                                       const State* state) {
  Request request{inputs, state};
  const auto run_first = [&](const WaitLimit& limit) { return run_unplanned(request, limit); };
  if (absl::Status status = watchdog != nullptr ? watchdog->watch(run_first) : run_first({});
      !status.ok()) {
    for (auto* program : {&unplanned_, &private_, &planned_}) program->reset();
    return status;
  }
  absl::StatusOr<Result> result = run_planned(request);
  if (!result.ok()) return refused(result.status().message());
  MEMPLAN_RETURN_IF_ERROR(compare_outputs(plan_, result->outputs, request.unplanned_outputs));
  return result;
}

}  // namespace memplan::running
