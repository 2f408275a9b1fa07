#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

namespace memplan::cli {

// While it lives, and once a second has passed, shows the latest activity on a terminal.
class ProgressLine {
 public:
  ProgressLine();
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() = default;

  // Empty if standard error is no terminal.
  std::function<void(const std::string&)> reporter();
  // The options, reporting here. A temporary line thus lasts for the call that takes them.
  template <typename Options>
  Options attach(Options options) {
    options.on_progress = reporter();
    return options;
  }

 private:
  void show(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any stopped_;
  std::string activity_ = "reading";
  std::jthread thread_;  // Last, so that it ends before what it uses.
};

}  // namespace memplan::cli
