#pragma once

#include <atomic>
#include <mutex>

#include <memplan/session.h>

#include "runtime/execute/executor.h"
#include "runtime/session/admission.h"
#include "runtime/session/dispatch.h"
#include "runtime/weights/process_locks.h"

namespace memplan::internal {

// What the copies of a Session share: its graphs, its arenas, and the turns that requests take.
class SessionCore {
 public:
  SessionCore(ArenaSet own_arenas, session::Dispatch dispatch,
              std::vector<std::shared_ptr<session::WeightFile>> files,
              const SessionOptions& options, std::shared_ptr<session::Ledger> own_ledger);
  SessionCore(const SessionCore&) = delete;
  SessionCore& operator=(const SessionCore&) = delete;
  ~SessionCore();

  using Choice = session::Dispatch::Choice;  // It borrows the inputs.
  session::Room room() const;
  absl::StatusOr<Choice> choose(absl::Span<const NamedValue> inputs, const RunOptions& options,
                                const session::Room& within) const {
    return dispatch_.choose(inputs, options, within);
  }
  // The caller counts the run in the ledger. `may_overdraw` is as for Admission.
  absl::StatusOr<std::vector<SessionValue>> run(const Choice& choice,
                                                absl::Span<const NamedValue> inputs,
                                                const RunOptions& given, bool may_overdraw = true);
  // Both, within its own room. This one counts the run.
  absl::StatusOr<std::vector<SessionValue>> choose_and_run(absl::Span<const NamedValue> inputs,
                                                           const RunOptions& options);
  absl::StatusOr<State> new_state() const;
  absl::Status trim() { return give_back(/*with_weights=*/false); }
  absl::Status sleep() { return give_back(/*with_weights=*/true); }
  SessionStats stats() const;

  const session::Signature& signature() const { return dispatch_.variants.front().signature; }
  const Rows& rows() const { return dispatch_.rows; }
  bool can_be_freed() const { return forks_.has_all_it_had(); }

  const ArenaSet arenas;
  const std::shared_ptr<session::Ledger> ledger;

 private:
  absl::Status give_back(bool with_weights);
  void give_weights_back() const;
  void add_to_stats(const SessionStats& counts);
  const DeviceStream& stream() const { return dispatch_.variants.front().provider().stream; }
  absl::StatusOr<std::vector<SessionValue>> run_once(const Choice& choice,
                                                     absl::Span<const NamedValue> inputs,
                                                     const RunOptions& options);

  const session::Dispatch dispatch_;
  const std::vector<std::shared_ptr<session::WeightFile>> files_;
  const session::ForkWitness forks_;
  const session::Admission admission_;
  // On CUDA one run at a time queues work, since a capture must have the stream to itself, and the
  // provider's cuDNN handle is not for two threads.
  std::timed_mutex stream_mutex_;
  session::Executor executor_;
  std::int64_t unbound_tensors_ = 0;
  std::atomic<std::int64_t> runs_ = 0;
  std::atomic<std::int64_t> kernel_calls_ = 0;
  std::atomic<std::int64_t> allocations_in_arena_ = 0;
  std::atomic<std::int64_t> allocations_in_pool_ = 0;
  std::atomic<std::int64_t> graph_replays_ = 0;
  std::atomic<Bytes> fetched_weight_bytes_ = 0;
};

}  // namespace memplan::internal
