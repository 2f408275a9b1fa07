// ONNX Runtime starts a thread for each core of the machine. In a container with a quota of two
// cores, 64 threads spend that in the first 3 ms of each period, and then all wait.
#include "runtime/session/usable_cores.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <thread>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include "schema/plan/arithmetic.h"

namespace memplan::session {
namespace {

namespace fs = std::filesystem;

std::int64_t physical_cores(const fs::path& root) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
    return std::thread::hardware_concurrency();
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    std::string siblings = std::to_string(cpu);
    std::ifstream(
        root / absl::StrCat("sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list")) >>
        siblings;
    cores.insert(siblings);
  }
  return std::ssize(cores);
}

// Version 2 has both numbers in one file, with "max" for no quota. Version 1 has -1 for that.
std::int64_t quota_of(const fs::path& group) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  std::ifstream(group / "cpu.max") >> quota >> period;
  std::ifstream(group / "cpu.cfs_quota_us") >> quota;
  std::ifstream(group / "cpu.cfs_period_us") >> period;
  return quota > 0 && period > 0 ? round_up(quota, period) / period : INT64_MAX;
}

}  // namespace

// Each group above the process's own limits it too. A container may see only the last of them.
int usable_cores(const fs::path& root) {
  std::int64_t cores = physical_cores(root);
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    const std::set<std::string> controllers = absl::StrSplit(fields.at(1), ',');
    if (!fields[1].empty() && !controllers.contains("cpu")) continue;
    fs::path group = root / "sys/fs/cgroup" / fields[1];
    cores = std::min(cores, quota_of(group));
    for (const fs::path& name : fs::path(fields.at(2)).relative_path())
      cores = std::min(cores, quota_of(group /= name));
  }
  return static_cast<int>(std::max<std::int64_t>(cores, 1));
}

}  // namespace memplan::session
