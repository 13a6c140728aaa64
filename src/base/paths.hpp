#pragma once

// These few path functions spare other files <filesystem>, which takes a second to compile.

#include <string>
#include <vector>

namespace taut {

/// Returns "x.npy" for "data/x.npy".
inline std::string file_name_of(const std::string& path) {
  return path.substr(path.rfind('/') + 1);
}

/// Returns the path of `name` in the folder that holds `path`. Links are not followed.
inline std::string beside(const std::string& path, const std::string& name) {
  return path.substr(0, path.rfind('/') + 1) + name;
}

bool exists(const std::string& path);
bool is_folder(const std::string& path);
/// Makes the folder, unless it exists. Its parent must exist.
void make_folder(const std::string& path);

/// Where the chain of symbolic links at `path` ends, or `path` if it is no link. It need not exist.
std::string link_target(const std::string& path);

/// The file that saving to `path` replaces. That is a link's target, unless it is a blob of Hugging
/// Face's cache: those are named by their content and shared, so there the link itself is replaced.
std::string written_path(const std::string& path);

/// Returns the canonical absolute form of a path, which need not exist.
std::string real_path(const std::string& path);

/// Whether two paths name one file. Neither needs to exist.
inline bool is_same_file(const std::string& a, const std::string& b) {
  return real_path(a) == real_path(b);
}

/// Lists the folder that holds `path`. Returns no paths if the folder cannot be listed.
std::vector<std::string> paths_beside(const std::string& path);

}  // namespace taut
