#include "runtime/serving/model_files.h"

#include <sys/stat.h>

#include <google/protobuf/arena.h>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/onnx/external_files.h"
#include "schema/onnx/tensor_data.h"
#include "schema/onnx/weightless_parser.h"

namespace memplan::serving {
namespace {

namespace fs = std::filesystem;

}  // namespace

std::string stamp_of(const Path& file) {
  struct stat status{};
  stat(file.c_str(), &status);
  return absl::StrCat(status.st_dev, " ", status.st_ino, " ", status.st_ctim.tv_sec, " ",
                      status.st_ctim.tv_nsec);
}

absl::StatusOr<ModelFiles> ModelFiles::read(const ModelSource& source) {
  ModelFiles model;
  if (!source.bytes) model.path_ = fs::absolute(source.path);
  model.stamp_ = stamp_of(model.path_);
  google::protobuf::Arena memory;
  onnx::ModelProto& proto = *google::protobuf::Arena::Create<onnx::ModelProto>(&memory);
  MEMPLAN_RETURN_IF_ERROR(
      with_context(printable(model.name()), parse_without_weights(source, proto)));
  const std::vector<std::string*> locations = external_locations(proto);
  if (source.bytes) {
    if (!locations.empty()) return refused("a model in memory has external data");
    model.bytes_ = *source.bytes;
    model.files_ = {{"model.onnx", std::ssize(*source.bytes), checksum_of_bytes(*source.bytes)}};
    return model;
  }
  std::vector<std::string> names = {model.path_.filename()};
  for (const std::string* location : locations) {
    if (std::ranges::count(names, *location) > 0) continue;
    MEMPLAN_RETURN_IF_ERROR(find_external_file(*location, {model.path_}).status());
    if (std::ranges::count(Path(*location), "..") > 0 || Path(*location).is_absolute())
      return invalid("its external data ", quote(*location), " is outside its folder");
    names.push_back(*location);
  }
  for (const std::string& name : names) {
    MEMPLAN_ASSIGN_OR_RETURN(model.files_.emplace_back(),
                             describe_stored_file(model.path_.parent_path(), name));
  }
  return model;
}

Bytes ModelFiles::bytes() const {
  Bytes bytes = 0;
  for (const StoredFile& file : files_) bytes += file.bytes;
  return bytes;
}

std::string ModelFiles::key() const {
  std::string key;
  for (const auto& [name, bytes, checksum] : files_)
    absl::StrAppend(&key, quote(name), bytes, " ", checksum);
  return key;
}

bool ModelFiles::is_unchanged() const { return stamp_of(path_) == stamp_; }

bool ModelFiles::lies_in(const Path& folder) const {
  return std::ranges::all_of(
      files_, [&](const StoredFile& file) { return check_stored_file(folder, file).ok(); });
}

bool ModelFiles::seems_copied(const CacheEntry& entry) const {
  return std::ranges::all_of(files_, [&](const StoredFile& file) {
    return check_size_of(entry.folder() / "model", file).ok();
  });
}

absl::Status ModelFiles::ensure_copy(const CacheEntry& entry, const Path& work) const {
  const Path folder = entry.folder() / "model";
  if (lies_in(folder)) return absl::OkStatus();
  for (const StoredFile& file : files_) {
    const Path copy = work / "model" / file.name;
    MEMPLAN_RETURN_IF_ERROR(make_private_folder(copy.parent_path()));
    if (path_.empty()) {
      MEMPLAN_RETURN_IF_ERROR(write_private_file(copy, {bytes_}));
      continue;
    }
    fs::copy_file(path_.parent_path() / file.name, copy);
    fs::permissions(copy, fs::perms::owner_read | fs::perms::owner_write);
  }
  if (!lies_in(work / "model"))
    return refused(printable(name()), " has changed since the session was made");
  fs::remove_all(folder);
  fs::rename(work / "model", folder);
  return write_private_file(entry.folder() / "source", {name()});
}

}  // namespace memplan::serving
