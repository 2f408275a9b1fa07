#include "runtime/session/usable_cores.h"

#include <unistd.h>

#include <fstream>

#include <gtest/gtest.h>

namespace memplan::test {
namespace {

namespace fs = std::filesystem;

class UsableCores : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(root_); }

  void write(const fs::path& name, const std::string& text) const {
    fs::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text;
  }
  int count() const { return session::usable_cores(root_); }

 private:
  const fs::path root_ = testing::TempDir() + "memplan-cores-" + std::to_string(getpid());
};

TEST_F(UsableCores, AreHeldToTheQuotaOfAnyGroupAbove) {
  const int all = count();
  write("proc/self/cgroup", "0::/pod/server\n");
  write("sys/fs/cgroup/pod/server/cpu.max", "max 100000\n");
  EXPECT_EQ(count(), all);
  write("sys/fs/cgroup/pod/cpu.max", "150000 100000\n");
  EXPECT_EQ(count(), std::min(all, 2));
  write("sys/fs/cgroup/cpu.max", "50000 100000\n");
  EXPECT_EQ(count(), 1);
}

TEST_F(UsableCores, AreHeldToAQuotaOfVersionOne) {
  const int all = count();
  write("proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/unseen\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(count(), all);
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "100000\n");
  EXPECT_EQ(count(), 1);
}

TEST_F(UsableCores, CountTheThreadsOfACoreOnce) {
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu)
    write("sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list",
          "0-1023\n");
  EXPECT_EQ(count(), 1);
}

}  // namespace
}  // namespace memplan::test
