// The compiled folders in one model's entry.
#pragma once

#include "runtime/serving/cache/cache_entry.h"
#include "runtime/serving/settings.h"

namespace memplan::serving {

// What the names start with of the folders that may serve such a session's requests.
std::string prefix_for(const Settings& settings);
std::string given_name(const Settings& settings);  // Of the one for its own dims and state.
std::string new_name(const Settings& settings);    // Of one that is made now, for a request.

std::vector<std::string> folder_names(const CacheEntry& entry,
                                      const std::string& prefix);  // The newest first.
void remove_folder(const CacheEntry& entry, const std::string& name);

absl::Status note_request(const CacheEntry& entry, const std::string& name, const Shapes& shapes);
// Those that a folder for this request would replace.
std::vector<std::string> outgrown_folders(const CacheEntry& entry, const std::string& prefix,
                                          const Shapes& shapes);

absl::Status check_worth_compiling(const CacheEntry& entry, const std::string& prefix,
                                   const Shapes& shapes);
// For a request that is known to be a valid one.
void remember_failure(const CacheEntry& entry, const Shapes& shapes, const std::string& reason);

}  // namespace memplan::serving
