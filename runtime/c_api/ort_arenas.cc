#include <mutex>

#include <absl/strings/str_join.h>

#include "runtime/c_api/boundary.h"
#include "runtime/engines/ort_arena/recorded_model.h"
#include "runtime/engines/own_memory_type.h"
#include "schema/base/files.h"

namespace memplan::c {
namespace {

using internal::OrtAccess;

constexpr std::uint32_t kOldestApi = 17;

struct RegistrableArena {
  OrtArena arena;
  std::shared_ptr<OrtEnv> environment;
};

struct DescribedModel {
  std::shared_ptr<internal::OrtModelCore> core;
  std::string warnings;
  std::unique_ptr<std::mutex> mutex = std::make_unique<std::mutex>();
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
struct Meaning<memplan_ort_arena> : Holds<RegistrableArena, Kind::kOrtArena> {};
template <>
struct Meaning<memplan_ort_model> : Holds<DescribedModel, Kind::kOrtModel> {};
template <>
struct Meaning<memplan_ort_run> : Holds<OrtArena::Run, Kind::kOrtRun> {};

}  // namespace memplan::c

using namespace memplan;
using namespace memplan::c;

memplan_status* memplan_ort_arena_create(const OrtApiBase* api,
                                         const memplan_ort_arena_options* options,
                                         memplan_ort_arena** arena) {
  return creating(arena, [&] {
    const memplan_ort_arena_options given = options_of(options);
    const OrtApi* own = required(api, "the API")->GetApi(kOldestApi);
    if (own == nullptr) must(refused("memplan needs ONNX Runtime 1.", kOldestApi, " or later"));
    const OrtArena made = OrtAccess::arena(must(internal::OrtArenaCore::create(
        *own,
        {.device = device_of(given.device),
         .budget = budget_of(given.budget),
         .arenas = given.arenas == 0 ? 1 : small_count(given.arenas, "arenas")},
        internal::kOwnMemoryType)));
    if (OrtAccess::core(made)->is_cuda()) must(internal::check_serves_cuda(*api));
    OrtEnv* environment = nullptr;
    must(OrtAccess::core(made)->check(
        own->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "memplan", &environment)));
    return RegistrableArena{made, {environment, own->ReleaseEnv}};
  });
}

memplan_status* memplan_ort_arena_register(const memplan_ort_arena* arena, int32_t is_registered) {
  return guarded([&] {
    OrtEnv* environment = value_of(arena).environment.get();
    internal::OrtArenaCore& core = *OrtAccess::core(value_of(arena).arena);
    must(core.check(is_registered != 0
                        ? core.api().RegisterAllocator(environment, &core)
                        : core.api().UnregisterAllocator(environment, core.memory_info())));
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
    return DescribedModel{
        OrtAccess::core(must(value_of(arena).arena.load_model(required(path, "the path"))))};
  });
}

memplan_status* memplan_ort_model_start(const memplan_ort_arena* arena,
                                        const memplan_ort_facts* facts, memplan_ort_model** model) {
  return creating(model, [&] {
    return DescribedModel{must(internal::OrtModelCore::start(
        OrtAccess::core(value_of(arena).arena), facts_of(required(facts, "the facts"))))};
  });
}

memplan_status* memplan_ort_model_save(const memplan_ort_model* model, const char* path) {
  return guarded([&] {
    must(write_file_atomically(required(path, "the path"),
                               serialize_recordings(value_of(model).core->to_file())));
  });
}

memplan_status* memplan_ort_model_describe(const memplan_ort_model* model,
                                           const memplan_ort_facts* facts,
                                           memplan_ort_model_info* info) {
  return guarded([&] {
    DescribedModel& own = value_of(model);
    Bytes largest = 0;
    for (const auto& item : own.core->to_file().items)
      largest = std::max(largest, item.recording->arena_bytes);
    const std::scoped_lock lock(*own.mutex);
    own.warnings = absl::StrJoin(must(own.core->warnings(facts_of(facts))), "\n");
    fill(info, {.is_for_model = must(own.core->is_for_model(facts_of(facts))),
                .has_no_buffer_reuse = !own.core->session().reuses_buffers,
                .arena_bytes = largest,
                .warnings = own.warnings.c_str()});
  });
}

memplan_status* memplan_ort_model_begin_run(const memplan_ort_model* model,
                                            const memplan_input* inputs, size_t input_count,
                                            void* stream, memplan_ort_run** run) {
  return creating(run, [&] {
    return must(value_of(model).core->begin_run(shapes_of(inputs, input_count), stream_of(stream),
                                                /*is_bound=*/false));
  });
}

memplan_status* memplan_ort_model_begin_recording(const memplan_ort_model* model,
                                                  const memplan_input* inputs, size_t input_count,
                                                  memplan_ort_run** run) {
  return creating(run, [&] {
    return must(
        value_of(model).core->begin_recording(shapes_of(inputs, input_count), /*is_bound=*/false));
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
    return must(value_of(model).core->begin_run(shapes_of(inputs, input_count), stream_of(stream),
                                                /*is_bound=*/true));
  });
}

memplan_status* memplan_ort_model_begin_bound_recording(const memplan_ort_model* model,
                                                        const memplan_input* inputs,
                                                        size_t input_count, memplan_ort_run** run) {
  return creating(run, [&] {
    return must(
        value_of(model).core->begin_recording(shapes_of(inputs, input_count), /*is_bound=*/true));
  });
}

memplan_status* memplan_ort_arena_begin_binding(const memplan_ort_arena* arena,
                                                memplan_ort_run** run) {
  return creating(run, [&] { return must(value_of(arena).arena.begin_binding()); });
}

memplan_status* memplan_ort_arena_shrink(const memplan_ort_arena* arena) {
  return guarded([&] { value_of(arena).arena.shrink(); });
}

memplan_status* memplan_ort_recording_is_on_cuda(const char* path, int64_t* is_on_cuda) {
  return guarded([&] {
    *required(is_on_cuda, "the place for the result") =
        must(internal::load_recording_file(required(path, "the path"), /*alignment=*/1))
            .session.is_on_cuda();
  });
}
