#include "runtime/serving/cached_model.h"

#include <unistd.h>

#include <fstream>
#include <set>
#include <thread>

#include <absl/strings/str_join.h>

#include "runtime/ort/ort_library.h"
#include "runtime/session/provider_for.h"
#include "runtime/weights/process_locks.h"
#include "schema/base/errors.h"
#include "schema/base/files.h"
#include "schema/base/text.h"
#include "schema/compiled/cache_folder.h"
#include "schema/compiled/message_bytes.h"

namespace memplan::serving {
namespace {

constexpr Bytes kLeastWeightsToMap = Bytes{4} << 20;
constexpr std::array kInterfaceModels = {"inputs.onnx", "outputs.onnx", "probe.onnx",
                                         "results.onnx"};

// The lines of the first record that start with any of those.
std::string lines_of(const Path& file, std::initializer_list<const char*> starts) {
  std::ifstream lines(file);
  std::string found;
  for (std::string line; std::getline(lines, line) && !line.empty();) {
    if (std::ranges::any_of(starts, [&](const char* start) { return line.starts_with(start); }))
      found += line;
  }
  return found;
}

std::string describe_processors(bool with_gpus) {
  std::string text = lines_of(
      "/proc/cpuinfo", {"vendor_id", "model", "cpu family", "flags", "Features", "CPU part"});
  if (!with_gpus) return text;
  std::error_code ignored;
  std::set<Path> gpus(std::filesystem::directory_iterator("/proc/driver/nvidia/gpus", ignored), {});
  for (const Path& gpu : gpus) text += lines_of(gpu / "information", {"Model"});
  return absl::StrCat(text, absl::NullSafeStringView(std::getenv("CUDA_VISIBLE_DEVICES")));
}

std::string describe_release(const Path& file) {
  std::error_code ignored;
  return absl::StrCat(std::filesystem::file_size(file, ignored), " ",
                      std::filesystem::last_write_time(file, ignored).time_since_epoch().count());
}

// All that a compiled folder depends on.
absl::StatusOr<std::string> key_of(const ModelFiles& files, const InferenceOptions& options) {
  const SessionOptions& session = options.session;
  MEMPLAN_ASSIGN_OR_RETURN(const session::OrtLibrary* ort, session::library_for(session));
  message::JobT job = job_for(message::Task_Compile, options);
  job.dims = options.dims;
  job.state = options.state;
  job.memory = options.memory;
  if (job.threads == 0) job.threads = static_cast<int>(std::thread::hardware_concurrency());
  std::vector<std::string> facts = {files.key(),
                                    serialize_message(job),
                                    ort->version(),
                                    ort->api().GetBuildInfoString(),
                                    describe_release(session.onnxruntime),
                                    describe_release(compiler_path(options)),
                                    describe_processors(job.device != "cpu")};
  for (const std::string& library : session.custom_op_libraries)
    facts.push_back(describe_release(library));
  return absl::StrJoin(facts, "\n");
}

}  // namespace

absl::StatusOr<std::unique_ptr<CachedModel>> CachedModel::open(const ModelSource& source,
                                                               const InferenceOptions& options) {
  std::shared_lock no_fork(session::process_locks().opening);
  MEMPLAN_ASSIGN_OR_RETURN(ModelFiles files, ModelFiles::read(source));
  MEMPLAN_ASSIGN_OR_RETURN(const std::string key, key_of(files, options));
  no_fork.unlock();
  std::unique_ptr<CachedModel> model(new CachedModel(std::move(files), options));
  const absl::Status entered = model->enter(cache_folder(), key);
  if (entered.ok()) return model;
  // To compile at every start is worse than stock, unless the user has asked for a plan.
  if (!asks_for_a_plan(options)) return with_context("the cache cannot be used", entered);
  std::string own = std::filesystem::temp_directory_path() / "memplan-XXXXXX";
  if (mkdtemp(own.data()) == nullptr) return file_error("make", own);
  model->own_cache_ = own;
  model->process_ = getpid();
  MEMPLAN_RETURN_IF_ERROR(model->enter(own, key));
  return model;
}

CachedModel::~CachedModel() {
  std::error_code ignored;
  if (process_ == getpid()) std::filesystem::remove_all(own_cache_, ignored);
}

bool CachedModel::is_small() const {
  return files_.bytes() < kLeastWeightsToMap && !asks_for_a_plan(options_);
}

absl::Status CachedModel::enter(const Path& cache, const std::string& key) {
  entry_ = std::make_unique<CacheEntry>(cache, key);
  copy_ = files_.copy_in(*entry_);
  if (is_small()) return absl::OkStatus();
  MEMPLAN_RETURN_IF_ERROR(entry_->hold());
  if (files_.seems_copied(*entry_)) return absl::OkStatus();
  return entry_->write_alone({},
                             [&](const Path& work) { return files_.ensure_copy(*entry_, work); });
}

absl::StatusOr<const Path*> CachedModel::intact_path() const {
  if (files_.lies_in(copy_.parent_path())) return &copy_;
  if (!files_.path().empty() && files_.lies_in(files_.path().parent_path())) return &files_.path();
  return refused(printable(files_.name()),
                 " has changed since the session was made, and its copy in ",
                 printable(entry_->folder().string()), " is gone or damaged; make a new session");
}

absl::StatusOr<message::AnswerT> CachedModel::do_job(message::JobT job, const Path& work,
                                                     const WaitLimit& limit) const {
  MEMPLAN_RETURN_IF_ERROR(files_.ensure_copy(*entry_, work));
  job.model = copy_;
  job.model_name = files_.name();
  job.cache = entry_->folder().parent_path();
  return ask_compiler(job, options_, limit);
}

absl::Status CachedModel::ensure_interface(const WaitLimit& limit) const {
  const auto has_it = [this] {
    return std::ranges::all_of(kInterfaceModels,
                               [&](const char* name) { return entry_->read(name).has_value(); });
  };
  MEMPLAN_RETURN_IF_ERROR(entry_->hold());
  if (has_it()) return absl::OkStatus();
  return entry_->write_alone(limit, [&](const Path& work) -> absl::Status {
    if (has_it()) return absl::OkStatus();
    message::JobT job = job_for(message::Task_Describe, options_);
    job.folder = work;
    MEMPLAN_ASSIGN_OR_RETURN(const message::AnswerT answer, do_job(std::move(job), work, limit));
    MEMPLAN_RETURN_IF_ERROR(status_of(answer));
    for (const char* name : kInterfaceModels) {
      MEMPLAN_ASSIGN_OR_RETURN(const std::string contents, read_file(work / name));
      MEMPLAN_RETURN_IF_ERROR(entry_->write(name, contents, work));
    }
    return absl::OkStatus();
  });
}

}  // namespace memplan::serving
