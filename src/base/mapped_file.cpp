#include "base/mapped_file.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <mutex>
#include <utility>

#include "base/errors.hpp"
#include "base/file.hpp"
#include "base/huge_pages.hpp"
#include "base/machine.hpp"
#include "base/pieces.hpp"
#include "base/private_copy.hpp"

namespace taut {
namespace {

constexpr size_t piece_bytes = stream_bytes;

/// Calls madvise for the part and `margin` bytes on either side. Returns whether it succeeded.
bool advise(const MappedFile& file, std::string_view part, size_t margin, int advice) {
  constexpr size_t largest_page = 64 << 10;
  const size_t offset = part.data() - file.bytes().data();
  const size_t first = (offset - std::min(offset, margin)) / largest_page * largest_page;
  const std::string_view pages = file.bytes().substr(first, offset - first + part.size() + margin);
  return ::madvise(const_cast<char*>(pages.data()), pages.size(), advice) == 0;
}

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
    return find(bytes);
  }
  /// The bytes may be those of a file that has gone, and whose address another now has. The lock
  /// keeps that one from going meanwhile.
  void release(std::string_view bytes) {
    const std::scoped_lock lock(mutex_);
    // A fault brings in the pages around it too.
    if (const MappedFile* file = find(bytes)) advise(*file, bytes, huge_page_bytes, MADV_DONTNEED);
  }

 private:
  const MappedFile* find(std::string_view bytes) const {
    const auto next = by_end_.upper_bound(bytes.data());
    const bool holds = !bytes.empty() && next != by_end_.end() &&
                       !std::less()(bytes.data(), next->second->bytes().data());
    return holds ? next->second : nullptr;
  }

  std::mutex mutex_;
  std::map<const char*, const MappedFile*> by_end_;
};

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

/// The system maps no more at once than an aligned stretch of the file as long as a huge page. This
/// returns the stretch that holds the start of the part.
std::string_view window_at(const MappedFile& file, std::string_view part) {
  const size_t offset = part.data() - file.bytes().data();
  return file.bytes().substr(offset / huge_page_bytes * huge_page_bytes, huge_page_bytes);
}

/// Releases the window that this thread read last, unless it is this one.
void move_to(std::string_view window) {
  thread_local std::string_view last;
  if (window.data() != last.data()) release_pages(std::exchange(last, window));
}

/// Makes a part of one window resident.
std::string_view load(const MappedFile& file, std::string_view part) {
  move_to(window_at(file, part));
  // Touching a page that cannot be read would end the process with SIGBUS.
  if (!advise(file, part, 0, MADV_POPULATE_READ) && errno == EFAULT)
    fail<Error>("cannot read \"{}\": the disk that holds its bytes has failed", file.path());
  return part;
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

void release_pages(std::string_view bytes) { Mappings::all().release(bytes); }

void prepare_to_read(const void* address) {
  const std::string_view byte(static_cast<const char*>(address), 1);
  if (const MappedFile* file = Mappings::all().holding(byte)) move_to(window_at(*file, byte));
}

void read_in_pieces(std::string_view bytes,
                    const std::function<void(std::string_view, int64_t)>& visit) {
  const MappedFile* file = Mappings::all().holding(bytes);
  std::string joined;
  for (size_t offset = 0; offset < bytes.size(); offset += piece_bytes) {
    std::string_view piece = bytes.substr(offset, piece_bytes);
    if (file) {
      const size_t room = window_at(*file, piece).end() - piece.data();
      const std::string_view head = load(*file, piece.substr(0, room));
      // A piece that lies in two windows is copied, so that they are never both resident.
      if (room < piece.size()) {
        joined.reserve(piece.size());
        joined = head;
        piece = joined += load(*file, piece.substr(room));
      }
    }
    visit(piece, static_cast<int64_t>(offset));
  }
  // Short reads, such as the rows of a slice, are usually followed by others nearby.
  if (file && bytes.size() > piece_bytes) move_to({});
}

}  // namespace taut
