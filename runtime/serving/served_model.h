#pragma once

#include "runtime/serving/compilations.h"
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
  // Gets a plan before the first request, unless it has one or is small. Without such a request's
  // shapes, it is for small sizes.
  absl::Status compile_ahead(const std::optional<std::vector<NamedValue>>& request);
  std::vector<session::Core> open_plans();
  absl::Status wait_until_compiled(const WaitLimit& limit);
  absl::Status trim();
  absl::Status sleep();
  const session::Ledger& ledger() const { return *ledger_; }

  // It compiles nothing yet.
  ServedModel(const ModelSource& source, Settings settings,
              std::shared_ptr<session::Ledger> ledger);
  // Not OK if only stock can serve the model. None of the rest may then be called.
  const absl::Status& plannable() const { return plannable_; }
  const CachedModel& cached() const { return *planning_->model; }
  absl::StatusOr<CacheEntry::Held> entry_with_interface(const WaitLimit& limit);
  // For a model that is not small: opens what is likely to serve the first request, and compiles
  // for the user's dims and state.
  absl::Status start(const WaitLimit& limit, MissedMemory* missed);
  Compilations& compilations() { return planning_->compilations; }
  absl::Status check_size(const Shapes& shapes) const;
  // Unless it `may_prepare`, it opens nothing and waits for no compiler.
  Outputs serve(absl::Span<const NamedValue> inputs, const RunOptions& options, bool may_prepare);
  std::optional<std::string> take_warning() { return warnings_.take(); }

 private:
  struct Planning {
    std::unique_ptr<CachedModel> model;
    Plans plans;
    Interim interim;
    std::optional<SmallRequests> small_requests;
    Compilations compilations;

    Planning(std::unique_ptr<CachedModel> own, const std::shared_ptr<session::Ledger>& ledger,
             Warnings& warnings);
  };
  struct Request {
    absl::Span<const NamedValue> inputs;
    const RunOptions& options;
    bool may_prepare = false;

    WaitLimit limit() const { return {options.deadline, options.stop}; }
  };

  Outputs run_on(const Plans::Found& plan, const Request& request, bool may_overdraw = true);
  Outputs run_from(const Plans::Found& plan, const Request& request);
  Outputs run_with_state(const Request& request);
  std::optional<Outputs> run_if_small(Bytes most_bytes, const absl::Status& reason,
                                      const Request& request);
  Outputs run_without_open_plan(const Request& request);
  Outputs run_until_compiled(const Request& request);
  Outputs run_unplanned(const Request& request, const absl::Status& reason, bool is_for_good);
  absl::StatusOr<Interim::Held> open_interim(const Request& request);
  void count_stock_run(absl::string_view reason);
  absl::StatusOr<session::Core> session_for_states(const WaitLimit& limit);
  absl::StatusOr<std::shared_ptr<const session::StockSession>> open_stock(
      const ModelSource& source) const;

  const Settings settings_;
  const std::shared_ptr<session::Ledger> ledger_;
  Warnings warnings_;
  absl::Status plannable_;
  std::optional<Planning> planning_;
  session::PerProcess<std::mutex> turn_to_open_stock_;
  std::shared_ptr<const session::StockSession>
      stock_;  // Under that turn, once open() has returned.
};

}  // namespace memplan::serving
