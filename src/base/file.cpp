#include "base/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "base/errors.hpp"
#include "base/mapped_file.hpp"

namespace taut {
namespace {

struct stat status_of(const File& file) {
  struct stat status {};
  if (::fstat(file.descriptor(), &status) != 0) fail_on_file("read", file.path());
  return status;
}

}  // namespace

File File::open(const std::string& path) {
  // Without O_NONBLOCK, a pipe would wait for a writer before it could be refused.
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail_on_file("open", path);
  File file(descriptor, path);
  const mode_t mode = status_of(file).st_mode;
  require<Error>(S_ISREG(mode), "cannot open \"{}\": it is {}", path,
                 S_ISDIR(mode) ? "a folder, not a file" : "not a regular file");
  return file;
}

std::string File::temporary_folder() {
  const char* folder = std::getenv("TMPDIR");
  return folder && *folder ? folder : P_tmpdir;
}

File File::temporary(const std::string& folder) {
  std::string path = folder + "/taut-XXXXXX";
  const int descriptor = ::mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0) fail_on_file("create a temporary file in", folder);
  ::unlink(path.c_str());
  return {descriptor, path};
}

File File::in_memory() {
  const std::string name = "the host's memory";
  const int descriptor = ::memfd_create("taut", MFD_CLOEXEC);
  if (descriptor < 0) fail_on_file("create a file in", name);
  return {descriptor, name};
}

File::File(int descriptor, std::string path) : descriptor_(descriptor), path_(std::move(path)) {}

File::File(File&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)),
      path_(std::move(other.path_)),
      appended_(other.appended_) {}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

int64_t File::size() const { return status_of(*this).st_size; }

void File::read(int64_t offset, std::span<char> out) const {
  while (!out.empty()) {
    const ssize_t count = ::pread(descriptor_, out.data(), out.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_on_file("read", path_);
    require<Error>(count > 0, "cannot read \"{}\": it was cut short while in use", path_);
    offset += count;
    out = out.subspan(count);
  }
}

std::string File::head(int64_t count) const {
  std::string bytes(std::min(count, size()), '\0');
  read(0, bytes);
  return bytes;
}

void File::append(std::string_view bytes) {
  write(appended_, bytes);
  appended_ += std::ssize(bytes);
}

void File::write(int64_t offset, std::string_view bytes) const {
  const auto write_piece = [&](std::string_view piece, int64_t at) {
    while (!piece.empty()) {
      const ssize_t count = ::pwrite(descriptor_, piece.data(), piece.size(), offset + at);
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) fail_on_file("write", path_);
      piece.remove_prefix(count);
      at += count;
    }
  };
  is_mapped(bytes) ? read_in_pieces(bytes, write_piece) : write_piece(bytes, 0);
}

void File::reserve(int64_t bytes) const {
  if (bytes <= size()) return;
  errno = ::posix_fallocate(descriptor_, 0, bytes);
  if (errno != 0) fail_on_file(fmt::format("reserve {} bytes for", bytes), path_);
}

void fail_on_file(std::string_view action, std::string_view path) {
  fail<Error>("cannot {} \"{}\": {}", action, path, std::generic_category().message(errno));
}

}  // namespace taut
