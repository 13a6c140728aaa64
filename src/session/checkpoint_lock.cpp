#include "session/checkpoint_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/errors.hpp"
#include "base/paths.hpp"

namespace taut {
namespace {

/// Each save replaces the checkpoint's own file, so the lock is on a hidden one beside it.
std::string lock_path(const std::string& checkpoint) {
  const std::string path = written_path(checkpoint);
  // The name must stay within the 255 bytes that file systems allow.
  return fmt::format("{}/.{}.lock", real_path(beside(path, ".")),
                     file_name_of(path).substr(0, 240));
}

}  // namespace

CheckpointLock::CheckpointLock(const std::string& checkpoint) : path_(lock_path(checkpoint)) {
  while (true) {
    const int descriptor = ::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (descriptor < 0) fail_on_file("write", checkpoint);
    file_.emplace(descriptor, path_);
    // Some network file systems have no locks, and a job must still be able to save there.
    const bool is_taken = ::flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    require<InputError>(!is_taken,
                        "another job is writing the checkpoint \"{}\"\n  hint: wait for it to end, "
                        "or give this job a checkpoint of its own.",
                        checkpoint);
    // The last holder may have removed the file between the two calls above.
    struct stat status = {};
    if (::fstat(descriptor, &status) != 0 || status.st_nlink > 0) return;
  }
}

CheckpointLock::~CheckpointLock() { ::unlink(path_.c_str()); }

bool CheckpointLock::guards(const std::string& checkpoint) const {
  return lock_path(checkpoint) == path_;
}

}  // namespace taut
