#include "base/machine.hpp"

#include <gtest/gtest.h>

#include <climits>
#include <fstream>
#include <set>

#include "support/files.hpp"

namespace taut {
namespace {

TEST(MachineMemory, IsTheLowestLimitOfTheGroupsAboveTheProcess) {
  const TempFolder root;
  for (const char* folder : {"proc/self", "sys/fs/cgroup/a/b", "sys/fs/cgroup/memory"})
    std::filesystem::create_directories(root / folder);
  const int64_t total = machine_memory(root.path());
  EXPECT_GT(total, 1 << 26);

  root.write("proc/self/cgroup", "0::/a/b\n");
  root.write("sys/fs/cgroup/a/b/memory.max", "max\n");
  EXPECT_EQ(machine_memory(root.path()), total);
  root.write("sys/fs/cgroup/a/memory.max", "5000\n");
  EXPECT_EQ(machine_memory(root.path()), 5000);

  // In a container, version 1 names a group that is mounted as the top one.
  root.write("proc/self/cgroup", "5:cpu:/a\n4:memory:/docker/abc\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n");
  EXPECT_EQ(machine_memory(root.path()), 7000);
}

/// Stands in for the root of the file system.
struct FakeRoot : TempFolder {
  void put(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(*this / name).parent_path());
    write(name, text);
  }
};

TEST(MachineMemory, CountsTheLimitAboveWhichAGroupIsThrottled) {
  const FakeRoot root;
  root.put("proc/self/cgroup", "0::/a/b\n");
  root.put("sys/fs/cgroup/a/b/memory.max", "9000\n");
  root.put("sys/fs/cgroup/a/b/memory.high", "max\n");
  root.put("sys/fs/cgroup/other/memory.high", "10\n");
  EXPECT_EQ(machine_memory(root.path()), 9000);
  root.put("sys/fs/cgroup/a/memory.high", "8000\n");
  EXPECT_EQ(machine_memory(root.path()), 8000);
}

TEST(AvailableMemory, IsTheLimitLessWhatTheKernelCannotTakeBack) {
  const FakeRoot root;
  root.put("proc/self/cgroup", "3:hugetlb,memory:/job\n0::/\n");
  root.put("sys/fs/cgroup/hugetlb,memory/memory.limit_in_bytes", "9223372036854771712\n");
  root.put("sys/fs/cgroup/hugetlb,memory/job/memory.limit_in_bytes", "1024000\n");
  root.put(
      "proc/self/status",
      "Name:\ttaut\nVmRSS:\t 650 kB\nRssAnon:\t 200 kB\nRssFile:\t 400 kB\nRssShmem:\t 50 kB\n");
  EXPECT_EQ(available_memory(1, root.path()), 750 * 1024);
  root.put("proc/self/status", "RssAnon:\t 2000 kB\n");
  EXPECT_EQ(available_memory(1, root.path()), 0);
}

TEST(CpuQuota, IsTheLowestOfTheGroupsAboveTheProcessInWholeCpus) {
  const FakeRoot root;
  EXPECT_EQ(cpu_quota(root.path()), INT_MAX);
  root.put("proc/self/cgroup", "0::/a/b\n");
  root.put("sys/fs/cgroup/a/b/cpu.max", "max 100000\n");
  EXPECT_EQ(cpu_quota(root.path()), INT_MAX);
  root.put("sys/fs/cgroup/a/cpu.max", "350000 100000\n");
  root.put("sys/fs/cgroup/cpu.max", "400000 50000\n");
  EXPECT_EQ(cpu_quota(root.path()), 3);
  root.put("sys/fs/cgroup/a/b/cpu.max", "20000 100000\n");
  EXPECT_EQ(cpu_quota(root.path()), 1);
}

TEST(CpuQuota, IsReadFromVersionOneToo) {
  const FakeRoot root;
  root.put("proc/self/cgroup", "7:cpuset:/docker/abc\n4:cpu,cpuacct:/docker/abc\n");
  root.put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  root.put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cpu_quota(root.path()), INT_MAX);
  root.put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "400000\n");
  EXPECT_EQ(cpu_quota(root.path()), 4);
}

TEST(CountCores, AgreesWithTheKernelsListsOfSiblings) {
  const FakeRoot root;
  root.put("sys/devices/system/cpu/smt/active", "1\n");
  std::vector<int64_t> cpus;
  std::set<std::string> cores;
  for (const int64_t cpu : allowed_cpus()) {
    std::ifstream file("/sys/devices/system/cpu/cpu" + std::to_string(cpu) +
                       "/topology/thread_siblings_list");
    std::string siblings;
    if (!(file >> siblings)) GTEST_SKIP() << "this system hides its topology";
    cpus.push_back(cpu), cores.insert(siblings);
    EXPECT_EQ(count_cores(cpus, root.path()), std::ssize(cores));
  }
  // A CPU that has come online later counts as a core.
  cpus.push_back(1 << 20);
  EXPECT_EQ(count_cores(cpus, root.path()), std::ssize(cores) + 1);
}

}  // namespace
}  // namespace taut
