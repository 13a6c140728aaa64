#include "base/machine.hpp"

#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

namespace taut {

int64_t machine_memory(const std::string& root) {
  int64_t bytes = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  std::ifstream groups(root + "/proc/self/cgroup");
  // Each line is number:controllers:path, and version 2 names no controller.
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    if (!controllers.empty() && controllers != "memory") continue;
    const std::filesystem::path top = std::filesystem::path(root + "/sys/fs/cgroup") / controllers;
    for (auto group = std::filesystem::path(path).relative_path();; group = group.parent_path()) {
      std::ifstream file(top / group /
                         (controllers.empty() ? "memory.max" : "memory.limit_in_bytes"));
      if (int64_t limit = 0; file >> limit) bytes = std::min(bytes, limit);
      if (group.empty()) break;
    }
  }
  return bytes;
}

bool lies_in_memory(const std::string& folder) {
  struct statfs system {};
  return ::statfs(folder.c_str(), &system) == 0 && system.f_type == TMPFS_MAGIC;
}

bool lies_on_network(const std::string& path) {
  constexpr uint32_t nfs = 0x6969, cifs = 0xff534d42, smb2 = 0xfe534d42, ceph = 0x00c36400,
                     lustre = 0x0bd00bd0, gpfs = 0x47504653, beegfs = 0x19830326, fuse = 0x65735546;
  constexpr std::array kinds = {nfs, cifs, smb2, ceph, lustre, gpfs, beegfs, fuse};
  struct statfs system {};
  return ::statfs(path.c_str(), &system) == 0 &&
         std::ranges::count(kinds, static_cast<uint32_t>(system.f_type)) > 0;
}

}  // namespace taut
