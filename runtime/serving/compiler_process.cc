// The job goes to `memplan job` in a file in memory, and the answer is appended to it. No pipe is
// used, since a child that the host forks meanwhile would keep it open. Nor is the exit status,
// since a host may ignore SIGCHLD, or collect its children by itself.

#include "runtime/serving/compiler_process.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>

#include "schema/base/errors.h"
#include "schema/base/files.h"
#include "schema/compiled/cache_folder.h"
#include "schema/compiled/message_bytes.h"

namespace memplan::serving {
namespace {

constexpr std::chrono::milliseconds kTimeBetweenLooks(2);
constexpr std::size_t kMostCharactersOfALog = 1000;

class MemoryFile {
 public:
  // Above the standard streams, which a daemon may have closed.
  MemoryFile() {
    const int made = memfd_create("memplan job", MFD_CLOEXEC);
    descriptor_ = fcntl(made, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    ::close(made);
  }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile() { ::close(descriptor_); }

  int descriptor() const { return descriptor_; }
  std::string contents() const {
    std::string bytes(std::max<off_t>(lseek(descriptor_, 0, SEEK_END), 0), '\0');
    bytes.resize(std::max<ssize_t>(pread(descriptor_, bytes.data(), bytes.size(), 0), 0));
    return bytes;
  }

 private:
  int descriptor_;
};

// Of two entries with one name, getenv() takes the first and the loader the last.
std::vector<std::string> environment_of(const InferenceOptions& options) {
  std::vector<std::string> variables = options.compiler_environment;
  if (!options.session.onnxruntime.empty())
    variables.push_back("MEMPLAN_ONNXRUNTIME=" + options.session.onnxruntime);
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const absl::string_view name =
        absl::string_view(*entry).substr(0, std::strcspn(*entry, "=") + 1);
    if (std::ranges::none_of(variables,
                             [&](const std::string& own) { return own.starts_with(name); }))
      variables.emplace_back(*entry);
  }
  return variables;
}

absl::StatusOr<pid_t> start(const InferenceOptions& options, int messages, int log) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const absl::Cleanup free_actions = [&] { posix_spawn_file_actions_destroy(&actions); };
  posix_spawn_file_actions_adddup2(&actions, messages, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, log, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, log, STDERR_FILENO);

  std::string path = compiler_path(options);
  std::string command = "job";
  const std::array<char*, 3> arguments = {path.data(), command.data(), nullptr};
  std::vector<std::string> variables = environment_of(options);
  std::vector<char*> environment;
  environment.reserve(variables.size() + 1);
  for (std::string& variable : variables) environment.push_back(variable.data());
  environment.push_back(nullptr);
  pid_t process = 0;
  errno =
      posix_spawnp(&process, path.c_str(), &actions, nullptr, arguments.data(), environment.data());
  if (errno != 0) return file_error("run", path);
  return process;
}

absl::Status wait_for(pid_t process, const WaitLimit& limit) {
  while (waitpid(process, nullptr, WNOHANG) == 0) {
    if (absl::Status reached = limit.check(); !reached.ok()) {
      kill(process, SIGKILL);
      waitpid(process, nullptr, 0);
      return reached;
    }
    std::this_thread::sleep_for(kTimeBetweenLooks);
  }
  return absl::OkStatus();
}

std::vector<std::unique_ptr<message::EntryT>> entries_of(
    const std::map<std::string, std::string>& map) {
  std::vector<std::unique_ptr<message::EntryT>> entries;
  for (const auto& [key, value] : map) {
    message::EntryT& entry = *entries.emplace_back(std::make_unique<message::EntryT>());
    entry.key = key;
    entry.value = value;
  }
  return entries;
}

}  // namespace

message::JobT job_for(message::Task task, const InferenceOptions& options) {
  const SessionOptions& session = options.session;
  message::JobT job;
  job.task = task;
  job.device = session.device && session.device->is_cuda() ? session.device->name() : "cpu";
  job.threads = session.threads;
  job.optimization_level = options.optimization_level;
  job.cuda_options = entries_of(session.cuda_options);
  job.config_entries = entries_of(session.config_entries);
  job.custom_op_libraries = session.custom_op_libraries;
  return job;
}

std::string compiler_path(const InferenceOptions& options) {
  if (!options.executable.empty()) return options.executable;
  Dl_info own{};
  dladdr(&kTimeBetweenLooks, &own);
  const auto installed = std::filesystem::path(own.dli_fname).parent_path() / "../bin/memplan";
  return variable_or("MEMPLAN_EXECUTABLE",
                     access(installed.c_str(), X_OK) == 0 ? installed.string() : "memplan");
}

absl::StatusOr<message::AnswerT> ask_compiler(const message::JobT& job,
                                              const InferenceOptions& options,
                                              const WaitLimit& limit) {
  const MemoryFile messages;
  const MemoryFile log;
  const std::string sent = serialize_message(job);
  if (pwrite(messages.descriptor(), sent.data(), sent.size(), 0) != std::ssize(sent))
    return absl::ErrnoToStatus(errno, "cannot write the compiler's job");
  MEMPLAN_ASSIGN_OR_RETURN(const pid_t process,
                           start(options, messages.descriptor(), log.descriptor()));
  MEMPLAN_RETURN_IF_ERROR(wait_for(process, limit));
  if (auto answer = parse_message<message::AnswerT>(messages.contents().substr(sent.size())))
    return *std::move(answer);
  const std::string said(absl::StripAsciiWhitespace(log.contents()));
  return absl::AbortedError(absl::StrCat("the compiler ended without an answer",
                                         said.empty() ? "" : ": ",
                                         said.substr(0, kMostCharactersOfALog)));
}

// Its own limits are not the caller's.
absl::Status status_of(const message::AnswerT& answer) {
  if (answer.missed_memory_bytes > 0) return absl::ResourceExhaustedError(answer.error);
  return answer.error.empty() ? absl::OkStatus() : refused(answer.error);
}

}  // namespace memplan::serving
