// A request goes to the first open plan that accepts it. If none does, one thread at a time opens
// the entry's other folders, and compiles for the request if none of those accepts it either.
//
// A child of a fork opens the folders again, so that its sessions have threads. If it may no longer
// read them, it goes on with its parent's sessions, as it would with stock ones.

#include "runtime/serving/plans.h"

#include <fcntl.h>
#include <unistd.h>

#include "runtime/ort/provider.h"
#include "runtime/serving/verdicts.h"
#include "runtime/session/lock_within.h"
#include "runtime/weights/process_locks.h"
#include "schema/base/errors.h"

namespace memplan::serving {
namespace {

constexpr std::size_t kMostRemembered = 256;

std::mutex& serving_lock() { return session::process_locks().serving; }

}  // namespace

Plans::OpenList Plans::open_list() {
  const pid_t process = getpid();
  const std::scoped_lock lock(serving_lock());
  if (std::exchange(process_, process) != process) {
    inherited_.insert(inherited_.end(), open_->begin(), open_->end());
    open_ = std::make_shared<std::vector<Open>>();
  }
  return open_;
}

std::vector<Session> Plans::sessions() {
  std::vector<Session> sessions;
  for (const OpenList list = open_list(); const Open& plan : *list)
    sessions.push_back(plan.session);
  return sessions;
}

std::optional<Session> Plans::find(absl::Span<const NamedValue> inputs, const RunOptions& options) {
  for (const OpenList list = open_list(); const Open& plan : *list) {
    const bool holds_states = plan.name == CompiledFolders::kGiven;
    if (options.state ? holds_states : plan.session.accepts(inputs, options).ok())
      return plan.session;
  }
  return std::nullopt;
}

absl::StatusOr<std::unique_lock<std::timed_mutex>> Plans::take_turn(const WaitLimit& limit) {
  std::unique_lock lock(serving_lock());
  std::timed_mutex& turn = turns_[getpid()];
  lock.unlock();
  return session::lock_within(turn, limit);
}

absl::StatusOr<std::optional<Session>> Plans::open(const std::string& name) {
  SessionOptions options = model_.options().session;
  options.runs_after_fork = true;
  if (has_opened_one_) options.config_entries[session::kDrawsOtherNoise] = "1";
  absl::StatusOr<std::optional<Session>> opened = folders_.open(name, options);
  has_opened_one_ |= opened.ok() && opened->has_value();
  return opened;
}

// On CUDA each would hold the weights, so only the latest stays beside that of the user's states.
void Plans::keep(const Open& plan, const std::vector<std::string>& replaced) {
  const OpenList before = open_list();
  auto after = std::make_shared<std::vector<Open>>(1, plan);
  const bool is_cuda = plan.session.arenas().device().is_cuda();
  std::ranges::copy_if(*before, std::back_inserter(*after), [&](const Open& other) {
    return other.name == CompiledFolders::kGiven ||
           (!is_cuda && std::ranges::count(replaced, other.name) == 0);
  });
  const std::scoped_lock lock(serving_lock());
  open_ = std::move(after);
}

void Plans::take_over_from_parent() {
  if (!open_list()->empty() || inherited_.empty()) return;
  if (faccessat(AT_FDCWD, model_.entry().folder().c_str(), R_OK, AT_EACCESS) == 0) return;
  const std::scoped_lock lock(serving_lock());
  open_ = std::make_shared<std::vector<Open>>(inherited_);
}

absl::StatusOr<Session> Plans::open_given(const WaitLimit& limit, MissedMemory* missed) {
  constexpr const char* kName = CompiledFolders::kGiven;
  for (const OpenList list = open_list(); const Open& plan : *list) {
    if (plan.name == kName) return plan.session;
  }
  MEMPLAN_ASSIGN_OR_RETURN(std::optional<Session> session, open(kName));
  if (!session) {
    MEMPLAN_RETURN_IF_ERROR(folders_.compile_given(limit, missed));
    MEMPLAN_ASSIGN_OR_RETURN(session, open(kName));
  }
  if (!session) return refused("the folder that was just compiled is damaged");
  keep({kName, *session}, {});
  return *session;
}

absl::Status Plans::start(const WaitLimit& limit, MissedMemory* missed) {
  MEMPLAN_ASSIGN_OR_RETURN(const auto turn, take_turn(limit));
  if (!model_.options().dims.empty() || !model_.options().state.empty())
    return open_given(limit, missed).status();
  const std::vector<std::string> names = folders_.names();
  if (names.empty()) return absl::OkStatus();
  // If it cannot be opened, the first request will say so.
  if (const auto opened = open(names.front()).value_or(std::nullopt))
    keep({names.front(), *opened}, {});
  return absl::OkStatus();
}

absl::StatusOr<Session> Plans::given(const WaitLimit& limit) {
  MEMPLAN_ASSIGN_OR_RETURN(const auto turn, take_turn(limit));
  take_over_from_parent();
  return open_given(limit, nullptr);
}

absl::StatusOr<Session> Plans::open_or_compile(absl::Span<const NamedValue> inputs,
                                               const RunOptions& options, Failure& failure) {
  MEMPLAN_RETURN_IF_ERROR(model_.entry().hold());
  std::set<std::string> tried;
  for (const OpenList list = open_list(); const Open& plan : *list) tried.insert(plan.name);
  CompiledFolders::Compiled compiled;
  while (true) {
    failure.is_of_compiling = false;
    for (const std::string& name : folders_.names()) {
      if (!tried.insert(name).second) continue;
      MEMPLAN_ASSIGN_OR_RETURN(const std::optional<Session> session, open(name));
      if (!session || !session->accepts(inputs, options).ok()) continue;
      keep({name, *session}, compiled.replaced);
      return *session;
    }
    failure.is_of_compiling = true;
    if (!compiled.name.empty())
      return refused("the plan that was compiled for it does not take it");
    MEMPLAN_ASSIGN_OR_RETURN(compiled,
                             folders_.compile_for(inputs, tried, {options.deadline, options.stop}));
    const std::scoped_lock lock(serving_lock());
    if (!compiled.warning.empty()) warnings_.push_back(compiled.warning);
  }
}

absl::StatusOr<Session> Plans::prepare(absl::Span<const NamedValue> inputs,
                                       const RunOptions& options) {
  const Shapes shapes = shapes_of(inputs);
  if (const std::scoped_lock lock(serving_lock()); refused_.contains(shapes))
    return left_to_stock(refused_.at(shapes));
  MEMPLAN_ASSIGN_OR_RETURN(const auto turn, take_turn({options.deadline, options.stop}));
  take_over_from_parent();
  if (std::optional<Session> session = find(inputs, options)) return *std::move(session);
  Failure failure{shapes};
  absl::StatusOr<Session> session = open_or_compile(inputs, options, failure);
  if (session.ok()) return session;
  absl::Status status = unless_given_up(session.status());
  const std::scoped_lock lock(serving_lock());
  if (doubtful_.size() >= kMostRemembered) doubtful_.clear();
  if (is_left_to_stock(status)) doubtful_[std::string(status.message())] = std::move(failure);
  return status;
}

void Plans::confirm_failure(const std::string& reason) {
  std::unique_lock lock(serving_lock());
  const auto failure = doubtful_.extract(reason);
  if (!failure) return;
  if (refused_.size() < kMostRemembered) refused_[failure.mapped().shapes] = reason;
  lock.unlock();
  if (failure.mapped().is_of_compiling) folders_.remember_failure(failure.mapped().shapes, reason);
}

std::optional<std::string> Plans::take_warning() {
  const std::scoped_lock lock(serving_lock());
  if (warnings_.empty()) return std::nullopt;
  std::string warning = std::move(warnings_.back());
  warnings_.pop_back();
  return warning;
}

}  // namespace memplan::serving
