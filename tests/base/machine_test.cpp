#include "base/machine.hpp"

#include <gtest/gtest.h>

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

}  // namespace
}  // namespace taut
