#include "formats/fortran_order.hpp"

#include <algorithm>
#include <cstring>

namespace taut {
namespace {

/// Where, in a row-major row, the element of the source's `column` belongs.
int64_t position_in_row(int64_t column, const Shape& shape) {
  int64_t position = 0;
  for (size_t axis = 1; axis < shape.size(); ++axis) {
    position = position * shape[axis] + column % shape[axis];
    column /= shape[axis];
  }
  return position;
}

}  // namespace

ReadAt to_row_major(const ReadAt& source, const TensorType& type, int64_t block_bytes) {
  if (type.rank() < 2) return source;
  // The source is a list of columns, each with one element of every row.
  const int64_t width = size_of(type.dtype);
  const int64_t rows = type.shape.front();
  const int64_t columns = type.size() / rows;
  const int64_t rows_per_block = std::clamp<int64_t>(block_bytes / (columns * width), 1, rows);
  // Short columns are read several at a time, with the unwanted rows between them.
  const int64_t columns_per_read = std::max<int64_t>(4096 / (rows * width), 1);

  const auto file = temporary_file_for(type.byte_size());
  std::string block, stretch;
  for (int64_t top = 0; top < rows; top += rows_per_block) {
    const int64_t height = std::min(rows_per_block, rows - top);
    block.resize(height * columns * width);
    for (int64_t left = 0; left < columns; left += columns_per_read) {
      const int64_t count = std::min(columns_per_read, columns - left);
      stretch.resize(((count - 1) * rows + height) * width);
      source((left * rows + top) * width, stretch);
      for (int64_t column = 0; column < count; ++column) {
        const int64_t position = position_in_row(left + column, type.shape);
        for (int64_t row = 0; row < height; ++row) {
          std::memcpy(&block[(row * columns + position) * width],
                      &stretch[(column * rows + row) * width], width);
        }
      }
    }
    file->append(block);
  }
  return reader_of(file);
}

}  // namespace taut
