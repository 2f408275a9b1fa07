// Lets requests in under a budget, in the order in which they came.
//
// They run side by side. One that finds the budget full goes back to the head of the queue, behind
// others like it, and runs alone once those before it have ended. What may still be in its way is
// the outputs that other threads have been given. So while there are any, it tries again each time
// that one is dropped.
//
// A soft budget stands for a whole process, whose callers may keep any number of outputs. It does
// not count those, so there is no drop to wait for.

#include "runtime/session/admission.h"

#include <memplan/soft_budget.h>

#include <unistd.h>

#include <condition_variable>
#include <list>
#include <map>
#include <mutex>
#include <thread>

#include <absl/cleanup/cleanup.h>

#include "runtime/weights/process_locks.h"
#include "schema/base/errors.h"
#include "schema/base/variables.h"
#include "schema/plan/parse_bytes.h"

namespace memplan::session {
namespace {

// A caller may keep its outputs for good, and nothing tells whether it will.
constexpr std::chrono::milliseconds kLongestWaitForADrop(500);

enum class Company : std::uint8_t { kAny, kNone };

}  // namespace

class AdmissionQueue {
 public:
  explicit AdmissionQueue(MemoryBudget own) : budget(std::move(own)) {}

  absl::Status enter(Company company, const WaitLimit& limit) {
    std::unique_lock lock(mutex_);
    const bool is_alone = company == Company::kNone;
    const auto ticket = waiting_.insert(
        is_alone ? std::ranges::find(waiting_, Company::kAny) : waiting_.end(), company);
    const auto is_its_turn = [&] {
      return ticket == waiting_.begin() && (is_alone ? running_ == 0 : !has_one_alone_);
    };
    // The standard library may convert a deadline to another clock, where the latest overflows.
    const bool is_admitted =
        limit.deadline == WaitLimit().deadline
            ? changed_.wait(lock, limit.stop, is_its_turn)
            : changed_.wait_until(lock, limit.stop, limit.deadline, is_its_turn);
    waiting_.erase(ticket);
    changed_.notify_all();
    if (!is_admitted) return limit.check();
    ++running_;
    has_one_alone_ = is_alone;
    return absl::OkStatus();
  }

  void leave() {
    const std::scoped_lock lock(mutex_);
    --running_;
    has_one_alone_ = false;
    changed_.notify_all();
  }

  void note_output(std::thread::id owner) {
    if (process != getpid()) return;
    const std::scoped_lock lock(mutex_);
    ++live_outputs_[owner];
  }

  void note_drop(std::thread::id owner) {
    if (process != getpid()) return;
    const std::scoped_lock lock(mutex_);
    if (--live_outputs_[owner] == 0) live_outputs_.erase(owner);
    ++drops_;
    changed_.notify_all();
  }

  std::int64_t drops() {
    const std::scoped_lock lock(mutex_);
    return drops_;
  }

  // Whether there have been more than `seen`. It waits only while another thread has outputs.
  bool wait_for_drop(std::int64_t seen, const WaitLimit& limit) {
    std::unique_lock lock(mutex_);
    const auto deadline =
        std::min(limit.deadline, std::chrono::steady_clock::now() + kLongestWaitForADrop);
    changed_.wait_until(lock, limit.stop, deadline, [&] {
      return drops_ != seen ||
             live_outputs_.size() == live_outputs_.count(std::this_thread::get_id());
    });
    return drops_ != seen;
  }

  const MemoryBudget budget;
  const pid_t process = getpid();  // A child of fork() must not wait for its parent's runs.

 private:
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::list<Company> waiting_;
  int running_ = 0;
  bool has_one_alone_ = false;
  std::map<std::thread::id, std::int64_t> live_outputs_;
  std::int64_t drops_ = 0;
};

namespace {

std::shared_ptr<AdmissionQueue> queue_of(const MemoryBudget& budget) {
  const std::scoped_lock lock(process_locks().serving);
  static auto* const all = new std::vector<std::weak_ptr<AdmissionQueue>>();
  std::erase_if(*all, [](const auto& queue) { return queue.expired(); });
  for (const auto& known : *all) {
    auto queue = known.lock();
    if (queue != nullptr && root_of(queue->budget) == root_of(budget) && queue->process == getpid())
      return queue;
  }
  auto queue = std::make_shared<AdmissionQueue>(budget);
  all->push_back(queue);
  return queue;
}

}  // namespace

absl::StatusOr<std::optional<MemoryBudget>> process_budget(const Device& device) {
  const std::string size = variable_or("MEMPLAN_MEMORY", "");
  if (size.empty() || variable_or("MEMPLAN", "") == "off") return std::nullopt;
  const absl::StatusOr<Bytes> limit = parse_bytes(size);
  MEMPLAN_RETURN_IF_ERROR(with_context("MEMPLAN_MEMORY", limit.status()));
  // A child of fork() gets its own, since its parent's runs will never end there.
  const auto key = std::tuple(device.name(), *limit, getpid());
  const std::scoped_lock lock(process_locks().serving);
  static auto* const all = new std::map<std::remove_const_t<decltype(key)>, MemoryBudget>();
  return all->try_emplace(key, soft_budget(*limit, std::nullopt)).first->second;
}

Admission::Admission(std::optional<MemoryBudget> budget, std::shared_ptr<Ledger> ledger)
    : budget_(std::move(budget)),
      queue_(budget_ ? queue_of(*budget_) : nullptr),
      ledger_(std::move(ledger)) {}

void Admission::hand_over(std::vector<SessionValue>& outputs) const {
  const std::thread::id owner = std::this_thread::get_id();
  for (SessionValue& output : outputs) {
    DeviceTensor& tensor = output.owner;
    if (!tensor) continue;
    if (!is_soft(*budget_)) {
      tensor = tensor.watched([queue = queue_, owner] { queue->note_drop(owner); });
      queue_->note_output(owner);
    } else if (tensor.pool_stream()) {
      credit(*budget_, tensor.bytes());
      tensor =
          tensor.watched([budget = *budget_, bytes = tensor.bytes()] { credit(budget, -bytes); });
    }
  }
}

std::shared_ptr<AdmissionQueue> Admission::queue() const {
  return queue_->process == getpid() ? queue_ : queue_of(*budget_);
}

absl::Status Admission::beside_others(absl::FunctionRef<absl::Status()> work) const {
  if (!budget_) return work();
  const std::shared_ptr<AdmissionQueue> own = queue();
  MEMPLAN_RETURN_IF_ERROR(own->enter(Company::kAny, {}));
  const absl::Cleanup leave = [&] { own->leave(); };
  return work();
}

Admission::Outputs Admission::run(const WaitLimit& limit, bool may_overdraw,
                                  absl::FunctionRef<Outputs()> run) const {
  if (!budget_) return run();
  const std::shared_ptr<AdmissionQueue> queue = this->queue();
  const auto in_turn = [&](Company company) -> Outputs {
    MEMPLAN_RETURN_IF_ERROR(queue->enter(company, limit));
    const absl::Cleanup leave = [&] { queue->leave(); };
    std::int64_t drops = queue->drops();
    Outputs outputs = run();
    const auto lacks_room = [&] {
      return company == Company::kNone && absl::IsResourceExhausted(outputs.status());
    };
    while (lacks_room() && queue->wait_for_drop(drops, limit)) {
      drops = queue->drops();
      outputs = run();
    }
    if (lacks_room() && may_overdraw && is_soft(*budget_)) {
      const Overdraft overdraft;
      outputs = run();
      ledger_->runs_over_budget += outputs.ok() ? 1 : 0;
    }
    if (outputs.ok()) hand_over(*outputs);
    return outputs;
  };
  Outputs outputs = in_turn(Company::kAny);
  return absl::IsResourceExhausted(outputs.status()) ? in_turn(Company::kNone) : std::move(outputs);
}

}  // namespace memplan::session
