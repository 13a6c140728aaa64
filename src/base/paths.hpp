#pragma once

// All that Taut asks of a path. <filesystem> would add a second to each file that needs this.

#include <string>
#include <vector>

namespace taut {

/// "x.npy" for "data/x.npy".
inline std::string file_name_of(const std::string& path) {
  return path.substr(path.rfind('/') + 1);
}

/// The path of `name` in the folder that holds `path`. Links are not followed.
inline std::string beside(const std::string& path, const std::string& name) {
  return path.substr(0, path.rfind('/') + 1) + name;
}

/// Whether the path leads to something.
bool exists(const std::string& path);

/// Where the chain of symbolic links at `path` ends, or `path` if it is no link. It need not exist.
std::string link_target(const std::string& path);

/// The file that saving to `path` replaces. That is a link's target, unless it is a blob of Hugging
/// Face's cache: those are named by their content and shared, so there the link itself is replaced.
std::string written_path(const std::string& path);

/// The one absolute spelling of a path, which need not exist.
std::string real_path(const std::string& path);

/// Neither need exist.
inline bool is_same_file(const std::string& a, const std::string& b) {
  return real_path(a) == real_path(b);
}

/// The paths of all that lies in the folder that holds `path`; none if that cannot be listed.
std::vector<std::string> paths_beside(const std::string& path);

}  // namespace taut
