#include "base/mapped_file.hpp"

#include <sys/mman.h>

#include "base/file.hpp"

namespace taut {

MappedFile::MappedFile(const std::string& path) : path_(path) {
  const File file = File::open(path);
  const auto size = static_cast<size_t>(file.size());
  if (size == 0) return;
  const void* data = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (data == MAP_FAILED) fail_on_file("map", path);
  bytes_ = {static_cast<const char*>(data), size};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) ::munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

void MappedFile::release_pages() const {
  ::madvise(const_cast<char*>(bytes_.data()), bytes_.size(), MADV_DONTNEED);
}

}  // namespace taut
