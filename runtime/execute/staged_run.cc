// Serves a request stage by stage. Each stage is a request of its own, to a model of its own, whose
// plan is resolved from the shapes that its inputs turn out to have.
//
// The stages take turns in the same bytes. What passes between them is written to the pool, and
// stays there until its last reader has run. On CUDA all of it is queued on the session's stream.
// A state is only read until the last stage has run, so a failure leaves it as it was.

#include "runtime/execute/staged_run.h"

#include <algorithm>

#include "runtime/execute/block_runner.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/describe.h"

namespace memplan::session {
namespace {

SessionValue borrowed(SessionValue value) {
  value.owner = {};
  return value;
}

class StagedRun {
 public:
  StagedRun(const LoadedModel& model, const Request& request, const RunOptions& options,
            const Caller& caller, const RunResources& resources)
      : loaded_(*model.stages),
        schema_(request.plan.schema()),
        profile_(request.plan.ranged_profile()),
        resources_{resources.arenas, resources.memory, resources.counts,
                   resources.stages_on_stream},
        request_(request),
        options_(options),
        stream_(model.provider().stream),
        limit_{options.deadline, options.stop},
        tensors_(resources.arenas, stream_, limit_),
        is_cuda_(stream_.device().is_cuda()),
        caller_(caller) {}

  absl::StatusOr<Values> run() {
    std::optional<StateRun> state;
    if (options_.state) {
      std::vector<CacheUse> uses;
      uses.reserve(profile_.states.size());
      for (const StatePair& pair : profile_.states)
        uses.push_back({.output = pair.output, .is_copied = true});
      MEMPLAN_ASSIGN_OR_RETURN(StateRun begun,
                               options_.state->begin_run(request_.plan, stream_.handle(), uses));
      state.emplace(std::move(begun));
    }
    MEMPLAN_ASSIGN_OR_RETURN(Values inputs, gather_inputs(state));
    BlockRunner runner(profile_, loaded_, tensors_, limit_,
                       std::bind_front(&StagedRun::run_next, this));
    ++resources_.counts.runs;
    MEMPLAN_ASSIGN_OR_RETURN(results_, runner.run(0, std::move(inputs)));
    resources_.memory.end_stages();
    Values outputs;
    for (const TensorId id : request_.outputs) {
      absl::StatusOr<SessionValue> output = hand_over(id, outputs);
      if (!output.ok()) return with_context("output " + quote(name(id)), output.status());
      outputs.push_back(*std::move(output));
    }
    MEMPLAN_RETURN_IF_ERROR(caller_.confirm());
    if (state) MEMPLAN_RETURN_IF_ERROR(update(*state));
    return outputs;
  }

 private:
  const std::string& name(TensorId id) const { return schema_.tensors[id].name; }

  absl::StatusOr<Values> gather_inputs(const std::optional<StateRun>& state) const {
    absl::flat_hash_map<absl::string_view, SessionValue> given;
    for (const Request::Input& input : request_.inputs)
      given[name(input.tensor)] = borrowed(*input.value);
    for (std::size_t i = 0; state && i < profile_.states.size(); ++i) {
      MEMPLAN_ASSIGN_OR_RETURN(const DeviceTensor held, state->tensor(profile_.states[i].input));
      given[name(profile_.states[i].input)] = borrowed(SessionValue::of(held));
    }
    Values inputs;
    for (const ValueId id : profile_.blocks.front().inputs) {
      const auto found = given.find(profile_.values[id].name);
      if (found == given.end())
        return refused("the plan's stages take other inputs than the model");
      inputs.push_back(std::move(found->second));
    }
    return inputs;
  }

  absl::StatusOr<std::vector<NamedValue>> name_inputs(const Instruction& run,
                                                      const LoadedModel& stage,
                                                      Values values) const {
    std::vector<NamedValue> inputs;
    inputs.reserve(values.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (is_cuda_ && !values[i].items.empty()) {
        MEMPLAN_ASSIGN_OR_RETURN(values[i], tensors_.copy_on_host(std::move(values[i])));
      }
      inputs.push_back({profile_.values[run.inputs[i]].name, std::move(values[i])});
    }
    for (const Request::Input& input : request_.inputs) {
      if (schema_.tensors[input.tensor].origin == TensorOrigin::kInitializer &&
          stage.resolver.find_tensor(name(input.tensor)).ok())
        inputs.push_back({name(input.tensor), *input.value});
    }
    return inputs;
  }

  // kNone for each that is no shape arithmetic. A condition or a trip count that the dims decide is
  // then on the host, and needs no wait for the GPU.
  static absl::StatusOr<Values> outputs_known_from_plan(const Request& stage) {
    Values known(stage.outputs.size(), {.kind = SessionValue::Kind::kNone});
    for (std::size_t i = 0; i < known.size(); ++i) {
      const std::optional<std::vector<std::int64_t>> numbers = stage.plan.values(stage.outputs[i]);
      if (!numbers) continue;
      MEMPLAN_ASSIGN_OR_RETURN(const ResolvedTensor tensor, stage.plan.tensor(stage.outputs[i]));
      if (bit_width(tensor.dtype) < 8 || !tensor.shape) continue;
      MEMPLAN_ASSIGN_OR_RETURN(known[i],
                               StageValues::write_numbers(tensor.dtype, *tensor.shape, *numbers));
    }
    return known;
  }

  absl::StatusOr<Values> run_next(const Instruction& run, Values values) {
    const LoadedModel& stage = loaded_.by_profile[request_.plan.profile_index()][run.stage];
    MEMPLAN_ASSIGN_OR_RETURN(const std::vector<NamedValue> inputs,
                             name_inputs(run, stage, std::move(values)));
    RunOptions options{.deadline = options_.deadline, .stop = options_.stop};
    if (is_cuda_) {
      options.stream = stream_.handle();
      options.outputs_on_device = true;
    }
    const absl::StatusOr<Request> request = stage.signature.check(inputs, options);
    // Not OutOfRange, which would say that a plan for other sizes could take the request.
    if (!request.ok()) return invalid("stage ", run.stage, ": ", request.status().message());
    MEMPLAN_ASSIGN_OR_RETURN(Values known, outputs_known_from_plan(*request));
    const auto is_known = [](const SessionValue& value) { return value.holds_numbers(); };
    if (std::ranges::all_of(known, is_known)) return known;
    const Caller inner(resources_.arenas, stream_, *request, options, {});
    absl::StatusOr<Values> outputs =
        run_stage(*stage.program, *request, options, inner, resources_);
    resources_.memory.end_stage();
    for (std::size_t i = 0; outputs.ok() && i < known.size(); ++i) {
      if (is_known(known[i])) (*outputs)[i] = std::move(known[i]);
    }
    if (!absl::IsResourceExhausted(outputs.status())) return outputs;
    return with_context(describe_need(run.stage, request->plan), outputs.status());
  }

  std::string describe_need(std::int64_t stage, const ResolvedPlan& plan) const {
    std::vector<DimSize> asked;
    std::ranges::copy_if(plan.dims(), std::back_inserter(asked), [&](const DimSize& dim) {
      return std::ranges::count(profile_.stages[stage].data_dims, dim.name) > 0;
    });
    return absl::StrCat(asked.empty() ? "" : "the data asks for " + format_sizes(asked) + ", so ",
                        "stage ", stage, " needs an arena of ", format_bytes(plan.arena_bytes()),
                        " beside its inputs and outputs");
  }

  absl::StatusOr<SessionValue> result(TensorId id) const {
    const std::vector<ValueId>& ids = profile_.blocks.front().outputs;
    const auto found = std::ranges::find(ids, name(id), [&](ValueId own) -> const std::string& {
      return profile_.values[own].name;
    });
    if (found == ids.end()) return refused("the plan's stages do not give it");
    return results_[found - ids.begin()];
  }

  static bool is_whole_owner(const SessionValue& value) {
    return value.owner && value.owner.data() == value.data &&
           value.owner.shape() == ShapeView(value.shape);
  }

  // The caller may write to an output, so it must be no input, and no other output.
  absl::StatusOr<SessionValue> hand_over(TensorId id, const Values& earlier) const {
    MEMPLAN_ASSIGN_OR_RETURN(SessionValue value, result(id));
    if (!value.holds_numbers()) return tensors_.copy_on_host(std::move(value));
    const std::optional<std::size_t> long_axis = caller_.axis_to_shorten(id, value.shape);
    if (!is_cuda_ && !long_axis && !caller_.is_slice() && is_whole_owner(value) &&
        std::ranges::count(earlier, value.data, &SessionValue::data) == 0)
      return value;
    // A copy to the host would wait too, but without a limit.
    if (!caller_.wants_gpu_outputs()) MEMPLAN_RETURN_IF_ERROR(stream_.synchronize(limit_));
    if (long_axis) {
      const TensorView made{value.dtype, value.shape,
                            static_cast<std::byte*>(const_cast<void*>(value.data)),
                            is_cuda_ && stream_.device().owns(value.data).value_or(true)};
      MEMPLAN_ASSIGN_OR_RETURN(const DeviceTensor last,
                               caller_.copy_last_tokens(id, made, *long_axis));
      return SessionValue::of(last);
    }
    MEMPLAN_ASSIGN_OR_RETURN(const DeviceTensor output,
                             caller_.allocate_output(id, value.dtype, value.shape));
    MEMPLAN_RETURN_IF_ERROR(tensors_.copy(value, output));
    return SessionValue::of(output);
  }

  absl::Status update(StateRun& state) const {
    Values kept;
    std::vector<NamedTensor> outputs;
    for (const StatePair& pair : profile_.states) {
      MEMPLAN_ASSIGN_OR_RETURN(SessionValue value, result(pair.output));
      // It may be the state's own input, which is about to move.
      if (!value.owner) {
        MEMPLAN_ASSIGN_OR_RETURN(value, tensors_.copy_on_device(value));
      }
      outputs.push_back({name(pair.input), value.dtype, value.shape, value.data});
      kept.push_back(std::move(value));
    }
    MEMPLAN_RETURN_IF_ERROR(state.copy_in(outputs));
    return state.commit();
  }

  const LoadedStages& loaded_;
  const DeviceResolvedMemSchema& schema_;
  const Profile& profile_;
  const RunResources resources_;  // Without graphs, since a stage's addresses change.
  const Request& request_;
  const RunOptions& options_;
  const DeviceStream& stream_;
  const WaitLimit limit_;
  const StageValues tensors_;
  const bool is_cuda_;
  const Caller& caller_;
  Values results_;  // The first block's.
};

}  // namespace

absl::StatusOr<std::vector<SessionValue>> run_stages(const LoadedModel& model,
                                                     const Request& request,
                                                     const RunOptions& options,
                                                     const Caller& caller,
                                                     const RunResources& resources) {
  return StagedRun(model, request, options, caller, resources).run();
}

}  // namespace memplan::session
