#include "runtime/session/budget_turn.h"

#include <unistd.h>

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/weights/process_locks.h"

namespace memplan::session {

class BudgetTurns {
 public:
  explicit BudgetTurns(MemoryBudget own) : budget(std::move(own)) {}

  const MemoryBudget budget;
  const pid_t process = getpid();  // A child of fork() must not wait for its parent's runs.
  std::mutex mutex;
  std::condition_variable_any changed;
  int running = 0;
  int asking_to_go_alone = 0;  // With the one that is alone.
  std::thread::id last_thread;
  std::chrono::steady_clock::time_point when_threads_last_met;
};

std::shared_ptr<BudgetTurns> turns_under(const MemoryBudget& budget) {
  const std::scoped_lock lock(process_locks().loading);
  static auto* const all = new std::vector<std::weak_ptr<BudgetTurns>>();
  std::erase_if(*all, [](const auto& turns) { return turns.expired(); });
  for (const auto& known : *all) {
    auto turns = known.lock();
    if (turns != nullptr && turns->budget == budget && turns->process == getpid()) return turns;
  }
  auto turns = std::make_shared<BudgetTurns>(budget);
  all->push_back(turns);
  return turns;
}

absl::Status BudgetTurn::go_with_others(const WaitLimit& limit) {
  leave();
  std::unique_lock lock(turns_.mutex);
  if (!turns_.changed.wait_until(lock, limit.stop, limit.deadline,
                                 [&] { return turns_.asking_to_go_alone == 0; }))
    return limit.check();
  ++turns_.running;
  place_ = Place::kWithOthers;
  return absl::OkStatus();
}

absl::Status BudgetTurn::go_alone(const WaitLimit& limit) {
  leave();
  std::unique_lock lock(turns_.mutex);
  ++turns_.asking_to_go_alone;
  if (!turns_.changed.wait_until(lock, limit.stop, limit.deadline,
                                 [&] { return turns_.running == 0; })) {
    --turns_.asking_to_go_alone;
    turns_.changed.notify_all();
    return limit.check();
  }
  ++turns_.running;
  place_ = Place::kAlone;
  return absl::OkStatus();
}

void BudgetTurn::leave() {
  if (place_ == Place::kNone) return;
  const std::scoped_lock lock(turns_.mutex);
  --turns_.running;
  if (place_ == Place::kAlone) --turns_.asking_to_go_alone;
  place_ = Place::kNone;
  const std::thread::id earlier = std::exchange(turns_.last_thread, std::this_thread::get_id());
  if (earlier != turns_.last_thread && earlier != std::thread::id())
    turns_.when_threads_last_met = std::chrono::steady_clock::now();
  turns_.changed.notify_all();
}

bool BudgetTurn::has_company() const {
  constexpr std::chrono::seconds kLately(1);
  const std::scoped_lock lock(turns_.mutex);
  const bool was_another =
      turns_.last_thread != std::thread::id() && turns_.last_thread != std::this_thread::get_id();
  return turns_.running > 1 || was_another ||
         std::chrono::steady_clock::now() < turns_.when_threads_last_met + kLately;
}

}  // namespace memplan::session
