#include "base/leftovers.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <ctime>
#include <vector>

#include "base/errors.hpp"
#include "base/machine.hpp"
#include "base/paths.hpp"

namespace taut {
namespace {

constexpr size_t suffix_digits = 12;
constexpr std::string_view temporary_start = ".taut-", temporary_end = ".tmp";

File open_locked(const std::string& own_path, const std::string& path, mode_t mode) {
  while (true) {
    File file(::open(own_path.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, mode), path);
    require<Error>(file.descriptor() >= 0 || errno != ENOENT,
                   "cannot write \"{}\": its folder does not exist", path);
    if (file.descriptor() < 0) fail_on_file("write", path);
    // Any other failure means that the file system has no locks, which must not prevent saving.
    if (::flock(file.descriptor(), LOCK_EX) != 0 && errno == EINTR) continue;
    // Until it was locked, another process was free to delete it.
    struct stat held {
    }, named{};
    if (::fstat(file.descriptor(), &held) != 0) fail_on_file("write", path);
    if (::stat(own_path.c_str(), &named) != 0 && errno != ENOENT) fail_on_file("write", path);
    if (named.st_ino == held.st_ino) return file;
  }
}

/// A lock on a network's file system may be unknown to other machines, so there only age can tell.
bool may_be_written_elsewhere(const std::string& path) {
  constexpr std::time_t hour = 3600;
  struct stat status {};
  return lies_on_network(path) && ::stat(path.c_str(), &status) == 0 &&
         std::time(nullptr) - status.st_mtime < hour;
}

}  // namespace

std::string unique_suffix() {
  uint64_t bits = 0;
  ensure(::getentropy(&bits, sizeof bits) == 0, "the system gave no random bytes");
  return fmt::format("{:016x}", bits).substr(0, suffix_digits);
}

bool has_unique_suffix(std::string_view name, std::string_view start, std::string_view end) {
  return name.size() == start.size() + suffix_digits + end.size() && name.starts_with(start) &&
         name.ends_with(end) &&
         name.substr(start.size(), suffix_digits).find_first_not_of("0123456789abcdef") ==
             name.npos;
}

TemporaryFile::TemporaryFile(const std::string& path, const std::string& suffix, mode_t mode)
    : own_path_(beside(path, fmt::format("{}{}{}", temporary_start, suffix, temporary_end))),
      file_(open_locked(own_path_, path, mode)) {}

TemporaryFile::~TemporaryFile() {
  ::unlink(own_path_.c_str());
  // Closing would not be enough if the process has forked meanwhile.
  ::flock(file_.descriptor(), LOCK_UN);
}

bool is_temporary(const std::string& path) {
  return has_unique_suffix(file_name_of(path), temporary_start, temporary_end);
}

void remove_if_abandoned(const std::string& path, const std::function<bool()>& is_needed) {
  const File file(::open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC), path);
  if (file.descriptor() < 0) return;
  if (::flock(file.descriptor(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK) return;
  if (!is_needed()) ::unlink(path.c_str());
}

void remove_leftovers(const std::string& path) {
  // A program that fills a folder with files must not list them all again for each one.
  constexpr size_t entries_per_save = 1000;
  thread_local std::string last_folder;
  thread_local size_t saves_to_skip = 0;
  if (beside(path, ".") == last_folder && saves_to_skip > 0) return void(--saves_to_skip);

  const std::vector<std::string> paths = paths_beside(path);
  last_folder = beside(path, "."), saves_to_skip = paths.size() / entries_per_save;
  for (const std::string& each : paths) {
    if (is_temporary(each))
      remove_if_abandoned(each, [&] { return may_be_written_elsewhere(each); });
  }
}

}  // namespace taut
