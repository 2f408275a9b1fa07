#pragma once

#include <atomic>

#include "runtime/serving/cache/cache_entry.h"
#include "runtime/serving/model_files.h"
#include "runtime/serving/settings.h"

namespace memplan::serving {

// A model with its settings, and the way to its entries in the cache. It holds none of them itself.
// Thread-safe.
class CachedModel {
 public:
  static absl::StatusOr<std::unique_ptr<CachedModel>> open(const ModelSource& source,
                                                           const Settings& settings);

  const Settings& settings() const { return settings_; }
  const ModelFiles& files() const { return files_; }
  // Whether stock ONNX Runtime is opened on it at once, for its small requests.
  bool is_small() const { return files_.is_small() && !settings_.asks_for_a_plan(); }
  // Whether only a plan that streams its weights can keep within its limit.
  bool needs_streaming() const {
    return settings_.memory_of_plans() > 0 && files_.bytes() > settings_.memory_of_plans();
  }
  const std::string& disk_folder() const { return disk_folder_; }  // For its Spills.
  bool is_cached_in_memory() const;

  // For one more session of it, whose random nodes draw other numbers if one `has_drawn`.
  absl::StatusOr<SessionOptions> session_options() const;
  mutable std::atomic<bool> has_drawn = false;

  std::vector<CacheEntry::Held> entries() const;  // All that can be trusted.
  // The one to write to. If nothing may be stored, it lies in memory, and only while it is held.
  absl::StatusOr<CacheEntry::Held> own_entry() const;
  bool may_store() const { return may_store_; }

 private:
  CachedModel(ModelFiles files, Settings settings)
      : files_(std::move(files)), settings_(std::move(settings)) {}
  absl::StatusOr<CacheEntry::Held> temporary_entry() const;

  ModelFiles files_;
  const Settings settings_;
  std::vector<Path> caches_;
  std::string entry_name_;
  std::string description_;  // Of the settings that the entry is for.
  std::string disk_folder_;
  bool may_store_ = false;
  // These two are under ProcessLocks::serving.
  mutable std::weak_ptr<const CacheEntry> temporary_;
  mutable std::optional<MemoryBudget> budget_of_memory_;
};

}  // namespace memplan::serving
