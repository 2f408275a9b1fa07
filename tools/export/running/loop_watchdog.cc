#include "tools/export/running/loop_watchdog.h"

#include <unistd.h>

#include <fstream>
#include <thread>

#include "schema/onnx/open_loops.h"

namespace memplan::running {
namespace {

constexpr std::chrono::seconds kLongestRun(10);
constexpr Bytes kMostGrowth = Bytes{2} << 30;  // A Loop may stack what each trip makes.
constexpr std::chrono::milliseconds kTimeBetweenLooks(10);

Bytes resident_bytes() {
  Bytes all_pages = 0;
  Bytes resident_pages = 0;
  std::ifstream("/proc/self/statm") >> all_pages >> resident_pages;
  return resident_pages * getpagesize();
}

}  // namespace

LoopWatchdog::LoopWatchdog(const Model& model)
    : is_needed_(may_loop_for_ever(*model.proto, model.source)) {}

absl::Status LoopWatchdog::watch(absl::FunctionRef<absl::Status(const WaitLimit&)> run) {
  if (!is_needed_) return run({});
  if (!has_ended_a_run_) {
    std::stop_source stop;
    const auto deadline = std::chrono::steady_clock::now() + kLongestRun;
    const Bytes most_bytes = resident_bytes() + kMostGrowth;
    const std::jthread watcher([&](const std::stop_token& has_ended) {
      while (!has_ended.stop_requested()) {
        std::this_thread::sleep_for(kTimeBetweenLooks);
        if (std::chrono::steady_clock::now() > deadline || resident_bytes() > most_bytes)
          stop.request_stop();
      }
    });
    absl::Status status = run({.stop = stop.get_token()});
    has_ended_a_run_ = !status.ok() && stop.stop_requested();
    if (!has_ended_a_run_) return status;
  }
  return absl::DeadlineExceededError(
      "a Loop does not end on made-up inputs within 10 s and 2 GiB; give real ones with --data");
}

}  // namespace memplan::running
