#pragma once

#include <set>

#include "runtime/serving/cached_model.h"

namespace memplan::serving {

// The compiled folders in one model's entry. One thread at a time uses it.
class CompiledFolders {
 public:
  static constexpr const char* kGiven = "plan-0";  // That of the user's own dims and state.

  explicit CompiledFolders(const CachedModel& model) : model_(model), entry_(model.entry()) {}

  std::vector<std::string> names() const;  // The newest first.
  // Nothing if it is gone or damaged. It is then removed, so that it will be compiled again.
  absl::StatusOr<std::optional<Session>> open(const std::string& name,
                                              const SessionOptions& options) const;

  struct Compiled {
    std::string name = {};  // Empty if another worker has added a folder meanwhile.
    std::vector<std::string> replaced = {};
    std::string warning = {};
  };
  // `known` are the folders that do not take the request.
  absl::StatusOr<Compiled> compile_for(absl::Span<const NamedValue> inputs,
                                       const std::set<std::string>& known, const WaitLimit& limit);
  absl::Status compile_given(const WaitLimit& limit, MissedMemory* missed);
  // Once stock has shown that a request for which compiling failed was a valid one.
  void remember_failure(const Shapes& shapes, const std::string& reason) const;

  std::int64_t compilations() const { return compilations_; }

 private:
  absl::StatusOr<message::AnswerT> compile(message::JobT job, const Path& work,
                                           const WaitLimit& limit);
  absl::Status compile_request(absl::Span<const NamedValue> inputs, const Path& work,
                               const WaitLimit& limit, Compiled& made);
  absl::Status check_worth_compiling(const Shapes& shapes, std::size_t folders) const;
  void share_weights(const Path& folder) const;
  void remove(const std::string& name) const;

  const CachedModel& model_;
  const CacheEntry& entry_;
  std::atomic<std::int64_t> compilations_ = 0;
};

}  // namespace memplan::serving
