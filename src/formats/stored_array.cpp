#include "formats/stored_array.hpp"

#include <algorithm>
#include <cstring>

#include "base/elements.hpp"
#include "base/errors.hpp"
#include "base/pieces.hpp"
#include "base/types.hpp"
#include "formats/fortran_order.hpp"
#include "formats/limits.hpp"

namespace taut {
namespace {

ReadAt reader_of(const Tensor& tensor) {
  return [tensor](int64_t offset, std::span<char> out) {
    copy_in_pieces(bytes_of(tensor).substr(offset, out.size()), out.data());
  };
}

void swap_byte_order(std::span<char> bytes, int64_t width) {
  for (auto at = bytes.begin(); at != bytes.end(); at += width) std::reverse(at, at + width);
}

}  // namespace

void ArrayFormat::check_fits(int64_t available) const {
  require<InputError>(std::ssize(shape) <= max_stored_rank, "it has {} axes, and the limit is {}",
                      shape.size(), max_stored_rank);
  const int64_t count = element_count(shape);
  if (!dtype) return;
  const int64_t needed = count * size_of(*dtype);
  require<InputError>(needed <= available, "it is cut short: {} needs {} bytes, but there are {}",
                      TensorType{*dtype, shape}, needed, available);
}

StoredArray::StoredArray(std::string origin, ArrayFormat format, std::function<ReadAt()> open)
    : origin_(std::move(origin)), format_(std::move(format)), open_(std::move(open)) {}

StoredArray::StoredArray(const std::string& name, const Tensor& tensor)
    : StoredArray(fmt::format("array \"{}\"", name), {tensor.shape(), tensor.dtype()},
                  [tensor] { return reader_of(tensor); }) {}

void StoredArray::check() const { elements(0, std::min<int64_t>(element_count(shape()), 1)); }

Tensor StoredArray::load() const {
  return read(shape(), [](const ReadAt& reader, std::span<char> out) { reader(0, out); });
}

Tensor StoredArray::rows(std::span<const int64_t> indices) const {
  Shape result = shape();
  result.front() = std::ssize(indices);
  return read(std::move(result), [&](const ReadAt& reader, std::span<char> out) {
    const int64_t row_bytes = std::ssize(out) / std::ssize(indices);
    // Each run of consecutive rows is one read.
    for (size_t begin = 0, end = 1; begin < indices.size(); begin = end++) {
      while (end < indices.size() && indices[end] == indices[end - 1] + 1) ++end;
      reader(indices[begin] * row_bytes, out.subspan(begin * row_bytes, (end - begin) * row_bytes));
    }
  });
}

Tensor StoredArray::slice(int64_t first, int64_t count) const {
  Shape result = shape();
  result.front() = count;
  return read(std::move(result), [&](const ReadAt& reader, std::span<char> out) {
    reader(first * (std::ssize(out) / count), out);
  });
}

Tensor StoredArray::elements(int64_t first, int64_t count) const {
  return read({count}, [&](const ReadAt& reader, std::span<char> out) {
    reader(first * (std::ssize(out) / count), out);
  });
}

Tensor StoredArray::read(Shape shape,
                         const std::function<void(const ReadAt&, std::span<char>)>& fill) const
    try {
  require<UnsupportedError>(format_.dtype.has_value(), "it holds {}, which Taut does not support",
                            format_.foreign_type);
  const DType dtype = *format_.dtype;
  if (element_count(shape) == 0) return {dtype, std::move(shape)};

  const std::scoped_lock lock(mutex_);
  if (!reader_) {
    reader_ = format_.fortran_order ? to_row_major(open_(), {dtype, format_.shape}) : open_();
  }
  Tensor tensor(dtype, std::move(shape));
  const std::span bytes(static_cast<char*>(tensor.mutable_data()), tensor.byte_size());
  fill(reader_, bytes);
  if (format_.big_endian) swap_byte_order(bytes, size_of(dtype));
  return tensor;
} catch (Error& error) {
  add_context(error, "cannot read " + origin_);
  throw;
}

std::string origin_of(const std::string& array, const std::string& path) {
  return fmt::format("array \"{}\" of \"{}\"", array, path);
}

}  // namespace taut
