// The C interface to OrtArena. A handle also holds ONNX Runtime's environment, so that the
// allocator can be registered there by a caller that has no access to it, as Python has none.

#include <mutex>

#include <absl/strings/str_join.h>

#include <onnxruntime_c_api.h>

#include <memplan/onnxruntime.h>

#include "runtime/c_api/boundary.h"
#include "runtime/ort/facts/ort_facts.h"
#include "schema/plan/made_up_data.h"

namespace memplan::c {
namespace {

struct RegistrableArena {
  OrtArena arena;
  const OrtApi* api = nullptr;
  std::shared_ptr<OrtEnv> environment;

  void check(OrtStatus* status) const { must(take_status(*api, status)); }
};

struct DescribedModel {
  OrtArena::Model model;
  std::string warnings;
  std::unique_ptr<std::mutex> mutex = std::make_unique<std::mutex>();

  const char* keep(const std::vector<std::string>& lines) {
    const std::scoped_lock lock(*mutex);
    warnings = absl::StrJoin(lines, "\n");
    return warnings.c_str();
  }
};

OrtSessionFacts facts_of(const memplan_ort_facts* facts) {
  if (facts == nullptr) return {};
  const memplan_ort_facts given = options_of(facts);
  const auto text = [](const char* own) { return own != nullptr ? own : ""; };
  OrtSessionFacts own{text(given.model_path),
                      std::nullopt,
                      text(given.onnxruntime_version),
                      text(given.provider),
                      small_count(given.threads, "threads"),
                      given.has_no_buffer_reuse == 0};
  if (given.model_bytes != nullptr)
    own.model_bytes.emplace(static_cast<const char*>(given.model_bytes), given.model_size);
  return own;
}

std::vector<OrtInputShape> shapes_of(const memplan_input* inputs, std::size_t count) {
  std::vector<OrtInputShape> shapes;
  for (const memplan_input& input : span_of(inputs, count, "the list of inputs")) {
    const ShapeView shape = shape_of(input.shape, input.rank);
    shapes.push_back({required(input.name, "an input's name"), {shape.begin(), shape.end()}});
  }
  return shapes;
}

}  // namespace

template <>
struct HandleTraits<memplan_ort_arena> : HandleOf<RegistrableArena, Kind::kOrtArena> {};
template <>
struct HandleTraits<memplan_ort_model> : HandleOf<DescribedModel, Kind::kOrtModel> {};
template <>
struct HandleTraits<memplan_ort_run> : HandleOf<OrtArena::Run, Kind::kOrtRun> {};

}  // namespace memplan::c

using namespace memplan;
using namespace memplan::c;

memplan_status* memplan_ort_arena_create(const OrtApiBase* api,
                                         const memplan_ort_arena_options* options,
                                         memplan_ort_arena** arena) {
  return creating(arena, [&] {
    const memplan_ort_arena_options given = options_of(options);
    const OrtArenaOptions own{.device = device_of(given.device),
                              .budget = budget_of(given.budget),
                              .arenas = given.arenas == 0 ? 1 : small_count(given.arenas, "arenas"),
                              .keeps_other_allocator = true,
                              .keeps_idle_memory = given.keeps_idle_memory != 0};
    RegistrableArena made{must(OrtArena::create(*required(api, "the API"), own))};
    made.api = must(api_of(*api));
    OrtEnv* environment = nullptr;
    made.check(made.api->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "memplan", &environment));
    made.environment.reset(environment, made.api->ReleaseEnv);
    return made;
  });
}

memplan_status* memplan_ort_arena_register(const memplan_ort_arena* arena, int32_t is_registered) {
  return guarded([&] {
    const RegistrableArena& own = value_of(arena);
    OrtAllocator* allocator = own.arena.allocator();
    own.check(is_registered != 0 ? own.api->RegisterAllocator(own.environment.get(), allocator)
                                 : own.api->UnregisterAllocator(own.environment.get(),
                                                                allocator->Info(allocator)));
  });
}

memplan_status* memplan_ort_arena_get_stats(const memplan_ort_arena* arena,
                                            memplan_ort_arena_stats* stats) {
  return guarded([&] {
    const OrtArenaStats own = value_of(arena).arena.stats();
    fill(stats, {.recordings = own.recordings,
                 .replayed_runs = own.replayed_runs,
                 .runs_without_arena = own.runs_without_arena,
                 .replayed_allocations = own.replayed_allocations,
                 .unexpected_allocations = own.unexpected_allocations,
                 .trace_peak_bytes = own.trace_peak_bytes,
                 .arena_bytes = own.arena_bytes,
                 .dynamic_bytes = own.dynamic_bytes,
                 .persistent_bytes = own.persistent_bytes,
                 .rerecordings = own.rerecordings,
                 .peak_leased_bytes = own.peak_leased_bytes});
  });
}

memplan_status* memplan_ort_model_load(const memplan_ort_arena* arena, const char* path,
                                       memplan_ort_model** model) {
  return creating(model, [&] {
    return DescribedModel{must(value_of(arena).arena.load_model(required(path, "the path")))};
  });
}

memplan_status* memplan_ort_model_start(const memplan_ort_arena* arena,
                                        const memplan_ort_facts* facts, memplan_ort_model** model) {
  return creating(model, [&] {
    return DescribedModel{
        must(value_of(arena).arena.start_model(facts_of(required(facts, "the facts"))))};
  });
}

memplan_status* memplan_ort_model_record(const memplan_ort_model* model,
                                         const memplan_ort_requests* requests,
                                         const char** warnings) {
  return guarded([&] {
    required(warnings, "the place for the warnings");
    const memplan_ort_requests given = options_of(required(requests, "the requests"));
    required(given.perform, "the function that performs a step");
    OrtRequests own{.are_made_up = given.are_made_up != 0, .binds = given.binds != 0};
    for (const memplan_ort_request& request :
         span_of(given.requests, given.request_count, "the list of requests"))
      own.requests.push_back(
          {required(request.label, "a label"), shapes_of(request.inputs, request.input_count)});
    own.perform = [&](std::size_t request, OrtRequests::Step step) {
      const char* error = nullptr;
      if (given.perform(given.context, request, static_cast<std::int32_t>(step), &error) != 0)
        return absl::OkStatus();
      return error != nullptr ? invalid(error) : absl::CancelledError("it was cancelled");
    };
    *warnings = value_of(model).keep(must(value_of(model).model.record(own)));
  });
}

memplan_status* memplan_make_up_input(const memplan_input* input, void* data, size_t capacity) {
  return guarded([&] {
    const auto [name, unused, shape, rank, dtype] = *required(input, "the input");
    const std::string bytes =
        made_up_input(required(name, "an input's name"),
                      static_cast<DatumType>(small_count(dtype, "a dtype")), shape_of(shape, rank));
    if (bytes.size() > capacity)
      must(invalid("the input has ", bytes.size(), " bytes, and there is room for ", capacity));
    if (!bytes.empty())
      std::ranges::copy(bytes, static_cast<char*>(required(data, "the place for the result")));
  });
}

memplan_status* memplan_ort_model_save(const memplan_ort_model* model, const char* path) {
  return guarded([&] { must(value_of(model).model.save(required(path, "the path"))); });
}

memplan_status* memplan_ort_model_describe(const memplan_ort_model* model,
                                           const memplan_ort_facts* facts,
                                           memplan_ort_model_info* info) {
  return guarded([&] {
    DescribedModel& own = value_of(model);
    const OrtModelSummary summary = own.model.summary();
    fill(info, {.is_for_model = must(own.model.is_for_model_of(facts_of(facts))),
                .has_no_buffer_reuse = !summary.reuses_buffers,
                .arena_bytes = summary.arena_bytes,
                .warnings = own.keep(must(own.model.warnings(facts_of(facts))))});
  });
}

memplan_status* memplan_ort_model_begin_run(const memplan_ort_model* model,
                                            const memplan_input* inputs, size_t input_count,
                                            void* stream, memplan_ort_run** run) {
  return creating(run, [&] {
    return must(value_of(model).model.begin_run(shapes_of(inputs, input_count), stream_of(stream)));
  });
}

memplan_status* memplan_ort_model_begin_recording(const memplan_ort_model* model,
                                                  const memplan_input* inputs, size_t input_count,
                                                  memplan_ort_run** run) {
  return creating(run, [&] {
    return must(value_of(model).model.begin_recording(shapes_of(inputs, input_count)));
  });
}

memplan_status* memplan_ort_arena_begin_run(const memplan_ort_arena* arena, const char* key,
                                            void* stream, memplan_ort_run** run) {
  return creating(run, [&] {
    return must(value_of(arena).arena.begin_run(required(key, "the key"), stream_of(stream)));
  });
}

memplan_status* memplan_ort_model_begin_bound_run(const memplan_ort_model* model,
                                                  const memplan_input* inputs, size_t input_count,
                                                  void* stream, memplan_ort_run** run) {
  return creating(run, [&] {
    return must(
        value_of(model).model.begin_bound_run(shapes_of(inputs, input_count), stream_of(stream)));
  });
}

memplan_status* memplan_ort_arena_begin_binding(const memplan_ort_arena* arena,
                                                memplan_ort_run** run) {
  return creating(run, [&] { return must(value_of(arena).arena.begin_binding()); });
}

memplan_status* memplan_ort_arena_trim(const memplan_ort_arena* arena) {
  return guarded([&] { value_of(arena).arena.trim(); });
}

memplan_status* memplan_ort_recording_is_on_cuda(const char* path, int64_t* is_on_cuda) {
  return guarded([&] {
    *required(is_on_cuda, "the place for the result") =
        must(OrtArena::is_recorded_on_cuda(required(path, "the path")));
  });
}
