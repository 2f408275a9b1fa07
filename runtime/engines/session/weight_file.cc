// Keeps a session's mapped weights as they were loaded, whatever becomes of their file.
//
// Renaming another file into its place, or deleting it, does no harm. Writing over it would change
// the mapping, and truncating it would kill the process. So each mapped file gets a read lease:
// Linux then holds up whoever opens the file for writing, and tells a thread of ours, which puts
// private copies at the mapping's addresses and lets the writer go on.
//
// Only a file's owner gets a lease, and not on every file system. Without one, each run compares
// the file's size and time with those at loading, and fails if they differ.

#include "runtime/engines/session/weight_file.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <future>
#include <mutex>
#include <set>
#include <thread>

#include "schema/base/errors.h"
#include "schema/base/files.h"
#include "schema/base/text.h"
#include "schema/plan/arithmetic.h"

namespace memplan::session {
namespace {

// It is sent to the keeper's thread alone. Should it ever go astray, it is ignored by default.
constexpr int kLeaseSignal = SIGURG;

// A page more than the file, since kernels read whole vectors, also past a tensor's end.
Bytes reserved_bytes(Bytes file_bytes) { return file_bytes + getpagesize(); }

}  // namespace

class LeaseKeeper {
 public:
  static LeaseKeeper& instance() {
    static auto* const keeper = new LeaseKeeper();
    return *keeper;
  }

  // A mapping holds its own descriptor's file open for good, so the lease is on another.
  void try_to_lease(WeightFile& file) {
    const std::scoped_lock lock(mutex);
    if (file.is_safe_) return;
    if (thread_ == 0) start_thread();
    const std::string own = absl::StrCat("/proc/self/fd/", file.descriptor_);
    const int lease = ::open(own.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    const f_owner_ex owner{F_OWNER_TID, thread_};
    const bool is_leased = fcntl(lease, F_SETOWN_EX, &owner) == 0 &&
                           fcntl(lease, F_SETSIG, kLeaseSignal) == 0 &&
                           fcntl(lease, F_SETLEASE, F_RDLCK) == 0;
    if (!is_leased || file.has_changed()) {
      ::close(lease);
      return;
    }
    file.lease_ = lease;
    file.is_safe_ = true;
    files_.insert(&file);
  }

  // This needs the lock.
  void end_lease(WeightFile& file) {
    if (files_.erase(&file) == 0) return;
    fcntl(file.lease_, F_SETLEASE, F_UNLCK);
    ::close(file.lease_);
  }

  std::mutex mutex;

 private:
  LeaseKeeper() {
    pthread_atfork([] { instance().mutex.lock(); }, [] { instance().mutex.unlock(); },
                   [] { instance().start_child(); });
  }

  // The parent's thread answers only for the parent's mappings, so a child leases anew.
  void start_child() {
    for (WeightFile* file : files_) {
      ::close(file->lease_);
      file->is_safe_ = false;
      file->lost_lease_in_fork_ = true;
    }
    files_.clear();
    thread_ = 0;
    mutex.unlock();
  }

  void start_thread() {
    std::promise<pid_t> started;
    std::future<pid_t> id = started.get_future();
    std::thread([this, started = std::move(started)]() mutable {
      sigset_t signals;
      sigfillset(&signals);
      pthread_sigmask(SIG_BLOCK, &signals, nullptr);
      started.set_value(gettid());
      sigemptyset(&signals);
      sigaddset(&signals, kLeaseSignal);
      while (true) {
        sigwaitinfo(&signals, nullptr);
        give_way_to_writers();
      }
    }).detach();
    thread_ = id.get();
  }

  void give_way_to_writers() {
    const std::scoped_lock lock(mutex);
    for (auto next = files_.begin(); next != files_.end();) {
      WeightFile& file = **next++;
      if (fcntl(file.lease_, F_GETLEASE) == F_RDLCK) continue;
      file.copy_kept_ranges();
      end_lease(file);
    }
  }

  std::set<WeightFile*> files_;
  pid_t thread_ = 0;
};

absl::StatusOr<std::shared_ptr<WeightFile>> WeightFile::watch(const std::string& path) {
  std::shared_ptr<WeightFile> file(new WeightFile(path));
  file->descriptor_ = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file->descriptor_ < 0 || fstat(file->descriptor_, &file->as_loaded_) != 0)
    return file_error("open", path);
  return file;
}

absl::StatusOr<std::shared_ptr<WeightFile>> WeightFile::map(const std::string& path) {
  MEMPLAN_ASSIGN_OR_RETURN(std::shared_ptr<WeightFile> file, watch(path));
  const Bytes bytes = file->as_loaded_.st_size;
  void* room = mmap(nullptr, reserved_bytes(bytes), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) return file_error("map", path);
  file->data_ = static_cast<std::byte*>(room);
  if (bytes > 0 &&
      mmap(room, bytes, PROT_READ, MAP_PRIVATE | MAP_FIXED, file->descriptor_, 0) == MAP_FAILED)
    return file_error("map", path);
  LeaseKeeper::instance().try_to_lease(*file);
  file->can_be_kept_ = file->is_safe_ || access(path.c_str(), W_OK) != 0;
  return file;
}

WeightFile::~WeightFile() {
  if (data_ != nullptr) {
    const std::scoped_lock lock(LeaseKeeper::instance().mutex);
    LeaseKeeper::instance().end_lease(*this);
    munmap(data_, reserved_bytes(as_loaded_.st_size));
  }
  if (descriptor_ >= 0) ::close(descriptor_);
}

absl::StatusOr<const std::byte*> WeightFile::bytes_at(FileRange range) const {
  if (range.offset < 0 || range.length > as_loaded_.st_size - range.offset)
    return invalid(quote(std::filesystem::path(path_).filename().string()), " does not hold ",
                   range.length, " bytes at offset ", range.offset);
  return data_ + range.offset;
}

// With the next page too, if a vector that starts at the range's end would reach it.
void WeightFile::keep(FileRange range) {
  constexpr Bytes kWidestVector = 256;
  const Bytes page = getpagesize();
  const std::scoped_lock lock(LeaseKeeper::instance().mutex);
  Bytes& end = kept_[range.offset / page * page];
  end = std::max(end, round_up(range.offset + range.length + kWidestVector, page));
}

absl::Status WeightFile::end_loading() const {
  const std::scoped_lock lock(LeaseKeeper::instance().mutex);
  if (is_copied_ || has_changed())
    return absl::DataLossError(printable(path_) + " was written to while it was being loaded");
  madvise(data_, as_loaded_.st_size, MADV_DONTNEED);
  return absl::OkStatus();
}

// Moving a copy over the mapping is atomic for the kernels that read it meanwhile. A copy on write
// would not do, since truncating a file takes such copies away too.
void WeightFile::copy_kept_ranges() {
  is_copied_ = true;
  for (const auto& [start, end] : kept_) {
    const Bytes bytes = end - start;
    void* copy = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED) {
      is_safe_ = false;
      return;
    }
    std::memcpy(copy, data_ + start, bytes);
    if (mremap(copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, data_ + start) != MAP_FAILED)
      continue;
    munmap(copy, bytes);
    is_safe_ = false;
  }
}

bool WeightFile::has_changed() const {
  struct stat now{};
  return fstat(descriptor_, &now) != 0 || now.st_size != as_loaded_.st_size ||
         now.st_mtim.tv_sec != as_loaded_.st_mtim.tv_sec ||
         now.st_mtim.tv_nsec != as_loaded_.st_mtim.tv_nsec;
}

absl::Status WeightFile::check_unchanged() {
  if (lost_lease_in_fork_ && lost_lease_in_fork_.exchange(false))
    LeaseKeeper::instance().try_to_lease(*this);
  if (is_safe_ || !has_changed()) return absl::OkStatus();
  return absl::DataLossError(
      printable(path_) +
      " has been written to since the session mapped its weights; make a new session\n  to replace "
      "a model that is being served, rename the new one into its place");
}

}  // namespace memplan::session
