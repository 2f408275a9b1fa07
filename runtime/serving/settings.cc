#include "runtime/serving/settings.h"

#include <absl/strings/str_join.h>

#include "runtime/session/admission.h"
#include "runtime/session/provider_for.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/base/variables.h"
#include "schema/compiled/cache_folder.h"
#include "schema/plan/parse_bytes.h"

namespace memplan::serving {
namespace {

// Its place among the words, of which the first is the default.
absl::StatusOr<int> choice_of(const char* variable, const std::vector<std::string>& words) {
  const std::string value = variable_or(variable, words.front());
  const auto found = std::ranges::find(words, value);
  if (found != words.end()) return static_cast<int>(found - words.begin());
  return invalid(variable, " is ", quote(value),
                 ", and must be one of: ", absl::StrJoin(words, ", "));
}

}  // namespace

absl::StatusOr<Settings> Settings::of(InferenceOptions options) {
  if (options.session.arenas) return invalid("it takes a budget, and no set of arenas");
  Settings made{std::move(options)};
  MEMPLAN_ASSIGN_OR_RETURN(made.is_off, choice_of("MEMPLAN", {"on", "off"}));
  if (made.is_off) return made;
  MEMPLAN_ASSIGN_OR_RETURN(const int compiling,
                           choice_of("MEMPLAN_COMPILE", {"background", "wait", "never"}));
  made.compiling = static_cast<Compiling>(compiling);
  MEMPLAN_ASSIGN_OR_RETURN(made.caches_models_from_memory,
                           choice_of("MEMPLAN_CACHE_MODELS_FROM_MEMORY", {"0", "1"}));
  MEMPLAN_RETURN_IF_ERROR(
      session::process_budget(session::device_for(made.options.session)).status());
  MEMPLAN_RETURN_IF_ERROR(cache_limit().status());
  if (!made.options.memory.empty()) {
    MEMPLAN_ASSIGN_OR_RETURN(made.memory, parse_bytes(made.options.memory));
    made.memory = std::max<Bytes>(made.memory, 1);
  }
  return made;
}

}  // namespace memplan::serving
