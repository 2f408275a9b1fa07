#pragma once

#include <memplan/inference_session.h>

namespace memplan::serving {

// A session's options, with what the operator's variables add to them.
struct Settings {
  enum class Compiling : std::uint8_t { kInBackground, kWaitedFor, kNever };

  // An error names the variable or the option at fault.
  static absl::StatusOr<Settings> of(InferenceOptions options);

  InferenceOptions options;
  bool is_off = false;
  Compiling compiling = Compiling::kInBackground;
  bool caches_models_from_memory = false;
  Bytes memory = 0;  // That of the options, or 0.
  // Without that, a budget's limit if the weights would take most of it. A plan is to keep within
  // it, but need not.
  Bytes tight_budget = 0;

  Bytes memory_of_plans() const { return memory > 0 ? memory : tight_budget; }
  bool has_given_sizes() const { return !options.dims.empty() || !options.state.empty(); }
  bool asks_for_a_plan() const { return has_given_sizes() || memory > 0; }
};

}  // namespace memplan::serving
