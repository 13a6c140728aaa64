#include "runtime/remote.hpp"

#include "base/mapped_file.hpp"

namespace taut {

void Remote::move(Backend& backend, std::byte* memory, int64_t bytes, bool is_store) const {
  const int64_t row_bytes = bytes / rows;
  for (int64_t row = 0; row < rows; ++row, memory += row_bytes) {
    const int64_t start = offset + row * row_stride;
    space ? space->move(start, memory, row_bytes, is_store)
          : upload_in_pieces(backend, std::string_view(mapped + start, row_bytes), memory);
  }
}

void upload_in_pieces(Backend& backend, std::string_view bytes, std::byte* memory) {
  read_in_pieces(bytes, [&](std::string_view piece, int64_t offset) {
    backend.upload(piece.data(), memory + offset, std::ssize(piece));
  });
}

}  // namespace taut
