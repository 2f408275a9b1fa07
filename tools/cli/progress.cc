#include "tools/cli/progress.h"

#include <unistd.h>

#include <chrono>
#include <iostream>

#include <absl/strings/str_format.h>

namespace memplan::cli {
namespace {

using namespace std::chrono_literals;
constexpr const char* kClearLine = "\r\033[K";
constexpr std::size_t kMostCharacters = 70;  // A line that wraps cannot be cleared.

}  // namespace

ProgressLine::ProgressLine() {
  if (isatty(STDERR_FILENO) != 0)
    thread_ = std::jthread([this](const std::stop_token& stop) { show(stop); });
}

std::function<void(const std::string&)> ProgressLine::reporter() {
  if (!thread_.joinable()) return nullptr;
  return [this](const std::string& activity) {
    const std::scoped_lock lock(mutex_);
    activity_ = activity.substr(0, kMostCharacters);
  };
}

void ProgressLine::show(const std::stop_token& stop) {
  const auto start = std::chrono::steady_clock::now();
  std::unique_lock lock(mutex_);
  const auto is_stopped_within = [&](auto time) {
    return stopped_.wait_for(lock, stop, time, [&] { return stop.stop_requested(); });
  };
  if (is_stopped_within(1s)) return;
  do {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    std::cerr << absl::StrFormat("%s%.0f s: %s", kClearLine, elapsed.count(), activity_);
  } while (!is_stopped_within(200ms));
  std::cerr << kClearLine;
}

}  // namespace memplan::cli
