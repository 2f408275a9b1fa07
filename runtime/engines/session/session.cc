#include <memplan/session.h>

#include <algorithm>
#include <mutex>

#include "runtime/engines/session/process_locks.h"
#include "runtime/engines/session/serve_request.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/onnx/weightless_parser.h"

namespace memplan {
namespace {

// The CUDA provider frees the pinned buffers of its kernels only in a run that waits for the GPU.
constexpr std::int64_t kMostRunsWithoutWaiting = 32;

absl::StatusOr<ArenaSet> arenas_for(const DeviceResolvedMemSchema& plan,
                                    const SessionOptions& options) {
  if (!options.arenas) {
    return ArenaSet::create({plan}, {.arenas = options.arena_count,
                                     .device = options.device.value_or(Device::host()),
                                     .features = plan.features,
                                     .budget = options.budget});
  }
  if (options.budget || options.arena_count != 1)
    return invalid("a shared set has its own budget and arenas, so give those to the set");
  if (options.device && *options.device != options.arenas->device()) {
    return invalid("the session is to run on ", options.device->name(), ", and its arenas are on ",
                   options.arenas->device().name());
  }
  return *options.arenas;
}

absl::StatusOr<session::Provider> provider_for(const Device& device,
                                               const SessionOptions& options) {
  if (options.threads < 0) return invalid("a session cannot have ", options.threads, " threads");
  if (!device.is_cuda() && (options.cuda_graphs || !options.cuda_options.empty()))
    return invalid("CUDA graphs and CUDA options are for a session on CUDA, not on the host");
  MEMPLAN_ASSIGN_OR_RETURN(const session::OrtLibrary* ort,
                           options.onnxruntime_api != nullptr
                               ? session::OrtLibrary::of(options.onnxruntime_api)
                               : session::OrtLibrary::open(options.onnxruntime));
  MEMPLAN_ASSIGN_OR_RETURN(DeviceStream stream, DeviceStream::create(device));
  return session::Provider{ort, std::move(stream), options.threads, options.custom_op_libraries,
                           options.cuda_options};
}

absl::StatusOr<std::unique_lock<std::timed_mutex>> lock_within(std::timed_mutex& mutex,
                                                               const WaitLimit& limit) {
  if (!limit.is_set()) return std::unique_lock(mutex);
  while (!mutex.try_lock_for(std::chrono::milliseconds(1))) MEMPLAN_RETURN_IF_ERROR(limit.check());
  return std::unique_lock(mutex, std::adopt_lock);
}

}  // namespace

class internal::SessionCore {
 public:
  SessionCore(ArenaSet own_arenas, const DeviceResolvedMemSchema& schema,
              session::Signature own_signature, std::unique_ptr<session::Program> program,
              const SessionOptions& options)
      : arenas(std::move(own_arenas)),
        signature(std::move(own_signature)),
        schema_(schema),
        program_(std::move(program)),
        forks_(/*has_threads=*/options.threads != 1 || arenas.device().is_cuda()) {
    if (options.cuda_graphs) graphs_ = std::make_unique<session::GraphCache>();
    for (const session::ProfileProgram& profile : program_->profiles())
      unbound_tensors_ = std::max(unbound_tensors_, profile.unbound_tensors);
  }

  SessionCore(const SessionCore&) = delete;
  SessionCore& operator=(const SessionCore&) = delete;
  // Runs that are still queued read the weights.
  ~SessionCore() { program_->provider().stream.synchronize().IgnoreError(); }

  static absl::StatusOr<std::shared_ptr<SessionCore>> create(const ModelSource& source,
                                                             const DeviceResolvedMemSchema& plan,
                                                             const SessionOptions& options) {
    MEMPLAN_ASSIGN_OR_RETURN(ArenaSet arenas, arenas_for(plan, options));
    MEMPLAN_ASSIGN_OR_RETURN(const Resolver resolver, arenas.resolver(plan));
    if (!plan.profiles.front().formulas)
      return refused("the plan has no formulas, since it is of format 1; plan the model again");
    google::protobuf::Arena memory;
    auto& proto = *google::protobuf::Arena::Create<onnx::ModelProto>(&memory);
    MEMPLAN_RETURN_IF_ERROR(parse_without_weights(source, proto));
    const session::PlannedModel model(proto, source, resolver.schema());
    MEMPLAN_RETURN_IF_ERROR(model.check_match());
    MEMPLAN_ASSIGN_OR_RETURN(session::Signature signature,
                             session::Signature::of(model, resolver, arenas.device()));
    MEMPLAN_ASSIGN_OR_RETURN(const session::Provider provider,
                             provider_for(arenas.device(), options));
    session::Constants constants(model);
    MEMPLAN_ASSIGN_OR_RETURN(auto program,
                             session::Program::create(provider, model, constants, model.schema,
                                                      {signature.is_replaceable}));
    // A child that cannot use it cannot free it either: that would wait for threads that it lacks.
    const auto free_if_usable = [](SessionCore* core) {
      if (core->forks_.check().ok()) delete core;
    };
    return std::shared_ptr<SessionCore>(
        new SessionCore(std::move(arenas), model.schema, std::move(signature), std::move(program),
                        options),
        free_if_usable);
  }

  absl::StatusOr<std::vector<SessionValue>> run(absl::Span<const NamedValue> inputs,
                                                const RunOptions& options) {
    MEMPLAN_RETURN_IF_ERROR(forks_.check());
    const session::RunInProgress in_progress;
    MEMPLAN_ASSIGN_OR_RETURN(const session::Request request, signature.check(inputs, options));
    session::Server server{*program_, arenas, graphs_.get()};
    std::unique_lock<std::timed_mutex> stream_lock;
    if (arenas.device().is_cuda()) {
      MEMPLAN_ASSIGN_OR_RETURN(stream_lock,
                               lock_within(stream_mutex_, {options.deadline, options.stop}));
      server.must_synchronize = ++runs_on_stream_ % kMostRunsWithoutWaiting == 0;
    }
    make_way_for(request.plan);
    SessionStats counts;
    absl::StatusOr<std::vector<SessionValue>> outputs =
        session::serve_request(server, request, options, counts);
    add(counts);
    return outputs;
  }

  absl::StatusOr<State> new_state() const {
    MEMPLAN_RETURN_IF_ERROR(forks_.check());
    return State::create(schema_, {.device = arenas.device(), .budget = arenas.budget()});
  }

  SessionStats stats() const {
    return {
        runs_,         kernel_calls_, allocations_in_arena_, allocations_in_pool_, unbound_tensors_,
        graph_replays_};
  }

  const ArenaSet arenas;
  const session::Signature signature;

 private:
  // A request that is larger than all before it needs larger scratch too. The pool's blocks would
  // be too small for that, and one small allocation in each would keep them beside the new ones.
  void make_way_for(const ResolvedPlan& plan) {
    constexpr Bytes kLeastWorthwhile = Bytes{1} << 20;
    const Bytes largest = largest_arena_bytes_;
    if (plan.arena_bytes() < largest + std::max(largest / 8, kLeastWorthwhile)) return;
    largest_arena_bytes_ = plan.arena_bytes();
    arenas.trim_pool();
  }

  void add(const SessionStats& counts) {
    runs_ += counts.runs;
    kernel_calls_ += counts.kernel_calls;
    allocations_in_arena_ += counts.allocations_in_arena;
    allocations_in_pool_ += counts.allocations_in_pool;
    graph_replays_ += counts.graph_replays;
  }

  const DeviceResolvedMemSchema& schema_;  // The set's.
  const std::unique_ptr<session::Program> program_;
  const session::ForkWitness forks_;
  // On CUDA one run at a time queues work, since a capture must have the stream to itself, and the
  // provider's cuDNN handle is not for two threads.
  std::timed_mutex stream_mutex_;
  std::int64_t runs_on_stream_ = 0;
  std::unique_ptr<session::GraphCache> graphs_;
  std::int64_t unbound_tensors_ = 0;
  std::atomic<Bytes> largest_arena_bytes_ = 0;
  std::atomic<std::int64_t> runs_ = 0;
  std::atomic<std::int64_t> kernel_calls_ = 0;
  std::atomic<std::int64_t> allocations_in_arena_ = 0;
  std::atomic<std::int64_t> allocations_in_pool_ = 0;
  std::atomic<std::int64_t> graph_replays_ = 0;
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

absl::StatusOr<std::vector<SessionValue>> Session::run_values(absl::Span<const NamedValue> inputs,
                                                              const RunOptions& options) const {
  return without_exceptions([&] { return core_->run(inputs, options); });
}

absl::StatusOr<std::vector<DeviceTensor>> Session::run(absl::Span<const SessionInput> inputs,
                                                       const RunOptions& options) const {
  return without_exceptions([&]() -> absl::StatusOr<std::vector<DeviceTensor>> {
    std::vector<NamedValue> values;
    values.reserve(inputs.size());
    for (const auto& [name, dtype, shape, data] : inputs)
      values.push_back({name, {.dtype = dtype, .shape = shape, .data = data}});
    MEMPLAN_ASSIGN_OR_RETURN(const std::vector<SessionValue> outputs, core_->run(values, options));
    const auto& names =
        options.outputs.empty() ? output_names(options.state.has_value()) : options.outputs;
    std::vector<DeviceTensor> tensors;
    for (const SessionValue& output : outputs) {
      if (!output.holds_numbers()) {
        return invalid("output ", quote(names[tensors.size()]),
                       " is not a tensor of numbers; ask for it with run_values");
      }
      tensors.push_back(output.owner);
    }
    return tensors;
  });
}

absl::StatusOr<State> Session::new_state() const { return core_->new_state(); }
const std::vector<std::string>& Session::input_names() const {
  return core_->signature.input_names;
}
const std::vector<std::string>& Session::output_names(bool with_state) const {
  return with_state ? core_->signature.outputs_beside_state : core_->signature.output_names;
}
const std::string& Session::input_type(const std::string& name) const {
  return core_->signature.input_type(name);
}
const ArenaSet& Session::arenas() const { return core_->arenas; }
SessionStats Session::stats() const { return core_->stats(); }

}  // namespace memplan
