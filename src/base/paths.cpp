#include "base/paths.hpp"

#include <sys/stat.h>

#include <cerrno>
#include <filesystem>

#include "base/file.hpp"

namespace taut {

namespace fs = std::filesystem;

bool exists(const std::string& path) {
  std::error_code unreachable;
  return fs::exists(path, unreachable);
}

bool is_folder(const std::string& path) {
  std::error_code unreachable;
  return fs::is_directory(path, unreachable);
}

void make_folder(const std::string& path) {
  if (::mkdir(path.c_str(), 0777) != 0 && errno != EEXIST) fail_on_file("write", path);
}

std::string link_target(const std::string& path) {
  // Linux also gives up after 40 links, so whoever opens the result learns of a loop.
  constexpr int max_links = 40;
  fs::path target = path;
  for (int links = 0; links < max_links; ++links) {
    std::error_code is_no_link;
    const fs::path next = fs::read_symlink(target, is_no_link);
    if (is_no_link) break;
    target = target.parent_path() / next;
  }
  return target;
}

std::string written_path(const std::string& path) {
  const std::string target = link_target(path);
  if (target == path) return path;
  const fs::path folder = fs::path(real_path(target)).parent_path();
  std::error_code unreachable;
  const bool is_cached = folder.filename() == "blobs" &&
                         fs::is_directory(folder.parent_path() / "snapshots", unreachable);
  return is_cached ? path : target;
}

std::string real_path(const std::string& path) {
  std::error_code unreachable;
  const fs::path whole = fs::absolute(link_target(path), unreachable);
  const fs::path real = fs::weakly_canonical(whole, unreachable);
  return unreachable ? whole : real;
}

std::vector<std::string> paths_beside(const std::string& path) {
  std::vector<std::string> paths;
  std::error_code unreadable;
  for (fs::directory_iterator entry(beside(path, "."), unreadable);
       !unreadable && entry != fs::directory_iterator(); entry.increment(unreadable))
    paths.push_back(beside(path, entry->path().filename()));
  return paths;
}

}  // namespace taut
