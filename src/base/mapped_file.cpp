#include "base/mapped_file.hpp"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <mutex>

#include "base/errors.hpp"
#include "base/file.hpp"
#include "base/huge_pages.hpp"

namespace taut {
namespace {

/// A tensor does not know what it borrows from, and the advice that frees a file's pages would
/// erase any other memory.
class Mappings {
 public:
  static Mappings& all() {
    // Never destroyed, since a model may outlive other statics.
    static Mappings& mappings = *new Mappings;
    return mappings;
  }

  void add(const MappedFile& file) {
    const std::scoped_lock lock(mutex_);
    by_end_[file.bytes().end()] = &file;
  }
  void remove(const MappedFile& file) {
    const std::scoped_lock lock(mutex_);
    by_end_.erase(file.bytes().end());
  }
  const MappedFile* holding(std::string_view bytes) {
    const std::scoped_lock lock(mutex_);
    const auto next = by_end_.upper_bound(bytes.data());
    const bool holds = !bytes.empty() && next != by_end_.end() &&
                       !std::less()(bytes.data(), next->second->bytes().data());
    return holds ? next->second : nullptr;
  }

 private:
  std::mutex mutex_;
  std::map<const char*, const MappedFile*> by_end_;
};

/// For the part and `margin` bytes on either side. Returns whether the advice was taken.
bool advise(const MappedFile& file, std::string_view part, size_t margin, int advice) {
  constexpr size_t largest_page = 64 << 10;
  const size_t offset = part.data() - file.bytes().data();
  const size_t first = (offset - std::min(offset, margin)) / largest_page * largest_page;
  const std::string_view pages = file.bytes().substr(first, offset - first + part.size() + margin);
  return ::madvise(const_cast<char*>(pages.data()), pages.size(), advice) == 0;
}

}  // namespace

MappedFile::MappedFile(const std::string& path) : MappedFile(File::open(path)) {}

MappedFile::MappedFile(const File& file) : path_(file.path()) {
  const auto size = static_cast<size_t>(file.size());
  if (size == 0) return;
  const void* data = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (data == MAP_FAILED) fail_on_file("map", path_);
  bytes_ = {static_cast<const char*>(data), size};
  struct stat status {};
  ::fstat(file.descriptor(), &status);
  device_ = status.st_dev, inode_ = status.st_ino;
  written_at_ = {status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
  Mappings::all().add(*this);
}

bool MappedFile::has_changed() const {
  struct stat status {};
  return ::stat(path_.c_str(), &status) == 0 && status.st_dev == device_ &&
         status.st_ino == inode_ &&
         written_at_ != std::pair<int64_t, int64_t>(status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

MappedFile::~MappedFile() {
  if (bytes_.empty()) return;
  Mappings::all().remove(*this);
  ::munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

bool is_mapped(std::string_view bytes) { return Mappings::all().holding(bytes) != nullptr; }

void release_pages(std::string_view bytes) {
  // A fault brings in the pages around it too.
  if (const MappedFile* file = Mappings::all().holding(bytes))
    advise(*file, bytes, huge_page_bytes, MADV_DONTNEED);
}

void read_in_pieces(std::string_view bytes,
                    const std::function<void(std::string_view, int64_t)>& visit) {
  constexpr size_t piece_bytes = 4 << 20;
  const MappedFile* file = Mappings::all().holding(bytes);
  for (size_t offset = 0; offset < bytes.size(); offset += piece_bytes) {
    const std::string_view piece = bytes.substr(offset, piece_bytes);
    // Reading it unasked would end the process with SIGBUS.
    if (file && !advise(*file, piece, 0, MADV_POPULATE_READ) && errno == EFAULT)
      fail<Error>("cannot read \"{}\": it was cut short, or its disk failed", file->path());
    if (file && file->has_changed())
      fail<Error>("cannot read \"{}\": it was rewritten while it was in use", file->path());
    visit(piece, static_cast<int64_t>(offset));
    release_pages(piece);
  }
}

}  // namespace taut
