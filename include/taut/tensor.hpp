#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace taut {

enum class DType : uint8_t { boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64 };

/// Returns "f32", "i64", "bool" and so on.
std::string_view name_of(DType dtype);
/// Returns the number of bytes in one element.
int64_t size_of(DType dtype);

template <class T>
requires std::is_arithmetic_v<T>
constexpr DType dtype_of() {
  using enum DType;
  if (std::is_same_v<T, bool>) return boolean;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? f32 : f64;
  if (sizeof(T) == 1) return std::is_signed_v<T> ? i8 : u8;
  if (sizeof(T) == 2) return std::is_signed_v<T> ? i16 : u16;
  if (sizeof(T) == 4) return std::is_signed_v<T> ? i32 : u32;
  return std::is_signed_v<T> ? i64 : u64;
}

using Shape = std::vector<int64_t>;

/// A row-major array in host memory. Copies are cheap, and writing to one never changes another.
class Tensor {
 public:
  /// Makes an f32 tensor with no elements.
  Tensor() = default;
  /// Makes a tensor of zeros.
  Tensor(DType dtype, Shape shape);
  /// Copies `values`, which must fill `shape` exactly.
  template <class T>
  Tensor(Shape shape, const std::vector<T>& values) : Tensor(dtype_of<T>(), std::move(shape)) {
    expect_size(static_cast<int64_t>(values.size()));
    auto* out = static_cast<T*>(mutable_data());
    for (const T value : values) *out++ = value;
  }
  // Without this overload, a scalar's `{}` would be read as a DType, and integers as a shape.
  template <class T>
  Tensor(std::initializer_list<int64_t> shape, const std::vector<T>& values)
      : Tensor(Shape(shape), values) {}
  // This overload is for Clang, which ignores templates once another constructor matches exactly.
  Tensor(std::initializer_list<int64_t> shape, const std::vector<int64_t>& values);

  /// Wraps `data` without a copy. It must stay valid and unchanged while the tensor or a copy of it
  /// lives; `owner`, if given, is kept alive for that long.
  static Tensor borrow(DType dtype, Shape shape, const void* data,
                       std::shared_ptr<const void> owner = nullptr);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  /// Returns the number of elements.
  int64_t size() const { return size_; }
  int64_t byte_size() const { return size_ * size_of(dtype_); }

  const void* data() const { return data_; }
  /// Copies the elements first if they are shared or borrowed.
  void* mutable_data();

  /// Returns the elements. Throws InputError unless they have type T and are aligned for it.
  template <class T>
  std::span<const T> values() const {
    expect_elements(dtype_of<T>());
    return {static_cast<const T*>(data_), static_cast<size_t>(size_)};
  }
  template <class T>
  std::span<T> mutable_values() {
    void* data = mutable_data();
    expect_elements(dtype_of<T>());
    return {static_cast<T*>(data), static_cast<size_t>(size_)};
  }

  /// Returns the only element as a double. Throws InputError unless there is exactly one.
  double item() const;
  /// Returns the same elements under another shape, without a copy.
  Tensor reshaped(Shape shape) const;

 private:
  void expect_size(int64_t count) const;
  void expect_elements(DType dtype) const;

  DType dtype_ = DType::f32;
  Shape shape_ = {0};
  int64_t size_ = 0;
  const void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
  bool borrowed_ = false;
};

/// Tensors by name: a batch, or the results of a step.
using Tensors = std::map<std::string, Tensor>;
using Shapes = std::map<std::string, Shape>;

}  // namespace taut
