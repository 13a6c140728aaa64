#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "base/input_file.hpp"
#include "taut/tensor.hpp"

namespace taut {

/// Reads a File or an InputFile, with offsets counted from `start`.
template <class AnyFile>
ReadAt reader_of(std::shared_ptr<AnyFile> file, int64_t start = 0) {
  return [file = std::move(file), start](int64_t offset, std::span<char> out) {
    file->read(start + offset, out);
  };
}

/// What a file says about one array.
struct ArrayFormat {
  Shape shape;
  /// The type is absent if Taut lacks it. `foreign_type` then says what the elements are.
  std::optional<DType> dtype;
  std::string foreign_type;
  bool big_endian = false;
  bool fortran_order = false;

  /// Throws InputError unless the shape is sound and its elements fit in `available` bytes.
  void check_fits(int64_t available) const;
};

/// An array whose elements stay where they are until they are asked for. Results are aligned,
/// owned, row-major and in the machine's byte order. Safe on many threads.
class StoredArray {
 public:
  /// `open` is called when the elements are first needed, so an array that is never read is never
  /// unpacked and may be of any type. `origin` is for errors: `array "x" of "d.npz"`.
  StoredArray(std::string origin, ArrayFormat format, std::function<ReadAt()> open);
  /// Wraps an array that is in memory already.
  StoredArray(const std::string& name, const Tensor& tensor);

  const Shape& shape() const { return format_.shape; }

  /// Throws any error that the first read would throw, such as for a wrong checksum.
  void check() const;

  Tensor load() const;
  /// Returns the slices at these indices of axis 0. The caller has checked the indices.
  Tensor rows(std::span<const int64_t> indices) const;
  /// Returns `count` slices of axis 0 from `first` on. The caller has checked the range.
  Tensor slice(int64_t first, int64_t count) const;
  /// Returns `count` elements in row-major order, as a vector. The caller has checked the range.
  Tensor elements(int64_t first, int64_t count) const;

 private:
  /// Makes a tensor of `shape`, and lets `fill` read into it from the row-major elements.
  Tensor read(Shape shape, const std::function<void(const ReadAt&, std::span<char>)>& fill) const;

  std::string origin_;
  ArrayFormat format_;
  std::function<ReadAt()> open_;
  mutable std::mutex mutex_;
  mutable ReadAt reader_;
};

using StoredArrays = std::map<std::string, std::shared_ptr<const StoredArray>>;

/// Text that a file holds beside its arrays, in a place that other readers of the arrays ignore.
using Metadata = std::map<std::string, std::string>;

struct ArrayFile {
  StoredArrays arrays;
  Metadata metadata;
};

std::string origin_of(const std::string& array, const std::string& path);

}  // namespace taut
