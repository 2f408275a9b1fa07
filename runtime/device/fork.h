#pragma once

// A child of fork() has only the thread that forked, so it can never unlock what another held.
namespace memplan::internal {

// Rises in each child, so that an object can tell that it was inherited.
int fork_generation();

// A lock that is taken before every fork, and so is free in the child. Its holders must not take
// another such lock, nor make or destroy one.
class ForkSafeLock {
 public:
  ForkSafeLock(const ForkSafeLock&) = delete;
  ForkSafeLock& operator=(const ForkSafeLock&) = delete;

  virtual void lock_for_fork() = 0;
  virtual void unlock_after_fork(bool is_child) = 0;

 protected:
  ForkSafeLock() = default;
  ~ForkSafeLock() = default;

  // For the constructor and the destructor of the whole object.
  void enlist();
  void delist();
};

}  // namespace memplan::internal
