// The program takes this process's place, so its signals and its exit status are its own. A watcher
// stays behind until the first session, to say so if there has been none.
#include <poll.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <filesystem>
#include <iostream>
#include <random>

#include <absl/strings/match.h>

#include "schema/base/errors.h"
#include "schema/base/exec_notice.h"
#include "schema/base/files.h"
#include "schema/base/text.h"
#include "tools/cli/commands.h"

namespace memplan::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPreloaded = "memplan-exec/libmemplan_onnxruntime.so";

absl::StatusOr<fs::path> installed(const char* name) {
  const fs::path root = fs::canonical("/proc/self/exe").parent_path().parent_path();
  for (const char* folder : {"lib", "lib64"}) {
    if (fs::exists(root / folder / name)) return root / folder / name;
  }
  return refused("this memplan was built or installed without ",
                 printable((root / "lib" / name).string()));
}

void add_to(const char* variable, const std::string& item, bool comes_first) {
  const std::string others = variable_or(variable, "");
  const std::string list = others.empty() ? item
                           : comes_first  ? item + ":" + others
                                          : others + ":" + item;
  setenv(variable, list.c_str(), /*overwrite=*/1);
}

[[noreturn]] void watch(const Descriptor& notices, const Descriptor& program,
                        const std::string& name) {
  // It must not keep the program's pipes open, nor get the signals of its terminal.
  setsid();
  std::vector<int> open;
  for (const fs::path& file : fs::directory_iterator("/proc/self/fd"))
    open.push_back(std::stoi(file.filename()));
  for (const int number : open) {
    if (number != STDERR_FILENO && number != notices.get() && number != program.get())
      close(number);
  }
  std::array<pollfd, 2> events = {{{notices.get(), POLLIN}, {program.get(), POLLIN}}};
  if (poll(events.data(), events.size(), -1) > 0 && events[0].revents == 0) {
    std::cerr << absl::StrCat(
        "memplan: ", printable(name),
        " has ended, and none of its ONNX Runtime sessions was reached\n",
        "  it may have opened none, replaced LD_PRELOAD or PYTHONPATH, or been python -I;\n",
        "  one that links ONNX Runtime statically must call memplan_ort_api()\n");
  }
  _exit(0);
}

// It is no child of the program's, which might wait for all of those. A container's first process
// would adopt it, and nothing outlives that.
void start_watcher(const std::string& program) {
  if (getpid() == 1 || !variable_or(kExecNotice, "").empty()) return;
  const std::string name = absl::StrCat("memplan-exec-", getpid(), "-", std::random_device()());
  const Descriptor notices = exec_notice_socket(name, bind);
  const Descriptor own_end(static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0)));
  if (!notices || !own_end) return;
  setenv(kExecNotice, name.c_str(), /*overwrite=*/1);
  const pid_t child = fork();
  if (child == 0 && fork() == 0) watch(notices, own_end, program);
  if (child == 0) _exit(0);
  if (child > 0) waitpid(child, nullptr, 0);
}

absl::Status prepare(const std::string& program) {
  MEMPLAN_ASSIGN_OR_RETURN(const fs::path library, installed(kPreloaded));
  const std::string folder = library.parent_path();
  if (absl::StrContains(folder, ':'))
    return refused("no search path can hold ", quote(folder),
                   "; install memplan in a folder without a colon");
  add_to("PYTHONPATH", folder, /*comes_first=*/true);
  // The loader splits this list at spaces too, but not its search path.
  const bool has_space = absl::StrContains(folder, ' ');
  if (has_space) add_to("LD_LIBRARY_PATH", folder, /*comes_first=*/false);
  add_to("LD_PRELOAD", has_space ? library.filename() : library, /*comes_first=*/false);
  start_watcher(program);
  return absl::OkStatus();
}

}  // namespace

absl::Status exec_program(std::vector<std::string> command) {
  constexpr int kCannotRun = 126;  // As a shell has them.
  constexpr int kNotFound = 127;
  if (variable_or("MEMPLAN", "") != "off") MEMPLAN_RETURN_IF_ERROR(prepare(command.front()));
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](std::string& text) { return text.data(); });
  execvp(arguments.front(), arguments.data());
  const int status = errno == ENOENT ? kNotFound : kCannotRun;
  std::cerr << "error: " << file_error("run", command.front()).message() << "\n";
  tell_exec_of_a_session();  // The watcher has nothing to add.
  std::exit(status);
}

absl::Status print_path(const std::string& part) {
  MEMPLAN_ASSIGN_OR_RETURN(const fs::path path,
                           installed(part == "onnxruntime" ? kPreloaded : "triton-backends"));
  print(path.string() + "\n");
  return absl::OkStatus();
}

}  // namespace memplan::cli
