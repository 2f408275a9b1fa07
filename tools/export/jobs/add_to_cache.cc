#include "runtime/serving/cache/compiled_folders.h"
#include "runtime/serving/served_model.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/compiled/cache_folder.h"
#include "schema/plan/describe.h"
#include "tools/export/cache_jobs.h"
#include "tools/export/running/kernel_options.h"

namespace memplan {
namespace {

namespace fs = std::filesystem;

// The request at the top of those sizes. It has no values.
absl::StatusOr<serving::WantedPlan> largest_request(const std::string& model_path,
                                                    const CompileOptions& options) {
  MEMPLAN_ASSIGN_OR_RETURN(
      const PlanResult planned,
      plan_model(model_path, {.dims = options.dims, .shapes = options.shapes}));
  const DeviceResolvedMemSchema& plan = planned.schema;
  std::vector<NamedValue> inputs;
  for (std::size_t id = 0; id < plan.tensors.size(); ++id) {
    const TensorSlot& slot = plan.profiles.front().tensors[id];
    if (plan.tensors[id].origin == TensorOrigin::kGraphInput && slot.shape)
      inputs.push_back({plan.tensors[id].name, {.dtype = slot.dtype, .shape = *slot.shape}});
  }
  return serving::WantedPlan::of_shapes(inputs);
}

}  // namespace

absl::Status add_to_cache(const std::string& model_path, const CompileOptions& options) {
  const bool is_for_a_request = !options.shapes.empty();
  InferenceOptions own{.optimization_level = options.optimization_level,
                       .dims = is_for_a_request ? std::vector<std::string>() : options.dims,
                       .state = options.state,
                       .memory = options.memory ? absl::StrCat(*options.memory) : "",
                       .executable = fs::read_symlink("/proc/self/exe")};
  MEMPLAN_ASSIGN_OR_RETURN(own.session,
                           running::session_options_of(options.kernels, options.threads));
  // An image may have set the variables for its server already.
  const serving::Settings settings{.options = own,
                                   .compiling = serving::Settings::Compiling::kWaitedFor,
                                   .memory = options.memory.value_or(0)};
  const fs::path chosen = cache_folders().front();
  if (cache_folders().size() > 1)
    return refused(printable(chosen.string()), ": the cache cannot be written");
  serving::ServedModel model({model_path}, settings, std::make_shared<session::Ledger>(model_path));
  MEMPLAN_RETURN_IF_ERROR(model.plannable());
  if (is_for_a_request) {
    MEMPLAN_ASSIGN_OR_RETURN(const serving::WantedPlan wanted,
                             largest_request(model_path, options));
    MEMPLAN_RETURN_IF_ERROR(model.compilations().compile_now(wanted, {}));
  } else {
    MEMPLAN_RETURN_IF_ERROR(model.compilations().compile_given({}, nullptr));
  }
  MEMPLAN_RETURN_IF_ERROR(model.entry_with_interface({}).status());
  MEMPLAN_ASSIGN_OR_RETURN(const serving::CacheEntry::Held entry, model.cached().own_entry());
  if ((fs::status(model_path).permissions() & fs::perms::others_read) != fs::perms::none)
    entry->let_others_read();
  return absl::OkStatus();
}

CacheEntryDescription describe_cache_entry(const std::string& folder) {
  const absl::StatusOr<serving::CacheEntry::Held> entry = serving::CacheEntry::open(folder);
  if (!entry.ok()) return {.settings = absl::StrCat("not used, since ", entry.status().message())};
  const std::vector<serving::Note> about = (*entry)->read_notes(serving::kAboutName);
  if (about.size() != 2) return {.settings = "of an earlier release"};
  CacheEntryDescription made{about[0].text, about[1].text};
  for (const std::string& name : serving::folder_names(**entry, "")) {
    const fs::path compiled = (*entry)->folder() / name;
    const absl::StatusOr<Manifest> manifest = load_manifest(compiled);
    const auto plan =
        manifest.ok() ? load_plan_of(compiled, manifest->variants.front()) : manifest.status();
    if (!plan.ok()) continue;
    const Profile& profile = plan->profiles.front();
    made.plans.push_back(
        absl::StrCat(profile.dims.empty() ? "its only size" : format_range(profile),
                     profile.states.empty() ? "" : ", with a state"));
  }
  return made;
}

}  // namespace memplan
