#pragma once

#include <mutex>

#include "runtime/serving/compiled_folders.h"

namespace memplan::serving {

// The Sessions that are open on a model's folders. Thread-safe, also across a fork.
class Plans {
 public:
  explicit Plans(const CachedModel& model)
      : model_(model), folders_(model), has_opened_one_(model.is_small()) {}

  // Opens what is likely to serve the first request, and compiles for the user's dims and state.
  absl::Status start(const WaitLimit& limit, MissedMemory* missed);
  // The first open one that takes the request.
  std::optional<Session> find(absl::Span<const NamedValue> inputs, const RunOptions& options);
  // Opens one that takes it, and compiles that if need be.
  absl::StatusOr<Session> prepare(absl::Span<const NamedValue> inputs, const RunOptions& options);
  absl::StatusOr<Session> given(const WaitLimit& limit);  // That of the user's dims and state.

  // Stock has served a request for that reason, and so has shown it to be a valid one.
  void confirm_failure(const std::string& reason);
  std::optional<std::string> take_warning();
  std::vector<Session> sessions();
  std::int64_t compilations() const { return folders_.compilations(); }

 private:
  struct Open {
    std::string name;
    Session session;
  };
  struct Failure {
    Shapes shapes;
    bool is_of_compiling = false;  // Any other may be this process's own.
  };
  using OpenList = std::shared_ptr<const std::vector<Open>>;

  OpenList open_list();
  absl::StatusOr<std::unique_lock<std::timed_mutex>> take_turn(const WaitLimit& limit);
  // The rest are for the thread whose turn it is.
  absl::StatusOr<std::optional<Session>> open(const std::string& name);
  void take_over_from_parent();
  void keep(const Open& plan, const std::vector<std::string>& replaced);
  absl::StatusOr<Session> open_given(const WaitLimit& limit, MissedMemory* missed);
  absl::StatusOr<Session> open_or_compile(absl::Span<const NamedValue> inputs,
                                          const RunOptions& options, Failure& failure);

  const CachedModel& model_;
  CompiledFolders folders_;
  bool has_opened_one_;  // A small model has a stock session from the start.

  // These are under ProcessLocks::serving.
  pid_t process_ = 0;  // That has opened the list.
  OpenList open_ = std::make_shared<std::vector<Open>>();
  std::vector<Open> inherited_;  // From the parent of a fork, and so without their threads.
  std::map<pid_t, std::timed_mutex> turns_;  // A fork may come during another thread's turn.
  std::map<std::string, Failure> doubtful_;  // By their reasons.
  std::map<Shapes, std::string> refused_;
  std::vector<std::string> warnings_;
};

}  // namespace memplan::serving
