#pragma once

// All that Taut asks of a path. <filesystem> would add a second to each file that needs this.

#include <string>

namespace taut {

/// "x.npy" for "data/x.npy".
inline std::string file_name_of(const std::string& path) {
  return path.substr(path.rfind('/') + 1);
}

/// The path of `name` in the folder that holds `path`. Links are not followed.
inline std::string beside(const std::string& path, const std::string& name) {
  return path.substr(0, path.rfind('/') + 1) + name;
}

/// Neither need exist.
bool is_same_file(const std::string& a, const std::string& b);

}  // namespace taut
