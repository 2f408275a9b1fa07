#include "runtime/execute/stage_run.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "runtime/execute/cache_uses.h"
#include "runtime/execute/execution.h"
#include "runtime/execute/weight_pass.h"
#include "runtime/weights/process_locks.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan::session {
namespace {

// The CUDA provider frees the pinned buffers of its kernels only in a run that waits for the GPU.
constexpr std::int64_t kMostStagesWithoutWaiting = 32;

class StageRun {
 public:
  StageRun(const Program& program, const Request& request, const RunOptions& options,
           const Caller& caller, const RunResources& resources)
      : program_(program),
        resources_(resources),
        request_(request),
        options_(options),
        counts_(resources.counts),
        own_(program.profiles()[request.plan.profile_index()]),
        stream_(program.provider().stream),
        limit_{options.deadline, options.stop},
        is_cuda_(stream_.device().is_cuda()),
        caller_(caller) {}

  absl::StatusOr<std::vector<SessionValue>> run() {
    Bytes output_bytes = 0;
    for (const TensorId id : request_.outputs)
      output_bytes += is_in_arena(id) && !request_.last_tokens ? locate(id).bytes : 0;
    RequestMemory& memory = resources_.memory;
    keeps_outputs_in_block_ =
        memory.leave_outputs_in_place(output_bytes, options_.state.has_value());
    MEMPLAN_ASSIGN_OR_RETURN(const ByteRange arena, memory.arena_for(request_.plan.arena_bytes()));
    MEMPLAN_RETURN_IF_ERROR(allocate_for_head());
    MEMPLAN_RETURN_IF_ERROR(allocate_results());
    return run_in(arena);
  }

 private:
  bool is_in_arena(TensorId id) const {
    return own_.bindings.has_address(id) &&
           own_.profile->tensors[id].placement == Placement::kArena;
  }
  ResolvedTensor locate(TensorId id) const { return *request_.plan.tensor(id); }

  bool is_held_by_state(TensorId id) const {
    return options_.state && std::ranges::count(own_.profile->states, id, &StatePair::output) > 0;
  }

  bool is_shortened(TensorId id) const {
    return caller_.axis_to_shorten(id, *locate(id).shape).has_value();
  }

  // How many of the last tokens the head is to take, if not all. They must lie side by side, and
  // start where CUDA's kernels can load vectors.
  std::optional<std::int64_t> tokens_for_head() const {
    const std::optional<Head>& head = own_.interface.head;
    if (!head || !is_shortened(head->output)) return std::nullopt;
    if (std::ranges::count(request_.outputs, head->output) == 0) return 0;
    const ResolvedTensor input = locate(head->input);
    const Bytes token_bytes = *tensor_bytes(input.dtype, input.shape->last(1));
    const bool is_one_row = input.bytes == *tensor_bytes(input.dtype, input.shape->last(2));
    return is_one_row && (!is_cuda_ || token_bytes % kWidestLoad == 0) ? request_.last_tokens
                                                                       : std::nullopt;
  }

  // The head gets memory of its own, since a slice of the caller's may be misaligned or on the
  // host.
  absl::Status allocate_for_head() {
    const std::optional<std::int64_t> tokens = tokens_for_head();
    if (!tokens) return absl::OkStatus();
    const ResolvedTensor planned = locate(own_.interface.head->output);
    std::vector<std::int64_t> shape(planned.shape->begin(), planned.shape->end());
    shape[shape.size() - 2] = *tokens;
    MEMPLAN_ASSIGN_OR_RETURN(short_head_output_,
                             resources_.arenas.allocate(planned.dtype, shape, stream_.handle()));
    return absl::OkStatus();
  }

  // For the outputs that kernels can write where they are to stay. It comes before the state's run
  // begins, so that a full budget leaves the state as it was.
  absl::Status allocate_results() {
    if (!caller_.wants_outputs_where_they_are_made()) return absl::OkStatus();
    for (const TensorId id : request_.outputs) {
      const bool is_free_to_move =
          own_.bindings.roles[id] == Role::kWritten && !is_held_by_state(id) && !is_shortened(id) &&
          (!is_in_arena(id) || (!own_.has_aliases[id] && !keeps_outputs_in_block_));
      if (!is_free_to_move || movable_.contains(id)) continue;
      const ResolvedTensor planned = locate(id);
      MEMPLAN_ASSIGN_OR_RETURN(DeviceTensor result,
                               allocate_result(id, planned.dtype, *planned.shape));
      movable_[id] = std::move(result);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<SessionValue>> run_in(ByteRange arena) {
    std::optional<StateRun> state;
    if (options_.state) {
      MEMPLAN_RETURN_IF_ERROR(limit_.check());
      MEMPLAN_ASSIGN_OR_RETURN(const std::vector<CacheUse> uses,
                               cache_uses(own_.cache_writers, request_, stream_, limit_));
      MEMPLAN_ASSIGN_OR_RETURN(StateRun begun,
                               options_.state->begin_run(request_.plan, stream_.handle(), uses));
      state.emplace(std::move(begun));
      MEMPLAN_RETURN_IF_ERROR(state->back_up([this](Bytes bytes) {
        return resources_.arenas.allocate(DatumType::kUint8, {bytes}, stream_.handle());
      }));
    }
    GraphCache::Entry* replay = find_replay(arena, state);
    if (resources_.graphs != nullptr && (replay == nullptr || !replay->graph))
      MEMPLAN_RETURN_IF_ERROR(resources_.graphs->note_run(sizes(), own_.sizes_remembered, stream_));
    RunTensors tensors(program_, request_.plan.profile_index(), resources_.arenas,
                       {arena, [this](TensorId id) { return locate(id); }, &request_.plan},
                       replay != nullptr ? &replay->buffers : nullptr);
    if (state) MEMPLAN_RETURN_IF_ERROR(tensors.use_state(*state));
    MEMPLAN_RETURN_IF_ERROR(lay_out(tensors, /*may_write_results=*/replay == nullptr));
    Execution execution(tensors);
    ++counts_.runs;
    counts_.kernel_calls += own_.kernel_calls;
    MEMPLAN_RETURN_IF_ERROR(replay != nullptr
                                ? capture_or_replay(*replay, tensors)
                                : execute(execution, tensors, lets_ort_synchronize()));
    MEMPLAN_ASSIGN_OR_RETURN(std::vector<SessionValue> outputs, collect(tensors, execution));
    MEMPLAN_RETURN_IF_ERROR(caller_.confirm());
    if (state) MEMPLAN_RETURN_IF_ERROR(state->commit());
    return outputs;
  }

  absl::Status lay_out(RunTensors& tensors, bool may_write_results) {
    for (const auto& [id, value, is_on_gpu] : request_.inputs) {
      const absl::Status status = tensors.feed(id, *value, is_on_gpu);
      if (!status.ok())
        return with_context("input " + quote(own_.schema->tensors[id].name), status);
    }
    for (const auto& [id, result] : movable_) {
      // Some rows of an output need not start where CUDA's kernels expect a tensor to.
      const bool is_aligned = reinterpret_cast<std::uintptr_t>(result.data()) %
                                  KernelAllocator::alignment(stream_.device()) ==
                              0;
      if (!may_write_results || (is_cuda_ && !is_aligned)) continue;
      results_[id] = result;
      tensors.place(id, result);
    }
    if (short_head_output_) tensors.place(own_.interface.head->output, *short_head_output_);
    return tensors.lay_out();
  }

  absl::StatusOr<DeviceTensor> allocate_result(TensorId id, DatumType dtype,
                                               ShapeView shape) const {
    if (const auto found = movable_.find(id); found != movable_.end()) return found->second;
    return caller_.allocate_output(id, dtype, shape);
  }

  bool lets_ort_synchronize() const {
    if (!is_cuda_) return true;
    const bool is_due = ++resources_.stages_on_stream % kMostStagesWithoutWaiting == 0;
    return is_due || (!options_.stream && !limit_.is_set());
  }

  GraphCache::Numbers sizes() const {
    GraphCache::Numbers sizes = {static_cast<std::int64_t>(request_.plan.profile_index())};
    for (const DimSize& dim : request_.plan.dims()) sizes.push_back(dim.size);
    return sizes;
  }

  absl::Status queue(Execution& execution, bool synchronizes) const {
    const absl::Status status =
        execution.run({limit_, synchronizes, nullptr, resources_.scratch_peaks});
    counts_.allocations_in_arena += execution.allocations_in_arena;
    counts_.allocations_in_pool += execution.allocations_in_pool;
    counts_.fetched_weight_bytes += execution.fetched_weight_bytes;
    return status;
  }

  // Tells the state how far the run has come, so that it can be undone.
  absl::Status mark_written(const RunTensors& tensors, std::size_t finished_steps) const {
    if (tensors.state() == nullptr) return absl::OkStatus();
    for (const auto& [output, step] : own_.cache_writers.extended) {
      if (step < finished_steps) MEMPLAN_RETURN_IF_ERROR(tensors.state()->mark_written(output));
    }
    return absl::OkStatus();
  }

  absl::Status execute(Execution& execution, const RunTensors& tensors, bool synchronizes) const {
    absl::Status status = without_exceptions([&] { return queue(execution, synchronizes); });
    status.Update(mark_written(tensors, execution.finished_steps));
    return status;
  }

  GraphCache::Entry* find_replay(ByteRange arena, const std::optional<StateRun>& state) const {
    if (resources_.graphs == nullptr || !own_.can_be_captured || short_head_output_ ||
        is_waking(program_, own_))
      return nullptr;
    const auto number_of = [](const void* address) {
      return reinterpret_cast<std::intptr_t>(address);
    };
    GraphCache::Key key{sizes(),
                        {number_of(arena.data()), resources_.arenas.stats().device_frees,
                         program_.weights().generation()}};
    for (const auto& [id, value, is_on_gpu] : request_.inputs) {
      if (!own_.bindings.has_address(id) || !locate(id).is_exact) return nullptr;
    }
    for (const StatePair& pair : own_.profile->states) {
      for (const TensorId id : {pair.input, pair.output}) {
        const DeviceTensor held = state ? *state->tensor(id) : DeviceTensor();
        key.addresses.insert(key.addresses.end(), {number_of(held.data()), held.bytes()});
      }
    }
    GraphCache::Entry* entry = resources_.graphs->find(key);
    return entry != nullptr && !entry->is_refused ? entry : nullptr;
  }

  absl::Status try_to_capture(GraphCache::Entry& entry, const RunTensors& tensors) const {
    // Making a session synchronizes the device, which fails, and spoils any capture.
    const std::unique_lock no_loading(process_locks().loading, std::try_to_lock);
    if (!no_loading) return absl::OkStatus();
    Execution captured(tensors);
    absl::StatusOr<DeviceGraph> graph =
        stream_.capture([&] { return queue(captured, /*synchronizes=*/false); });
    if (graph.ok()) {
      entry.graph = *std::move(graph);
      return absl::OkStatus();
    }
    MEMPLAN_RETURN_IF_ERROR(limit_.check());
    entry.is_refused = true;
    return absl::OkStatus();
  }

  // A capture runs nothing, so after one that fails the request can still run as usual.
  absl::Status capture_or_replay(GraphCache::Entry& entry, const RunTensors& tensors) const {
    MEMPLAN_RETURN_IF_ERROR(limit_.check());
    if (!entry.graph) MEMPLAN_RETURN_IF_ERROR(try_to_capture(entry, tensors));
    if (!entry.graph) {
      Execution usual(tensors);
      return execute(usual, tensors, /*synchronizes=*/true);
    }
    ++counts_.graph_replays;
    MEMPLAN_RETURN_IF_ERROR(stream_.launch(*entry.graph));
    return mark_written(tensors, own_.steps.size());
  }

  absl::StatusOr<std::vector<SessionValue>> collect(const RunTensors& tensors,
                                                    const Execution& execution) {
    // A copy to the host would wait too, but without a limit.
    if (!caller_.wants_gpu_outputs()) MEMPLAN_RETURN_IF_ERROR(stream_.synchronize(limit_));
    std::vector<SessionValue> outputs;
    for (const TensorId id : request_.outputs) {
      absl::StatusOr<SessionValue> output = result(id, tensors, execution);
      if (!output.ok())
        return with_context("output " + quote(own_.schema->tensors[id].name), output.status());
      outputs.push_back(*std::move(output));
    }
    return outputs;
  }

  // A cache that is appended to has room after the tokens of each row.
  absl::StatusOr<DeviceTensor> copy_out(TensorId id, const TensorView& view) const {
    if (const auto axis = caller_.axis_to_shorten(id, view.shape))
      return caller_.copy_last_tokens(id, view, *axis);
    const std::vector<CacheWriter>& writers = own_.cache_writers.in_place;
    const auto writer =
        std::ranges::find(writers, id, [](const CacheWriter& own) { return own.pair.output; });
    const bool has_room = options_.state && writer != writers.end() && writer->appends;
    MEMPLAN_ASSIGN_OR_RETURN(
        DeviceTensor copy,
        allocate_result(id, view.dtype, has_room ? *locate(id).shape : view.shape));
    const std::int64_t rows = std::reduce(
        view.shape.begin(), view.shape.begin() + (has_room ? writer->pair.token_axis : 0),
        std::int64_t{1}, std::multiplies());
    for (std::int64_t row = 0; row < rows; ++row) {
      MEMPLAN_RETURN_IF_ERROR(caller_.copy(copy.data_as<std::byte>() + copy.bytes() / rows * row,
                                           view.data + view.bytes() / rows * row,
                                           copy.bytes() / rows, view.is_on_gpu));
    }
    return copy;
  }

  // One output may be a view of another, and the caller may write to both.
  bool overlaps_a_result(const TensorView& view) const {
    return std::ranges::any_of(results_, [&](const auto& entry) {
      const auto* start = entry.second.template data_as<std::byte>();
      return start < view.data + view.bytes() && view.data < start + entry.second.bytes();
    });
  }

  absl::StatusOr<SessionValue> result(TensorId id, const RunTensors& tensors,
                                      const Execution& execution) {
    if (!own_.bindings.has_address(id)) {
      return from_ort(*program_.provider().ort, execution.allocated_output(id),
                      [&](const TensorView& view) { return copy_out(id, view); });
    }
    if (!results_.contains(id)) {
      const TensorView& view = tensors.view(id);
      const bool stays = keeps_outputs_in_block_ && is_in_arena(id) && !overlaps_a_result(view);
      MEMPLAN_ASSIGN_OR_RETURN(DeviceTensor tensor, stays ? resources_.memory.block().view(
                                                                view.data - tensors.arena().data(),
                                                                view.dtype, view.shape)
                                                          : copy_out(id, view));
      results_[id] = std::move(tensor);
    }
    return SessionValue::of(results_[id]);
  }

  const Program& program_;
  const RunResources& resources_;
  const Request& request_;
  const RunOptions& options_;
  SessionStats& counts_;
  const ProfileProgram& own_;
  const DeviceStream& stream_;
  const WaitLimit limit_;
  const bool is_cuda_;
  const Caller& caller_;
  bool keeps_outputs_in_block_ = false;
  std::optional<DeviceTensor> short_head_output_;
  Buffers movable_;
  Buffers results_;
};

}  // namespace

absl::StatusOr<std::vector<SessionValue>> run_stage(const Program& program, const Request& request,
                                                    const RunOptions& options, const Caller& caller,
                                                    const RunResources& resources) {
  return StageRun(program, request, options, caller, resources).run();
}

}  // namespace memplan::session
