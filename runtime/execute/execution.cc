#include "runtime/execute/execution.h"

#include <algorithm>

#include "runtime/execute/weight_pass.h"
#include "runtime/ort/terminator.h"
#include "schema/base/errors.h"
#include "schema/plan/describe.h"

namespace memplan::session {
// Follows the markers, and tells the scratch memory which bytes are dead.
class Execution::StepTracker final : public MarkerListener {
 public:
  StepTracker(const RunTensors& tensors, const Options& options, WeightPass& weights)
      : scratch(tensors.arenas(), tensors.program().provider().stream.handle(), tensors.arena(),
                [this](std::vector<ByteRange>& ranges) { add_live(ranges); }),
        tensors_(tensors),
        own_(tensors.steps()),
        weights_(weights),
        observer_(options.observer),
        scratch_peaks_(options.scratch_peaks) {
    begin_step();
  }

  absl::Status on_marker(NodeId node, OrtKernelContext& context) override {
    failure_ = own_.steps[step_].marked_node == node
                   ? end_step()
                   : absl::InternalError("ONNX Runtime has left the order that was confirmed");
    if (failure_.ok() && observer_ != nullptr) failure_ = notify(node, context);
    if (!failure_.ok()) return failure_;
    ++step_;
    begin_step();
    failure_ = weights_.before(step_);
    return failure_;
  }

  // The run's status, given what ONNX Runtime returned.
  absl::Status finish(const absl::Status& returned) {
    MEMPLAN_RETURN_IF_ERROR(failure_);
    if (returned.ok()) {
      MEMPLAN_RETURN_IF_ERROR(end_step());
      return observer_ != nullptr ? observer_->after(own_.steps.size() - 1, {}) : absl::OkStatus();
    }
    if (scratch.usage_of_step().keeps_lent) tensors_.program().is_spoiled = true;
    const absl::Status& cause = scratch.failure().ok() ? returned : scratch.failure();
    // A step of several kernels may fail in another node than its own.
    const Step& step = own_.steps[step_];
    return step.marked_node && step.kernel_calls == 1 ? with_context(describe_step(), cause)
                                                      : cause;
  }

  std::size_t step() const { return step_; }

  ScratchMemory scratch;

 private:
  std::string describe_step() const {
    const std::optional<NodeId> node = own_.steps[step_].marked_node;
    return node ? describe_node(*node, own_.schema->nodes[*node]) : "the last step";
  }

  void add_live(std::vector<ByteRange>& ranges) const {
    for (const TensorId id : own_.steps[step_].live)
      ranges.emplace_back(tensors_.view(id).data, tensors_.view(id).bytes());
  }

  void begin_step() { scratch.begin_step(own_.lending[step_] == Lending::kAlways); }

  absl::Status end_step() const {
    const ScratchMemory::Usage usage = scratch.usage_of_step();
    if (usage.keeps_lent) {
      tensors_.program().is_spoiled = true;
      return absl::InternalError(describe_step() + ": its kernel held on to scratch in the arena");
    }
    Lending untried = Lending::kOnceSeenToReturnIt;
    if (usage.peak_bytes > 0) {
      own_.lending[step_].compare_exchange_strong(
          untried, usage.keeps_pooled ? Lending::kNever : Lending::kAlways);
    }
    const std::optional<NodeId> node = own_.steps[step_].marked_node;
    if (scratch_peaks_ != nullptr && node && own_.lending[step_] != Lending::kNever)
      (*scratch_peaks_)[*node] = std::max((*scratch_peaks_)[*node], usage.peak_bytes);
    return absl::OkStatus();
  }

  absl::Status notify(NodeId node, const OrtKernelContext& context) const {
    const Provider& provider = tensors_.program().provider();
    const OrtLibrary& ort = *provider.ort;
    const std::size_t count = own_.bindings.marked[node].size();
    std::vector<SessionValue> descriptions(count);
    std::vector<TensorView> marked;
    for (std::size_t i = 0; i < count; ++i) {
      const OrtValue* value = nullptr;
      void* data = nullptr;
      MEMPLAN_RETURN_IF_ERROR(ort.check(ort.api().KernelContext_GetInput(&context, i, &value)));
      MEMPLAN_ASSIGN_OR_RETURN(descriptions[i], describe_tensor(ort, value));
      MEMPLAN_RETURN_IF_ERROR(
          ort.check(ort.api().GetTensorMutableData(const_cast<OrtValue*>(value), &data)));
      marked.push_back({descriptions[i].dtype, descriptions[i].shape, static_cast<std::byte*>(data),
                        provider.device().is_cuda()});
    }
    return observer_->after(step_, marked);
  }

  const RunTensors& tensors_;
  const ProfileProgram& own_;
  WeightPass& weights_;
  Observer* observer_;
  std::vector<Bytes>* scratch_peaks_;
  std::size_t step_ = 0;
  absl::Status failure_;
};

absl::StatusOr<Owned<OrtValue>> Execution::wrap(const TensorView& view) const {
  const OrtLibrary& ort = *tensors_.program().provider().ort;
  return to_ort(ort, view, view.is_on_gpu ? own_.session->device_memory() : ort.host_memory());
}

absl::Status Execution::add_input(const std::string& name, const TensorView& view) {
  MEMPLAN_ASSIGN_OR_RETURN(owned_.emplace_back(), wrap(view));
  input_names_.push_back(name.c_str());
  inputs_.push_back(owned_.back().get());
  return absl::OkStatus();
}

// It gets as many of the last tokens as its output has room for.
absl::Status Execution::add_input_of_head() {
  static const auto* const name = new std::string(kInputOfTheHead);
  const TensorView& all = tensors_.view(own_.interface.head->input);
  const ShapeView wanted = tensors_.view(own_.interface.head->output).shape;
  std::vector<std::int64_t> shape(wanted.begin(), wanted.end());
  shape.back() = all.shape.back();
  TensorView last{all.dtype, shape, all.data, all.is_on_gpu};
  if (last.bytes() > 0) last.data += all.bytes() - last.bytes();
  return add_input(*name, last);
}

absl::Status Execution::wrap_inputs() {
  for (const auto& [id, name] : own_.interface.feeds) {
    if (!tensors_.view(id).is_set()) continue;
    const bool is_for_head = own_.interface.head && name == kInputOfTheHead;
    MEMPLAN_RETURN_IF_ERROR(is_for_head ? add_input_of_head() : add_input(name, tensors_.view(id)));
  }
  for (const auto& [id, value] : tensors_.other_inputs()) {
    const bool is_read = std::ranges::binary_search(own_.interface.constants, id) ||
                         std::ranges::binary_search(own_.interface.feeds, id, {}, &Port::tensor);
    if (!is_read) continue;
    input_names_.push_back(own_.schema->tensors[id].name.c_str());
    inputs_.push_back(value.get());
  }
  return absl::OkStatus();
}

absl::Status Execution::wrap_outputs() {
  for (const auto& [id, name] : own_.interface.fetches) {
    output_names_.push_back(name.c_str());
    outputs_.push_back(nullptr);
    if (own_.bindings.roles[id] != Role::kWritten) continue;
    MEMPLAN_ASSIGN_OR_RETURN(owned_.emplace_back(), wrap(tensors_.view(id)));
    outputs_.back() = owned_.back().get();
  }
  return absl::OkStatus();
}

absl::Status Execution::call(const Options& options) {
  const OrtLibrary& ort = *tensors_.program().provider().ort;
  const OrtApi& api = ort.api();
  MEMPLAN_ASSIGN_OR_RETURN(const Owned<OrtRunOptions> own,
                           ort.make(api.ReleaseRunOptions, api.CreateRunOptions));
  MEMPLAN_RETURN_IF_ERROR(
      ort.check(api.RunOptionsSetRunLogSeverityLevel(own.get(), ORT_LOGGING_LEVEL_FATAL)));
  if (!options.synchronizes) {
    MEMPLAN_RETURN_IF_ERROR(ort.check(
        api.AddRunConfigEntry(own.get(), "disable_synchronize_execution_providers", "1")));
  }
  const Terminator terminator(ort, own.get(), options.limit);
  return own_.session->run(own.get(), input_names_, inputs_.data(), output_names_, outputs_.data());
}

absl::Status Execution::run(const Options& options) {
  if (tensors_.program().is_spoiled)
    return refused("a kernel has held on to scratch in the arena, so the session is unusable");
  MEMPLAN_RETURN_IF_ERROR(options.limit.check());
  owned_.reserve(own_.interface.feeds.size() + own_.interface.fed_weights.size() +
                 own_.interface.fetches.size());
  MEMPLAN_RETURN_IF_ERROR(wrap_inputs());
  MEMPLAN_RETURN_IF_ERROR(wrap_outputs());
  if (options.observer != nullptr) MEMPLAN_RETURN_IF_ERROR(options.observer->start());

  WeightPass weights(tensors_);
  MEMPLAN_RETURN_IF_ERROR(weights.start(std::bind_front(&Execution::add_input, this)));
  StepTracker tracker(tensors_, options, weights);
  // Where every output is a view of an input, there is nothing to ask ONNX Runtime for.
  const absl::Status status = tracker.finish(outputs_.empty() ? absl::OkStatus() : call(options));
  const auto release = tensors_.program().provider().ort->api().ReleaseValue;
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    if (own_.bindings.roles[own_.interface.fetches[i].tensor] != Role::kWritten)
      owned_.emplace_back(outputs_[i], Release{release});
  }
  finished_steps = status.ok() ? own_.steps.size() : tracker.step();
  allocations_in_arena = tracker.scratch.allocations_in_arena();
  allocations_in_pool = tracker.scratch.allocations_in_pool();
  fetched_weight_bytes = weights.fetched_bytes;
  if (!status.ok()) MEMPLAN_RETURN_IF_ERROR(options.limit.check());
  MEMPLAN_RETURN_IF_ERROR(status);
  weights.note_success();
  const auto is_allocated = [&](const Port& fetch) {
    return !own_.bindings.has_address(fetch.tensor);
  };
  if (std::ranges::any_of(own_.interface.fetches, is_allocated))
    MEMPLAN_RETURN_IF_ERROR(tensors_.program().provider().stream.synchronize(options.limit));
  for (const StatePair& pair : tensors_.state_to_copy())
    MEMPLAN_RETURN_IF_ERROR(copy_to_state(pair));
  return absl::OkStatus();
}

absl::Status Execution::copy_to_state(const StatePair& pair) const {
  const Provider& provider = tensors_.program().provider();
  const StateRun& state = *tensors_.state();
  const auto copy = [&](const TensorView& made) -> absl::StatusOr<DeviceTensor> {
    const bool has_open_length = !tensors_.locate(pair.output).is_exact &&
                                 pair.token_axis != kNoAxis &&
                                 pair.token_axis < std::ssize(made.shape);
    if (has_open_length)
      MEMPLAN_RETURN_IF_ERROR(state.set_length(pair.output, made.shape[pair.token_axis]));
    MEMPLAN_ASSIGN_OR_RETURN(DeviceTensor held, state.tensor(pair.output));
    if (made.shape != held.shape()) return refused("a state's output has left its planned shape");
    MEMPLAN_RETURN_IF_ERROR(provider.stream.copy(held.data(), made.data, held.bytes()));
    return held;
  };
  return from_ort(*provider.ort, allocated_output(pair.output), copy).status();
}

OrtValue* Execution::allocated_output(TensorId id) const {
  const std::vector<Port>& fetches = own_.interface.fetches;
  return outputs_[std::ranges::lower_bound(fetches, id, {}, &Port::tensor) - fetches.begin()];
}

}  // namespace memplan::session
