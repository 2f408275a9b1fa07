#include "tools/export/jobs/job_process.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <fstream>
#include <set>
#include <thread>

namespace memplan::compiling {
namespace {

// For its turn, and again for its work. SIGALRM then ends it.
constexpr std::chrono::seconds kLongestTime = std::chrono::hours(1);
constexpr std::chrono::milliseconds kTimeBetweenTries(20);
// A busy server leaves it a tenth of a core. With less, its plan might never come.
constexpr int kNiceness = 10;

// A server's sockets and pipes must close when the server ends.
void close_other_descriptors(const message::JobT& job) {
  std::set<int> others;
  for (const std::filesystem::path& path : std::filesystem::directory_iterator("/proc/self/fd"))
    others.insert(std::stoi(path.filename()));
  for (const int own : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, job.entry_descriptor})
    others.erase(own);
  for (const auto& file : job.files) others.erase(file->descriptor);
  for (const int descriptor : others) ::close(descriptor);
}

}  // namespace

void set_up_process_for(const message::JobT& job) {
  close_other_descriptors(job);
  umask(S_IRWXG | S_IRWXO);
  unsetenv("MEMPLAN_MEMORY");  // It is for serving, and would change what is measured.
  std::ofstream("/proc/self/oom_score_adj") << 1000;  // If memory runs out, the server is to stay.
  prctl(PR_SET_DUMPABLE, 0);                          // A core file would hold the request.
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  std::signal(SIGALRM, SIG_DFL);
  if (!job.is_in_background) return;
  setpgid(0, 0);  // What a terminal sends to the server is not meant for it.
  setpriority(PRIO_PROCESS, 0, std::max(getpriority(PRIO_PROCESS, 0), kNiceness));
}

// Anyone who can read the cache can lock it, so in the end it goes on without its turn.
Descriptor take_turn_in(const std::filesystem::path& cache) {
  Descriptor folder(::open(cache.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  const auto deadline = std::chrono::steady_clock::now() + kLongestTime;
  while (flock(folder.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
         std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(kTimeBetweenTries);
  alarm(kLongestTime.count());
  return folder;
}

}  // namespace memplan::compiling
