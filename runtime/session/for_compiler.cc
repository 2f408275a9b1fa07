#include "runtime/session/for_compiler.h"

#include <filesystem>

#include "runtime/execute/executor.h"
#include "runtime/session/open_folder.h"
#include "schema/base/errors.h"

namespace memplan::session {
namespace {

absl::StatusOr<ScratchUse> measure_scratch_use(const LoadedModel& model,
                                               absl::Span<const NamedValue> inputs,
                                               const WaitLimit& limit) {
  MEMPLAN_ASSIGN_OR_RETURN(const Request request, model.signature.check(inputs, {}));
  MEMPLAN_ASSIGN_OR_RETURN(const ArenaSet arenas,
                           ArenaSet::create({}, {.device = model.provider().device(),
                                                 .min_block_bytes = request.plan.arena_bytes()}));
  ScratchUse use{std::vector<Bytes>(model.resolver.schema().nodes.size())};
  SessionStats counts;
  MEMPLAN_ASSIGN_OR_RETURN(
      const std::vector<SessionValue> outputs,
      Executor(arenas, /*replays_graphs=*/false)
          .run(model, request, {.deadline = limit.deadline, .stop = limit.stop}, counts,
               {.scratch_peaks = &use.by_node}));
  Bytes other = arenas.stats().fallback_peak_bytes;
  if (!use.by_node.empty()) other -= std::ranges::max(use.by_node);
  for (const SessionValue& output : outputs) other -= output.owner.bytes();
  use.other_bytes = std::max<Bytes>(other, 0);
  return use;
}

}  // namespace

absl::StatusOr<ScratchMeter> open_scratch_meter(const std::string& path,
                                                const DeviceResolvedMemSchema& plan,
                                                const Provider& provider) {
  MEMPLAN_ASSIGN_OR_RETURN(const Resolver resolver, Resolver::create(plan));
  const std::string folder = std::filesystem::path(path).parent_path();
  MEMPLAN_ASSIGN_OR_RETURN(
      LoadedModel model,
      load_model({path}, resolver, provider, {.compiled = {folder}, .ignores_stages = true}));
  return
      [own = std::make_shared<LoadedModel>(std::move(model))](auto inputs, const WaitLimit& limit) {
        return measure_scratch_use(*own, inputs, limit);
      };
}

absl::StatusOr<std::vector<std::vector<TensorId>>> confirm_graphs(const std::string& folder,
                                                                  Manifest& manifest,
                                                                  const Provider& provider) {
  MEMPLAN_ASSIGN_OR_RETURN(const OpenFolder opened, open_folder(folder, Manifest(manifest),
                                                                provider, std::nullopt, &manifest));
  std::vector<std::vector<TensorId>> backed_up;
  if (const auto& program = opened.variants.front().program) {
    for (const ProfileProgram& profile : program->profiles())
      backed_up.push_back(profile.cache_writers.backed_up);
  }
  return backed_up;
}

}  // namespace memplan::session
