#include "runtime/execute/loaded_model.h"

#include <deque>

#include <google/protobuf/arena.h>

#include "runtime/bind/stage_rounding.h"
#include "schema/base/errors.h"
#include "schema/onnx/expanded_model.h"
#include "schema/onnx/weightless_parser.h"

namespace memplan::session {
namespace {

// Each of ONNX Runtime's sessions has threads of its own. A small stage needs none, and those of a
// large one must not spin while the next stage's are at work.
Provider provider_for_stage(Provider provider, const Profile& stage) {
  constexpr Bytes kLeastWorthThreads = Bytes{256} << 10;
  const auto is_large = [](const TensorSlot& slot) {
    return slot.bytes >= kLeastWorthThreads || !slot.shape || slot.placement == Placement::kDynamic;
  };
  if (std::ranges::none_of(stage.tensors, is_large)) provider.threads = 1;
  provider.config_entries.try_emplace("session.force_spinning_stop", "1");
  return provider;
}

// Gathers the models that one session opens together.
class Loader {
 public:
  Loader(const ModelSource& source, const LoadOptions& options)
      : source_(source), options_(options) {}

  absl::StatusOr<Signature> check(const onnx::ModelProto& proto, const Resolver& resolver,
                                  const Device& device) {
    const ParsedModel& model = models_.emplace_back(proto, source_, resolver.schema());
    MEMPLAN_RETURN_IF_ERROR(model.check_match());
    return Signature::of(model, resolver, device);
  }

  // So far without its program.
  absl::StatusOr<LoadedModel> add(const onnx::ModelProto& proto, const Resolver& resolver,
                                  const Provider& provider) {
    MEMPLAN_ASSIGN_OR_RETURN(Signature signature, check(proto, resolver, provider.device()));
    // A GPU gets copies of the weights, so nothing is gained by leaving them to ONNX Runtime.
    constants_.emplace_back(models_.back(),
                            provider.device().is_cuda() ? CompiledWeights() : options_.compiled);
    sources_.push_back(
        {provider, &constants_.back(), &resolver.schema(), {signature.is_replaceable}});
    return LoadedModel{resolver, std::move(signature)};
  }

  absl::Status add_stages(const ExpandedModel& expanded, const Profile& profile,
                          const Provider& provider, LoadedStages& loaded) {
    std::vector<const Instruction*> runs(profile.stages.size());
    for (const Block& block : profile.blocks) {
      for (const Instruction& instruction : block.instructions) {
        if (instruction.kind == Instruction::Kind::kRun) {
          runs[instruction.stage] = &instruction;
        } else {
          MEMPLAN_RETURN_IF_ERROR(read_attributes(expanded, profile, instruction, loaded));
        }
      }
    }
    std::vector<LoadedModel>& stages = loaded.by_profile.emplace_back();
    for (const Instruction* run : runs) {
      if (run == nullptr) return refused("the plan has a stage that is never run");
      const DeviceResolvedMemSchema& plan = profile.stages[run->stage].plan;
      MEMPLAN_ASSIGN_OR_RETURN(protos_.emplace_back(), expanded.extract(profile, *run));
      MEMPLAN_ASSIGN_OR_RETURN(const Resolver resolver, Resolver::create(plan));
      MEMPLAN_ASSIGN_OR_RETURN(
          LoadedModel stage,
          add(protos_.back(), resolver, provider_for_stage(provider, plan.profiles.front())));
      stages.push_back(std::move(stage));
    }
    return absl::OkStatus();
  }

  // In the order in which their models were added.
  absl::StatusOr<std::vector<std::unique_ptr<Program>>> programs() const {
    return Program::create(sources_, options_.confirmations,
                           {options_.budget, options_.compiled.file});
  }

 private:
  static absl::Status read_attributes(const ExpandedModel& expanded, const Profile& profile,
                                      const Instruction& instruction, LoadedStages& loaded) {
    const onnx::NodeProto* node = expanded.producer_of(profile.values[instruction.outputs[0]].name);
    if (node == nullptr || std::cmp_not_equal(node->input_size(), instruction.inputs.size()) ||
        std::cmp_not_equal(node->output_size(), instruction.outputs.size()))
      return refused("the plan has an instruction for a node that the model lacks");
    if (instruction.kind == Instruction::Kind::kConcatFromSequence)
      loaded.joinings[&instruction] = joining_of(*node);
    if (instruction.kind == Instruction::Kind::kScan) {
      MEMPLAN_ASSIGN_OR_RETURN(loaded.scans[&instruction], scan_layout_of(*node));
    }
    return absl::OkStatus();
  }

  const ModelSource& source_;
  const LoadOptions& options_;
  std::deque<onnx::ModelProto> protos_;
  std::deque<ParsedModel> models_;
  std::deque<Constants> constants_;
  std::vector<ProgramSource> sources_;
};

// Whether the kernels get that tensor at the caller's address, in every profile.
bool is_callers(const LoadedModel& model, const std::string& name, Role role) {
  const absl::StatusOr<TensorId> id = model.resolver.find_tensor(name);
  return id.ok() && std::ranges::all_of(model.program->profiles(), [&](const ProfileProgram& own) {
           return own.bindings.roles[*id] == role &&
                  own.profile->tensors[*id].placement == Placement::kExternal;
         });
}

}  // namespace

std::vector<const Program*> LoadedModel::programs() const {
  if (stages == nullptr) return {program.get()};
  std::vector<const Program*> all;
  for (const std::vector<LoadedModel>& own : stages->by_profile) {
    for (const LoadedModel& stage : own) all.push_back(stage.program.get());
  }
  return all;
}

const Provider& LoadedModel::provider() const {
  return stages != nullptr ? stages->by_profile.front().front().provider() : program->provider();
}

WeightSet& LoadedModel::weights() const {
  return stages != nullptr ? stages->by_profile.front().front().weights() : program->weights();
}

std::int64_t LoadedModel::unbound_tensors() const {
  std::int64_t most = 0;
  if (program != nullptr) {
    for (const ProfileProgram& profile : program->profiles())
      most = std::max(most, profile.unbound_tensors);
    return most;
  }
  for (const std::vector<LoadedModel>& own : stages->by_profile) {
    std::int64_t count = 0;
    for (const LoadedModel& stage : own) count += stage.unbound_tensors();
    most = std::max(most, count);
  }
  return most;
}

absl::StatusOr<LoadedModel> load_model(const ModelSource& source, const Resolver& resolver,
                                       const Provider& provider, const LoadOptions& options) {
  const DeviceResolvedMemSchema& plan = resolver.schema();
  if (!plan.profiles.front().formulas)
    return refused("the plan has no formulas, since it is of format 1; plan the model again");
  google::protobuf::Arena memory;
  auto& proto = *google::protobuf::Arena::Create<onnx::ModelProto>(&memory);
  MEMPLAN_RETURN_IF_ERROR(parse_without_weights(source, proto));
  Loader loader(source, options);
  if (options.ignores_stages || !runs_in_stages(plan, provider.device())) {
    if (!options.ignores_stages &&
        std::ranges::any_of(plan.profiles.front().states, &StatePair::keeps_when_empty)) {
      return refused(
          "its state needs stages, and on the host they would round float16 elsewhere than ONNX "
          "Runtime does; compile the model, or plan it without --state");
    }
    MEMPLAN_ASSIGN_OR_RETURN(LoadedModel whole, loader.add(proto, resolver, provider));
    MEMPLAN_ASSIGN_OR_RETURN(auto programs, loader.programs());
    whole.program = std::move(programs.front());
    whole.output_buffers = {proto.graph(),
                            [&](const std::string& input, const std::string& output) {
                              return is_callers(whole, input, Role::kInput) &&
                                     is_callers(whole, output, Role::kWritten);
                            }};
    return whole;
  }

  MEMPLAN_ASSIGN_OR_RETURN(Signature signature, loader.check(proto, resolver, provider.device()));
  MEMPLAN_ASSIGN_OR_RETURN(auto expanded, ExpandedModel::of(proto));
  auto stages = std::make_unique<LoadedStages>();
  for (const Profile& profile : plan.profiles)
    MEMPLAN_RETURN_IF_ERROR(loader.add_stages(*expanded, profile, provider, *stages));
  expanded.reset();
  MEMPLAN_ASSIGN_OR_RETURN(auto programs, loader.programs());
  auto next = programs.begin();
  for (std::vector<LoadedModel>& own : stages->by_profile) {
    for (LoadedModel& stage : own) stage.program = std::move(*next++);
  }
  return LoadedModel{resolver, std::move(signature), nullptr, std::move(stages)};
}

}  // namespace memplan::session
