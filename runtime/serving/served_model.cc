// No request that stock ONNX Runtime serves is refused, and none waits for the compiler unless the
// operator has asked for that. A request goes to the first of these that takes it:
//
// 1. Stock itself, if the model and the request are too small to gain anything.
// 2. A plan, which is opened from the cache if need be.
// 3. A plan that was compiled for smaller requests, with a larger arena.
// 4. The interim session, which is stock in little memory.
//
// After the last two, a plan is compiled for it in the background. A request that fails in a plan
// goes to the interim session too, so that its error is stock's own.
#include "runtime/serving/served_model.h"

#include "runtime/serving/cache/interface_models.h"
#include "runtime/serving/stock_run.h"
#include "runtime/serving/verdicts.h"
#include "runtime/session/provider_for.h"
#include "schema/base/errors.h"

namespace memplan::serving {
namespace {

using Compiling = Settings::Compiling;
using ServedBy = session::Ledger::ServedBy;

// After a shorter run there is little to give back, and taking it again would cost too much.
constexpr std::chrono::milliseconds kRunWorthATrim(100);
// A compiled folder has the weights in two forms. Without a disk to work on, so has the step before
// it, beside a copy of the model.
constexpr Bytes kCopiesInAFolder = 2;
constexpr Bytes kCopiesWhileCompiling = 6;

absl::Status too_small() {
  return left_to_stock("the model and the request are too small to gain from a plan");
}

}  // namespace

ServedModel::Planning::Planning(std::unique_ptr<CachedModel> own,
                                const std::shared_ptr<session::Ledger>& ledger, Warnings& warnings)
    : model(std::move(own)),
      plans(*model, ledger),
      interim(*model, ledger),
      compilations(*model, plans, interim, *ledger, warnings) {
  if (model->is_small()) small_requests.emplace(*model);
  ledger->weight_bytes = model->files().bytes();
}

ServedModel::ServedModel(const ModelSource& source, Settings settings,
                         std::shared_ptr<session::Ledger> ledger)
    : settings_(std::move(settings)), ledger_(std::move(ledger)) {
  auto cached = settings_.is_off
                    ? refused("MEMPLAN=off")
                    : without_exceptions([&] { return CachedModel::open(source, settings_); });
  plannable_ = unless_given_up(cached.status());
  if (cached.ok()) planning_.emplace(*std::move(cached), ledger_, warnings_);
}

absl::StatusOr<std::shared_ptr<ServedModel>> ServedModel::open(const ModelSource& source,
                                                               const InferenceOptions& options) {
  MEMPLAN_ASSIGN_OR_RETURN(Settings settings, Settings::of(options));
  auto model = std::make_shared<ServedModel>(source, std::move(settings),
                                             session::Ledger::open(name_of_model(source)));
  if (model->plannable_.ok() && !model->cached().is_small()) {
    model->plannable_ = model->start({}, options.missed_memory);
    if (model->plannable_.ok()) return model;
    if (!is_left_to_stock(model->plannable_)) return model->plannable_;
    model->planning_.reset();
  }
  if (!options.state.empty())
    return refused("a state needs a plan, and ", model->plannable_.message());
  MEMPLAN_ASSIGN_OR_RETURN(model->stock_, model->open_stock(source));
  return model;
}

absl::StatusOr<CacheEntry::Held> ServedModel::entry_with_interface(const WaitLimit& limit) {
  for (CacheEntry::Held& entry : cached().entries()) {
    if (has_interface_models(*entry)) return std::move(entry);
  }
  MEMPLAN_ASSIGN_OR_RETURN(CacheEntry::Held entry, cached().own_entry());
  absl::Status written = planning_->interim.write_interface(*entry, limit);
  if (written.ok()) return entry;
  planning_->interim.close();
  return written;
}

// If the compiler is killed, or may not run, the first request will see to it.
absl::Status ServedModel::start(const WaitLimit& limit, MissedMemory* missed) {
  auto& [model, plans, interim, small_requests, compilations] = *planning_;
  const bool expects_a_plan =
      settings_.has_given_sizes() || model->needs_streaming() ||
      (settings_.compiling == Compiling::kWaitedFor && !model->is_cached_in_memory());
  if (expects_a_plan) interim.close();
  if (settings_.has_given_sizes()) {
    absl::Status status = compilations.compile_given(limit, missed);
    const bool cannot_come =
        settings_.compiling == Compiling::kNever && !settings_.options.state.empty();
    if (!absl::IsAborted(status) || cannot_come) return status;
  }
  if (plans.open_newest(limit).value_or(false)) {
    interim.close();
    return absl::OkStatus();
  }
  return expects_a_plan ? absl::OkStatus() : unless_given_up(interim.open(limit).status());
}

absl::Status ServedModel::check_size(const Shapes& shapes) const {
  const std::optional<SmallRequests>& small = planning_->small_requests;
  return small && small->has(shapes).value_or(false) ? too_small() : absl::OkStatus();
}

void ServedModel::count_stock_run(absl::string_view reason) {
  if (ledger_->stock_runs == 0) warnings_.add(stock_warning(*ledger_, reason));
  ledger_->count_stock_run(reason);
}

ServedModel::Outputs ServedModel::run_on(const Plans::Found& plan, const Request& request,
                                         bool may_overdraw) {
  const auto started = std::chrono::steady_clock::now();
  Outputs outputs = plan.core->run(plan.choice, request.inputs, request.options, may_overdraw);
  if (outputs.ok() && settings_.options.trims_after_long_runs &&
      std::chrono::steady_clock::now() - started > kRunWorthATrim)
    plan.core->trim().IgnoreError();
  planning_->interim.close_if_due();
  return outputs;
}

absl::StatusOr<session::Core> ServedModel::session_for_states(const WaitLimit& limit) {
  if (!planning_ || settings_.options.state.empty())
    return refused("the session was made without a state, such as past=present");
  if (session::Core core = planning_->plans.given()) return core;
  MEMPLAN_RETURN_IF_ERROR(planning_->compilations.compile_given(limit, nullptr));
  return planning_->plans.given();
}

// Stock has no states, so a failure with one stands.
ServedModel::Outputs ServedModel::run_with_state(const Request& request) {
  MEMPLAN_ASSIGN_OR_RETURN(const session::Core core, session_for_states(request.limit()));
  MEMPLAN_ASSIGN_OR_RETURN(auto choice,
                           core->choose(request.inputs, request.options, core->room()));
  Outputs outputs = run_on({core, std::move(choice)}, request);
  if (outputs.ok()) ledger_->count_run();
  return outputs;
}

absl::StatusOr<Interim::Held> ServedModel::open_interim(const Request& request) {
  if (Interim::Held held = planning_->interim.current()) return held;
  if (!request.may_prepare) return needs_preparing();
  absl::StatusOr<Interim::Held> held = planning_->interim.open(request.limit());
  MEMPLAN_RETURN_IF_ERROR(unless_given_up(held.status()));
  planning_->interim.close_soon();  // Unless it serves a request.
  return held;
}

// Nothing if the request needs more than that.
std::optional<ServedModel::Outputs> ServedModel::run_if_small(Bytes most_bytes,
                                                              const absl::Status& reason,
                                                              const Request& request) {
  auto& [model, plans, interim, small_requests, compilations] = *planning_;
  const absl::StatusOr<Interim::Held> held = open_interim(request);
  if (!held.ok()) return held.status();
  Bytes bytes = 0;
  Outputs outputs = interim.run_within(most_bytes, **held, request.inputs, request.options, bytes);
  const bool is_large = absl::IsResourceExhausted(outputs.status());
  const Shapes shapes = shapes_of(request.inputs);
  if (small_requests && (is_large || outputs.ok()))
    small_requests->note(shapes, is_large ? most_bytes : std::min(bytes, most_bytes - 1));
  if (is_large) return std::nullopt;
  if (small_requests && !compilations.is_busy()) interim.close();
  if (!outputs.ok()) return outputs;
  if (small_requests && model->files().is_random)
    return reason;  // Its draws are to be stock's own.
  if (!small_requests) compilations.note_refusal(shapes, reason);
  count_stock_run(reason.message());
  return outputs;
}

ServedModel::Outputs ServedModel::run_unplanned(const Request& request, const absl::Status& reason,
                                                bool is_for_good) {
  if (!is_left_to_stock(unless_given_up(reason))) return reason;
  MEMPLAN_ASSIGN_OR_RETURN(const Interim::Held held, open_interim(request));
  Outputs outputs =
      planning_->interim.run(*held, request.inputs, request.options, /*may_overdraw=*/true);
  if (!outputs.ok()) return outputs;
  if (is_for_good) planning_->compilations.note_refusal(shapes_of(request.inputs), reason);
  count_stock_run(reason.message());
  return outputs;
}

// Under a budget, a request that does not fit without its plan waits for that, unless the compiler
// has just been killed.
ServedModel::Outputs ServedModel::run_until_compiled(const Request& request) {
  auto& [model, plans, interim, small_requests, compilations] = *planning_;
  // In this order, so that it is not opened again just as a plan has taken over.
  Interim::Held held = interim.current();
  const auto plan = plans.find(request.inputs, request.options, Plans::Fit::kWithAnyArena);
  if (!plan && held == nullptr) {
    MEMPLAN_ASSIGN_OR_RETURN(held, open_interim(request));
  }
  const bool may_overdraw = compilations.is_pausing();
  Outputs outputs = plan ? run_on(*plan, request, may_overdraw)
                         : interim.run(*held, request.inputs, request.options, may_overdraw);
  if (outputs.ok()) {
    compilations.compile_later(request.inputs);
    ledger_->count_run(ServedBy::kInterim);
    return outputs;
  }
  if (may_overdraw || !absl::IsResourceExhausted(outputs.status()) ||
      !model->session_options().value_or(SessionOptions()).budget)
    return plan ? run_unplanned(request, outputs.status(), /*is_for_good=*/false) : outputs;
  if (!request.may_prepare) return needs_preparing();
  compilations.compile_later(request.inputs);
  held = nullptr;
  MEMPLAN_RETURN_IF_ERROR(compilations.wait_until_idle(request.limit(), /*or_pausing=*/true));
  return serve(request.inputs, request.options, /*may_prepare=*/true);
}

ServedModel::Outputs ServedModel::run_without_open_plan(const Request& request) {
  auto& [model, plans, interim, small_requests, compilations] = *planning_;
  absl::Status refusal = compilations.known_refusal(shapes_of(request.inputs));
  if (refusal.ok() && !compilations.is_busy()) {
    if (!request.may_prepare) return needs_preparing();
    absl::StatusOr<bool> is_open = plans.open_for(request.inputs, request.limit());
    if (!is_open.value_or(false))
      refusal = is_open.ok() ? compilations.check_worth_trying(request.inputs) : is_open.status();
    const bool is_to_compile = refusal.ok() && !*is_open;
    if (is_to_compile && !model->files().is_small() && !settings_.asks_for_a_plan() &&
        !model->needs_streaming() && model->is_cached_in_memory()) {
      const Bytes copies = model->disk_folder().empty() ? kCopiesWhileCompiling : kCopiesInAFolder;
      const absl::Status reason =
          refused("the cache is in memory, where a plan would take more than it saves");
      if (auto outputs = run_if_small(copies * model->files().bytes(), reason, request))
        return *std::move(outputs);
    }
    if (is_to_compile &&
        (settings_.compiling == Compiling::kWaitedFor || model->needs_streaming())) {
      interim.close();
      const auto wanted =
          WantedPlan::of(request.inputs, session::device_for(settings_.options.session));
      refusal = wanted.ok() ? compilations.compile_now(*wanted, request.limit()) : wanted.status();
      is_open = refusal.ok();
      if (absl::IsAborted(refusal)) refusal = absl::OkStatus();
    }
    if (const auto plan =
            is_open.value_or(false) ? plans.find(request.inputs, request.options) : std::nullopt) {
      interim.close();
      return run_from(*plan, request);
    }
  }
  if (refusal.ok()) return run_until_compiled(request);
  if (!is_left_to_stock(unless_given_up(refusal))) return refusal;
  const auto plan = plans.find(request.inputs, request.options, Plans::Fit::kWithAnyArena);
  if (!plan) return run_unplanned(request, refusal, /*is_for_good=*/true);
  Outputs outputs = run_from(*plan, request);
  if (outputs.ok()) compilations.note_refusal(shapes_of(request.inputs), refusal);
  return outputs;
}

ServedModel::Outputs ServedModel::run_from(const Plans::Found& plan, const Request& request) {
  Outputs outputs = run_on(plan, request);
  if (absl::IsResourceExhausted(outputs.status()) && !request.options.may_exceed_budget)
    return outputs;
  if (!outputs.ok()) return run_unplanned(request, outputs.status(), /*is_for_good=*/false);
  ledger_->count_run();
  return outputs;
}

ServedModel::Outputs ServedModel::serve(absl::Span<const NamedValue> inputs,
                                        const RunOptions& options, bool may_prepare) {
  const Request request{inputs, options, may_prepare};
  if (options.state) return run_with_state(request);
  if (!may_prepare && warnings_.has_any()) return needs_preparing();  // They are taken after that.
  if (planning_->small_requests) {
    const std::optional<bool> is_small = planning_->small_requests->has(shapes_of(inputs));
    if (is_small.value_or(false)) return too_small();
    if (!is_small && !may_prepare) return needs_preparing();
    if (auto outputs = is_small
                           ? std::nullopt
                           : run_if_small(SmallRequests::kLeastBytesToPlan, too_small(), request))
      return *std::move(outputs);
    if (!is_small && planning_->plans.find(inputs, options) && !planning_->compilations.is_busy())
      planning_->interim.close();
  }
  const std::optional<Plans::Found> plan = planning_->plans.find(inputs, options);
  return plan ? run_from(*plan, request) : run_without_open_plan(request);
}

absl::StatusOr<std::shared_ptr<const session::StockSession>> ServedModel::open_stock(
    const ModelSource& source) const {
  MEMPLAN_ASSIGN_OR_RETURN(const session::Provider provider,
                           session::provider_for(settings_.options.session));
  MEMPLAN_ASSIGN_OR_RETURN(
      session::StockSession opened,
      session::StockSession::open(
          source, provider,
          {static_cast<GraphOptimizationLevel>(settings_.options.optimization_level)}));
  return std::make_shared<const session::StockSession>(std::move(opened));
}

ServedModel::Outputs ServedModel::run(absl::Span<const NamedValue> inputs,
                                      const RunOptions& options) {
  if (options.last_tokens && !options.state) return session::last_tokens_need_a_state();
  if (options.state && !planning_) return session_for_states({}).status();
  Outputs outputs = planning_ ? serve(inputs, options, /*may_prepare=*/true) : plannable_;
  if (options.state || !is_left_to_stock(outputs.status())) return outputs;
  std::unique_lock turn(turn_to_open_stock_.get());
  if (stock_ == nullptr) {
    MEMPLAN_ASSIGN_OR_RETURN(const Place intact, cached().files().intact_path());
    MEMPLAN_ASSIGN_OR_RETURN(stock_, open_stock({intact.path}));
  }
  turn.unlock();
  const std::string reason(outputs.status().message());
  outputs = run_on_host(stock_->provider().stream, inputs, options, [&](auto on_host) {
    return stock_->run(on_host, options.outputs, {options.deadline, options.stop});
  });
  if (outputs.ok()) ledger_->count_stock_run(reason);
  return outputs;
}

absl::StatusOr<State> ServedModel::new_state() {
  MEMPLAN_ASSIGN_OR_RETURN(const session::Core core, session_for_states({}));
  return core->new_state();
}

absl::Status ServedModel::compile_ahead(const std::optional<std::vector<NamedValue>>& request) {
  if (!planning_) return settings_.is_off ? absl::OkStatus() : plannable_;
  if (cached().is_small() || !open_plans().empty()) return absl::OkStatus();
  planning_->interim.close();
  return request ? planning_->compilations.compile_now(WantedPlan::of_shapes(*request), {})
                 : planning_->compilations.compile_given({}, nullptr);
}

std::vector<session::Core> ServedModel::open_plans() {
  return planning_ ? planning_->plans.cores() : std::vector<session::Core>();
}

absl::Status ServedModel::wait_until_compiled(const WaitLimit& limit) {
  return planning_ ? planning_->compilations.wait_until_idle(limit, /*or_pausing=*/false)
                   : absl::OkStatus();
}

absl::Status ServedModel::sleep() {
  if (!planning_) return absl::OkStatus();
  planning_->interim.close();
  absl::Status status;
  for (const session::Core& core : open_plans()) status.Update(core->sleep());
  return status;
}

absl::Status ServedModel::trim() {
  if (!planning_) return absl::OkStatus();
  planning_->interim.trim();
  absl::Status status;
  for (const session::Core& core : open_plans()) status.Update(core->trim());
  return status;
}

}  // namespace memplan::serving
