#include <mutex>

#include "runtime/c_api/boundary.h"

namespace memplan::c {
namespace {

struct Run {
  StateRun run;
  Stream stream = nullptr;
  std::unique_ptr<std::mutex> mutex =
      std::make_unique<std::mutex>();  // Since a commit changes `run`.
};

}  // namespace

template <>
struct HandleTraits<memplan_state_run> : HandleOf<Run, Kind::kStateRun> {};

}  // namespace memplan::c

using namespace memplan;
using namespace memplan::c;

memplan_status* memplan_state_create(const memplan_plan* plan, const memplan_state_options* options,
                                     memplan_state** state) {
  return creating(state, [&] {
    const memplan_state_options given = options_of(options);
    return must(State::create(value_of(plan).to_schema(),
                              {device_of(given.device), budget_of(given.budget)}));
  });
}

memplan_status* memplan_state_reset(const memplan_state* state) {
  return guarded([&] { must(value_of(state).reset()); });
}

memplan_status* memplan_state_dims(const memplan_state* state, memplan_dim* dims, size_t capacity,
                                   size_t* count) {
  return guarded([&] {
    const std::vector<DimSize> own = must(value_of(state).dims());
    required(count, "the place for the count");
    for (std::size_t i = 0; i < std::min(own.size(), capacity); ++i) {
      // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it is a whole string.
      required(dims, "the place for the dims")[i] = {own[i].name.data(), own[i].size};
    }
    *count = own.size();
  });
}

memplan_status* memplan_state_tensor(const memplan_state* state, const char* input,
                                     memplan_tensor** result) {
  return creating(
      result, [&] { return Tensor{must(value_of(state).tensor(required(input, "the name")))}; });
}

memplan_status* memplan_state_begin_run(const memplan_state* state, const memplan_plan* resolved,
                                        void* stream, memplan_state_run** run) {
  return creating(run, [&] {
    const std::optional<ResolvedPlan>& plan = value_of(resolved).resolved;
    if (!plan) must(invalid("the plan must be resolved, or be that of a lease by size"));
    return Run{must(value_of(state).begin_run(*plan, stream_of(stream))), stream_of(stream)};
  });
}

memplan_status* memplan_state_run_tensor(const memplan_state_run* run, int64_t tensor,
                                         memplan_tensor** result) {
  return creating(result, [&] {
    const Run& own = value_of(run);
    const std::scoped_lock lock(*own.mutex);
    return Tensor{must(own.run.tensor(tensor)), own.stream};
  });
}

memplan_status* memplan_state_run_commit(const memplan_state_run* run) {
  return guarded([&] {
    Run& own = value_of(run);
    const std::scoped_lock lock(*own.mutex);
    must(own.run.commit());
  });
}
