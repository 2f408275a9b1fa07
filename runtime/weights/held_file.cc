#include "runtime/weights/held_file.h"

#include <fcntl.h>

#include "runtime/weights/process_locks.h"
#include "schema/base/errors.h"
#include "schema/base/files.h"

namespace memplan::session {

absl::StatusOr<std::unique_ptr<HeldFile>> HeldFile::open(const std::string& path,
                                                         const std::string& spare_folder) {
  Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return file_error("open", path);
  std::unique_ptr<HeldFile> held(new HeldFile(std::move(file), spare_folder));
  held->hold();
  return held;
}

absl::StatusOr<std::unique_ptr<HeldFile>> HeldFile::of_bytes(absl::string_view bytes,
                                                             const std::string& spare_folder) {
  Descriptor file = unnamed_file(spare_folder.c_str());
  if (!file) return file_error("write", spare_folder);
  MEMPLAN_RETURN_IF_ERROR(write_file_atomically(file.path(), bytes));
  std::unique_ptr<HeldFile> held(new HeldFile(std::move(file), spare_folder));
  held->is_spare_ = true;
  return held;
}

HeldFile::~HeldFile() {
  const std::scoped_lock lock(process_locks().weights);
  write_listeners().erase(this);
  if (hold_) let_writers_go(hold_.get());
  hold_ = {};
}

void HeldFile::hold() {
  const std::scoped_lock lock(process_locks().weights);
  if (is_spare_ || hold_) return;
  write_listeners().insert(this);
  Descriptor own(::open(file_.path().c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (own && hold_up_writers(own.get())) {
    hold_ = std::move(own);
  } else if (errno == EAGAIN) {  // It is open for writing already.
    move_to_spare();
  }
}

void HeldFile::on_any_writer() {
  if (!hold_ || holds_up_writers(hold_.get())) return;
  move_to_spare();
  let_writers_go(hold_.get());
  hold_ = {};
}

// The descriptor keeps its number, so a reader need not know.
void HeldFile::move_to_spare() {
  const Descriptor spare = unnamed_file(spare_folder_.c_str());
  is_spare_ = spare && copy_contents(file_.get(), spare.get()).ok() &&
              dup3(spare.get(), file_.get(), O_CLOEXEC) >= 0;
}

}  // namespace memplan::session
