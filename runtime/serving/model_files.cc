// Each file's checksum is taken when the session is made, and whoever reads the file later compares
// it. Between the two, a descriptor keeps a file that is renamed or removed, and a HeldFile copies
// one that is about to be written to. So no copy is made for a model that nobody touches.
#include "runtime/serving/model_files.h"

#include <fcntl.h>

#include <google/protobuf/arena.h>

#include "runtime/ort/kernel_facts.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/onnx/external_files.h"
#include "schema/onnx/proto_walk.h"
#include "schema/onnx/random_nodes.h"
#include "schema/onnx/tensor_data.h"
#include "schema/onnx/weightless_parser.h"

namespace memplan::serving {
namespace {

namespace fs = std::filesystem;

constexpr Bytes kLeastWeightsToMap = Bytes{4} << 20;
// Each takes descriptors, and some models have a file for each weight. The rest are found by name.
constexpr std::size_t kMostHeldFiles = 16;
// That of the model's own file in a copy. No external data is likely to have it.
constexpr const char* kOwnName = "memplan's model.onnx";

std::string stamp_of(const Path& file) {
  struct stat status{};
  stat(file.c_str(), &status);
  return absl::StrCat(status.st_dev, " ", status.st_ino, " ", status.st_mtim.tv_sec, " ",
                      status.st_mtim.tv_nsec, " ", status.st_ctim.tv_sec, " ",
                      status.st_ctim.tv_nsec);
}

absl::Status has_changed() {
  return absl::DataLossError("it has changed since the session was made");
}

absl::StatusOr<Descriptor> descriptor_of(const message::FileT& file) {
  Descriptor own(file.descriptor >= 0 ? fcntl(file.descriptor, F_DUPFD_CLOEXEC, 0)
                                      : ::open(file.path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!own) return file_error("open", file.path);
  return own;
}

absl::StatusOr<std::uint64_t> checksum_of(const message::FileT& file) {
  MEMPLAN_ASSIGN_OR_RETURN(const Descriptor own, descriptor_of(file));
  return checksum_of_file(own.get(), file.path);
}

}  // namespace

std::string name_of_model(const ModelSource& source) {
  if (source.bytes) return "a model in memory";
  return source.path.empty() ? "" : fs::absolute(source.path).string();
}

absl::StatusOr<ModelFiles> ModelFiles::read(const ModelSource& source, std::string spare_folder) {
  ModelFiles model;
  model.name_ = name_of_model(source);
  model.spare_folder_ = std::move(spare_folder);
  if (!source.bytes) model.path_ = model.name_;
  model.stamp_ = stamp_of(model.path_);
  google::protobuf::Arena memory;
  onnx::ModelProto& proto = *google::protobuf::Arena::Create<onnx::ModelProto>(&memory);
  MEMPLAN_RETURN_IF_ERROR(
      with_context(printable(model.name_), parse_without_weights(source, proto)));
  model.note_traits(proto);

  const std::vector<std::string*> locations = external_locations(proto);
  if (source.bytes) {
    if (!locations.empty()) return refused("a model in memory has external data");
    model.files_ = {{kOwnName, std::ssize(*source.bytes), checksum_of_bytes(*source.bytes)}};
    if (model.is_small()) {
      model.bytes_ = *source.bytes;
      return model;
    }
    MEMPLAN_ASSIGN_OR_RETURN(model.holders_.emplace_back(),
                             session::HeldFile::of_bytes(*source.bytes, model.spare_folder_));
    return model;
  }

  model.files_ = {{kOwnName, static_cast<Bytes>(fs::file_size(model.path_))}};
  for (const std::string* location : locations) {
    if (std::ranges::count(model.files_, *location, &StoredFile::name) > 0) continue;
    MEMPLAN_ASSIGN_OR_RETURN(const std::string file, find_external_file(*location, {model.path_}));
    if (std::ranges::count(Path(*location), "..") > 0 || Path(*location).is_absolute())
      return invalid("its external data ", quote(*location), " is outside its folder");
    model.files_.push_back({*location, static_cast<Bytes>(fs::file_size(file))});
  }
  MEMPLAN_ASSIGN_OR_RETURN(Open opened, model.open_files(/*are_held=*/!model.is_small()));
  for (std::size_t i = 0; i < opened.files.size(); ++i) {
    MEMPLAN_ASSIGN_OR_RETURN(model.files_[i].checksum, checksum_of(opened.files[i]));
  }
  if (!model.is_unchanged()) return refused("the model was replaced while it was opened");
  model.holders_ = std::move(opened.holders);
  return model;
}

void ModelFiles::note_traits(const onnx::ModelProto& proto) {
  is_random = randomness_of(proto) != Randomness::kNone;
  for_each_node(proto, [&](const onnx::NodeProto& node) {
    has_convolutions |= session::may_be_blocked(node.op_type());
  });
  std::set<std::string> inputs;
  for (const onnx::ValueInfoProto& input : proto.graph().input()) inputs.insert(input.name());
  for (const onnx::TensorProto& weight : proto.graph().initializer()) {
    if (inputs.contains(weight.name())) defaults.insert(weight.name());
  }
}

Bytes ModelFiles::bytes() const {
  Bytes bytes = 0;
  for (const StoredFile& file : files_) bytes += file.bytes;
  return bytes;
}

bool ModelFiles::is_small() const { return bytes() < kLeastWeightsToMap; }

std::string ModelFiles::key() const {
  std::string key;
  for (const StoredFile& file : files_) absl::StrAppend(&key, file.bytes, " ", file.checksum, " ");
  return key;
}

bool ModelFiles::is_unchanged() const { return stamp_of(path_) == stamp_; }

void ModelFiles::hold() {
  if (holders_.empty()) holders_ = open_files(/*are_held=*/true).value_or(Open()).holders;
}

void ModelFiles::hold_after_fork() const {
  for (const auto& holder : holders_) holder->hold();
}

absl::StatusOr<ModelFiles::Open> ModelFiles::open_files(bool are_held) const {
  Open made{.holders = holders_};
  for (const auto& [name, bytes, checksum] : files_) {
    const std::size_t index = made.files.size();
    message::FileT& file = made.files.emplace_back();
    file.name = name;
    file.bytes = bytes;
    file.checksum = checksum;
    file.path = index == 0 ? path_ : path_.parent_path() / name;
    if (!are_held || index >= kMostHeldFiles) continue;
    if (index == made.holders.size()) {
      MEMPLAN_ASSIGN_OR_RETURN(made.holders.emplace_back(),
                               path_.empty() ? session::HeldFile::of_bytes(bytes_, "")
                                             : session::HeldFile::open(file.path, spare_folder_));
    }
    file.descriptor = made.holders[index]->descriptor().get();
    file.path = made.holders[index]->descriptor().path();
  }
  return made;
}

session::ModelPaths ModelFiles::Open::paths() const {
  session::ModelPaths paths;
  for (const message::FileT& file : files) paths[paths.empty() ? "" : file.name] = file.path;
  return paths;
}

absl::StatusOr<onnx::ModelProto> ModelFiles::Open::parse() const {
  onnx::ModelProto proto;
  MEMPLAN_RETURN_IF_ERROR(parse_without_weights({files.front().path}, proto));
  return proto;
}

absl::StatusOr<Place> ModelFiles::intact_path() const {
  const auto is_intact = [](const Open& opened) {
    return std::ranges::all_of(opened.files, [](const message::FileT& file) {
      return checksum_of(file).value_or(~file.checksum) == file.checksum;
    });
  };
  if (!path_.empty() && is_intact(*open_files(/*are_held=*/false))) return Place{path_};
  MEMPLAN_ASSIGN_OR_RETURN(const Open opened, open());
  if (!is_intact(opened)) return with_context(printable(name_), has_changed());
  if (files_.size() == 1) return Place{opened.files.front().path, opened.holders.front()};
  MEMPLAN_ASSIGN_OR_RETURN(const Open copied, copy_of(opened));
  return Place{copied.files.front().path, copied.copy};
}

absl::StatusOr<ModelFiles::Open> ModelFiles::copy_of(Open opened) const {
  MEMPLAN_ASSIGN_OR_RETURN(
      opened.copy, WorkFolder::create(spare_folder_.empty() ? kSharedMemory : spare_folder_));
  MEMPLAN_RETURN_IF_ERROR(
      with_context(printable(name_), copy_model(opened.files, opened.copy->path()).status()));
  for (message::FileT& file : opened.files) {
    file.path = opened.copy->path() / file.name;
    file.descriptor = -1;
  }
  return opened;
}

absl::StatusOr<ModelFiles::Open> ModelFiles::open_named() const {
  MEMPLAN_ASSIGN_OR_RETURN(Open opened, open());
  const auto has_name = [](const message::FileT& file) {
    std::error_code ignored;
    return !fs::canonical(file.path, ignored).empty();
  };
  return std::ranges::all_of(opened.files, has_name) ? opened : copy_of(std::move(opened));
}

absl::StatusOr<Path> copy_model(const std::vector<message::FileT>& files, const Path& folder) {
  for (const message::FileT& file : files) {
    const Path path = folder / file.name;
    fs::create_directories(path.parent_path());
    const Descriptor copy(
        ::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR));
    if (!copy) return file_error("write", path);
    MEMPLAN_ASSIGN_OR_RETURN(const Descriptor original, descriptor_of(file));
    MEMPLAN_RETURN_IF_ERROR(copy_contents(original.get(), copy.get()));
    if (!check_stored_file(folder, {file.name, file.bytes, file.checksum}).ok())
      return has_changed();
  }
  return folder / kOwnName;
}

}  // namespace memplan::serving
