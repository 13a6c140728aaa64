#include "runtime/remote.hpp"

#include <algorithm>

#include "base/mapped_file.hpp"

namespace taut {

void Remote::move(std::byte* memory, int64_t bytes, bool is_store) const {
  const size_t row_bytes = bytes / rows;
  for (int64_t row = 0; row < rows; ++row) {
    char* const own = reinterpret_cast<char*>(memory) + row * row_bytes;
    const int64_t at = offset + row * row_stride;
    if (is_store) {
      file->write(at, {own, row_bytes});
    } else if (file) {
      file->read(at, {own, row_bytes});
    } else {
      read_in_pieces({mapped + at, row_bytes}, [&](std::string_view piece, int64_t start) {
        std::ranges::copy(piece, own + start);
      });
    }
  }
}

}  // namespace taut
