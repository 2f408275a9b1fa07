#include "runtime/session/ledger.h"

#include <unistd.h>

#include <climits>
#include <cstdio>
#include <filesystem>
#include <list>
#include <thread>

#include <absl/strings/str_cat.h>
#include <nlohmann/json.hpp>

#include "runtime/weights/process_locks.h"
#include "schema/base/exec_notice.h"
#include "schema/base/files.h"
#include "schema/base/variables.h"

namespace memplan::session {
namespace {

// A program that opens a session for each call must not grow for ever.
constexpr std::size_t kMostClosedLedgers = 1000;
constexpr std::chrono::milliseconds kTimeBetweenReports(250);

// These are under ProcessLocks::serving.
struct AllLedgers {
  std::list<std::shared_ptr<Ledger>> list;
  std::string folder;  // For the report.
};
AllLedgers& all_ledgers() {
  static auto* const all = new AllLedgers();
  return *all;
}
bool is_closed(const std::shared_ptr<Ledger>& ledger) { return ledger.use_count() == 1; }

// Keeps the process's file current. It lives for good, since its thread may outlast main().
class Reporter {
 public:
  Reporter() {
    std::thread([this] {
      while (true) {
        report();
        std::this_thread::sleep_for(kTimeBetweenReports);
      }
    }).detach();
  }

  // If that fails, it only says so, since no request should fail for it.
  void report() {
    if (process != getpid()) return;
    const std::scoped_lock one_at_a_time(mutex_);
    std::unique_lock lock(process_locks().serving);
    const std::string folder = all_ledgers().folder;
    lock.unlock();
    std::string now = ledgers_as_json();
    if (has_ended || folder.empty() || now == written_) return;
    std::array<char, HOST_NAME_MAX + 1> host{};
    gethostname(host.data(), HOST_NAME_MAX);
    std::error_code ignored;
    std::filesystem::create_directories(folder, ignored);
    const absl::Status status =
        write_file_atomically(absl::StrCat(folder, "/", host.data(), "-", process, ".json"), now);
    if (status.ok())
      written_ = std::move(now);
    else if (!std::exchange(has_failed_, true))
      std::fputs(absl::StrCat("memplan: MEMPLAN_STATS: ", status.message(), "\n").c_str(), stderr);
  }

  const pid_t process = getpid();
  std::atomic<bool> has_ended = false;

 private:
  std::mutex mutex_;
  std::string written_;
  bool has_failed_ = false;
};

std::atomic<Reporter*> reporter = nullptr;

void start_reporting() {
  const std::scoped_lock lock(process_locks().serving);
  if (reporter != nullptr && reporter.load()->process == getpid()) return;
  if (reporter.exchange(new Reporter()) != nullptr) return;
  std::atexit([] {
    reporter.load()->report();
    reporter.load()->has_ended = true;
  });
}

// A child of fork() lacks its parent's thread.
void go_on_reporting() {
  if (reporter != nullptr && reporter.load()->process != getpid()) start_reporting();
}

}  // namespace

std::shared_ptr<Ledger> Ledger::open(std::string model) {
  auto ledger = std::make_shared<Ledger>(std::move(model));
  const std::string folder =
      variable_or("MEMPLAN", "") == "off" ? "" : variable_or("MEMPLAN_STATS", "");
  {
    const std::scoped_lock lock(process_locks().serving);
    auto& [list, own_folder] = all_ledgers();
    if (list.size() > kMostClosedLedgers &&
        std::cmp_greater(std::ranges::count_if(list, is_closed), kMostClosedLedgers))
      list.erase(std::ranges::find_if(list, is_closed));
    list.push_back(ledger);
    own_folder = folder.empty() ? "" : std::filesystem::absolute(folder);
  }
  if (!folder.empty()) start_reporting();
  tell_exec_of_a_session();
  return ledger;
}

void Ledger::count_run(ServedBy server) {
  ++runs;
  if (server == ServedBy::kInterim) ++interim_runs;
  go_on_reporting();
}

void Ledger::count_stock_run(absl::string_view reason) {
  count_run();
  const std::scoped_lock lock(process_locks().serving);
  if (stock_runs == 0) stock_reason_ = reason;
  ++stock_runs;
}

void Ledger::note_working_bytes(Bytes bytes) {
  Bytes peak = peak_working_bytes;
  while (peak < bytes && !peak_working_bytes.compare_exchange_weak(peak, bytes)) {
  }
}

const std::string& Ledger::stock_reason() const {
  static const auto* const none = new std::string();
  return stock_runs > 0 ? stock_reason_ : *none;
}

std::string ledgers_as_json() {
  using Json = nlohmann::ordered_json;
  Json sessions = Json::array();
  std::unique_lock lock(process_locks().serving);
  for (const std::shared_ptr<Ledger>& own : all_ledgers().list) {
    sessions.push_back({{"model", own->model},
                        {"is_open", !is_closed(own)},
                        {"runs", own->runs.load()},
                        {"stock_runs", own->stock_runs.load()},
                        {"interim_runs", own->interim_runs.load()},
                        {"runs_over_budget", own->runs_over_budget.load()},
                        {"compilations", own->compilations.load()},
                        {"stock_reason", own->stock_runs > 0 ? Json(own->stock_reason()) : Json()},
                        {"weight_bytes", own->weight_bytes.load()},
                        {"peak_working_bytes", own->peak_working_bytes.load()}});
  }
  lock.unlock();
  return Json{{"sessions", std::move(sessions)}}.dump(-1, ' ', false,
                                                      Json::error_handler_t::replace) +
         "\n";
}

}  // namespace memplan::session
