#include "base/machine.hpp"

#include <cpuinfo.h>
#include <linux/magic.h>
#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <span>
#include <sstream>

namespace taut {
namespace {

using Path = std::filesystem::path;

/// Returns the file's first words, as far as they are positive numbers. So there are none for a
/// limit that is "max" or -1, or for a file that does not exist.
std::vector<int64_t> read_numbers(const Path& path) {
  std::ifstream file(path);
  std::vector<int64_t> numbers;
  for (int64_t number = 0; file >> number && number > 0;) numbers.push_back(number);
  return numbers;
}

/// Returns the folders of the process's control groups that have this controller, and of their
/// ancestors. A container may see its own group as the top one, so not all of them need exist.
std::vector<Path> control_groups(const std::string& root, const std::string& controller) {
  std::vector<Path> folders;
  std::ifstream groups(root + "/proc/self/cgroup");
  // Each line is number:controllers:path, and version 2 names no controller.
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    if (!controllers.empty() &&
        (',' + controllers + ',').find(',' + controller + ',') == std::string::npos)
      continue;
    folders.push_back(Path(root + "/sys/fs/cgroup") / controllers);
    for (const Path& name : Path(path).relative_path()) folders.push_back(folders.back() / name);
  }
  return folders;
}

/// Returns the sizes in /proc/self/status, in bytes and under names such as "VmSize:".
std::map<std::string, int64_t> process_sizes(const std::string& root) {
  std::map<std::string, int64_t> sizes;
  std::ifstream file(root + "/proc/self/status");
  for (std::string line, name; std::getline(file, line);) {
    if (int64_t kib = 0; line.ends_with(" kB") && std::istringstream(line) >> name >> kib)
      sizes[name] = kib * 1024;
  }
  return sizes;
}

/// Returns how many processes the launcher has started on this machine.
int64_t local_ranks() {
  // These are Open MPI's, MPICH's and Slurm's. Slurm lists all machines, and the first has most.
  for (const char* name :
       {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE"}) {
    if (const char* value = std::getenv(name)) return std::max(std::strtol(value, nullptr, 10), 1L);
  }
  return 1;
}

int64_t thread_stack_bytes() {
  pthread_attr_t defaults;
  size_t bytes = 0;
  ::pthread_attr_init(&defaults);
  ::pthread_attr_getstacksize(&defaults, &bytes);
  ::pthread_attr_destroy(&defaults);
  return static_cast<int64_t>(bytes);
}

}  // namespace

int64_t machine_memory(const std::string& root) {
  int64_t bytes = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  for (const Path& group : control_groups(root, "memory")) {
    // Above memory.high a process is not killed, but it is slowed down to a crawl.
    for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
      for (const int64_t limit : read_numbers(group / name)) bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

int64_t available_memory(int threads, const std::string& root) {
  std::map<std::string, int64_t> held = process_sizes(root);
  // Pages of files do not count, since the kernel takes them back when it needs to.
  int64_t bytes = machine_memory(root) / local_ranks() - held["RssAnon:"] - held["RssShmem:"];
  // Besides the kernels' threads, one reads data and one offloads.
  const int64_t stacks = (threads > 0 ? threads : std::ssize(allowed_cpus())) + 2;
  for (const auto& [resource, used] : {std::pair(RLIMIT_AS, "VmSize:"), {RLIMIT_DATA, "VmData:"}}) {
    if (rlimit limit{}; ::getrlimit(resource, &limit) == 0 && limit.rlim_cur < INT64_MAX) {
      const int64_t taken = held[used] + stacks * thread_stack_bytes();
      bytes = std::min(bytes, static_cast<int64_t>(limit.rlim_cur) - taken);
    }
  }
  return std::max<int64_t>(bytes, 0);
}

std::vector<int64_t> allowed_cpus() {
  // One cpu_set_t is too small for a machine of more than 1,024 CPUs.
  std::array<cpu_set_t, 8> mask{};
  ::sched_getaffinity(0, sizeof mask, mask.data());
  std::vector<int64_t> cpus;
  for (int64_t cpu = 0; cpu < std::ssize(mask) * CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

int count_cores(const std::vector<int64_t>& cpus, const std::string& root) {
  // Without hyperthreads there is nothing to ask, and where /sys is hidden cpuinfo prints errors.
  if (read_numbers(root + "/sys/devices/system/cpu/smt/active").empty() || !cpuinfo_initialize())
    return static_cast<int>(cpus.size());
  std::set<const cpuinfo_core*> cores;
  size_t siblings = 0;
  for (const auto& cpu : std::span(cpuinfo_get_processors(), cpuinfo_get_processors_count()))
    siblings += std::ranges::count(cpus, cpu.linux_id) > 0 && !cores.insert(cpu.core).second;
  return static_cast<int>(cpus.size() - siblings);
}

int cpu_quota(const std::string& root) {
  int64_t cpus = INT_MAX;
  for (const Path& group : control_groups(root, "cpu")) {
    // Version 2 has the quota and its period in one file, and version 1 has them in two.
    std::vector<int64_t> times;
    for (const char* name : {"cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"})
      std::ranges::copy(read_numbers(group / name), std::back_inserter(times));
    // Rounding up would get a thread throttled, for which all the others then wait.
    if (times.size() == 2) cpus = std::clamp<int64_t>(times[0] / times[1], 1, cpus);
  }
  return static_cast<int>(cpus);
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
