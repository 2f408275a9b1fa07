#pragma once

#include <memplan/resolve.h>

#include "runtime/ort/lean_session.h"
#include "runtime/serving/cache/cached_model.h"
#include "runtime/session/admission.h"
#include "runtime/weights/per_process.h"

namespace memplan::serving {

// Serves the requests that no plan takes, in a LeanSession. Thread-safe, also across a fork.
class Interim {
 public:
  using Outputs = absl::StatusOr<std::vector<SessionValue>>;
  struct Open;
  using Held = std::shared_ptr<Open>;

  Interim(const CachedModel& model, std::shared_ptr<session::Ledger> ledger)
      : model_(model), ledger_(std::move(ledger)) {}

  Held current();  // Null if it is closed.
  absl::StatusOr<Held> open(const WaitLimit& limit);
  // Runs in flight end first.
  void close();
  // It has only been opened to give an error. That should not cost the server its memory for good,
  // nor a burst of wrong requests an opening each. So close_if_due() closes it a little later.
  void close_soon();
  void close_if_due();

  Outputs run(Open& opened, absl::Span<const NamedValue> inputs, const RunOptions& options,
              bool may_overdraw);
  // ResourceExhausted as soon as it needs more than `most_bytes`. Otherwise `bytes` gets what it
  // did.
  Outputs run_within(Bytes most_bytes, Open& opened, absl::Span<const NamedValue> inputs,
                     const RunOptions& options, Bytes& bytes);
  absl::Status write_interface(const CacheEntry& entry, const WaitLimit& limit);
  void trim();

  // From a compiler's message::Rows. Until it is closed, a large batch then runs a few rows at a
  // time.
  void learn_rows(const std::string& message);

 private:
  struct Rows {
    std::vector<std::string> inputs;
    Resolver resolver;
  };
  using Clock = std::chrono::steady_clock;

  std::int64_t rows_at_once(const Rows& rows, absl::Span<const NamedValue> inputs) const;
  Outputs run_in(const ArenaSet& pool, Open& opened, absl::Span<const NamedValue> inputs,
                 const RunOptions& options);

  const CachedModel& model_;
  const std::shared_ptr<session::Ledger> ledger_;
  session::PerProcess<std::timed_mutex> turn_to_open_;
  std::atomic<Clock::time_point> closes_at_ = Clock::time_point::max();
  // These two are under ProcessLocks::serving.
  Held open_;
  std::shared_ptr<const Rows> rows_;
};

}  // namespace memplan::serving
