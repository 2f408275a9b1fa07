#pragma once

#include <list>
#include <thread>

#include "runtime/serving/interim.h"
#include "runtime/serving/plans.h"
#include "runtime/serving/wanted_plan.h"
#include "runtime/serving/warnings.h"

namespace memplan::serving {

// Gets a model the plans that it lacks, and opens them. Thread-safe, also across a fork.
class Compilations {
 public:
  Compilations(const CachedModel& model, Plans& plans, Interim& interim, session::Ledger& ledger,
               Warnings& warnings)
      : model_(model), plans_(plans), interim_(interim), ledger_(ledger), warnings_(warnings) {}

  // Not OK if no plan is to be expected for such a request, and then why.
  absl::Status known_refusal(const Shapes& shapes) const;
  absl::Status check_worth_trying(absl::Span<const NamedValue> inputs) const;
  // The request has been served without a plan for that reason, and so is a valid one.
  void note_refusal(const Shapes& shapes, const absl::Status& reason);

  // These two return Aborted if the compiler was killed.
  absl::Status compile_now(const WantedPlan& wanted, const WaitLimit& limit) {
    return compile_for(wanted, /*is_in_background=*/false, limit);
  }
  absl::Status compile_given(const WaitLimit& limit, MissedMemory* missed);

  // In a thread of its own, which closes the interim session once no plan is wanted any more. It
  // returns when the compiler has been started, since the session or the process may end at once.
  void compile_later(absl::Span<const NamedValue> inputs);
  bool is_busy() { return worker_.get().is_busy; }
  // Before it tries a killed compiler again.
  bool is_pausing() { return worker_.get().is_pausing; }
  absl::Status wait_until_idle(const WaitLimit& limit, bool or_pausing);

 private:
  struct Worker {
    std::timed_mutex turn;  // To compile.
    std::atomic<bool> is_busy = false;
    std::atomic<bool> is_pausing = false;
    // Some process's has been at work since it became busy.
    std::atomic<bool> has_compiler = false;
    std::mutex mutex;              // Of the next two.
    std::list<WantedPlan> wanted;  // The first is being worked on.
    std::jthread thread;
  };

  void work(Worker& worker, const std::stop_token& stop);
  absl::Status compile_with_retries(const WantedPlan& wanted, const std::stop_token& stop);
  absl::Status compile_for(const WantedPlan& wanted, bool is_in_background, const WaitLimit& limit);
  absl::StatusOr<message::AnswerT> do_job(message::JobT job, const CacheEntry& entry,
                                          const WaitLimit& limit);

  const CachedModel& model_;
  Plans& plans_;
  Interim& interim_;
  session::Ledger& ledger_;
  Warnings& warnings_;
  std::map<Shapes, absl::Status> refusals_;  // Under ProcessLocks::serving.
  session::PerProcess<Worker> worker_;       // Its thread uses all the rest, so it ends first.
};

}  // namespace memplan::serving
