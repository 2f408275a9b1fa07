// What each of the process's sessions has done and holds. With MEMPLAN_STATS it is kept in a file.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include <memplan/datum_type.h>

namespace memplan::session {

// Thread-safe.
class Ledger {
 public:
  enum class ServedBy : std::uint8_t { kPlan, kInterim };

  // The session counts as closed once this has been dropped.
  static std::shared_ptr<Ledger> open(std::string model);
  explicit Ledger(std::string name) : model(std::move(name)) {}

  void count_run(ServedBy server = ServedBy::kPlan);
  void count_stock_run(absl::string_view reason);
  void note_working_bytes(Bytes bytes);
  const std::string& stock_reason() const;  // That of the first such run. It lasts as this does.

  const std::string model;
  std::atomic<std::int64_t> runs = 0;
  std::atomic<std::int64_t> stock_runs = 0;
  std::atomic<std::int64_t> interim_runs = 0;
  std::atomic<std::int64_t> runs_over_budget = 0;
  std::atomic<std::int64_t> compilations = 0;
  std::atomic<Bytes> weight_bytes = 0;
  std::atomic<Bytes> peak_working_bytes = 0;

 private:
  std::string stock_reason_;  // It is set once, before `stock_runs` first rises.
};

// {"sessions": [...]}, with the latest of those that have been closed.
std::string ledgers_as_json();

}  // namespace memplan::session
