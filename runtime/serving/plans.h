#pragma once

#include "runtime/serving/cache/cached_model.h"
#include "runtime/session/open_session.h"
#include "runtime/weights/per_process.h"

namespace memplan::serving {

// The Sessions that are open on a model's folders. Thread-safe, also across a fork.
class Plans {
 public:
  Plans(const CachedModel& model, std::shared_ptr<session::Ledger> ledger);

  struct Found {
    session::Core core;
    internal::SessionCore::Choice choice;
  };
  enum class Fit : std::uint8_t {
    kAsCompiled,
    kWithAnyArena,  // Also a request that is large enough to be worth a plan of its own.
  };
  // The first open one that takes the request.
  std::optional<Found> find(absl::Span<const NamedValue> inputs, const RunOptions& options,
                            Fit fit = Fit::kAsCompiled);

  // These open the cache's folders, and tell whether there is now an open one that is wanted.
  absl::StatusOr<bool> open_for(absl::Span<const NamedValue> inputs, const WaitLimit& limit);
  absl::StatusOr<bool> open_newest(const WaitLimit& limit);
  absl::StatusOr<bool> open_given(const WaitLimit& limit);

  session::Core given();  // That of the user's dims and state. Null unless it is open.
  std::vector<session::Core> cores();

 private:
  struct Open {
    std::string name;
    session::Core core;
    CacheEntry::Held entry = nullptr;  // Null if it was only temporary.
  };
  using OpenList = std::shared_ptr<const std::vector<Open>>;

  OpenList open_list();
  absl::StatusOr<bool> open_first(const std::string& prefix,
                                  absl::FunctionRef<bool(const Open&)> is_wanted,
                                  const WaitLimit& limit);
  // These two are for the thread whose turn it is.
  absl::StatusOr<session::Core> open(const CacheEntry& entry, const std::string& name);
  void keep(const Open& plan);

  const CachedModel& model_;
  const std::shared_ptr<session::Ledger> ledger_;
  const std::string given_name_;
  session::PerProcess<std::timed_mutex> turn_;

  // These are under ProcessLocks::serving.
  pid_t process_ = getpid();  // That has opened the list.
  OpenList open_ = std::make_shared<std::vector<Open>>();
  std::vector<Open> inherited_;  // From the parent of a fork, and so without their threads.
};

}  // namespace memplan::serving
