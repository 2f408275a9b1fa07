#include "runtime/bind/program.h"

#include <algorithm>
#include <deque>

#include "runtime/bind/confirmation.h"
#include "runtime/bind/disputed_sizes.h"
#include "runtime/bind/open_sessions.h"
#include "runtime/ort/kernel_facts.h"
#include "schema/base/errors.h"
#include "schema/plan/streaming.h"

// Binds all that a profile plans, and asks ONNX Runtime what it would make of that graph, in a
// session without the large weights. Whatever it would not run or place as planned is unbound,
// which changes the graph, so this repeats until all that is left is confirmed. The real session
// comes last, and every run checks that its markers come in the confirmed order.

namespace memplan::session {
namespace {

class ProfileCompiler {
 public:
  ProfileCompiler(const ProgramSource& source, const FixedDims& fixed_dims, BindingRules rules)
      : provider_(source.provider),
        model_(source.constants->model()),
        constants_(*source.constants),
        options_(source.options),
        fixed_dims_(fixed_dims),
        rules_(std::move(rules)) {
    made_.schema = &rules_.schema;
    made_.profile = &rules_.profile;
    rules_.keeps_graph_as_given = std::ranges::any_of(model_.proto.graph().node(), needs_inference);
    find_weights_to_feed();
  }

  // Either may be null.
  absl::StatusOr<GraphWithWeights> settle_graph(const Confirmation* stored,
                                                std::vector<Confirmation>* renewed) {
    if (std::optional<onnx::ModelProto> graph =
            stored != nullptr ? take_over(*stored) : std::nullopt)
      return with_weights(*std::move(graph));
    bool is_settled = false;
    while (!is_settled) {
      const absl::StatusOr<bool> result = try_bindings();
      if (!result.ok() && (!has_control_flow() || rules_.keeps_graph_as_given))
        return result.status();
      // With the plan's sizes, ONNX Runtime may find fault with a branch that is never taken.
      rules_.keeps_graph_as_given |= !result.ok();
      is_settled = result.value_or(false);
    }
    MEMPLAN_ASSIGN_OR_RETURN(onnx::ModelProto graph, write_graph(/*without_weights=*/false));
    if (renewed != nullptr)
      renewed->push_back(confirmation_of(rules_, key_of(graph, provider_), std::move(actual_)));
    return with_weights(std::move(graph));
  }

  absl::StatusOr<ProfileProgram> finish(std::shared_ptr<const PlainSession> session,
                                        const OpenSessions& opened) {
    if (refuse_misplaced(*session))
      return absl::InternalError("ONNX Runtime places tensors otherwise once it has the weights");
    made_.session = std::move(session);
    locate_weights(opened);
    list_tensors_to_place();
    find_device_inputs();
    decide_lending();
    MEMPLAN_ASSIGN_OR_RETURN(
        made_.cache_writers,
        find_cache_writers(constants_, rules_, made_.bindings, fixed_dims_, made_.steps));
    made_.can_be_captured &= rules_.device.is_cuda() && rules_.profile.streamed.empty() &&
                             std::ranges::all_of(made_.interface.fetches, [&](const Port& fetch) {
                               return role(fetch.tensor) == Role::kWritten;
                             });
    return std::move(made_);
  }

 private:
  Role role(TensorId id) const { return made_.bindings.roles[id]; }

  bool has_control_flow() const { return model_.schema.inner_nodes > 0; }

  // The CPU's kernels are slower on a weight that they have not prepacked, so there only a streamed
  // one is fed. One that is in no file would need a copy on the host for good.
  void find_weights_to_feed() {
    const DeviceResolvedMemSchema& schema = rules_.schema;
    for (TensorId id = 0; id < std::ssize(schema.tensors); ++id) {
      if (constants_.is_folded(id) || !constants_.is_large(id) || constants_.is_mapped_by_ort(id) ||
          schema.tensors[id].is_graph_output)
        continue;
      const std::optional<RawData> raw =
          rules_.device.is_cuda() ? constants_.raw_data(id) : std::nullopt;
      const StreamedWeight* streamed = find_streamed(rules_.profile, id);
      rules_.may_be_fed[id] = streamed != nullptr || (raw && !raw->path.empty());
    }
    for (const NodeInfo& node : schema.nodes) {
      const bool keeps = rules_.device.is_cuda() && keeps_weights_on_cuda(node.op, provider_);
      for (const TensorId id : keeps ? reads_of(node) : node.captures)
        rules_.may_be_fed[id] = false;
    }
  }

  GraphWithWeights with_weights(onnx::ModelProto graph) const {
    GraphWithWeights made{std::move(graph), {}, &constants_, &provider_, weights_on_device_};
    std::ranges::set_difference(made_.interface.constants, made_.interface.fed_weights,
                                std::back_inserter(made.weights));
    for (const auto* uses :
         {&made_.weights.gathered, &made_.weights.in_window, &made_.weights.resident}) {
      for (const WeightUse& use : *uses) {
        if (use.is_fed || constants_.is_mapped_by_ort(use.tensor))
          made.movable.emplace_back(use.tensor, use.streamed != nullptr);
      }
    }
    return made;
  }

  void locate_weights(const OpenSessions& opened) {
    for (auto* uses :
         {&made_.weights.gathered, &made_.weights.in_window, &made_.weights.resident}) {
      std::erase_if(*uses, [&](const WeightUse& use) {
        return !use.is_fed &&
               !(constants_.is_mapped_by_ort(use.tensor) && constants_.compiled_file() != nullptr);
      });
      for (WeightUse& use : *uses) {
        use.index = opened.weight_indices.at({model_.name(use.tensor), use.streamed != nullptr});
        if (use.is_fed) continue;
        for (const FileRange range : opened.weights->stored(use.index).ranges)
          std::ranges::copy(made_.session->pages_of(range), std::back_inserter(use.pages));
      }
    }
  }

  absl::StatusOr<onnx::ModelProto> write_graph(bool without_weights) const {
    return write_bound_graph({model_, constants_, options_.is_replaceable, fixed_dims_, rules_,
                              made_.bindings, made_.interface},
                             without_weights);
  }

  // The graph to run, if the confirmation is of just that graph. Otherwise the rules are as before.
  std::optional<onnx::ModelProto> take_over(const Confirmation& stored) {
    const auto before =
        std::tuple(rules_.keeps_graph_as_given, rules_.is_refused, rules_.is_unmarkable);
    onnx::GraphProto actual;
    if (apply_confirmation(stored, rules_) && actual.ParseFromString(stored.nodes) && bind().ok()) {
      absl::StatusOr<onnx::ModelProto> graph = write_graph(/*without_weights=*/false);
      if (graph.ok() && key_of(*graph, provider_) == stored.key && confirm(actual))
        return *std::move(graph);
    }
    std::tie(rules_.keeps_graph_as_given, rules_.is_refused, rules_.is_unmarkable) = before;
    return std::nullopt;
  }

  absl::Status bind() {
    MEMPLAN_ASSIGN_OR_RETURN(made_.bindings, bind_tensors(rules_));
    made_.interface = interface_of(rules_, made_.bindings);
    return constants_.fold(provider_, made_.interface.constants);
  }

  // Whether everything was confirmed. If not, the rules now refuse more.
  absl::StatusOr<bool> try_bindings() {
    MEMPLAN_RETURN_IF_ERROR(bind());
    MEMPLAN_ASSIGN_OR_RETURN(const onnx::ModelProto graph, write_graph(/*without_weights=*/true));
    Provider one_thread = provider_;
    one_thread.threads = 1;
    onnx::ModelProto actual;
    MEMPLAN_ASSIGN_OR_RETURN(const auto probe,
                             PlainSession::open(one_thread, graph, {.final_model = &actual}));
    // Copies between devices come and go with these, so the order is judged only without them.
    const bool has_moved_markers = refuse_host_markers(*probe, actual.graph());
    const bool has_misshapen = refuse_misshapen(actual.graph());
    if (refuse_misplaced(*probe) || has_moved_markers || has_misshapen) return false;
    note_weights_on_device(*probe);
    actual_ = std::move(*actual.mutable_graph());
    return confirm(actual_);
  }

  // The probe has the large ones as inputs, which tell nothing of the kernels in a subgraph.
  void note_weights_on_device(const PlainSession& probe) {
    weights_on_device_.clear();
    if (!rules_.device.is_cuda()) return;
    for (const TensorId id : made_.interface.constants) {
      if (probe.is_on_device(model_.name(id)) && !model_.schema.tensors[id].is_graph_output)
        weights_on_device_.insert(id);
    }
    for (const NodeInfo& node : model_.schema.nodes) {
      for (const TensorId id : node.captures) weights_on_device_.erase(id);
    }
  }

  bool confirm(const onnx::GraphProto& actual) {
    Schedule schedule = confirm_order(rules_, made_.bindings, made_.interface, actual);
    made_.weights = order_weights(rules_.profile, made_.interface, schedule);
    for (const TensorId id : schedule.unconfirmed) rules_.is_refused[id] = true;
    made_.steps = std::move(schedule.steps);
    made_.can_be_captured = schedule.is_replayable;
    made_.sizes_remembered = kAllSizes;
    for (const onnx::NodeProto& node : actual.node()) {
      made_.sizes_remembered = std::min(
          made_.sizes_remembered, sizes_remembered(kernel_of(node), provider_.ort->release()));
    }
    return schedule.unconfirmed.empty();
  }

  bool is_written_in_the_run(TensorId id) const {
    return std::ranges::any_of(made_.bindings.sources[id],
                               [&](TensorId source) { return role(source) == Role::kWritten; });
  }

  // ONNX Runtime copies between devices before the first kernel and after the last, when the bytes
  // of a tensor in the arena are another's.
  bool refuse_misplaced(const PlainSession& session) {
    bool has_refused = false;
    for (const auto* ports : {&made_.interface.feeds, &made_.interface.fetches}) {
      for (const auto& [id, name] : *ports) {
        if (session.is_on_device(name) || !is_written_in_the_run(id)) continue;
        rules_.is_refused[id] = true;
        has_refused = true;
      }
    }
    // It would copy such a weight to the host in every run, and a table whole.
    for (const TensorId id : made_.interface.fed_weights) {
      if (session.is_on_device(model_.name(id))) continue;
      rules_.is_refused[id] = true;
      has_refused = true;
    }
    return has_refused;
  }

  // ONNX's inference is not always what the kernel does, and ONNX Runtime holds a bound output to
  // it.
  bool refuse_misshapen(const onnx::GraphProto& actual) {
    bool has_refused = false;
    for (int i = 0; i < actual.output_size(); ++i) {
      const TensorId id = made_.interface.fetches.at(i).tensor;
      const auto& inferred = actual.output(i).type().tensor_type().shape().dim();
      const auto& planned = rules_.guarantees[id].fixed_dims;
      const auto agrees = [](const onnx::TensorShapeProto::Dimension& dim, std::int64_t size) {
        return !dim.has_dim_value() || dim.dim_value() == size;
      };
      if (role(id) != Role::kWritten || inferred.empty() ||
          std::ranges::equal(inferred, planned.value(), agrees))
        continue;
      rules_.is_refused[id] = true;
      has_refused = true;
    }
    return has_refused;
  }

  // Under CUDA, a marker of a host tensor would run out of turn, or have it copied to the GPU.
  bool refuse_host_markers(const PlainSession& probe, const onnx::GraphProto& actual) {
    if (!rules_.device.is_cuda()) return false;
    absl::flat_hash_set<absl::string_view> copied;
    bool has_refused = false;
    for (const onnx::NodeProto& node : actual.node()) {
      if (copies_to_device(node.op_type())) copied.insert(node.output(0));
      const std::optional<NodeId> marked = marked_node(node);
      for (int i = 0; marked && i < node.input_size(); ++i) {
        if (!copied.contains(node.input(i)) &&
            !probe.markers().nodes_marked_on_cpu().contains(*marked))
          continue;
        rules_.is_unmarkable[made_.bindings.marked[*marked][i]] = true;
        has_refused = true;
      }
    }
    return has_refused;
  }

  void list_tensors_to_place() {
    made_.has_aliases.resize(rules_.schema.tensors.size());
    std::vector<bool> is_fed(made_.has_aliases.size());
    for (const Port& feed : made_.interface.feeds) is_fed[feed.tensor] = true;
    for (const NodeId node : rules_.profile.order) {
      for (const TensorId id : outputs_of(rules_.schema.nodes[node])) {
        const bool is_computed_for_a_kernel = role(id) == Role::kComputed && is_fed[id];
        if (made_.bindings.has_address(id) || is_computed_for_a_kernel)
          made_.to_place.push_back(id);
        const bool has_slot = rules_.profile.tensors[id].placement == Placement::kArena;
        made_.unbound_tensors += has_slot && role(id) == Role::kUnbound ? 1 : 0;
        if (role(id) != Role::kAlias) continue;
        for (const TensorId source : made_.bindings.sources[id]) made_.has_aliases[source] = true;
      }
    }
  }

  void find_device_inputs() {
    made_.needs_device.resize(rules_.schema.tensors.size());
    if (!rules_.device.is_cuda()) return;
    for (const auto& [id, name] : made_.interface.feeds) {
      if (!made_.session->is_on_device(name)) {
        // What a kernel reads on the host goes into its arguments, which a graph repeats.
        made_.can_be_captured &= role(id) == Role::kComputed;
        continue;
      }
      made_.needs_device[id] = true;
      for (const TensorId source : made_.bindings.sources[id]) made_.needs_device[source] = true;
    }
  }

  // The tests see that none of ONNX Runtime's CPU kernels keeps its scratch. Of the others, that is
  // seen on the first run that needs any.
  void decide_lending() {
    made_.lending = std::vector<std::atomic<Lending>>(made_.steps.size());
    // ONNX Runtime copies an output that no kernel writes, before the first kernel or after the
    // last.
    const bool copies_outputs =
        std::ranges::any_of(made_.interface.fetches, [&](const Port& fetch) {
          return role(fetch.tensor) != Role::kWritten && role(fetch.tensor) != Role::kUnbound;
        });
    made_.steps.front().has_unbound_output |= copies_outputs;
    made_.steps.back().has_unbound_output |= copies_outputs;
    for (std::size_t i = 0; i < made_.steps.size(); ++i) {
      const Step& step = made_.steps[i];
      const bool is_known = !rules_.device.is_cuda() && !step.has_custom_kernel;
      made_.lending[i] = step.has_unbound_output || step.may_keep_scratch ? Lending::kNever
                         : is_known ? Lending::kAlways
                                    : Lending::kOnceSeenToReturnIt;
      made_.kernel_calls += step.kernel_calls;
    }
  }

  const Provider& provider_;
  const ParsedModel& model_;
  Constants& constants_;
  const ProgramOptions& options_;
  const FixedDims& fixed_dims_;
  BindingRules rules_;
  ProfileProgram made_;
  std::set<TensorId> weights_on_device_;
  onnx::GraphProto actual_;  // What the latest trial session made of the graph.
};

}  // namespace

absl::StatusOr<std::vector<std::unique_ptr<Program>>> Program::create(
    absl::Span<const ProgramSource> sources, const ConfirmationCache& confirmations,
    const WeightOptions& weights) {
  std::deque<FixedDims> fixed_dims;
  std::vector<ProfileCompiler> compilers;
  std::vector<GraphWithWeights> graphs;
  std::set<int> random_places;
  for (const ProgramSource& source : sources) {
    const auto& [provider, constants, plan, options] = source;
    const Bytes alignment = KernelAllocator::alignment(provider.device());
    if (provider.device().is_cuda() && plan->alignment < alignment) {
      return refused("CUDA's kernels need tensors that are aligned to ", alignment,
                     " bytes, and the plan has ", plan->alignment, "; plan without --align");
    }
    fixed_dims.push_back(fixed_dims_of(constants->model().schema));
    for (const Profile& profile : plan->profiles) {
      BindingRules rules{*plan, profile, provider.device(),
                         options.guarantees ? *options.guarantees : guarantees_of(profile),
                         options.rounds_float16};
      rules.taken_random_places = random_places;
      MEMPLAN_RETURN_IF_ERROR(
          withdraw_disputed(constants->model(), *constants, profile, rules.guarantees));
      compilers.emplace_back(source, fixed_dims.back(), std::move(rules));
      const auto [stored, renewed] = confirmations;
      const Confirmation* own =
          renewed == nullptr && graphs.size() < stored.size() ? &stored[graphs.size()] : nullptr;
      MEMPLAN_ASSIGN_OR_RETURN(graphs.emplace_back(), compilers.back().settle_graph(own, renewed));
    }
    random_places.merge(places_of_random_nodes(graphs.back().model.graph()));
  }
  MEMPLAN_ASSIGN_OR_RETURN(const OpenSessions opened, open_sessions(graphs, weights));
  std::vector<std::unique_ptr<Program>> programs;
  std::size_t graph = 0;
  for (const ProgramSource& source : sources) {
    Program& program = *programs.emplace_back(new Program(source.provider));
    program.files_ = opened.files;
    program.shared_weights_ = opened.shared_weights;
    program.weights_ = opened.weights;
    for (; program.profiles_.size() < source.plan->profiles.size(); ++graph) {
      MEMPLAN_ASSIGN_OR_RETURN(program.profiles_.emplace_back(),
                               compilers[graph].finish(opened.sessions[graph], opened));
    }
  }
  return programs;
}

}  // namespace memplan::session
