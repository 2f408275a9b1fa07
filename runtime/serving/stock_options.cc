#include "runtime/serving/stock_options.h"

#include <fnmatch.h>

#include <algorithm>

#include "runtime/serving/verdicts.h"

namespace memplan::serving {
namespace {

// They only choose kernels, rewrites or how threads wait, so every session of a plan can have them.
constexpr std::array kPassedEntries = {"mlas.*",
                                       "optimization.enable_*",
                                       "optimization.constant_folding_*",
                                       "session.intra_op.*",
                                       "session.inter_op.*",
                                       "session.force_spinning_stop",
                                       "session.dynamic_block_base",
                                       "session.set_denormal_as_zero",
                                       "session.disable_prepacking",
                                       "session.*qdq*",
                                       "session.x64quantprecision",
                                       "session.use_device_allocator_for_initializers"};

}  // namespace

absl::Status adopt_stock_options(InferenceOptions& options) {
  std::map<std::string, std::string>& entries = options.session.config_entries;
  if (auto dims = entries.extract("memplan.dims")) options.dims = {dims.mapped()};
  if (auto memory = entries.extract("memplan.memory")) options.memory = memory.mapped();
  // A plan replaces the allocators and the provider's arena, and does its own copying.
  entries.erase("session.use_env_allocators");
  options.session.cuda_options.erase("arena_extend_strategy");
  options.session.cuda_options.erase("do_copy_in_default_stream");
  for (const auto& [key, value] : entries) {
    const auto matches = [&](const char* pattern) { return fnmatch(pattern, key.c_str(), 0) == 0; };
    if (std::ranges::none_of(kPassedEntries, matches))
      return left_to_stock("the config entry " + key + " is set");
  }
  return absl::OkStatus();
}

}  // namespace memplan::serving
