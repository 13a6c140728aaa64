#include "runtime/remote.hpp"

#include "backend/host_access.hpp"
#include "base/mapped_file.hpp"

namespace taut {

void Remote::move(Backend& backend, std::byte* memory, int64_t bytes, bool is_store) const {
  const int64_t row_bytes = bytes / rows;
  for (int64_t row = 0; row < rows; ++row, memory += row_bytes) {
    const int64_t start = offset + row * row_stride;
    if (!file) {
      upload_in_pieces(backend, std::string_view(mapped + start, row_bytes), memory);
      continue;
    }
    visit_on_host(backend, memory, row_bytes, is_store ? Access::read : Access::write,
                  [&](std::span<char> piece, int64_t at) {
                    is_store ? file->write(start + at, {piece.data(), piece.size()})
                             : file->read(start + at, piece);
                  });
  }
}

void upload_in_pieces(Backend& backend, std::string_view bytes, std::byte* memory) {
  read_in_pieces(bytes, [&](std::string_view piece, int64_t offset) {
    backend.upload(piece.data(), memory + offset, std::ssize(piece));
  });
}

}  // namespace taut
