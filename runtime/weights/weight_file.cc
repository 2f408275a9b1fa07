// Keeps a session's mapped weights as they were loaded, whatever becomes of their file.
//
// Renaming another file into its place, or deleting it, does no harm. Writing over it would change
// the mappings, and truncating it would kill the process. So the file gets a hold (F_SETLEASE):
// Linux then holds up whoever opens it for writing, and tells a thread of ours, which puts private
// copies at the mappings' addresses and lets the writer go on.
//
// A file that is already open for writing gets no hold, and is copied at once: a writer that has
// it mapped need not even change its times.
//
// A hold can also be refused to another user, or lost. Without one, each run looks at the file's
// size and times before and after it. A read past the end of a truncated file gets zeros, and that
// run is not accepted.
//
// Times only say when to look closer: the checksum decides. So `touch`, or a copy of the same
// contents, ends with the file held and mapped again, and shared as it was.

#include "runtime/weights/weight_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <ranges>

#include <absl/hash/hash.h>

#include "runtime/weights/process_locks.h"
#include "schema/base/errors.h"
#include "schema/base/files.h"
#include "schema/base/text.h"
#include "schema/compiled/stored_file.h"
#include "schema/plan/arithmetic.h"

namespace memplan::session {
namespace {

constexpr std::chrono::seconds kTimeBetweenTriesToHold(1);
constexpr int kMostTriesBesideTouch = 5;
constexpr std::uint64_t kNoStamp = 0;  // So that only the checksum can vouch for the file.

// A page more than the file, since kernels read whole vectors, also past a tensor's end.
Bytes reserved_bytes(Bytes file_bytes) { return file_bytes + getpagesize(); }

}  // namespace

absl::StatusOr<std::shared_ptr<WeightFile>> WeightFile::open(const std::string& path) {
  std::shared_ptr<WeightFile> file(new WeightFile(path));
  file->descriptor_ = Descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file->descriptor_) return file_error("open", path);
  const std::scoped_lock lock(process_locks().weights);
  write_listeners().insert(file.get());
  if (file->try_to_hold()) file->guard_ = Guard::kWritersWait;
  file->right_stamp_ = file->stamp();
  if (fstat(file->descriptor_.get(), &file->as_opened_) != 0) return file_error("open", path);
  void* room = mmap(nullptr, reserved_bytes(file->as_opened_.st_size), PROT_READ,
                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) return file_error("map", path);
  file->data_ = static_cast<std::byte*>(room);
  if (file->whole().bytes > 0 && !map_from_file(file->whole(), file->descriptor_.get()))
    return file_error("map", path);
  return file;
}

WeightFile::~WeightFile() {
  if (!descriptor_) return;
  const std::scoped_lock lock(process_locks().weights);
  write_listeners().erase(this);
  if (hold_ >= 0) {
    let_writers_go(hold_);
    ::close(hold_);
  }
  if (data_ != nullptr) munmap(data_, reserved_bytes(as_opened_.st_size));
}

FileMapping WeightFile::whole() const {
  return {data_, round_up(as_opened_.st_size, getpagesize())};
}

// With the time of its last change of any kind, since a writer can set the other time back.
std::uint64_t WeightFile::stamp() const {
  struct stat now{};
  fstat(descriptor_.get(), &now);
  return absl::HashOf(now.st_size, now.st_mtim.tv_sec, now.st_mtim.tv_nsec, now.st_ctim.tv_sec,
                      now.st_ctim.tv_nsec);
}

absl::StatusOr<std::uint64_t> WeightFile::checksum() {
  if (!checksum_) {
    MEMPLAN_ASSIGN_OR_RETURN(checksum_, checksum_of_file(descriptor_.get(), path_));
  }
  return *checksum_;
}

absl::StatusOr<const std::byte*> WeightFile::bytes_at(FileRange range) const {
  if (range.offset < 0 || range.length > as_opened_.st_size - range.offset)
    return invalid(quote(std::filesystem::path(path_).filename().string()), " does not hold ",
                   range.length, " bytes at offset ", range.offset);
  return data_ + range.offset;
}

void WeightFile::drop_pages() const { madvise(data_, as_opened_.st_size, MADV_DONTNEED); }

// With the next page too, if a vector that starts at the range's end would reach it.
void WeightFile::keep(FileRange range) {
  constexpr Bytes kWidestVector = 256;
  const Bytes page = getpagesize();
  const Bytes start = range.offset / page * page;
  const Bytes end =
      std::min(round_up(range.offset + range.length + kWidestVector, page), whole().bytes);
  const std::scoped_lock lock(process_locks().weights);
  ranges_.insert({this, {data_ + start, end - start, start}});
}

absl::Status WeightFile::keep_mappings(const void* owner,
                                       absl::FunctionRef<absl::Status()> make_session) {
  MEMPLAN_ASSIGN_OR_RETURN(earlier_mappings_, mappings_like(data_));
  MEMPLAN_RETURN_IF_ERROR(make_session());
  const std::scoped_lock lock(process_locks().weights);
  MEMPLAN_ASSIGN_OR_RETURN(const std::vector<FileMapping> made, new_mappings());
  for (const FileMapping& mapping : made) ranges_.emplace(owner, mapping);
  return absl::OkStatus();
}

// Other sessions may have opened the file meanwhile, or mapped their ranges again.
absl::StatusOr<std::vector<FileMapping>> WeightFile::new_mappings() const {
  MEMPLAN_ASSIGN_OR_RETURN(std::vector<FileMapping> mappings, mappings_like(data_));
  std::erase_if(mappings, [&](const FileMapping& mapping) {
    const auto has_it = [&](const WriteListener* listener) { return listener->has(mapping); };
    return std::ranges::count(earlier_mappings_, mapping) > 0 ||
           std::ranges::any_of(write_listeners(), has_it);
  });
  return mappings;
}

void WeightFile::drop_pages_of_new_mappings() const {
  const std::scoped_lock lock(process_locks().weights);
  for (const FileMapping& mapping : new_mappings().value_or(std::vector<FileMapping>()))
    madvise(mapping.start, mapping.bytes, MADV_DONTNEED);
}

std::uint64_t WeightFile::identity() const {
  return absl::HashOf(as_opened_.st_dev, as_opened_.st_ino);
}

// Its neighbours in the file have mappings that hold only its first or its last page.
std::vector<FileMapping> WeightFile::pages_of(const void* owner, FileRange range) const {
  std::vector<FileMapping> found;
  const std::scoped_lock lock(process_locks().weights);
  const auto [first, end] = ranges_.equal_range(owner);
  for (const auto& [its_owner, mapping] : std::ranges::subrange(first, end)) {
    if (mapping.offset <= range.offset &&
        range.offset + range.length <= mapping.offset + mapping.bytes)
      found.push_back(mapping.part(range));
  }
  return found;
}

// Linux reads no more for one call than the disk's own window, which may be this small.
void WeightFile::read_ahead(const FileMapping& pages) const {
  constexpr Bytes kBytesForACall = Bytes{128} << 10;
  for (Bytes done = 0; done < pages.bytes; done += kBytesForACall)
    posix_fadvise(descriptor_.get(), pages.offset + done,
                  std::min(kBytesForACall, pages.bytes - done), POSIX_FADV_WILLNEED);
}

void WeightFile::let_go(const FileMapping& pages) const {
  const std::scoped_lock lock(process_locks().weights);
  if (!has_unmapped_ranges_) madvise(pages.start, pages.bytes, MADV_DONTNEED);
}

void WeightFile::let_go(FileRange range) const {
  const std::scoped_lock lock(process_locks().weights);
  for (const FileMapping& mapping : std::views::values(ranges_)) {
    const FileMapping pages = mapping.part(range);
    if (pages.bytes > 0 && !has_unmapped_ranges_) madvise(pages.start, pages.bytes, MADV_DONTNEED);
  }
}

bool WeightFile::has(const FileMapping& mapping) const {
  return whole().overlaps(mapping) ||
         std::ranges::any_of(std::views::values(ranges_),
                             [&](const FileMapping& own) { return own.overlaps(mapping); });
}

void WeightFile::forget_mappings(const void* owner) {
  const std::scoped_lock lock(process_locks().weights);
  ranges_.erase(owner);
}

std::string WeightFile::lasting_path() const { return descriptor_.path(); }

bool WeightFile::is_still_at_its_path() const {
  std::error_code ignored;
  return std::filesystem::equivalent(path_, descriptor_.path(), ignored);
}

// A writer has had to wait so far, since loading also reads bytes that are not kept.
absl::Status WeightFile::end_loading() {
  if (!ranges_.empty()) MEMPLAN_RETURN_IF_ERROR(checksum().status());
  drop_pages();
  const std::scoped_lock lock(process_locks().weights);
  struct stat now{};
  if (changes_ > 0 || fstat(descriptor_.get(), &now) != 0 || now.st_size != as_opened_.st_size ||
      now.st_mtim.tv_sec != as_opened_.st_mtim.tv_sec ||
      now.st_mtim.tv_nsec != as_opened_.st_mtim.tv_nsec)
    return absl::AbortedError(printable(path_) + " was written to while it was being loaded");
  is_loading_ = false;
  on_any_writer();
  if (guard_ == Guard::kWatching && is_open_for_writing_) make_copies();
  return absl::OkStatus();
}

// A mapping holds its own descriptor's file open for good, so the hold is on another.
bool WeightFile::try_to_hold() {
  next_try_to_hold_ = Clock::now() + kTimeBetweenTriesToHold;
  if (hold_ < 0) hold_ = ::open(descriptor_.path().c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  const bool is_held = hold_ >= 0 && hold_up_writers(hold_);
  is_open_for_writing_ = !is_held && errno == EAGAIN;
  return is_held;
}

void WeightFile::on_fork() {
  if (hold_ >= 0) ::close(hold_.exchange(-1));
  if (guard_ == Guard::kWritersWait) guard_ = Guard::kWatching;
  next_try_to_hold_ = Clock::time_point();
}

// A checksum counts only if the file's times have stood still meanwhile, and `touch` moves them.
bool WeightFile::has_loaded_contents() {
  for (int tries = 0; tries < kMostTriesBesideTouch; ++tries) {
    const std::uint64_t now = stamp();
    if (now == right_stamp_) return true;
    if (now == wrong_stamp_) return false;
    if (guard_ != Guard::kCopies) ++changes_;
    const bool is_right =
        lseek(descriptor_.get(), 0, SEEK_END) == as_opened_.st_size &&
        checksum_of_file(descriptor_.get(), path_).value_or(~*checksum_) == *checksum_;
    if (!is_right) {
      wrong_stamp_ = now;
      return false;
    }
    if (stamp() == now) right_stamp_ = now;
  }
  return stamp() == right_stamp_;
}

// The hold may have run out already, so no copy is used unless the file is still as it was.
bool WeightFile::copy_ranges() {
  has_unmapped_ranges_ = true;
  return std::ranges::all_of(std::views::values(ranges_), [&](const FileMapping& range) {
    PrivateCopy copy(range, descriptor_.get());
    return stamp() == right_stamp_ && copy.replace_mapping();
  });
}

bool WeightFile::map_ranges() {
  has_unmapped_ranges_ = !std::ranges::all_of(
      std::views::values(ranges_),
      [&](const FileMapping& range) { return map_from_file(range, descriptor_.get()); });
  return !has_unmapped_ranges_;
}

// `touch` does not wait, and changes the file's times in the middle of the first try.
void WeightFile::make_copies() {
  bool is_copied = ranges_.empty();
  for (int tries = 0; !is_copied && tries < kMostTriesBesideTouch && has_loaded_contents(); ++tries)
    is_copied = copy_ranges();
  guard_ = is_copied ? Guard::kCopies : Guard::kWatching;
  if (is_copied) right_stamp_ = kNoStamp;
}

void WeightFile::on_any_writer() {
  if (is_loading_ || guard_ != Guard::kWritersWait || holds_up_writers(hold_)) return;
  make_copies();
  next_try_to_hold_ = Clock::now() + kTimeBetweenTriesToHold;
  let_writers_go(hold_);
}

bool WeightFile::on_bus_error(const void* address) {
  std::vector<FileMapping> mappings(std::views::values(ranges_).begin(),
                                    std::views::values(ranges_).end());
  // ONNX Runtime reads its own mappings before it has returned.
  if (is_loading_ && data_ != nullptr) mappings = mappings_like(data_).value_or(mappings);
  const auto hit = std::ranges::find_if(
      mappings, [&](const FileMapping& mapping) { return mapping.contains(address); });
  if (hit == mappings.end()) return false;
  if (guard_ == Guard::kCopies) return true;
  ++changes_;
  has_unmapped_ranges_ = true;
  guard_ = Guard::kWatching;
  let_writers_go(hold_);
  return map_zeros(*hit);
}

absl::Status WeightFile::settle() {
  on_any_writer();
  if (guard_ == Guard::kWritersWait) return absl::OkStatus();
  const bool is_due = Clock::now() >= next_try_to_hold_.load();
  const bool is_held = is_due && try_to_hold();
  if (is_due && guard_ == Guard::kWatching && is_open_for_writing_) {
    right_stamp_ = kNoStamp;
    make_copies();
  }
  if (guard_ == Guard::kCopies && !is_held) return absl::OkStatus();
  const bool is_right = has_loaded_contents();
  if (is_right) guard_ = Guard::kWatching;
  const bool is_mapped = is_right && (!has_unmapped_ranges_ || map_ranges());
  if (is_held && is_mapped) guard_ = Guard::kWritersWait;
  if (is_held && !is_mapped) let_writers_go(hold_);
  if (is_mapped || guard_ == Guard::kCopies) return absl::OkStatus();
  return absl::DataLossError(
      printable(path_) +
      " has been written to since the session mapped its weights; make a new session\n  to replace "
      "a model that is being served, rename the new one into its place");
}

absl::StatusOr<std::int64_t> WeightFile::check() {
  const Guard guard = guard_;
  const bool is_settled =
      guard == Guard::kWritersWait
          ? holds_up_writers(hold_)
          : Clock::now() < next_try_to_hold_.load() &&
                (guard == Guard::kCopies || (stamp() == right_stamp_ && !has_unmapped_ranges_));
  if (is_settled && guard_ == guard) return changes_.load();
  const std::scoped_lock lock(process_locks().weights);
  MEMPLAN_RETURN_IF_ERROR(settle());
  return changes_.load();
}

absl::StatusOr<WeightWatch> WeightWatch::start(
    absl::Span<const std::shared_ptr<WeightFile>> files) {
  WeightWatch watch;
  watch.files_ = files;
  for (const std::shared_ptr<WeightFile>& file : files) {
    MEMPLAN_ASSIGN_OR_RETURN(const std::int64_t changes, file->check());
    watch.changes_ += changes;
  }
  return watch;
}

absl::Status WeightWatch::confirm() const {
  MEMPLAN_ASSIGN_OR_RETURN(const WeightWatch now, start(files_));
  if (now.changes_ == changes_) return absl::OkStatus();
  return absl::AbortedError("a file of weights was written to during the run");
}

}  // namespace memplan::session
