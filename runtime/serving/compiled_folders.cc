// Each folder is compiled from one request, with ranges that reach far around it. A new folder
// replaces those that were made from smaller requests, so most models end with one. Another is kept
// only for requests of another kind, such as wide pages beside tall ones, or a mask that is
// broadcast.

#include "runtime/serving/compiled_folders.h"

#include <absl/time/clock.h>
#include <onnx/onnx_pb.h>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/compiled/manifest.h"

namespace memplan::serving {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMostFolders = 8;
constexpr std::int64_t kMostCompilations = 16;
constexpr std::size_t kMostFailures = 3;
constexpr std::int64_t kSecondsOfAFailure = 86'400;  // Its cause may have been a full disk.
constexpr const char* kFailures = "failures";
constexpr const char* kResult = "compiled";

std::string request_of(const std::string& folder) { return folder + ".request"; }

// The first axis is left out, since it is usually the batch, whose rows run a few at a time.
bool is_outgrown_by(const Shapes& old, const Shapes& now) {
  bool has_grown = old.size() != now.size();
  for (const auto& [name, was] : old) {
    const auto own = now.find(name);
    if (own == now.end() ||
        std::max<std::size_t>(own->second.size(), 1) != std::max<std::size_t>(was.size(), 1))
      return false;
    for (std::size_t axis = 1; axis < was.size(); ++axis) {
      if (own->second[axis] < was[axis]) return false;
      has_grown |= own->second[axis] > was[axis];
    }
  }
  return has_grown;
}

// As `memplan compile --data` reads it.
absl::Status write_request(absl::Span<const NamedValue> inputs, const Device& device,
                           const Path& folder) {
  MEMPLAN_RETURN_IF_ERROR(make_private_folder(folder));
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceStream stream, DeviceStream::create(device));
  int number = 0;
  for (const auto& [name, value] : inputs) {
    if (!value.holds_numbers()) return refused(quote(name), " is not a tensor of numbers");
    onnx::TensorProto tensor;
    tensor.set_name(name);
    tensor.set_data_type(static_cast<int>(value.dtype));
    tensor.mutable_dims()->Assign(value.shape.begin(), value.shape.end());
    MEMPLAN_ASSIGN_OR_RETURN(const Bytes bytes, tensor_bytes(value.dtype, value.shape));
    if (bytes > 0 && value.data == nullptr) return invalid("the data of ", quote(name), " is null");
    tensor.mutable_raw_data()->resize(bytes);
    MEMPLAN_RETURN_IF_ERROR(stream.follow(nullptr));
    MEMPLAN_RETURN_IF_ERROR(stream.copy(tensor.mutable_raw_data()->data(), value.data, bytes));
    MEMPLAN_RETURN_IF_ERROR(stream.synchronize());
    MEMPLAN_RETURN_IF_ERROR(write_private_file(folder / absl::StrCat("input_", number++, ".pb"),
                                               {tensor.SerializeAsString()}));
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<std::string> CompiledFolders::names() const {
  std::vector<std::string> names;
  std::error_code ignored;
  for (const Path& path : fs::directory_iterator(entry_.folder(), ignored)) {
    if (path.filename().string().starts_with("plan-") && !path.has_extension())
      names.push_back(path.filename());
  }
  std::ranges::sort(names, std::greater());
  return names;
}

// Any other failure may be this process's own, and others may be serving from the folder.
absl::StatusOr<std::optional<Session>> CompiledFolders::open(const std::string& name,
                                                             const SessionOptions& options) const {
  const Path folder = entry_.folder() / name;
  absl::StatusOr<Session> opened = Session::create(folder, options);
  if (opened.ok()) return *std::move(opened);
  const absl::Status manifest = load_manifest(folder).status();
  if (!absl::IsDataLoss(opened.status()) && !absl::IsNotFound(manifest) &&
      !absl::IsInvalidArgument(manifest))
    return opened.status();
  remove(name);
  return std::nullopt;
}

void CompiledFolders::remove(const std::string& name) const {
  std::error_code ignored;
  fs::remove_all(entry_.folder() / name, ignored);
  fs::remove(entry_.folder() / request_of(name), ignored);
}

// Folders often have the same weights, which then take disk and memory only once.
void CompiledFolders::share_weights(const Path& folder) const {
  const absl::StatusOr<Manifest> manifest = load_manifest(folder);
  if (!manifest.ok()) return;
  const StoredFile& weights = manifest->weights;
  for (const std::string& other : names()) {
    if (!check_stored_file(entry_.folder() / other, weights).ok()) continue;
    std::error_code error;
    const Path link = folder.parent_path() / "link";
    fs::create_hard_link(entry_.folder() / other / weights.name, link, error);
    if (!error) return fs::rename(link, folder / weights.name);
  }
}

absl::StatusOr<message::AnswerT> CompiledFolders::compile(message::JobT job, const Path& work,
                                                          const WaitLimit& limit) {
  job.folder = work / kResult;
  MEMPLAN_ASSIGN_OR_RETURN(message::AnswerT answer, model_.do_job(std::move(job), work, limit));
  if (!status_of(answer).ok()) return answer;
  share_weights(work / kResult);
  ++compilations_;
  return answer;
}

absl::Status CompiledFolders::compile_given(const WaitLimit& limit, MissedMemory* missed) {
  return entry_.write_alone(limit, [&](const Path& work) -> absl::Status {
    if (fs::exists(entry_.folder() / kGiven)) return absl::OkStatus();
    const InferenceOptions& options = model_.options();
    message::JobT job = job_for(message::Task_Compile, options);
    job.dims = options.dims;
    job.state = options.state;
    job.memory = options.memory;
    MEMPLAN_ASSIGN_OR_RETURN(const message::AnswerT answer, compile(std::move(job), work, limit));
    if (missed != nullptr) *missed = {answer.needed_bytes, answer.missed_memory_bytes};
    MEMPLAN_RETURN_IF_ERROR(status_of(answer));
    fs::rename(work / kResult, entry_.folder() / kGiven);
    return absl::OkStatus();
  });
}

// A request that cannot fit the user's memory would take still more of stock ONNX Runtime.
absl::Status CompiledFolders::compile_request(absl::Span<const NamedValue> inputs, const Path& work,
                                              const WaitLimit& limit, Compiled& made) {
  const InferenceOptions& options = model_.options();
  MEMPLAN_RETURN_IF_ERROR(
      write_request(inputs, options.session.device.value_or(Device::host()), work / "request"));
  message::JobT job = job_for(message::Task_Compile, options);
  job.data_folder = work / "request";
  job.memory = options.memory;
  MEMPLAN_ASSIGN_OR_RETURN(message::AnswerT answer, compile(job, work, limit));
  if (answer.missed_memory_bytes > 0) {
    made.warning = "a request is served with more than `memory`, since " + answer.error;
    job.memory.clear();
    MEMPLAN_ASSIGN_OR_RETURN(answer, compile(job, work, limit));
  }
  return status_of(answer);
}

absl::Status CompiledFolders::check_worth_compiling(const Shapes& shapes,
                                                    std::size_t folders) const {
  std::vector<Note> failures = entry_.read_notes(kFailures);
  std::erase_if(failures, [](const Note& failure) {
    return absl::ToUnixSeconds(absl::Now()) - failure.number > kSecondsOfAFailure;
  });
  const auto own = std::ranges::find(failures, shapes, &Note::shapes);
  if (own != failures.end()) return refused(own->text);
  if (failures.size() >= kMostFailures) return refused(failures.back().text);
  if (folders < kMostFolders && compilations_ < kMostCompilations) return absl::OkStatus();
  return refused("the model has been compiled for too many kinds of request");
}

absl::StatusOr<CompiledFolders::Compiled> CompiledFolders::compile_for(
    absl::Span<const NamedValue> inputs, const std::set<std::string>& known,
    const WaitLimit& limit) {
  const Shapes shapes = shapes_of(inputs);
  Compiled made;
  MEMPLAN_RETURN_IF_ERROR(entry_.write_alone(limit, [&](const Path& work) -> absl::Status {
    const std::vector<std::string> all = names();
    if (!std::ranges::all_of(all, [&](const std::string& name) { return known.contains(name); }))
      return absl::OkStatus();
    std::ranges::copy_if(all, std::back_inserter(made.replaced), [&](const std::string& name) {
      const std::vector<Note> request = entry_.read_notes(request_of(name));
      return !request.empty() && is_outgrown_by(request.front().shapes, shapes);
    });
    MEMPLAN_RETURN_IF_ERROR(check_worth_compiling(shapes, all.size() - made.replaced.size()));
    MEMPLAN_RETURN_IF_ERROR(compile_request(inputs, work, limit, made));
    made.name = absl::StrCat("plan-", absl::GetCurrentTimeNanos());
    MEMPLAN_RETURN_IF_ERROR(entry_.write(request_of(made.name), serialize_notes({{shapes}}), work));
    fs::rename(work / kResult, entry_.folder() / made.name);
    for (const std::string& name : made.replaced) remove(name);
    return absl::OkStatus();
  }));
  return made;
}

void CompiledFolders::remember_failure(const Shapes& shapes, const std::string& reason) const {
  // One for which the compiler was not even tried must not prolong the others.
  if (check_worth_compiling(shapes, 0).ok())
    entry_.add_note(kFailures, {shapes, absl::ToUnixSeconds(absl::Now()), reason}, kMostFailures);
}

}  // namespace memplan::serving
