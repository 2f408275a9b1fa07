#include "runtime/engines/session/serve_request.h"

#include <algorithm>

#include <absl/cleanup/cleanup.h>

#include "runtime/engines/session/execution.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan::session {
namespace {

class RequestRun {
 public:
  RequestRun(const Server& server, const Request& request, const RunOptions& options,
             SessionStats& counts)
      : server_(server),
        request_(request),
        options_(options),
        counts_(counts),
        own_(server.program.profiles()[request.plan.profile_index()]),
        stream_(server.program.provider().stream),
        limit_{options.deadline, options.stop},
        is_cuda_(stream_.device().is_cuda()),
        has_gpu_input_(std::ranges::any_of(request.inputs, &Request::Input::is_on_gpu)),
        gives_gpu_outputs_(is_cuda_ && options.outputs_on_device.value_or(has_gpu_input_)),
        callers_stream_(options.stream.value_or(nullptr)) {}

  absl::StatusOr<std::vector<SessionValue>> serve() {
    MEMPLAN_ASSIGN_OR_RETURN(const Lease lease,
                             server_.arenas.acquire_for(request_.plan, stream_.handle(), limit_));
    MEMPLAN_ASSIGN_OR_RETURN(const ByteRange arena, choose_arena(lease));
    if (meets_callers_stream()) MEMPLAN_RETURN_IF_ERROR(stream_.follow(callers_stream_));
    absl::StatusOr<std::vector<SessionValue>> outputs = run_in(arena);
    // Also after a failure, since the kernels that were queued use the caller's tensors.
    const absl::Status handed_back =
        meets_callers_stream() ? stream_.precede(callers_stream_) : absl::OkStatus();
    MEMPLAN_RETURN_IF_ERROR(outputs.status());
    MEMPLAN_RETURN_IF_ERROR(handed_back);
    if (!options_.stream) MEMPLAN_RETURN_IF_ERROR(stream_.synchronize(limit_));
    return outputs;
  }

 private:
  bool meets_callers_stream() const {
    return is_cuda_ && (options_.stream || has_gpu_input_ || gives_gpu_outputs_);
  }
  bool gives_outputs_where_they_are_made() const { return !is_cuda_ || gives_gpu_outputs_; }
  bool is_in_arena(TensorId id) const {
    return own_.bindings.has_address(id) &&
           own_.profile->tensors[id].placement == Placement::kArena;
  }
  ResolvedTensor locate(TensorId id) const { return *request_.plan.tensor(id); }

  // Outputs that fill most of the arena would nearly double it beside it. On the host such a
  // request runs in a block of the pool, which the outputs then keep; the lease only gives it its
  // turn.
  absl::StatusOr<ByteRange> choose_arena(const Lease& lease) {
    Bytes output_bytes = 0;
    for (const TensorId id : request_.outputs)
      output_bytes += is_in_arena(id) ? locate(id).bytes : 0;
    const Bytes bytes = std::ssize(lease.block());
    if (is_cuda_ || 2 * output_bytes <= bytes) return lease.block();
    MEMPLAN_ASSIGN_OR_RETURN(own_arena_, server_.arenas.allocate(DatumType::kUint8, {bytes}));
    return ByteRange(own_arena_.data_as<std::byte>(), bytes);
  }

  absl::StatusOr<std::vector<SessionValue>> run_in(ByteRange arena) {
    std::optional<StateRun> state;
    if (options_.state) {
      MEMPLAN_RETURN_IF_ERROR(limit_.check());
      MEMPLAN_ASSIGN_OR_RETURN(StateRun begun,
                               options_.state->begin_run(request_.plan, stream_.handle()));
      state.emplace(std::move(begun));
    }
    // The state may be dropped while the run's work is still queued.
    const DeviceTensor held =
        state && is_cuda_ ? *state->tensor(own_.profile->states[0].input) : DeviceTensor();
    const absl::Cleanup hold_state = [&] {
      if (held) held.hold_until_done(stream_.handle()).IgnoreError();
    };
    GraphCache::Entry* replay = find_replay(arena, state);
    RunTensors tensors(server_.program, request_.plan.profile_index(), server_.arenas,
                       {arena, [this](TensorId id) { return locate(id); }, &request_.plan},
                       replay != nullptr ? &replay->buffers : nullptr);
    if (state) MEMPLAN_RETURN_IF_ERROR(tensors.use_state(*state));
    MEMPLAN_RETURN_IF_ERROR(lay_out(tensors, /*may_write_results=*/replay == nullptr));
    Execution execution(tensors);
    ++counts_.runs;
    counts_.kernel_calls += own_.kernel_calls;
    MEMPLAN_RETURN_IF_ERROR(replay != nullptr ? capture_or_replay(*replay, tensors)
                                              : execute(execution, lets_ort_synchronize()));
    MEMPLAN_ASSIGN_OR_RETURN(std::vector<SessionValue> outputs, collect(tensors, execution));
    if (state) MEMPLAN_RETURN_IF_ERROR(state->commit());
    return outputs;
  }

  absl::Status lay_out(RunTensors& tensors, bool may_write_results) {
    for (const auto& [id, value, is_on_gpu] : request_.inputs) {
      const absl::Status status = tensors.feed(id, *value, is_on_gpu);
      if (!status.ok())
        return with_context("input " + quote(own_.schema->tensors[id].name), status);
    }
    for (const TensorId id : request_.outputs) {
      const bool is_free_to_move = own_.bindings.roles[id] == Role::kWritten &&
                                   !tensors.view(id).is_set() &&
                                   (!is_in_arena(id) || (!own_.has_aliases[id] && !own_arena_));
      if (!may_write_results || !gives_outputs_where_they_are_made() || !is_free_to_move) continue;
      const ResolvedTensor planned = locate(id);
      MEMPLAN_ASSIGN_OR_RETURN(results_[id], allocate_result(planned.dtype, *planned.shape));
      tensors.place(id, results_[id]);
    }
    return tensors.lay_out();
  }

  // One on the GPU is taken on the caller's stream, and so goes back to the pool on that.
  absl::StatusOr<DeviceTensor> allocate_result(DatumType dtype, ShapeView shape) const {
    if (!gives_outputs_where_they_are_made()) return allocate_on_host(dtype, shape);
    MEMPLAN_ASSIGN_OR_RETURN(DeviceTensor result,
                             server_.arenas.allocate(dtype, shape, callers_stream_));
    MEMPLAN_RETURN_IF_ERROR(stream_.follow(callers_stream_));
    return result;
  }

  bool lets_ort_synchronize() const {
    return !is_cuda_ || server_.must_synchronize || (!options_.stream && !limit_.is_set());
  }

  absl::Status execute(Execution& execution, bool synchronizes) const {
    const absl::Status status = execution.run({limit_, synchronizes});
    counts_.allocations_in_arena += execution.allocations_in_arena;
    counts_.allocations_in_pool += execution.allocations_in_pool;
    return status;
  }

  GraphCache::Entry* find_replay(ByteRange arena, const std::optional<StateRun>& state) const {
    if (server_.graphs == nullptr || !own_.can_be_captured) return nullptr;
    const auto number_of = [](const void* address) {
      return reinterpret_cast<std::intptr_t>(address);
    };
    GraphCache::Key key = {number_of(&own_), number_of(arena.data())};
    for (const DimSize& dim : request_.plan.dims()) key.push_back(dim.size);
    for (const auto& [id, value, is_on_gpu] : request_.inputs) {
      if (!own_.bindings.has_address(id) || !locate(id).is_exact) return nullptr;
    }
    for (const StatePair& pair : own_.profile->states) {
      for (const TensorId id : {pair.input, pair.output})
        key.push_back(state ? number_of(state->tensor(id)->data()) : 0);
    }
    GraphCache::Entry* entry = server_.graphs->find(key);
    return entry != nullptr && !entry->is_refused ? entry : nullptr;
  }

  // A capture runs nothing, so after one that fails the request can still run as usual.
  absl::Status capture_or_replay(GraphCache::Entry& entry, const RunTensors& tensors) const {
    MEMPLAN_RETURN_IF_ERROR(limit_.check());
    if (!entry.graph) {
      Execution captured(tensors);
      absl::StatusOr<DeviceGraph> graph =
          stream_.capture([&] { return execute(captured, /*synchronizes=*/false); });
      if (!graph.ok()) {
        MEMPLAN_RETURN_IF_ERROR(limit_.check());
        entry.is_refused = true;
        Execution again(tensors);
        return execute(again, /*synchronizes=*/true);
      }
      entry.graph = *std::move(graph);
    }
    ++counts_.graph_replays;
    return stream_.launch(*entry.graph);
  }

  absl::StatusOr<std::vector<SessionValue>> collect(const RunTensors& tensors,
                                                    const Execution& execution) {
    // A copy to the host would wait too, but without a limit.
    if (!gives_gpu_outputs_) MEMPLAN_RETURN_IF_ERROR(stream_.synchronize(limit_));
    std::vector<SessionValue> outputs;
    for (const TensorId id : request_.outputs) {
      absl::StatusOr<SessionValue> output = result(id, tensors, execution);
      if (!output.ok())
        return with_context("output " + quote(own_.schema->tensors[id].name), output.status());
      outputs.push_back(*std::move(output));
    }
    return outputs;
  }

  absl::StatusOr<DeviceTensor> copy_out(const TensorView& view) const {
    if (!view.is_on_gpu && !gives_outputs_where_they_are_made()) return copy_on_host(view);
    MEMPLAN_ASSIGN_OR_RETURN(DeviceTensor copy, allocate_result(view.dtype, view.shape));
    MEMPLAN_RETURN_IF_ERROR(stream_.copy(copy.data(), view.data, copy.bytes()));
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
      return from_ort(*server_.program.provider().ort, execution.allocated_output(id),
                      [&](const TensorView& view) { return copy_out(view); });
    }
    if (!results_.contains(id)) {
      const TensorView& view = tensors.view(id);
      const bool stays = own_arena_ && is_in_arena(id) && !overlaps_a_result(view);
      MEMPLAN_ASSIGN_OR_RETURN(
          DeviceTensor tensor,
          stays ? own_arena_.view(view.data - tensors.arena().data(), view.dtype, view.shape)
                : copy_out(view));
      results_[id] = std::move(tensor);
    }
    return SessionValue::of(results_[id]);
  }

  const Server& server_;
  const Request& request_;
  const RunOptions& options_;
  SessionStats& counts_;
  const ProfileProgram& own_;
  const DeviceStream& stream_;
  const WaitLimit limit_;
  const bool is_cuda_;
  const bool has_gpu_input_;
  const bool gives_gpu_outputs_;
  Stream callers_stream_;
  DeviceTensor own_arena_;
  absl::flat_hash_map<TensorId, DeviceTensor> results_;
};

}  // namespace

absl::StatusOr<std::vector<SessionValue>> serve_request(const Server& server,
                                                        const Request& request,
                                                        const RunOptions& options,
                                                        SessionStats& counts) {
  return RequestRun(server, request, options, counts).serve();
}

}  // namespace memplan::session
