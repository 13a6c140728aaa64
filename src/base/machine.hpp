#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace taut {

// What the system allows this process. `root` is where /proc and /sys lie.

/// Returns the machine's total memory, or the lowest limit of the process's control groups. It is
/// never the free memory, which would make runs differ.
int64_t machine_memory(const std::string& root = "");

/// Returns how much more memory the process may take: its share of machine_memory among the ranks
/// on this machine, less what it holds now. `ulimit -v` and `-d` may lower that, and they also
/// count the stacks of the `threads` that are yet to start, where 0 stands for the default.
int64_t available_memory(int threads, const std::string& root = "");

/// Returns the CPUs in the calling thread's affinity mask.
std::vector<int64_t> allowed_cpus();

/// Returns how many physical cores these CPUs lie on.
int count_cores(const std::vector<int64_t>& cpus, const std::string& root = "");

/// Returns how many whole CPUs the process's control groups may keep busy. That is at least 1, and
/// INT_MAX if they have no quota.
int cpu_quota(const std::string& root = "");

/// Returns whether the folder's file system keeps its files in memory.
bool lies_in_memory(const std::string& folder);

/// Returns whether the path's file system is of a kind that several machines share, such as NFS.
bool lies_on_network(const std::string& path);

}  // namespace taut
