// What the executable does for the cache of InferenceSession.
#pragma once

#include <memplan/export.h>

namespace memplan {

// For a serving process, whose job is the file on standard input. The answer is appended to it.
using DescribeMiss = absl::Status (*)(const CompileResult& result, Bytes memory);
absl::Status work_on_job(DescribeMiss describe_miss);

// Of the options, it takes those that a session has, and `shapes`.
absl::Status add_to_cache(const std::string& model_path, const CompileOptions& options);

struct CacheEntryDescription {
  std::string model = {};
  std::string settings = {};
  std::vector<std::string> plans = {};  // The sizes that each takes.
};
CacheEntryDescription describe_cache_entry(const std::string& folder);

}  // namespace memplan
