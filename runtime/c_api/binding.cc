#include "runtime/c_api/binding.h"

#include "runtime/c_api/inference.h"
#include "runtime/serving/stock_options.h"
#include "runtime/serving/verdicts.h"

namespace memplan::c {

template <>
struct HandleTraits<memplan_ledger> : HandleOf<std::shared_ptr<session::Ledger>, Kind::kLedger> {};
template <>
struct HandleTraits<memplan_place> : HandleOf<serving::Place, Kind::kPlace> {};
template <>
struct HandleTraits<memplan_pause> : HandleOf<std::unique_lock<std::mutex>, Kind::kPause> {};

namespace {

// A session of memplan_inference_create may have no plans at all.
serving::ServedModel& plannable(const memplan_inference_session* session) {
  must(value_of(session)->plannable());
  return *value_of(session);
}

absl::Status for_a_binding(const absl::Status& status) {
  if (const auto own = status.GetPayload(session::kOwnError))
    return absl::AbortedError(std::string(*own));
  return absl::IsUnavailable(status) ? status : serving::unless_given_up(status);
}

}  // namespace
}  // namespace memplan::c

using namespace memplan;
using namespace memplan::c;

memplan_status* memplan_binding_open_ledger(const char* model_path, memplan_ledger** ledger) {
  return creating(ledger, [&] {
    return session::Ledger::open(serving::name_of_model(
        model_path != nullptr ? ModelSource{model_path} : ModelSource{.bytes = ""}));
  });
}

memplan_status* memplan_binding_count_stock_run(const memplan_ledger* ledger, const char* reason) {
  return guarded([&] { value_of(ledger)->count_stock_run(required(reason, "the reason")); });
}

memplan_status* memplan_binding_describe_ledger(const memplan_ledger* ledger,
                                                memplan_inference_info* info) {
  return guarded([&] { describe_ledger(*value_of(ledger), info); });
}

memplan_status* memplan_binding_create(const char* model_path,
                                       const memplan_inference_options* options,
                                       const memplan_ledger* ledger,
                                       memplan_inference_session** session) {
  return creating(session, [&] {
    auto [source, own] = model_and_options(model_path, options);
    must(serving::adopt_stock_options(own));
    auto model = std::make_shared<serving::ServedModel>(source, must(serving::Settings::of(own)),
                                                        value_of(ledger));
    must(model->plannable());
    return model;
  });
}

memplan_status* memplan_binding_describe(const memplan_inference_session* session,
                                         memplan_binding_info* info) {
  return guarded([&] {
    const serving::CachedModel& model = plannable(session).cached();
    fill(info, {.is_small = model.is_small() ? 1 : 0,
                .is_unchanged = model.files().is_unchanged() ? 1 : 0});
  });
}

memplan_status* memplan_binding_find_interface(const memplan_inference_session* session,
                                               memplan_place** folder) {
  return creating(folder, [&] {
    const serving::CacheEntry::Held entry = must(plannable(session).entry_with_interface({}));
    return serving::Place{entry->folder(), entry};
  });
}

memplan_status* memplan_binding_find_model(const memplan_inference_session* session,
                                           memplan_place** file) {
  return creating(file, [&] { return must(plannable(session).cached().files().intact_path()); });
}

memplan_status* memplan_binding_path_of(const memplan_place* place, const char** path) {
  return guarded(
      [&] { *required(path, "the place for the result") = value_of(place).path.c_str(); });
}

memplan_status* memplan_binding_start(const memplan_inference_session* session,
                                      const memplan_cancellation* cancellation, int64_t* missed) {
  return guarded([&] {
    required(missed, "the place for the result");
    MissedMemory own;
    const absl::Status status =
        plannable(session).start({.stop = value_of(cancellation).get_token()}, &own);
    missed[0] = own.total_bytes;
    missed[1] = own.memory_bytes;
    must(status);
  });
}

memplan_status* memplan_binding_check_size(const memplan_inference_session* session,
                                           const memplan_input* inputs, size_t input_count) {
  return guarded([&] {
    must(plannable(session).check_size(serving::shapes_of(values_of(inputs, input_count))));
  });
}

memplan_status* memplan_binding_run(const memplan_inference_session* session, int64_t may_prepare,
                                    const char* const* input_names, const memplan_value* inputs,
                                    size_t input_count, const char* const* output_names,
                                    size_t output_count, const memplan_run_options* options,
                                    const memplan_value** outputs, memplan_results** results) {
  return guarded([&] {
    const RunOptions own = run_options_of(options, output_names, output_count);
    const std::vector<NamedValue> values = values_of(input_names, inputs, input_count);
    const auto run = [&] {
      auto made = plannable(session).serve(values, own, may_prepare != 0);
      return made.ok() || own.state ? std::move(made) : for_a_binding(made.status());
    };
    run_for_values(run, own, outputs, results);
  });
}

memplan_status* memplan_binding_take_warning(const memplan_inference_session* session) {
  return guarded([&] {
    if (const auto warning = plannable(session).take_warning()) must(refused(*warning));
  });
}

memplan_status* memplan_binding_pause_opening(memplan_pause** pause) {
  return creating(pause, [] { return std::unique_lock(session::process_locks().loading); });
}
