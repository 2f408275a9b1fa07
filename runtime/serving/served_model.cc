// No request that stock ONNX Runtime serves is refused. One that no plan can serve goes to a stock
// session, and so does one that fails, so that its error is stock's own. That session is opened
// only then, and is kept only once it has served a request: one wrong request should not cost a
// server the weights for good.

#include "runtime/serving/served_model.h"

#include <unistd.h>

#include "runtime/serving/stock_run.h"
#include "runtime/serving/verdicts.h"
#include "runtime/session/lock_within.h"
#include "runtime/session/provider_for.h"
#include "runtime/weights/process_locks.h"
#include "schema/base/errors.h"

namespace memplan::serving {
namespace {

// After a shorter run there is little to give back, and taking it again would cost too much.
constexpr std::chrono::milliseconds kRunWorthATrim(100);

}  // namespace

ServedModel::ServedModel(const ModelSource& source, InferenceOptions options)
    : source_(source), options_(std::move(options)) {
  auto cached = without_exceptions([&] { return CachedModel::open(source_, options_); });
  plannable_ = unless_given_up(cached.status());
  if (!cached.ok()) return;
  cached_ = *std::move(cached);
  plans_.emplace(*cached_);
  if (cached_->is_small()) small_requests_.emplace(*cached_);
}

absl::StatusOr<std::shared_ptr<ServedModel>> ServedModel::open(const ModelSource& source,
                                                               const InferenceOptions& options) {
  if (options.session.arenas) return invalid("it takes a budget, and no set of arenas");
  ModelSource own = source;
  auto bytes = std::make_unique<const std::string>(source.bytes.value_or(""));
  if (source.bytes) own.bytes = *bytes;
  auto model = std::make_shared<ServedModel>(own, options);
  model->own_bytes_ = std::move(bytes);
  if (model->plannable_.ok() && !model->small_requests_) {
    MEMPLAN_RETURN_IF_ERROR(model->start({}, options.missed_memory));
    return model;
  }
  if (!options.state.empty())
    return refused("a state needs a plan, and ", model->plannable_.message());
  MEMPLAN_ASSIGN_OR_RETURN(model->kept_stock_, model->open_stock({}));
  return model;
}

absl::Status ServedModel::start(const WaitLimit& limit, MissedMemory* missed) {
  return plans_->start(limit, missed);
}

absl::Status ServedModel::check_size(absl::Span<const NamedValue> inputs) {
  const absl::StatusOr<bool> is_small =
      small_requests_ ? small_requests_->has(shapes_of(inputs)) : false;
  if (!is_small.value_or(false)) return unless_given_up(is_small.status());
  return left_to_stock("the model and the request are too small to gain from a plan");
}

// Stock has no states, so a failure with one stands.
ServedModel::Outputs ServedModel::run_on(const Session& session,
                                         absl::Span<const NamedValue> inputs,
                                         const RunOptions& options) {
  const auto started = std::chrono::steady_clock::now();
  Outputs outputs = session.run_values(inputs, options);
  if (!outputs.ok()) return options.state ? outputs.status() : unless_given_up(outputs.status());
  ++planned_runs_;
  if (options_.trims_after_long_runs && std::chrono::steady_clock::now() - started > kRunWorthATrim)
    session.trim().IgnoreError();
  return outputs;
}

ServedModel::Outputs ServedModel::run_from_open_plan(absl::Span<const NamedValue> inputs,
                                                     const RunOptions& options) {
  const std::optional<Session> session = plans_->find(inputs, options);
  return session ? run_on(*session, inputs, options) : needs_preparing();
}

ServedModel::Outputs ServedModel::run_from_plan(absl::Span<const NamedValue> inputs,
                                                const RunOptions& options) {
  std::optional<Session> session = plans_->find(inputs, options);
  if (!session) {
    MEMPLAN_ASSIGN_OR_RETURN(session, options.state
                                          ? session_for_states({options.deadline, options.stop})
                                          : plans_->prepare(inputs, options));
  }
  return run_on(*session, inputs, options);
}

absl::StatusOr<Session> ServedModel::session_for_states(const WaitLimit& limit) {
  if (plans_ && !options_.state.empty()) return plans_->given(limit);
  return refused("the session was made without a state, such as past=present");
}

absl::StatusOr<std::shared_ptr<const session::StockSession>> ServedModel::open_stock(
    const WaitLimit& limit) {
  std::unique_lock lock(session::process_locks().serving);
  if (auto open = stock_.lock()) return open;
  std::timed_mutex& turn_to_open = turns_to_open_stock_[getpid()];
  lock.unlock();
  MEMPLAN_ASSIGN_OR_RETURN(const auto turn, session::lock_within(turn_to_open, limit));
  lock.lock();
  if (auto open = stock_.lock()) return open;
  lock.unlock();

  ModelSource source = source_;
  if (plannable_.ok() && !source.bytes) {
    MEMPLAN_ASSIGN_OR_RETURN(const Path* intact, cached_->intact_path());
    source.path = *intact;
  }

  MEMPLAN_ASSIGN_OR_RETURN(const session::Provider provider,
                           session::provider_for(options_.session));
  MEMPLAN_ASSIGN_OR_RETURN(
      session::StockSession opened,
      session::StockSession::open(
          source, provider, {static_cast<GraphOptimizationLevel>(options_.optimization_level)}));
  auto stock = std::make_shared<const session::StockSession>(std::move(opened));
  lock.lock();
  stock_ = stock;
  return stock;
}

ServedModel::Outputs ServedModel::run(absl::Span<const NamedValue> inputs,
                                      const RunOptions& options) {
  const absl::Status verdict = plannable_.ok() ? check_size(inputs) : plannable_;
  Outputs outputs = verdict.ok() ? run_from_plan(inputs, options) : verdict;
  if (options.state || !is_left_to_stock(outputs.status())) return outputs;
  const std::string reason(outputs.status().message());
  MEMPLAN_ASSIGN_OR_RETURN(const auto stock, open_stock({options.deadline, options.stop}));
  outputs = run_on_stock(*stock, inputs, options);
  if (!outputs.ok()) return outputs;
  count_stock_run(reason);
  const std::scoped_lock lock(session::process_locks().serving);
  kept_stock_ = stock;
  return outputs;
}

void ServedModel::count_stock_run(const std::string& reason) {
  if (plans_) plans_->confirm_failure(reason);
  const std::scoped_lock lock(session::process_locks().serving);
  if (stock_runs_ == 0) stock_reason_ = reason;
  ++stock_runs_;
}

absl::StatusOr<State> ServedModel::new_state() {
  MEMPLAN_ASSIGN_OR_RETURN(const Session session, session_for_states({}));
  return session.new_state();
}

absl::Status ServedModel::trim() {
  absl::Status status;
  for (const Session& session : plans_ ? plans_->sessions() : std::vector<Session>())
    status.Update(session.trim());
  return status;
}

InferenceStats ServedModel::stats() {
  InferenceStats stats{.compilations = plans_ ? plans_->compilations() : 0};
  for (const Session& session : plans_ ? plans_->sessions() : std::vector<Session>())
    stats.peak_working_bytes +=
        session.arenas().arena_bytes() + session.arenas().stats().fallback_peak_bytes;
  const std::scoped_lock lock(session::process_locks().serving);
  stats.runs = planned_runs_ + stock_runs_;
  stats.stock_runs = stock_runs_;
  if (stock_runs_ > 0) stats.stock_reason = stock_reason_;
  return stats;
}

}  // namespace memplan::serving
