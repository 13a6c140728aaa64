#include "base/private_copy.hpp"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ctime>
#include <string>
#include <vector>

#include "base/errors.hpp"
#include "base/machine.hpp"
#include "base/paths.hpp"
#include "base/pieces.hpp"

namespace taut {
namespace {

uint64_t nanoseconds(const timespec& time) {
  return static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec;
}

/// Passing the limit would end the process with SIGXFSZ.
bool is_allowed_size(int64_t bytes) {
  rlimit limit{};
  return ::getrlimit(RLIMIT_FSIZE, &limit) != 0 || static_cast<rlim_t>(bytes) <= limit.rlim_cur;
}

/// Makes a reflink copy, which must lie on the source's own file system.
std::optional<File> clone(const File& source, const std::string& folder) {
  File copy(::open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600), source.path());
  if (::ioctl(copy.descriptor(), FICLONE, source.descriptor()) != 0) return std::nullopt;
  return copy;
}

/// Returns the folders on a disk that has room, best first. Temporary folders come first, since
/// they are usually local, unless the copy would take the room that a checkpoint needs.
std::vector<std::string> folders_for(int64_t bytes, const std::string& own_folder) {
  constexpr int64_t ample_multiple = 8;
  std::vector<std::string> ample, tight;
  for (const std::string& folder :
       std::vector<std::string>{File::temporary_folder(), "/var/tmp", own_folder, "."}) {
    struct statvfs system {};
    if (::statvfs(folder.c_str(), &system) != 0 || lies_in_memory(folder)) continue;
    const uint64_t room = system.f_bavail * system.f_frsize, needed = bytes;
    if (room >= needed) (room / ample_multiple >= needed ? ample : tight).push_back(folder);
  }
  ample.insert(ample.end(), tight.begin(), tight.end());
  return ample;
}

/// Returns whether it succeeded. The holes of a sparse file stay holes.
bool copy_bytes(int from, int to, off_t size) {
  for (off_t at = 0; at < size;) {
    const off_t data = ::lseek(from, at, SEEK_DATA);
    if (data < 0 && errno == ENXIO) break;
    at = std::max(at, data);
    const off_t hole = ::lseek(from, at, SEEK_HOLE), end = hole > at ? std::min(hole, size) : size;
    if (::lseek(to, at, SEEK_SET) < 0) return false;
    while (at < end) {
      const ssize_t count = ::sendfile(to, from, &at, end - at);
      // The source was cut short, which the caller's check of its stamp will show.
      if (count == 0) return true;
      if (count < 0 && errno != EINTR) return false;
    }
  }
  return ::ftruncate(to, size) == 0;
}

std::optional<File> copy_to(const File& source, int64_t size, const std::string& folder) try {
  const File copy = File::temporary(folder);
  if (!copy_bytes(source.descriptor(), copy.descriptor(), size)) return std::nullopt;
  File named(::fcntl(copy.descriptor(), F_DUPFD_CLOEXEC, 0), source.path());
  if (named.descriptor() < 0) return std::nullopt;
  return named;
} catch (const Error&) {
  return std::nullopt;  // The folder cannot be written.
}

std::optional<File> copy_anywhere(const File& source, int64_t size, int64_t max_bytes) {
  if (!is_allowed_size(size)) return std::nullopt;
  const std::string own_folder = beside(link_target(source.path()), ".");
  if (std::optional<File> copy = clone(source, own_folder)) return copy;
  if (size > max_bytes) return std::nullopt;
  for (const std::string& folder : folders_for(size, own_folder)) {
    if (std::optional<File> copy = copy_to(source, size, folder)) return copy;
  }
  return std::nullopt;
}

}  // namespace

FileStamp::FileStamp(const File& file) {
  constexpr uint64_t longest_tick = 20'000'000;
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME, &now);
  struct stat status {};
  if (::fstat(file.descriptor(), &status) != 0) fail_on_file("read", file.path());
  size = status.st_size;
  written_at = nanoseconds(status.st_mtim), changed_at = nanoseconds(status.st_ctim);
  is_recent = nanoseconds(now) < changed_at + longest_tick;
}

std::optional<File> private_copy(const File& source, int64_t max_bytes) {
  const FileStamp stamp(source);
  std::optional<File> copy = copy_anywhere(source, stamp.size, max_bytes);
  if (copy) {
    require_whole_copy(source, stamp,
                       [&](int64_t offset, std::span<char> out) { copy->read(offset, out); });
  }
  return copy;
}

std::unique_ptr<File> file_on_disk(std::optional<int64_t> bytes) {
  constexpr int64_t least_room = 64 << 20;
  if (!is_allowed_size(bytes.value_or(INT64_MAX))) return nullptr;
  for (const std::string& folder : folders_for(bytes.value_or(least_room), ".")) {
    try {
      return std::make_unique<File>(File::temporary(folder));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next folder may be writable.
    }
  }
  return nullptr;
}

std::shared_ptr<File> temporary_file_for(int64_t bytes) {
  const std::shared_ptr<File> file = file_on_disk(bytes);
  return file ? file : std::make_shared<File>(File::temporary());
}

bool has_content(const File& file, int64_t size, const ReadAt& expected) {
  if (file.size() != size) return false;
  std::string own, other;
  for (int64_t offset = 0; offset < size && own == other; offset += std::ssize(own)) {
    own.resize(std::min<int64_t>(size - offset, stream_bytes)), other.resize(own.size());
    file.read(offset, own), expected(offset, other);
  }
  return own == other;
}

void require_whole_copy(const File& source, const FileStamp& stamp, const ReadAt& copy) {
  const bool is_untouched = !stamp.is_recent && FileStamp(source) == stamp;
  require<Error>(is_untouched || has_content(source, stamp.size, copy),
                 "cannot open \"{}\": another program is writing it\n"
                 "  hint: try again when that has finished.",
                 source.path());
}

}  // namespace taut
