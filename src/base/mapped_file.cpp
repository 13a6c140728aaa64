#include "base/mapped_file.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <mutex>

#include "base/errors.hpp"
#include "base/file.hpp"
#include "base/huge_pages.hpp"
#include "base/machine.hpp"
#include "base/private_copy.hpp"

namespace taut {
namespace {

constexpr size_t piece_bytes = 4 << 20;

/// The registry of mapped files. A tensor does not know what it borrows from, and the advice that
/// frees a file's pages would erase any other memory.
class Mappings {
 public:
  static Mappings& all() {
    // The registry is never destroyed, since a model may outlive other statics.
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

/// Calls madvise for the part and `margin` bytes on either side. Returns whether it succeeded.
bool advise(const MappedFile& file, std::string_view part, size_t margin, int advice) {
  constexpr size_t largest_page = 64 << 10;
  const size_t offset = part.data() - file.bytes().data();
  const size_t first = (offset - std::min(offset, margin)) / largest_page * largest_page;
  const std::string_view pages = file.bytes().substr(first, offset - first + part.size() + margin);
  return ::madvise(const_cast<char*>(pages.data()), pages.size(), advice) == 0;
}

std::string_view map(const File& file) {
  const auto size = static_cast<size_t>(file.size());
  if (size == 0) return {};
  const void* data = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (data == MAP_FAILED) fail_on_file("map", file.path());
  return {static_cast<const char*>(data), size};
}

/// The memory is shared, and so keeps its bytes when its pages are released, as a file does.
std::string_view map_copy_in_memory(const File& file) {
  const FileStamp stamp(file);
  if (stamp.size == 0) return {};
  require<Error>(stamp.size <= machine_memory() / 2,
                 "cannot open \"{}\": Taut works on a private copy of it, but found no folder with "
                 "room for {} bytes\n  hint: set TMPDIR to a folder on a disk that has the room.",
                 file.path(), stamp.size);
  const auto size = static_cast<size_t>(stamp.size);
  void* data = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) fail_on_file("map", file.path());
  const std::span copy(static_cast<char*>(data), size);
  try {
    for (size_t offset = 0; offset < size; offset += piece_bytes) {
      const std::span piece = copy.subspan(offset, std::min(piece_bytes, size - offset));
      file.read(static_cast<int64_t>(offset), piece);
      ::madvise(piece.data(), piece.size(), MADV_DONTNEED);
    }
    require_whole_copy(file, stamp, [&](int64_t offset, std::span<char> out) {
      std::ranges::copy(copy.subspan(offset, out.size()), out.begin());
    });
  } catch (...) {
    ::munmap(data, size);
    throw;
  }
  return {copy.data(), size};
}

std::string_view map_copy(const File& file) {
  const std::optional<File> copy = private_copy(file);
  return copy ? map(*copy) : map_copy_in_memory(file);
}

}  // namespace

MappedFile::MappedFile(const std::string& path) : path_(path), bytes_(map_copy(File::open(path))) {
  if (!bytes_.empty()) Mappings::all().add(*this);
}

MappedFile::MappedFile(const File& file) : path_(file.path()), bytes_(map(file)) {
  if (!bytes_.empty()) Mappings::all().add(*this);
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
  const MappedFile* file = Mappings::all().holding(bytes);
  for (size_t offset = 0; offset < bytes.size(); offset += piece_bytes) {
    const std::string_view piece = bytes.substr(offset, piece_bytes);
    // Touching a page that cannot be read would end the process with SIGBUS, so it is loaded first.
    if (file && !advise(*file, piece, 0, MADV_POPULATE_READ) && errno == EFAULT)
      fail<Error>("cannot read \"{}\": the disk that holds its bytes has failed", file->path());
    visit(piece, static_cast<int64_t>(offset));
    release_pages(piece);
  }
}

}  // namespace taut
