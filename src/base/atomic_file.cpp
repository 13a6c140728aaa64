#include "base/atomic_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdio>

#include "base/errors.hpp"
#include "base/paths.hpp"
#include "taut/data.hpp"

namespace taut {
namespace {

File create_replacement(const std::string& path, const std::string& temporary_path) {
  require<Error>(!path.empty(), "cannot write a file with an empty name");
  struct stat old {};
  const bool exists = ::stat(path.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) fail_on_file("write", path);
  // A rename would destroy a device or a pipe rather than write to it.
  require<Error>(!exists || S_ISREG(old.st_mode), "cannot write \"{}\": it is {}", path,
                 S_ISDIR(old.st_mode) ? "a folder, not a file" : "not a regular file");

  const int descriptor = ::open(temporary_path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                                exists ? (old.st_mode & 0777) | S_IWUSR : 0666);
  require<Error>(descriptor >= 0 || errno != ENOENT,
                 "cannot write \"{}\": its folder does not exist", path);
  if (descriptor < 0) fail_on_file("write", path);
  return {descriptor, path};
}

bool sync(const std::string& path) {
  const File file(::open(path.c_str(), O_RDONLY | O_CLOEXEC), path);
  return file.descriptor() >= 0 && ::fsync(file.descriptor()) == 0;
}

}  // namespace

AtomicFile::AtomicFile(const std::string& path)
    : temporary_path_(beside(path, fmt::format(".taut-{}.tmp", unique_suffix()))),
      file_(create_replacement(path, temporary_path_)) {}

AtomicFile::~AtomicFile() { ::unlink(temporary_path_.c_str()); }

void AtomicFile::commit() {
  const std::string& path = file_.path();
  if (!sync(temporary_path_) || std::rename(temporary_path_.c_str(), path.c_str()) != 0) {
    fail_on_file("write", path);
  }
  // Makes the rename survive a power cut. It cannot be undone, so a failure here is not reported.
  sync(beside(path, "."));
}

void check_writable(const std::string& path) { const AtomicFile trial(path); }

std::string unique_suffix() {
  uint64_t bits = 0;
  ensure(::getentropy(&bits, sizeof bits) == 0, "the system gave no random bytes");
  return fmt::format("{:012x}", bits >> 16);
}

}  // namespace taut
