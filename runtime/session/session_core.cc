#include "runtime/session/session_core.h"

#include <malloc.h>

#include "runtime/session/lock_within.h"
#include "runtime/session/provider_for.h"
#include "schema/base/errors.h"

namespace memplan::internal {
namespace {

constexpr int kMostTriesBesideAWriter = 3;

}  // namespace

SessionCore::SessionCore(ArenaSet own_arenas, session::Dispatch dispatch,
                         std::vector<std::shared_ptr<session::WeightFile>> files,
                         const SessionOptions& options, std::shared_ptr<session::Ledger> own_ledger)
    : arenas(std::move(own_arenas)),
      ledger(std::move(own_ledger)),
      dispatch_(std::move(dispatch)),
      files_(std::move(files)),
      forks_(session::threads_of(options)),
      admission_(arenas.budget(), ledger),
      executor_(arenas, options.cuda_graphs) {
  for (const session::LoadedModel& variant : dispatch_.variants)
    unbound_tensors_ = std::max(unbound_tensors_, variant.unbound_tensors());
}

// Runs that are still queued read the weights.
SessionCore::~SessionCore() { stream().synchronize().IgnoreError(); }

session::Room SessionCore::room() const {
  session::Room room = dispatch_.room;
  if (!forks_.has_all_it_had()) room.lanes = 1;
  return room;
}

absl::StatusOr<std::vector<SessionValue>> SessionCore::run(const Choice& choice,
                                                           absl::Span<const NamedValue> inputs,
                                                           const RunOptions& given,
                                                           bool may_overdraw) {
  MEMPLAN_RETURN_IF_ERROR(forks_.check());
  std::optional<RunOptions> with_usable;
  if (!given.output_buffers.empty()) {
    with_usable.emplace(given).output_buffers = dispatch_.model_of(choice).output_buffers.usable(
        given.output_buffers, inputs, given.outputs, arenas.device());
  }
  const RunOptions& options = with_usable ? *with_usable : given;
  const session::RunInProgress in_progress;
  // A run that may have read a file while it was being written is repeated, once that is whole
  // again.
  for (int tries = 1;; ++tries) {
    // States would grow without a bound, so a run with one is refused if it does not fit.
    auto outputs = admission_.run({options.deadline, options.stop},
                                  may_overdraw && options.may_exceed_budget && !options.state,
                                  [&] { return run_once(choice, inputs, options); });
    if (!absl::IsAborted(outputs.status()) || tries == kMostTriesBesideAWriter) return outputs;
  }
}

absl::StatusOr<std::vector<SessionValue>> SessionCore::choose_and_run(
    absl::Span<const NamedValue> inputs, const RunOptions& options) {
  MEMPLAN_ASSIGN_OR_RETURN(const Choice choice, choose(inputs, options, room()));
  auto outputs = run(choice, inputs, options);
  if (outputs.ok()) ledger->count_run();
  return outputs;
}

absl::StatusOr<std::vector<SessionValue>> SessionCore::run_once(const Choice& choice,
                                                                absl::Span<const NamedValue> inputs,
                                                                const RunOptions& options) {
  MEMPLAN_ASSIGN_OR_RETURN(const session::WeightWatch weights, session::WeightWatch::start(files_));
  MEMPLAN_ASSIGN_OR_RETURN(const session::WeightSet::Pin resident,
                           dispatch_.model_of(choice).weights().pin());
  std::unique_lock<std::timed_mutex> stream_lock;
  std::atomic<bool> has_run = false;
  const auto serve =
      [&](const session::LoadedModel& model, const session::Request& request,
          const session::RowSlice* slice) -> absl::StatusOr<std::vector<SessionValue>> {
    if (arenas.device().is_cuda() && !stream_lock) {
      MEMPLAN_ASSIGN_OR_RETURN(
          stream_lock, session::lock_within(stream_mutex_, {options.deadline, options.stop}));
    }
    SessionStats counts;
    auto outputs = executor_.run(model, request, options, counts, {slice, &weights});
    counts.runs = counts.runs > 0 && !has_run.exchange(true) ? 1 : 0;
    add_to_stats(counts);
    return outputs;
  };
  auto outputs = dispatch_.run(choice, inputs, options, serve);
  ledger->note_working_bytes(arenas.arena_bytes() + arenas.stats().fallback_peak_bytes);
  // A kernel may have failed for the weights that it read.
  if (!outputs.ok()) MEMPLAN_RETURN_IF_ERROR(weights.confirm());
  return outputs;
}

void SessionCore::add_to_stats(const SessionStats& counts) {
  runs_ += counts.runs;
  kernel_calls_ += counts.kernel_calls;
  allocations_in_arena_ += counts.allocations_in_arena;
  allocations_in_pool_ += counts.allocations_in_pool;
  graph_replays_ += counts.graph_replays;
  fetched_weight_bytes_ += counts.fetched_weight_bytes;
}

absl::StatusOr<State> SessionCore::new_state() const {
  MEMPLAN_RETURN_IF_ERROR(forks_.check());
  return State::create(dispatch_.variants.front().resolver.schema(),
                       {.device = arenas.device(), .budget = arenas.budget()});
}

absl::Status SessionCore::give_back(bool with_weights) {
  MEMPLAN_RETURN_IF_ERROR(forks_.check());
  // A request that runs alone would otherwise find memory that is neither idle nor free yet.
  return admission_.beside_others([&] {
    const std::scoped_lock lock(stream_mutex_);
    MEMPLAN_RETURN_IF_ERROR(stream().synchronize());
    executor_.trim();
    if (with_weights) give_weights_back();
    malloc_trim(0);
    return absl::OkStatus();
  });
}

void SessionCore::give_weights_back() const {
  bool is_idle = true;
  for (const session::LoadedModel& variant : dispatch_.variants)
    is_idle &= variant.weights().sleep();
  for (const auto& file : files_) {
    if (is_idle) file->let_go(file->all_bytes());
  }
}

SessionStats SessionCore::stats() const {
  return {runs_,
          kernel_calls_,
          allocations_in_arena_,
          allocations_in_pool_,
          unbound_tensors_,
          graph_replays_,
          fetched_weight_bytes_};
}

}  // namespace memplan::internal
