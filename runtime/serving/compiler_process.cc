// The job goes to `memplan job` in a file in memory, and the answer is appended to it. No pipe is
// used, since a child that the host forks meanwhile would keep it open. Nor is the exit status,
// since a host may ignore SIGCHLD, or collect its children by itself.

#include "runtime/serving/compiler_process.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>

#include "schema/base/descriptor.h"
#include "schema/base/errors.h"
#include "schema/base/files.h"
#include "schema/base/variables.h"
#include "schema/compiled/message_bytes.h"

namespace memplan::serving {
namespace {

constexpr std::chrono::milliseconds kLeastTimeBetweenLooks(1);
constexpr std::chrono::milliseconds kMostTimeBetweenLooks(20);
constexpr std::size_t kMostCharactersOfALog = 1000;

// A daemon may have closed its standard streams, and the compiler's take their numbers.
Descriptor above_the_streams(int descriptor) {
  return Descriptor(fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
}

std::string contents_of(const Descriptor& file) {
  std::string bytes(std::max<off_t>(lseek(file.get(), 0, SEEK_END), 0), '\0');
  bytes.resize(std::max<ssize_t>(pread(file.get(), bytes.data(), bytes.size(), 0), 0));
  return bytes;
}

std::string compiler_path(const InferenceOptions& options) {
  if (!options.executable.empty()) return options.executable;
  Dl_info own{};
  dladdr(&kMostCharactersOfALog, &own);
  const auto installed = std::filesystem::path(own.dli_fname).parent_path() / "../bin/memplan";
  return variable_or("MEMPLAN_EXECUTABLE",
                     access(installed.c_str(), X_OK) == 0 ? installed.string() : "memplan");
}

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

absl::StatusOr<pid_t> start(const InferenceOptions& options, int messages, int log,
                            const std::vector<Descriptor>& inherited) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const absl::Cleanup free_actions = [&] { posix_spawn_file_actions_destroy(&actions); };
  posix_spawn_file_actions_adddup2(&actions, messages, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, log, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, log, STDERR_FILENO);

  for (const Descriptor& own : inherited)
    posix_spawn_file_actions_adddup2(&actions, own.get(), own.get());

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

absl::Status wait_for(pid_t process, const WaitLimit& limit, bool ends_if_cancelled,
                      absl::FunctionRef<void()> meanwhile) {
  for (auto pause = kLeastTimeBetweenLooks; waitpid(process, nullptr, WNOHANG) == 0;
       pause += kLeastTimeBetweenLooks) {
    if (absl::Status reached = limit.check(); !reached.ok()) {
      if (ends_if_cancelled && absl::IsCancelled(reached)) kill(process, SIGKILL);
      std::thread([process] { waitpid(process, nullptr, 0); }).detach();
      return reached;
    }
    meanwhile();
    std::this_thread::sleep_for(std::min(pause, kMostTimeBetweenLooks));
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

message::JobT job_for(const Settings& settings) {
  const InferenceOptions& options = settings.options;
  const SessionOptions& session = options.session;
  message::JobT job;
  job.memory = settings.memory_of_plans();
  job.is_memory_of_budget = settings.tight_budget > 0;
  job.device = session.device && session.device->is_cuda() ? session.device->name() : "cpu";
  job.threads = session.threads;
  job.optimization_level = options.optimization_level;
  job.cuda_options = entries_of(session.cuda_options);
  job.config_entries = entries_of(session.config_entries);
  job.custom_op_libraries = session.custom_op_libraries;
  return job;
}

absl::StatusOr<message::AnswerT> ask_compiler(message::JobT job, const InferenceOptions& options,
                                              const WaitLimit& limit,
                                              absl::FunctionRef<void()> meanwhile) {
  MEMPLAN_RETURN_IF_ERROR(limit.check());
  std::vector<Descriptor> inherited;
  const auto pass_on = [&](int& descriptor) {
    if (descriptor >= 0) descriptor = inherited.emplace_back(above_the_streams(descriptor)).get();
  };
  pass_on(job.entry_descriptor);
  for (const auto& file : job.files) pass_on(file->descriptor);
  const Descriptor messages = above_the_streams(unnamed_file("").get());
  const Descriptor log = above_the_streams(unnamed_file("").get());
  std::string sent = serialize_message(job);
  job.request.clear();
  if (pwrite(messages.get(), sent.data(), sent.size(), 0) != std::ssize(sent))
    return absl::AbortedError(
        absl::ErrnoToStatus(errno, "cannot write the compiler's job").message());
  const std::size_t job_bytes = std::exchange(sent, {}).size();
  MEMPLAN_ASSIGN_OR_RETURN(const pid_t process,
                           start(options, messages.get(), log.get(), inherited));
  MEMPLAN_RETURN_IF_ERROR(wait_for(process, limit, !job.is_in_background, meanwhile));
  if (auto answer = parse_message<message::AnswerT>(contents_of(messages).substr(job_bytes)))
    return *std::move(answer);
  const std::string said(absl::StripAsciiWhitespace(contents_of(log)));
  return absl::AbortedError(absl::StrCat("the compiler ended without an answer",
                                         said.empty() ? "" : ": ",
                                         said.substr(0, kMostCharactersOfALog)));
}

// Its own limits are not the caller's.
absl::Status status_of(const message::AnswerT& answer) {
  if (answer.has_missed_memory) return absl::ResourceExhaustedError(answer.error);
  if (answer.may_pass) return absl::AbortedError(answer.error);
  return answer.error.empty() ? absl::OkStatus() : refused(answer.error);
}

}  // namespace memplan::serving
