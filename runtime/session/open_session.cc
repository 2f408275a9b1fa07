#include "runtime/session/open_session.h"

#include <malloc.h>

#include <memplan/soft_budget.h>

#include "runtime/session/open_folder.h"
#include "runtime/session/provider_for.h"
#include "schema/base/errors.h"

namespace memplan::session {
namespace {

Bytes constant_bytes_of(const LoadedModel& model) {
  Bytes bytes = 0;
  for (const TensorSlot& slot : model.resolver.schema().profiles.front().tensors)
    bytes += slot.placement == Placement::kConstant ? std::max<Bytes>(slot.bytes, 0) : 0;
  return bytes;
}

absl::StatusOr<ArenaSet> arenas_for(std::vector<DeviceResolvedMemSchema> plans, Bytes least_bytes,
                                    const SessionOptions& options) {
  if (!options.arenas) {
    const Device device = device_for(options);
    MEMPLAN_ASSIGN_OR_RETURN(const std::optional<MemoryBudget> budget,
                             options.budget ? options.budget : process_budget(device));
    const FeatureSet features = plans.empty() ? FeatureSet() : plans.front().features;
    return ArenaSet::create(std::move(plans), {.arenas = options.arena_count,
                                               .device = device,
                                               .features = features,
                                               .budget = budget,
                                               .min_block_bytes = least_bytes,
                                               .keeps_idle_memory = options.keeps_idle_memory});
  }
  if (options.budget || options.arena_count != 1 || options.keeps_idle_memory)
    return invalid(
        "a shared set has its own budget, arenas and idle memory, so give those options to the "
        "set");
  if (options.device && *options.device != options.arenas->device()) {
    return invalid("the session is to run on ", options.device->name(), ", and its arenas are on ",
                   options.arenas->device().name());
  }
  if (options.arenas->arena_bytes() < least_bytes) {
    return invalid("it needs an arena of ", least_bytes, " bytes, and the set's have ",
                   options.arenas->arena_bytes(), "; give the set that as min_block_bytes");
  }
  return *options.arenas;
}

absl::StatusOr<Core> start(ArenaSet arenas, Dispatch dispatch,
                           std::vector<std::shared_ptr<WeightFile>> files,
                           const SessionOptions& options, const std::shared_ptr<Ledger>& ledger) {
  for (const LoadedModel& variant : dispatch.variants) {
    std::ranges::copy(variant.programs().front()->files(), std::back_inserter(files));
    MEMPLAN_RETURN_IF_ERROR(variant.weights().wake_unless_covered());
  }
  malloc_trim(0);  // Loading has freed far more than is left, and glibc would keep it.
  // In a forked child, freeing it would wait for threads that the child lacks.
  const auto free_if_whole = [](internal::SessionCore* core) {
    if (core->can_be_freed()) delete core;
  };
  return Core{new internal::SessionCore(std::move(arenas), std::move(dispatch), std::move(files),
                                        options, ledger),
              free_if_whole};
}

Room room_of(const Manifest& manifest, const Provider& provider) {
  constexpr Bytes kLeastBytesOfALane = Bytes{1} << 20;
  constexpr Bytes kMostWeightsForEachByteOfALane = 256;
  const Bytes one_lane = manifest.bill.arena_bytes / manifest.lanes;
  const int lanes =
      provider.device().is_cuda() || manifest.rows.inputs.empty() ? 1 : provider.threads;
  return {
      .arena_bytes = one_lane,
      .open_ranges = manifest.open_ranges,
      .lanes = lanes,
      .bytes_of_all_lanes = std::max(one_lane * std::min(lanes, manifest.lanes),
                                     manifest.open_ranges.value_or(OpenRanges()).most_row_bytes),
      .least_lane_bytes = std::max(kLeastBytesOfALane,
                                   manifest.bill.weight_bytes / kMostWeightsForEachByteOfALane)};
}

absl::StatusOr<Core> open_version(const std::string& folder, const Manifest& manifest,
                                  SessionOptions options, const std::shared_ptr<Ledger>& ledger) {
  if (options.threads == 0) options.threads = manifest.threads;
  if (manifest.is_for_cuda && !options.device && !options.arenas) {
    MEMPLAN_ASSIGN_OR_RETURN(options.device, Device::cuda());
  }
  MEMPLAN_ASSIGN_OR_RETURN(const Provider provider, provider_for(options));
  const Room room = room_of(manifest, provider);
  const Bytes block_bytes =
      manifest.open_ranges ? 0 : room.bytes_of_all_lanes + manifest.bill.window_bytes;
  MEMPLAN_ASSIGN_OR_RETURN(ArenaSet arenas, arenas_for({}, block_bytes, options));
  MEMPLAN_ASSIGN_OR_RETURN(OpenFolder opened,
                           open_folder(folder, manifest, provider, arenas.budget()));
  std::vector<std::shared_ptr<WeightFile>> files;
  ledger->weight_bytes = manifest.bill.weight_bytes;
  if (opened.weights != nullptr) files.push_back(opened.weights);
  return start(std::move(arenas),
               {std::move(opened.variants), manifest.rows, room, manifest.prompt}, std::move(files),
               options, ledger);
}

}  // namespace

absl::StatusOr<Core> open_model(const ModelSource& source, const DeviceResolvedMemSchema& plan,
                                const SessionOptions& options,
                                const std::shared_ptr<Ledger>& ledger) {
  const std::shared_lock no_fork(process_locks().opening);
  MEMPLAN_ASSIGN_OR_RETURN(ArenaSet arenas, arenas_for({plan}, 0, options));
  MEMPLAN_ASSIGN_OR_RETURN(const Resolver resolver, arenas.resolver(plan));
  MEMPLAN_ASSIGN_OR_RETURN(const Provider provider, provider_for(options));
  MEMPLAN_ASSIGN_OR_RETURN(LoadedModel model,
                           load_model(source, resolver, provider, {.budget = arenas.budget()}));
  ledger->weight_bytes = constant_bytes_of(model);
  Dispatch dispatch;
  dispatch.variants.push_back(std::move(model));
  return start(std::move(arenas), std::move(dispatch), {}, options, ledger);
}

// Compiling again removes the files that the earlier manifest names.
absl::StatusOr<Core> open_compiled(const std::string& folder, const SessionOptions& options,
                                   const std::shared_ptr<Ledger>& ledger) {
  constexpr int kMostTries = 3;
  const std::shared_lock no_fork(process_locks().opening);
  MEMPLAN_ASSIGN_OR_RETURN(Manifest manifest, load_manifest(folder));
  for (int tries = 1;; ++tries) {
    auto core = open_version(folder, manifest, options, ledger);
    if (core.ok() || tries == kMostTries) return core;
    const std::string tried = serialize_manifest(manifest);
    MEMPLAN_ASSIGN_OR_RETURN(manifest, load_manifest(folder));
    if (!absl::IsAborted(core.status()) && serialize_manifest(manifest) == tried) return core;
  }
}

}  // namespace memplan::session
