#pragma once

#include "runtime/ort/stock_session.h"
#include "runtime/serving/plans.h"
#include "runtime/serving/small_requests.h"

namespace memplan::serving {

// What every way in shares: it decides who serves each request, and counts them. Thread-safe.
//
// A way in that has a stock session of its own, as Python does, takes the steps of open() and run()
// one by one. Each step then answers with the codes of verdicts.h.
class ServedModel {
 public:
  using Outputs = absl::StatusOr<std::vector<SessionValue>>;

  static absl::StatusOr<std::shared_ptr<ServedModel>> open(const ModelSource& source,
                                                           const InferenceOptions& options);
  Outputs run(absl::Span<const NamedValue> inputs, const RunOptions& options);
  absl::StatusOr<State> new_state();
  absl::Status trim();
  InferenceStats stats();

  // It borrows the bytes of a model in memory, and compiles nothing yet.
  ServedModel(const ModelSource& source, InferenceOptions options);
  // Not OK if only stock can serve the model. None of the next six may then be called.
  const absl::Status& plannable() const { return plannable_; }
  const CachedModel& cached() const { return *cached_; }
  absl::Status start(const WaitLimit& limit, MissedMemory* missed);
  absl::Status check_size(absl::Span<const NamedValue> inputs);
  Outputs run_from_open_plan(absl::Span<const NamedValue> inputs, const RunOptions& options);
  Outputs run_from_plan(absl::Span<const NamedValue> inputs, const RunOptions& options);
  std::optional<std::string> take_warning() { return plans_->take_warning(); }
  // After stock has served a request without an error.
  void count_stock_run(const std::string& reason);

 private:
  Outputs run_on(const Session& session, absl::Span<const NamedValue> inputs,
                 const RunOptions& options);
  absl::StatusOr<Session> session_for_states(const WaitLimit& limit);
  absl::StatusOr<std::shared_ptr<const session::StockSession>> open_stock(const WaitLimit& limit);

  std::unique_ptr<const std::string> own_bytes_;
  const ModelSource source_;
  const InferenceOptions options_;
  absl::Status plannable_;
  std::unique_ptr<CachedModel> cached_;
  std::optional<Plans> plans_;
  std::optional<SmallRequests> small_requests_;
  std::atomic<std::int64_t> planned_runs_ = 0;

  // These are under ProcessLocks::serving.
  std::int64_t stock_runs_ = 0;
  std::string stock_reason_;
  std::shared_ptr<const session::StockSession> kept_stock_;  // Once it has been needed.
  std::weak_ptr<const session::StockSession> stock_;
  std::map<pid_t, std::timed_mutex> turns_to_open_stock_;
};

}  // namespace memplan::serving
