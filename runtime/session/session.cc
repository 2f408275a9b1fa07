#include <memplan/session.h>

#include <malloc.h>

#include "runtime/session/open_folder.h"
#include "runtime/session/provider_for.h"
#include "runtime/session/session_core.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan {
namespace {

using internal::SessionCore;

absl::StatusOr<ArenaSet> arenas_for(std::vector<DeviceResolvedMemSchema> plans, Bytes least_bytes,
                                    const SessionOptions& options) {
  if (!options.arenas) {
    const FeatureSet features = plans.empty() ? FeatureSet() : plans.front().features;
    return ArenaSet::create(std::move(plans), {.arenas = options.arena_count,
                                               .device = options.device.value_or(Device::host()),
                                               .features = features,
                                               .budget = options.budget,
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

std::shared_ptr<SessionCore> start(ArenaSet arenas, session::Dispatch dispatch,
                                   std::vector<std::shared_ptr<session::WeightFile>> files,
                                   const SessionOptions& options) {
  for (const session::LoadedModel& variant : dispatch.variants)
    std::ranges::copy(variant.programs().front()->files(), std::back_inserter(files));
  malloc_trim(0);  // Loading has freed far more than is left, and glibc would keep it.
  // In a forked child, freeing it would wait for threads that the child lacks.
  const auto free_if_whole = [](SessionCore* core) {
    if (core->can_be_freed()) delete core;
  };
  return {new SessionCore(std::move(arenas), std::move(dispatch), std::move(files), options),
          free_if_whole};
}

absl::StatusOr<std::shared_ptr<SessionCore>> open_model(const ModelSource& source,
                                                        const DeviceResolvedMemSchema& plan,
                                                        const SessionOptions& options) {
  const std::shared_lock no_fork(session::process_locks().opening);
  MEMPLAN_ASSIGN_OR_RETURN(ArenaSet arenas, arenas_for({plan}, 0, options));
  MEMPLAN_ASSIGN_OR_RETURN(const Resolver resolver, arenas.resolver(plan));
  MEMPLAN_ASSIGN_OR_RETURN(const session::Provider provider, session::provider_for(options));
  MEMPLAN_ASSIGN_OR_RETURN(session::LoadedModel model,
                           session::load_model(source, resolver, provider));
  session::Dispatch dispatch;
  dispatch.variants.push_back(std::move(model));
  return start(std::move(arenas), std::move(dispatch), {}, options);
}

absl::StatusOr<std::shared_ptr<SessionCore>> open_version(const std::string& folder,
                                                          const Manifest& manifest,
                                                          SessionOptions options) {
  if (options.threads == 0) options.threads = manifest.threads;
  if (manifest.is_for_cuda && !options.device && !options.arenas) {
    MEMPLAN_ASSIGN_OR_RETURN(options.device, Device::cuda());
  }
  const Bytes block_bytes = manifest.open_ranges ? 0 : manifest.bill.arena_bytes;
  MEMPLAN_ASSIGN_OR_RETURN(ArenaSet arenas, arenas_for({}, block_bytes, options));
  MEMPLAN_ASSIGN_OR_RETURN(const session::Provider provider, session::provider_for(options));
  MEMPLAN_ASSIGN_OR_RETURN(session::OpenFolder opened,
                           session::open_folder(folder, manifest, provider));
  std::vector<std::shared_ptr<session::WeightFile>> files;
  if (opened.weights != nullptr) files.push_back(opened.weights);
  return start(std::move(arenas),
               {std::move(opened.variants), manifest.rows, manifest.bill.arena_bytes,
                manifest.open_ranges, manifest.prompt},
               std::move(files), options);
}

// Compiling again removes the files that the earlier manifest names.
absl::StatusOr<std::shared_ptr<SessionCore>> open_compiled(const std::string& folder,
                                                           const SessionOptions& options) {
  constexpr int kMostTries = 3;
  const std::shared_lock no_fork(session::process_locks().opening);
  MEMPLAN_ASSIGN_OR_RETURN(Manifest manifest, load_manifest(folder));
  for (int tries = 1;; ++tries) {
    auto core = open_version(folder, manifest, options);
    if (core.ok() || tries == kMostTries) return core;
    const std::string tried = serialize_manifest(manifest);
    MEMPLAN_ASSIGN_OR_RETURN(manifest, load_manifest(folder));
    if (!absl::IsAborted(core.status()) && serialize_manifest(manifest) == tried) return core;
  }
}

}  // namespace

absl::StatusOr<Session> Session::create(const std::string& compiled_folder,
                                        const SessionOptions& options) {
  auto core = without_exceptions([&] { return open_compiled(compiled_folder, options); });
  MEMPLAN_RETURN_IF_ERROR(with_context(printable(compiled_folder), core.status()));
  return Session(*std::move(core));
}

absl::StatusOr<Session> Session::create(const std::string& model_path,
                                        const DeviceResolvedMemSchema& plan,
                                        const SessionOptions& options) {
  auto core = without_exceptions([&] { return open_model({model_path}, plan, options); });
  MEMPLAN_RETURN_IF_ERROR(with_context(printable(model_path), core.status()));
  return Session(*std::move(core));
}

absl::StatusOr<Session> Session::create_in_memory(absl::string_view model_bytes,
                                                  const std::string& external_data_folder,
                                                  const DeviceResolvedMemSchema& plan,
                                                  const SessionOptions& options) {
  MEMPLAN_ASSIGN_OR_RETURN(auto core, without_exceptions([&] {
                             return open_model(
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

absl::Status Session::accepts(absl::Span<const NamedValue> inputs,
                              const RunOptions& options) const {
  return without_exceptions([&] { return core_->accepts(inputs, options); });
}

absl::StatusOr<State> Session::new_state(absl::Span<const StateArray> arrays) const {
  MEMPLAN_ASSIGN_OR_RETURN(State state, core_->new_state());
  if (!arrays.empty()) MEMPLAN_RETURN_IF_ERROR(state.load(arrays));
  return state;
}

absl::Status Session::trim() const {
  return without_exceptions([&] { return core_->trim(); });
}

const std::vector<std::string>& Session::input_names() const {
  return core_->signature().input_names;
}
const std::vector<std::string>& Session::output_names(bool with_state) const {
  return with_state ? core_->signature().outputs_beside_state : core_->signature().output_names;
}
const std::string& Session::input_type(const std::string& name) const {
  return core_->signature().input_type(name);
}
const ArenaSet& Session::arenas() const { return core_->arenas; }
SessionStats Session::stats() const { return core_->stats(); }

}  // namespace memplan
