#include "runtime/weights/weight_signals.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <future>
#include <thread>

#include "runtime/weights/process_locks.h"
#include "schema/base/fork_order.h"

namespace memplan::session {
namespace {

// It is sent to the keeper's thread alone. Should it ever go astray, it is ignored by default.
constexpr int kWriterSignal = SIGURG;

pid_t keeper = 0;
bool is_listening = false;  // Until then, SIGBUS is left as it is.
struct sigaction earlier_bus_action;

[[noreturn]] void wait_for_writers(std::promise<pid_t> started) {
  sigset_t signals;
  sigfillset(&signals);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  started.set_value(gettid());
  sigemptyset(&signals);
  sigaddset(&signals, kWriterSignal);
  while (true) {
    sigwaitinfo(&signals, nullptr);
    const std::scoped_lock lock(process_locks().weights);
    for (WriteListener* listener : write_listeners()) listener->on_any_writer();
  }
}

// The signal is the faulting thread's own, and no thread reads a mapping while it has the lock.
bool is_mended(const siginfo_t& fault) {
  if (fault.si_code != BUS_ADRERR) return false;
  const std::scoped_lock lock(process_locks().weights);
  return std::ranges::any_of(write_listeners(), [&](WriteListener* listener) {
    return listener->on_bus_error(fault.si_addr);
  });
}

void handle_bus_error(int number, siginfo_t* fault, void* context) {
  const int error = errno;
  const bool goes_on = is_mended(*fault);
  errno = error;
  if (goes_on) return;
  const auto earlier = earlier_bus_action.sa_handler;
  if (earlier == SIG_DFL || earlier == SIG_IGN) {
    std::signal(SIGBUS, earlier);
    std::raise(SIGBUS);
  } else if ((earlier_bus_action.sa_flags & SA_SIGINFO) != 0) {
    earlier_bus_action.sa_sigaction(number, fault, context);
  } else {
    earlier(number);
  }
}

void start_child() {
  keeper = 0;
  if (!is_listening) return;
  for (WriteListener* listener : write_listeners()) listener->on_fork();
}

[[gnu::constructor(kForkOrderOfWeights)]] void add_fork_handler_of_weights() {
  pthread_atfork(nullptr, nullptr, start_child);
}

std::set<WriteListener*>* start_listening() {
  auto* listeners = new std::set<WriteListener*>();
  struct sigaction action{};
  action.sa_sigaction = handle_bus_error;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;  // Go needs the second of every handler.
  sigaction(SIGBUS, &action, &earlier_bus_action);
  is_listening = true;
  return listeners;
}

}  // namespace

std::set<WriteListener*>& write_listeners() {
  static std::set<WriteListener*>* const listeners = start_listening();
  return *listeners;
}

bool hold_up_writers(int descriptor) {
  if (keeper == 0) {
    std::promise<pid_t> started;
    std::future<pid_t> id = started.get_future();
    std::thread(wait_for_writers, std::move(started)).detach();
    keeper = id.get();
  }
  const f_owner_ex owner{F_OWNER_TID, keeper};
  return fcntl(descriptor, F_SETOWN_EX, &owner) == 0 &&
         fcntl(descriptor, F_SETSIG, kWriterSignal) == 0 &&
         fcntl(descriptor, F_SETLEASE, F_RDLCK) == 0;
}

void let_writers_go(int descriptor) { fcntl(descriptor, F_SETLEASE, F_UNLCK); }

bool holds_up_writers(int descriptor) { return fcntl(descriptor, F_GETLEASE) == F_RDLCK; }

}  // namespace memplan::session
