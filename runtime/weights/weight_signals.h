#pragma once

#include <set>

#include "runtime/weights/file_mappings.h"

// The two signals by which Linux tells that a weight file is being written. All of this needs
// ProcessLocks::weights, which is also held while a listener is called.
namespace memplan::session {

class WriteListener {
 public:
  WriteListener() = default;
  WriteListener(const WriteListener&) = delete;
  WriteListener& operator=(const WriteListener&) = delete;
  virtual ~WriteListener() = default;

  virtual bool has(const FileMapping& mapping) const = 0;  // Whether it answers for any of that.
  virtual void on_any_writer() = 0;
  // A thread has read past the end of a mapped file. True if it may try again.
  virtual bool on_bus_error(const void* address) = 0;
  // In the child, where the parent's holds stop no writer for this process's sake.
  virtual void on_fork() = 0;
};

std::set<WriteListener*>& write_listeners();

// Whoever opens the file for writing then waits until it is let go. Linux grants one only to
// the file's owner, while nobody has it open for writing, and not on every file system.
bool hold_up_writers(int descriptor);
void let_writers_go(int descriptor);
// False once a writer waits. Linux lets it go by itself after 45 s, as when the process is
// stopped.
bool holds_up_writers(int descriptor);

}  // namespace memplan::session
