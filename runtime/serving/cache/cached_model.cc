// An entry's key is what decides the result: the model's contents, the releases, and the options
// that change what ONNX Runtime makes of the graph. So an entry that was filled while an image was
// built is found wherever that image runs.
//
// The first user to make an entry gets its plain name. Any other adds their own number, and reads
// the first only if that is root's.
#include "runtime/serving/cache/cached_model.h"

#include <fcntl.h>
#include <sys/utsname.h>

#include <absl/strings/match.h>
#include <absl/strings/str_format.h>

#include <memplan/soft_budget.h>
#include <memplan/weight_budget.h>

#include "runtime/ort/processor_traits.h"
#include "runtime/session/admission.h"
#include "runtime/session/provider_for.h"
#include "runtime/weights/process_locks.h"
#include "schema/base/errors.h"
#include "schema/compiled/cache_folder.h"
#include "schema/plan/arithmetic.h"

namespace memplan::serving {

const char* source_digest();  // The build generates it.

namespace {

namespace fs = std::filesystem;

// A touch makes those that are opening the entry start again, where others could have moved it.
constexpr std::chrono::minutes kTimeBetweenTouches(10);

bool is_about_threads(const std::string& entry) {
  return absl::StrContains(entry, "_op.") || absl::StrContains(entry, "_op_thread") ||
         absl::StrContains(entry, "spinning") || entry == "session.dynamic_block_base";
}

std::int64_t block_channels(const session::OrtLibrary& ort) {
  static std::atomic<std::int64_t> known = -1;  // It takes a session to find out.
  if (known < 0) known = session::block_channels_of(ort).value_or(0);
  return known;
}

absl::StatusOr<std::string> describe_settings(const ModelFiles& files,
                                              const InferenceOptions& options) {
  const SessionOptions& session = options.session;
  MEMPLAN_ASSIGN_OR_RETURN(const session::OrtLibrary* ort, session::library_for(session));
  const bool is_cuda = session::device_for(session).is_cuda();
  utsname machine{};
  uname(&machine);
  std::string text =
      absl::StrCat(is_cuda ? "CUDA" : "CPU", " on ", machine.machine, ", ONNX Runtime ",
                   ort->version(), ", memplan ", absl::string_view(source_digest(), 16));
  if (options.optimization_level != ORT_ENABLE_ALL)
    absl::StrAppend(&text, ", optimization level ", options.optimization_level);
  for (const auto* entries : {&session.cuda_options, &session.config_entries}) {
    for (const auto& [key, value] : *entries) {
      if (!is_about_threads(key)) absl::StrAppend(&text, ", ", key, "=", value);
    }
  }
  for (const std::string& library : session.custom_op_libraries) {
    MEMPLAN_ASSIGN_OR_RETURN(
        const StoredFile file,
        describe_stored_file(fs::absolute(library).parent_path(), Path(library).filename()));
    absl::StrAppendFormat(&text, ", operators %016x", file.checksum);
  }
  if (!is_cuda && files.has_convolutions && options.optimization_level > ORT_ENABLE_EXTENDED)
    absl::StrAppend(&text, ", blocks of ", block_channels(*ort), " channels");
  if (!is_cuda && session.config_entries.contains(session::kExactProducts)) {
    MEMPLAN_ASSIGN_OR_RETURN(const bool rewrites, session::rewrites_signed_weights(*ort));
    absl::StrAppend(&text, rewrites ? ", unsigned weights" : "");
  }
  return text;
}

absl::StatusOr<std::optional<MemoryBudget>> budget_of(const SessionOptions& options) {
  return options.budget ? options.budget : session::process_budget(session::device_for(options));
}

// Otherwise the plan is the same under any budget, and so is found in any cache.
absl::StatusOr<Bytes> tight_budget_for(const ModelFiles& files, const Settings& settings) {
  MEMPLAN_ASSIGN_OR_RETURN(const std::optional<MemoryBudget> budget,
                           budget_of(settings.options.session));
  Bytes limit = kMaxBytes;
  for (const MemoryBudget& own : budgets_for_weights(budget))
    limit = std::min(limit, own.limit_bytes());
  return settings.memory == 0 && !files.is_small() && files.bytes() > limit - limit / 4 ? limit : 0;
}

std::string for_user(const std::string& name, uid_t user) { return absl::StrCat(name, "-", user); }

}  // namespace

absl::StatusOr<std::unique_ptr<CachedModel>> CachedModel::open(const ModelSource& source,
                                                               const Settings& settings) {
  const bool is_confidential = source.bytes && !settings.caches_models_from_memory;
  if (is_confidential && !settings.asks_for_a_plan())
    return refused(
        "a model that is given as bytes is not written to the cache, unless "
        "MEMPLAN_CACHE_MODELS_FROM_MEMORY=1");
  const std::shared_lock no_fork(session::process_locks().opening);
  std::vector<Path> caches = cache_folders();
  const std::string disk_folder = is_confidential ? "" : folder_on_disk(caches.back());
  MEMPLAN_ASSIGN_OR_RETURN(ModelFiles files, ModelFiles::read(source, disk_folder));
  Settings own = settings;
  MEMPLAN_ASSIGN_OR_RETURN(own.tight_budget, tight_budget_for(files, settings));
  std::unique_ptr<CachedModel> model(new CachedModel(std::move(files), std::move(own)));
  if (!model->is_small()) model->files_.hold();
  model->has_drawn = model->is_small();
  model->disk_folder_ = disk_folder;
  if (!is_confidential) model->caches_ = std::move(caches);
  model->may_store_ = !is_confidential && settings.compiling != Settings::Compiling::kNever;
  MEMPLAN_ASSIGN_OR_RETURN(model->description_, describe_settings(model->files_, settings.options));
  const std::string key = model->files_.key() + model->description_;
  model->entry_name_ =
      absl::StrFormat("model-%016x%016x", checksum_of_bytes(key), checksum_of_bytes(key + key));
  return model;
}

bool CachedModel::is_cached_in_memory() const {
  if (caches_.empty()) return true;
  std::error_code ignored;
  const Path& cache = caches_.back();
  return is_in_memory(fs::exists(cache, ignored) ? cache : cache.parent_path());
}

// `memory` is for one state, and a server has many, so with those it limits only the bill.
absl::StatusOr<SessionOptions> CachedModel::session_options() const {
  SessionOptions options = settings_.options.session;
  options.runs_after_fork = true;
  if (has_drawn) options.config_entries[session::kDrawsOtherNoise] = "1";
  if (options.budget) return options;
  MEMPLAN_ASSIGN_OR_RETURN(options.budget, budget_of(options));
  if (settings_.memory == 0 || !settings_.options.state.empty()) return options;
  const std::scoped_lock lock(session::process_locks().serving);
  if (!budget_of_memory_ ||
      (options.budget && root_of(*options.budget) != root_of(*budget_of_memory_)))
    budget_of_memory_ = soft_budget(settings_.memory, options.budget);
  options.budget = budget_of_memory_;
  return options;
}

std::vector<CacheEntry::Held> CachedModel::entries() const {
  std::vector<CacheEntry::Held> entries;
  for (const Path& cache : caches_) {
    for (const std::string& name :
         std::set{entry_name_, for_user(entry_name_, 0), for_user(entry_name_, geteuid())}) {
      absl::StatusOr<CacheEntry::Held> entry = CacheEntry::open(cache / name);
      if (!entry.ok()) continue;
      std::error_code ignored;
      if (may_store_ &&
          fs::file_time_type::clock::now() - fs::last_write_time((*entry)->folder(), ignored) >
              kTimeBetweenTouches)
        futimens((*entry)->descriptor().get(), nullptr);
      entries.push_back(*std::move(entry));
    }
  }
  const std::scoped_lock lock(session::process_locks().serving);
  if (CacheEntry::Held temporary = temporary_.lock()) entries.push_back(std::move(temporary));
  return entries;
}

absl::StatusOr<CacheEntry::Held> CachedModel::temporary_entry() const {
  for (CacheEntry::Held& entry : entries()) {
    if (entry->is_temporary()) return std::move(entry);
  }
  if (!is_in_memory(kSharedMemory)) return refused(kSharedMemory, " is not in memory");
  MEMPLAN_ASSIGN_OR_RETURN(std::unique_ptr<WorkFolder> home, WorkFolder::create(kSharedMemory));
  const Path path = home->path() / entry_name_;
  MEMPLAN_ASSIGN_OR_RETURN(CacheEntry::Held entry, CacheEntry::make(path, std::move(home)));
  const std::scoped_lock lock(session::process_locks().serving);
  temporary_ = entry;
  return entry;
}

absl::StatusOr<CacheEntry::Held> CachedModel::own_entry() const {
  if (!may_store_) return temporary_entry();
  const Path& cache = caches_.back();
  absl::StatusOr<CacheEntry::Held> entry = CacheEntry::make(cache / entry_name_);
  if (!entry.ok()) entry = CacheEntry::make(cache / for_user(entry_name_, geteuid()));
  MEMPLAN_RETURN_IF_ERROR(with_context("the cache cannot be used", entry.status()));
  if ((*entry)->read(kAboutName)) return entry;
  MEMPLAN_RETURN_IF_ERROR((*entry)->write(
      kAboutName, serialize_notes({{.text = files_.name()}, {.text = description_}})));
  // A compiler trims the cache too, but a small model may never need one.
  std::error_code ignored;
  if (std::cmp_greater(std::distance(fs::directory_iterator(cache, ignored), {}),
                       2 * kMostCacheEntries))
    shrink_cache(cache, kMaxBytes);
  return entry;
}

}  // namespace memplan::serving
