#pragma once

#include <condition_variable>
#include <list>
#include <thread>

#include "runtime/triton/engine.h"

namespace memplan::triton {

// The States of the sequences on one instance.
//
// Triton does not tell a backend that a sequence has timed out, and a live one's next request may
// wait in a queue for any time. So a state is dropped only when that is certain: if the instance
// has had nothing to do for the whole timeout, or if a newer sequence has its slot. Queues keep
// their order, so the one that was used longest ago is then the one that has timed out.
class SequenceStates {
 public:
  SequenceStates(const Engine& engine, const ModelConfig::Sequences& limits);

  // All else is called while this is held.
  std::unique_lock<std::mutex> start_work() { return std::unique_lock(mutex_); }
  void end_work();

  // Nothing for the requests that Triton makes up to fill a batch.
  absl::StatusOr<std::optional<State>> state_for(Request* request);
  void drop_if_last(Request* request);

 private:
  using Clock = std::chrono::steady_clock;
  void drop_when_idle(const std::stop_token& stop);

  const Engine& engine_;
  const ModelConfig::Sequences limits_;
  std::mutex mutex_;
  std::condition_variable_any has_worked_;
  std::list<std::pair<std::string, State>> states_;  // The latest to be used is first.
  Clock::time_point idle_since_;
  std::jthread reaper_;
};

}  // namespace memplan::triton
