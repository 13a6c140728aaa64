#include "runtime/offload_space.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "backend/host_access.hpp"

namespace taut {

OffloadSpace::OffloadSpace(Backend& backend, const std::optional<std::string>& folder)
    : backend_(backend),
      file_(folder ? File::temporary(*folder) : File::in_memory()),
      is_pinned_(!folder) {}

void OffloadSpace::reserve(int64_t bytes) {
  if (!is_pinned_) return file_.reserve(bytes);
  const int64_t offset = windows_.empty() ? 0 : windows_.rbegin()->first;
  const int64_t size = round_up(bytes, ::sysconf(_SC_PAGESIZE)) - offset;
  if (size <= 0) return;
  file_.reserve(offset + size);
  void* const start =
      ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file_.descriptor(), offset);
  if (start == MAP_FAILED) fail_on_file("map", file_.path());
  Window window = {offset, {static_cast<char*>(start), [size](char* at) { ::munmap(at, size); }}};
  window.pin = backend_.pin(start, size);
  windows_.emplace(offset + size, std::move(window));
}

void OffloadSpace::move(int64_t offset, std::byte* memory, int64_t bytes, bool is_store) const {
  if (!is_pinned_) {
    return visit_on_host(backend_, memory, bytes, is_store ? Access::read : Access::write,
                         [&](std::span<char> piece, int64_t at) {
                           is_store ? file_.write(offset + at, {piece.data(), piece.size()})
                                    : file_.read(offset + at, piece);
                         });
  }
  for (auto each = windows_.upper_bound(offset); bytes > 0; ++each) {
    ensure(each != windows_.end(), "a transfer lies outside the offload space");
    const auto& [end, window] = *each;
    char* const host = window.memory.get() + (offset - window.offset);
    const int64_t count = std::min(bytes, end - offset);
    is_store ? backend_.download(memory, host, count) : backend_.upload(host, memory, count);
    offset += count, memory += count, bytes -= count;
  }
}

}  // namespace taut
