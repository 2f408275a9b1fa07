#include <memplan/session.h>

#include <algorithm>
#include <atomic>

#include "planner/read/weightless_parser.h"
#include "runtime/access.h"
#include "runtime/adapters/session/execution.h"
#include "runtime/resolve/bind_dims.h"
#include "runtime/serving/arena_set_state.h"
#include "runtime/state/state_slots.h"
#include "schema/base/text.h"
#include "schema/describe.h"

namespace memplan {
namespace {

using internal::Access;

absl::StatusOr<ArenaSet> arenas_for(const DeviceResolvedMemSchema& plan,
                                    const SessionOptions& options) {
  const bool is_cuda =
      options.arenas ? Access::contents(*options.arenas).backend->is_cuda() : false;
  if (is_cuda || (options.device && options.device->is_cuda()))
    return internal::session_needs_host();
  if (!options.arenas) {
    return ArenaSet::create({plan}, {.arenas = options.arena_count,
                                     .device = Device::host(),
                                     .features = plan.features,
                                     .budget = options.budget});
  }
  if (options.budget || options.arena_count != 1)
    return invalid("a shared set has its own budget and arenas, so give those to the set");
  return *options.arenas;
}

Bytes arena_bytes_of(const std::vector<TensorId>& tensors, const ResolvedPlan& plan) {
  Bytes bytes = 0;
  for (const TensorId id : tensors) {
    const ResolvedTensor tensor = *plan.tensor(id);
    if (plan.ranged_profile().tensors[id].placement == Placement::kArena && tensor.is_exact)
      bytes = std::min(bytes + tensor.bytes, kMaxBytes);
  }
  return bytes;
}

FeatureSet::Operators operators_safe_in_place() {
  FeatureSet::Operators operators = {"com.microsoft.nchwc:Conv"};
  const FeatureSet standard = {Feature::kInplace, Feature::kInplaceNorm};
  for (const auto& [feature, own] : standard.entries()) operators.insert(own.begin(), own.end());
  return operators;
}

}  // namespace

absl::Status internal::session_needs_host() {
  return absl::UnimplementedError(
      "a Session runs on the host. On CUDA, keep ONNX Runtime's own session and give it an "
      "OrtArena (docs/integration.md)");
}

class internal::SessionCore {
 public:
  SessionCore(ArenaSet own_arenas, std::size_t model)
      : arenas(std::move(own_arenas)),
        model_(model),
        plan_(*Access::contents(arenas).plans[model]),
        schema_(*plan_.schema) {}

  static absl::StatusOr<std::shared_ptr<SessionCore>> create(const ModelSource& source,
                                                             const DeviceResolvedMemSchema& plan,
                                                             const SessionOptions& options) {
    if (options.threads < 0) return invalid("a session cannot have ", options.threads, " threads");
    MEMPLAN_ASSIGN_OR_RETURN(ArenaSet arenas, arenas_for(plan, options));
    const auto& plans = Access::contents(arenas).plans;
    const auto own =
        std::ranges::find_if(plans, [&](const auto& other) { return *other->schema == plan; });
    if (own == plans.end()) return invalid("the set of arenas was not made with this plan");
    if (!plan.profiles.front().formulas)
      return refused("the plan has no formulas, since it is of format 1; plan the model again");
    auto core = std::make_shared<SessionCore>(arenas, own - plans.begin());
    MEMPLAN_RETURN_IF_ERROR(core->prepare(source, options));
    return core;
  }

  absl::StatusOr<std::vector<DeviceTensor>> run(absl::Span<const SessionInput> inputs,
                                                const RunOptions& options) {
    MEMPLAN_ASSIGN_OR_RETURN(const std::vector<TensorId> wanted, find_outputs(options));
    MEMPLAN_ASSIGN_OR_RETURN(const std::vector<TensorId> fed,
                             find_inputs(inputs, options.state.has_value()));
    MEMPLAN_ASSIGN_OR_RETURN(const Binding binding, bind(inputs, fed, options.state));
    MEMPLAN_ASSIGN_OR_RETURN(const Lease lease,
                             arenas.acquire_for(model_, binding.dims, nullptr, options.deadline));
    MEMPLAN_ASSIGN_OR_RETURN(DeviceMemoryPool pool, lease.pool(model_, binding.dims));
    // Outputs that fill most of the arena would nearly double it as copies. Such a request gets a
    // block of the pool to run in, which the outputs then keep; the lease only gives it its turn.
    DeviceTensor own_arena;
    session::ByteRange arena = lease.block();
    if (2 * arena_bytes_of(wanted, binding.plan) > std::ssize(arena) && !Access::is_checked(pool)) {
      MEMPLAN_ASSIGN_OR_RETURN(own_arena,
                               plan_.fallback->allocate_opaque(std::ssize(arena), nullptr));
      arena = session::ByteRange(own_arena.data_as<std::byte>(), arena.size());
      Access::move_into(pool, own_arena);
    }
    session::Execution execution(program_, &binding.plan.ranged_profile() - schema_.profiles.data(),
                                 pool, arena, &binding.plan);
    execution.hand_out_views_of(own_arena);
    for (std::size_t i = 0; i < inputs.size(); ++i)
      MEMPLAN_RETURN_IF_ERROR(execution.feed(
          fed[i], session::view_of(inputs[i].data, inputs[i].dtype, inputs[i].shape)));
    if (!options.state) return finish(execution, wanted);

    MEMPLAN_ASSIGN_OR_RETURN(StateRun state, options.state->begin_run(binding.plan));
    MEMPLAN_RETURN_IF_ERROR(execution.use_state(state));
    MEMPLAN_ASSIGN_OR_RETURN(std::vector<DeviceTensor> outputs, finish(execution, wanted));
    MEMPLAN_RETURN_IF_ERROR(state.commit());
    return outputs;
  }

  absl::StatusOr<State> new_state() const {
    return State::create(schema_,
                         {.device = Device::host(), .budget = Access::contents(arenas).budget});
  }

  SessionStats stats() const {
    return {runs_, kernel_calls_, allocations_in_arena_, allocations_in_pool_};
  }

  const ArenaSet arenas;
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  std::vector<std::string> outputs_beside_state;

 private:
  absl::Status prepare(const ModelSource& source, const SessionOptions& options) {
    google::protobuf::Arena memory;
    auto& model = *google::protobuf::Arena::Create<onnx::ModelProto>(&memory);
    MEMPLAN_RETURN_IF_ERROR(parse_without_weights(source, model));
    MEMPLAN_RETURN_IF_ERROR(session::check_model(model, source, schema_));
    MEMPLAN_RETURN_IF_ERROR(list_names(model.graph()));
    MEMPLAN_ASSIGN_OR_RETURN(const session::OrtLibrary* ort,
                             options.onnxruntime_api != nullptr && options.threads == 1
                                 ? session::OrtLibrary::share(options.onnxruntime_api)
                                 : session::OrtLibrary::open(options.onnxruntime, options.threads));
    const session::WeightReader weights{source};
    MEMPLAN_ASSIGN_OR_RETURN(program_,
                             session::prepare({*ort, model, schema_, weights, options.threads == 1,
                                               operators_safe_in_place()}));
    return absl::OkStatus();
  }

  absl::Status list_names(const onnx::GraphProto& graph) {
    is_state_.resize(schema_.tensors.size());
    for (const StatePair& pair : schema_.profiles.front().states) {
      is_state_[pair.input] = true;
      is_state_[pair.output] = true;
    }
    for (const onnx::ValueInfoProto& input : graph.input()) {
      const TensorId id = plan_.ids.at(input.name());
      if (schema_.tensors[id].origin != TensorOrigin::kGraphInput) continue;
      if (bit_width(dtype_of(id)) == 0)
        return absl::UnimplementedError("input " + quote(input.name()) +
                                        " is not a tensor of numbers, so a Session cannot take it");
      input_names.push_back(input.name());
      inputs_.push_back(id);
    }
    for (const onnx::ValueInfoProto& output : graph.output()) {
      output_names.push_back(output.name());
      if (!is_state_[plan_.ids.at(output.name())]) outputs_beside_state.push_back(output.name());
    }
    return absl::OkStatus();
  }

  DatumType dtype_of(TensorId id) const { return schema_.profiles.front().tensors[id].dtype; }

  absl::StatusOr<std::vector<TensorId>> find_outputs(const RunOptions& options) const {
    const auto& all = options.state ? outputs_beside_state : output_names;
    std::vector<TensorId> ids;
    for (const std::string& name : options.outputs.empty() ? all : options.outputs) {
      const auto found = plan_.ids.find(name);
      if (found == plan_.ids.end() || !schema_.tensors[found->second].is_graph_output)
        return absl::NotFoundError("the model has no output " + quote(name));
      ids.push_back(found->second);
    }
    return ids;
  }

  absl::StatusOr<TensorId> find_input(const SessionInput& input, bool has_state) const {
    const auto found = plan_.ids.find(input.name);
    if (found == plan_.ids.end() ||
        schema_.tensors[found->second].origin == TensorOrigin::kNodeOutput)
      return absl::NotFoundError("the model has no such input");
    const TensorId id = found->second;
    if (schema_.tensors[id].origin == TensorOrigin::kInitializer)
      return invalid("the plan takes it as a constant; plan it with --shape to feed it");
    if (has_state && is_state_[id]) return invalid("the state gives it, so leave it out");
    if (input.dtype != dtype_of(id))
      return invalid("it is ", name_of(input.dtype), ", and the model takes ",
                     name_of(dtype_of(id)));
    MEMPLAN_ASSIGN_OR_RETURN(const Bytes bytes, tensor_bytes(input.dtype, input.shape));
    const auto address = reinterpret_cast<std::uintptr_t>(input.data);
    const bool is_complex =
        input.dtype == DatumType::kComplex64 || input.dtype == DatumType::kComplex128;
    const int alignment = std::max(bit_width(input.dtype) / (is_complex ? 16 : 8), 1);
    if (bytes > 0 && (address == 0 || address % alignment != 0))
      return invalid("its data is null or misaligned");
    return id;
  }

  absl::StatusOr<std::vector<TensorId>> find_inputs(absl::Span<const SessionInput> inputs,
                                                    bool has_state) const {
    std::vector<TensorId> ids;
    for (const SessionInput& input : inputs) {
      const absl::StatusOr<TensorId> id = find_input(input, has_state);
      if (!id.ok()) return with_context("input " + quote(input.name), id.status());
      ids.push_back(*id);
    }
    for (const TensorId id : inputs_) {
      const auto count = std::ranges::count(ids, id);
      if (count == 1 || (has_state && is_state_[id])) continue;
      return invalid("input ", quote(schema_.tensors[id].name),
                     count == 0 ? " is missing" : " is given twice",
                     count == 0 && is_state_[id] ? "; give it, or a state" : "");
    }
    return ids;
  }

  absl::StatusOr<Binding> bind(absl::Span<const SessionInput> inputs,
                               const std::vector<TensorId>& ids,
                               const std::optional<State>& state) const {
    std::vector<InputShape> shapes;
    shapes.reserve(inputs_.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) shapes.push_back({ids[i], inputs[i].shape});
    if (!state) return bind_dims(schema_, *plan_.resolutions, shapes);
    if (state->device().is_cuda())
      return invalid("the state is on ", state->device().name(),
                     ", and a Session runs on the host");
    MEMPLAN_ASSIGN_OR_RETURN(const auto held, Access::slots(*state).next_shapes(schema_));
    for (const auto& [tensor, shape] : held) shapes.push_back({tensor, shape});
    return bind_dims(schema_, *plan_.resolutions, shapes);
  }

  absl::StatusOr<std::vector<DeviceTensor>> finish(session::Execution& execution,
                                                   const std::vector<TensorId>& wanted) {
    const absl::Status status = execution.run();
    ++runs_;
    kernel_calls_ += execution.kernel_calls();
    allocations_in_arena_ += execution.memory().allocations_in_arena();
    allocations_in_pool_ += execution.memory().allocations_in_pool();
    MEMPLAN_RETURN_IF_ERROR(status);
    std::vector<DeviceTensor> outputs;
    for (const TensorId id : wanted) {
      MEMPLAN_ASSIGN_OR_RETURN(outputs.emplace_back(), execution.result(id));
    }
    return outputs;
  }

  const std::size_t model_;
  const LoadedPlan& plan_;
  const DeviceResolvedMemSchema& schema_;
  std::vector<TensorId> inputs_;
  std::vector<bool> is_state_;
  session::Program program_;
  std::atomic<std::int64_t> runs_ = 0;
  std::atomic<std::int64_t> kernel_calls_ = 0;
  std::atomic<std::int64_t> allocations_in_arena_ = 0;
  std::atomic<std::int64_t> allocations_in_pool_ = 0;
};

absl::StatusOr<Session> Session::create(const std::string& model_path,
                                        const DeviceResolvedMemSchema& plan,
                                        const SessionOptions& options) {
  auto core = without_exceptions(
      [&] { return internal::SessionCore::create({model_path}, plan, options); });
  MEMPLAN_RETURN_IF_ERROR(with_context(printable(model_path), core.status()));
  return Session(*std::move(core));
}

absl::StatusOr<Session> Session::create_in_memory(absl::string_view model_bytes,
                                                  const std::string& external_data_folder,
                                                  const DeviceResolvedMemSchema& plan,
                                                  const SessionOptions& options) {
  MEMPLAN_ASSIGN_OR_RETURN(auto core, without_exceptions([&] {
                             return internal::SessionCore::create(
                                 {.bytes = model_bytes, .data_folder = external_data_folder}, plan,
                                 options);
                           }));
  return Session(std::move(core));
}

absl::StatusOr<std::vector<DeviceTensor>> Session::run(absl::Span<const SessionInput> inputs,
                                                       const RunOptions& options) const {
  return without_exceptions([&] { return core_->run(inputs, options); });
}

absl::StatusOr<State> Session::new_state() const { return core_->new_state(); }
const std::vector<std::string>& Session::input_names() const { return core_->input_names; }
const std::vector<std::string>& Session::output_names(bool with_state) const {
  return with_state ? core_->outputs_beside_state : core_->output_names;
}
const ArenaSet& Session::arenas() const { return core_->arenas; }
SessionStats Session::stats() const { return core_->stats(); }

}  // namespace memplan
