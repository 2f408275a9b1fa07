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

memplan_status* memplan_state_copy(const memplan_state* state, memplan_state** copy) {
  return creating(copy, [&] { return must(value_of(state).copy()); });
}

memplan_status* memplan_state_truncate(const memplan_state* state, int64_t tokens) {
  return guarded([&] { must(value_of(state).truncate(tokens)); });
}

memplan_status* memplan_state_reorder(const memplan_state* state, const int64_t* rows, size_t count,
                                      int64_t axis) {
  return guarded([&] {
    must(value_of(state).reorder(
        span_of(rows, count, "the list of rows"),
        axis == -1 ? std::nullopt : std::optional(small_count(axis, "the axis"))));
  });
}

memplan_status* memplan_state_arrays(const memplan_state* state, const char** names,
                                     memplan_tensor** tensors, size_t capacity, size_t* count) {
  return guarded([&] {
    const std::vector<std::string>& inputs = value_of(state).input_names();
    *required(count, "the place for the count") = inputs.size();
    if (inputs.size() > capacity) return;
    required(names, "the place for the names");
    required(tensors, "the place for the tensors");
    std::vector<std::unique_ptr<memplan_tensor, decltype(&memplan_free)>> made;
    for (const StateArray& array : must(value_of(state).arrays()))
      made.emplace_back(make_handle<memplan_tensor>(array.tensor), memplan_free);
    for (std::size_t i = 0; i < made.size(); ++i) {
      names[i] = inputs[i].c_str();
      tensors[i] = made[i].release();
    }
    *count = made.size();
  });
}

memplan_status* memplan_state_load(const memplan_state* state, const memplan_input* arrays,
                                   size_t count) {
  return guarded([&] { must(value_of(state).load(inputs_of(arrays, count))); });
}

memplan_status* memplan_state_describe(const memplan_state* state, memplan_state_info* info) {
  return guarded([&] {
    const Device device = value_of(state).device();
    fill(info, {.held_bytes = value_of(state).bytes(),
                .cuda_device = device.is_cuda() ? device.ordinal() : -1});
  });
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

memplan_status* memplan_state_run_set_length(const memplan_state_run* run, int64_t output,
                                             int64_t tokens) {
  return guarded([&] {
    const Run& own = value_of(run);
    const std::scoped_lock lock(*own.mutex);
    must(own.run.set_length(output, tokens));
  });
}

memplan_status* memplan_state_run_commit(const memplan_state_run* run) {
  return guarded([&] {
    Run& own = value_of(run);
    const std::scoped_lock lock(*own.mutex);
    must(own.run.commit());
  });
}
