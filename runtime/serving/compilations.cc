// The compiler does all the writing to the cache, so it needs nothing more of the process that has
// started it, and a short program leaves a plan for its next run. It claims the entry while it
// works. Any other process that wants a plan waits for that, and then looks again.
#include "runtime/serving/compilations.h"

#include <condition_variable>

#include "runtime/serving/cache/compiled_folders.h"
#include "runtime/serving/compiler_process.h"
#include "runtime/session/lock_within.h"
#include "runtime/session/provider_for.h"
#include "schema/base/errors.h"

namespace memplan::serving {
namespace {

constexpr std::size_t kMostRefusals = 256;
constexpr std::size_t kMostWanted = 8;
constexpr std::int64_t kMostCompilations = 16;
constexpr std::chrono::milliseconds kTimeBetweenLooks(10);
constexpr std::chrono::microseconds kTimeBetweenLooksForAStart(100);
constexpr std::chrono::seconds kLongestWaitForAStart(1);  // It takes about a millisecond.
// After a compiler has been killed. What was short of memory may have passed by then.
constexpr std::array kSecondsBeforeRetries = {1, 10, 100, 1000};
// A status's payload. Any other failure may be this process's own.
constexpr const char* kIsOfTheModel = "memplan/is-of-the-model";

absl::Status of_the_model(absl::Status status) {
  if (!absl::IsAborted(status)) status.SetPayload(kIsOfTheModel, absl::Cord());
  return status;
}

bool is_exiting = false;  // Under ProcessLocks::background.

// ONNX Runtime's static objects end with the process, so nothing of it may then be in use. Handlers
// run in reverse, and this one is added once the library has been at work.
void keep_exit_apart() {
  static std::atomic<bool> is_added = false;
  if (is_added.exchange(true)) return;
  std::atexit([] {
    const std::scoped_lock lock(session::process_locks().background);
    is_exiting = true;
  });
}

absl::StatusOr<bool> unless_exiting(absl::FunctionRef<absl::StatusOr<bool>()> work) {
  const std::scoped_lock lock(session::process_locks().background);
  return is_exiting ? absl::CancelledError("the process is ending") : work();
}

}  // namespace

absl::Status Compilations::known_refusal(const Shapes& shapes) const {
  const std::scoped_lock lock(session::process_locks().serving);
  const auto found = refusals_.find(shapes);
  return found != refusals_.end() ? found->second : absl::OkStatus();
}

absl::Status Compilations::check_worth_trying(absl::Span<const NamedValue> inputs) const {
  if (model_.settings().compiling == Settings::Compiling::kNever)
    return refused("the cache has no plan for it, and MEMPLAN_COMPILE=never");
  for (const auto& [name, value] : inputs) {
    if (model_.files().defaults.contains(name))
      return refused("it replaces a default that a plan depends on");
    if (!value.holds_numbers()) return refused("its inputs are not all tensors of numbers");
  }
  if (ledger_.compilations >= kMostCompilations)
    return refused("the model has been compiled for too many kinds of request");
  for (const CacheEntry::Held& entry : model_.entries()) {
    if (entry->is_own())
      MEMPLAN_RETURN_IF_ERROR(
          check_worth_compiling(*entry, prefix_for(model_.settings()), shapes_of(inputs)));
  }
  return absl::OkStatus();
}

void Compilations::note_refusal(const Shapes& shapes, const absl::Status& reason) {
  {
    const std::scoped_lock lock(session::process_locks().serving);
    if (refusals_.size() >= kMostRefusals) refusals_.erase(refusals_.begin());
    if (!refusals_.try_emplace(shapes, reason).second) return;
  }
  if (!reason.GetPayload(kIsOfTheModel)) return;
  if (const auto entry = model_.own_entry(); entry.ok())
    remember_failure(**entry, shapes, std::string(reason.message()));
}

absl::StatusOr<message::AnswerT> Compilations::do_job(message::JobT job, const CacheEntry& entry,
                                                      const WaitLimit& limit) {
  bool knows_rows = !job.is_in_background;
  const auto meanwhile = [&] {
    worker_.get().has_compiler = true;
    if (const std::optional<std::string> rows = knows_rows ? std::nullopt : entry.read(kRowsName)) {
      interim_.learn_rows(*rows);
      knows_rows = true;
    }
  };
  if (is_locked(entry.folder() / kClaimName)) {
    while (is_locked(entry.folder() / kClaimName)) {
      MEMPLAN_RETURN_IF_ERROR(limit.check());
      meanwhile();
      std::this_thread::sleep_for(kTimeBetweenLooks);
    }
    return message::AnswerT();
  }
  MEMPLAN_ASSIGN_OR_RETURN(const ModelFiles::Open opened, model_.files().open());
  for (const message::FileT& file : opened.files)
    job.files.push_back(std::make_unique<message::FileT>(file));
  job.model_name = model_.files().name();
  job.entry = entry.path();
  job.entry_descriptor = entry.descriptor().get();
  job.server = entry.is_temporary() ? getpid() : 0;
  MEMPLAN_ASSIGN_OR_RETURN(
      message::AnswerT answer,
      ask_compiler(std::move(job), model_.settings().options, limit, meanwhile));
  ledger_.compilations += answer.is_made ? 1 : 0;
  if (!answer.warning.empty()) warnings_.add(answer.warning);
  return answer;
}

absl::Status Compilations::compile_for(const WantedPlan& wanted, bool is_in_background,
                                       const WaitLimit& limit) {
  MEMPLAN_ASSIGN_OR_RETURN(const auto turn, session::lock_within(worker_.get().turn, limit));
  MEMPLAN_ASSIGN_OR_RETURN(const CacheEntry::Held entry, model_.own_entry());
  const Settings& settings = model_.settings();
  const auto open = [&] { return plans_.open_for(wanted.inputs, limit); };
  for (bool is_made = false;;) {
    message::JobT job = job_for(settings);
    job.prefix = prefix_for(settings);
    job.known = folder_names(*entry, job.prefix);
    MEMPLAN_ASSIGN_OR_RETURN(const bool is_open, is_in_background ? unless_exiting(open) : open());
    if (is_open) return absl::OkStatus();
    if (is_made) return of_the_model(refused("the plan that was compiled for it does not take it"));
    MEMPLAN_RETURN_IF_ERROR(check_worth_trying(wanted.inputs));
    job.name = new_name(settings);
    job.is_in_background = is_in_background;
    wanted.add_to(job);
    MEMPLAN_ASSIGN_OR_RETURN(const message::AnswerT answer, do_job(std::move(job), *entry, limit));
    MEMPLAN_RETURN_IF_ERROR(of_the_model(status_of(answer)));
    is_made = answer.is_made;
  }
}

absl::Status Compilations::compile_given(const WaitLimit& limit, MissedMemory* missed) {
  const Settings& settings = model_.settings();
  CacheEntry::Held entry;
  for (bool is_made = false;;) {
    MEMPLAN_ASSIGN_OR_RETURN(const bool is_open, plans_.open_given(limit));
    if (is_open) return absl::OkStatus();
    if (is_made) return refused("the folder that was just compiled is damaged");
    if (settings.compiling == Settings::Compiling::kNever)
      return absl::AbortedError("the cache has no plan for these sizes, and MEMPLAN_COMPILE=never");
    MEMPLAN_ASSIGN_OR_RETURN(entry, model_.own_entry());
    message::JobT job = job_for(settings);
    job.name = job.prefix = given_name(settings);
    job.dims = settings.options.dims;
    job.state = settings.options.state;
    MEMPLAN_ASSIGN_OR_RETURN(const message::AnswerT answer, do_job(std::move(job), *entry, limit));
    if (missed != nullptr && answer.has_missed_memory)
      *missed = {answer.total_bytes, settings.memory};
    MEMPLAN_RETURN_IF_ERROR(status_of(answer));
    is_made = answer.is_made;
  }
}

absl::Status Compilations::compile_with_retries(const WantedPlan& wanted,
                                                const std::stop_token& stop) {
  const auto compile = [&] {
    return without_exceptions(
        [&] { return compile_for(wanted, /*is_in_background=*/true, {.stop = stop}); });
  };
  absl::Status status = compile();
  for (const int seconds : kSecondsBeforeRetries) {
    if (!absl::IsAborted(status)) break;
    std::mutex mutex;
    std::unique_lock lock(mutex);
    worker_.get().is_pausing = true;
    std::condition_variable_any().wait_for(lock, stop, std::chrono::seconds(seconds),
                                           [] { return false; });
    worker_.get().is_pausing = false;
    status = compile();
  }
  return status;
}

// A plan for the largest request is likely to take the others too. The interim session is closed as
// soon as some plan can serve them all, if only with a larger arena.
void Compilations::work(Worker& worker, const std::stop_token& stop) {
  const auto needs_interim = [this](const WantedPlan& wanted) {
    return !plans_.find(wanted.inputs, {}, Plans::Fit::kWithAnyArena);
  };
  bool has_refused_one = false;
  std::unique_lock lock(worker.mutex);
  while (!worker.wanted.empty()) {
    worker.wanted.sort(
        [](const WantedPlan& one, const WantedPlan& other) { return one.bytes > other.bytes; });
    const WantedPlan& wanted = worker.wanted.front();
    lock.unlock();
    const absl::Status status = compile_with_retries(wanted, stop);
    if (absl::IsCancelled(status)) return;
    if (!status.ok()) note_refusal(wanted.shapes, status);
    has_refused_one |= needs_interim(wanted);
    lock.lock();
    worker.wanted.pop_front();
    if (has_refused_one || std::ranges::any_of(worker.wanted, needs_interim)) continue;
    lock.unlock();
    unless_exiting([this] {
      interim_.close();
      return true;
    }).IgnoreError();
    lock.lock();
  }
  worker.is_busy = false;
}

void Compilations::compile_later(absl::Span<const NamedValue> inputs) {
  Worker& worker = worker_.get();
  const Shapes shapes = shapes_of(inputs);
  std::unique_lock lock(worker.mutex);
  if (std::ranges::count(worker.wanted, shapes, &WantedPlan::shapes) > 0) return;
  absl::StatusOr<WantedPlan> wanted =
      WantedPlan::of(inputs, session::device_for(model_.settings().options.session));
  if (!wanted.ok()) return note_refusal(shapes, wanted.status());
  worker.wanted.push_back(*std::move(wanted));
  if (worker.wanted.size() > kMostWanted)
    worker.wanted.erase(std::ranges::min_element(std::next(worker.wanted.begin()),
                                                 worker.wanted.end(), {}, &WantedPlan::bytes));
  if (worker.is_busy) return;
  keep_exit_apart();
  worker.has_compiler = false;
  worker.thread =
      std::jthread([this, &worker](const std::stop_token& stop) { work(worker, stop); });
  worker.is_busy = true;
  lock.unlock();
  const WaitLimit limit{std::chrono::steady_clock::now() + kLongestWaitForAStart};
  while (!worker.has_compiler && worker.is_busy && !worker.is_pausing && limit.check().ok())
    std::this_thread::sleep_for(kTimeBetweenLooksForAStart);
}

absl::Status Compilations::wait_until_idle(const WaitLimit& limit, bool or_pausing) {
  while (is_busy() && !(or_pausing && is_pausing())) {
    MEMPLAN_RETURN_IF_ERROR(limit.check());
    std::this_thread::sleep_for(kTimeBetweenLooks);
  }
  return absl::OkStatus();
}

}  // namespace memplan::serving
