#pragma once

#include <cstdint>
#include <string>

namespace taut {

/// The machine's total memory, or the lowest limit of the process's control groups. It is never the
/// free memory, which would make runs differ. `root` is where /proc and /sys lie.
int64_t machine_memory(const std::string& root = "");

/// Whether the folder's file system keeps its files in memory.
bool lies_in_memory(const std::string& folder);

/// Whether the path's file system is of a kind that several machines share, such as NFS.
bool lies_on_network(const std::string& path);

}  // namespace taut
