#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "base/types.hpp"

namespace taut {

/// Reads the elements of a dense tensor of any type and alignment, one at a time.
class Elements {
 public:
  Elements(DType dtype, const void* data)
      : dtype_(dtype), data_(static_cast<const std::byte*>(data)) {}
  explicit Elements(const Tensor& tensor) : Elements(tensor.dtype(), tensor.data()) {}

  DType dtype() const { return dtype_; }
  const std::byte* address(int64_t index = 0) const { return data_ + index * size_of(dtype_); }

  double real(int64_t index) const;
  /// Truncates and saturates floating-point values; a u64 keeps its bits.
  int64_t integer(int64_t index) const;

 private:
  DType dtype_;
  const std::byte* data_;
};

/// Reads and writes elements, and converts written values as a cast does.
class MutableElements : public Elements {
 public:
  MutableElements(DType dtype, void* data) : Elements(dtype, data) {}
  explicit MutableElements(Tensor& tensor)
      : MutableElements(tensor.dtype(), tensor.mutable_data()) {}

  std::byte* mutable_address(int64_t index = 0) const {
    return const_cast<std::byte*>(address(index));
  }

  void set_real(int64_t index, double value) const;
  void set_integer(int64_t index, int64_t value) const;
  /// Copies one element. The copy is exact if the source has the same type.
  void set(int64_t index, const Elements& source, int64_t source_index) const;
};

Tensor scalar_tensor(DType dtype, double value);
Ints to_ints(const Tensor& tensor);
Tensor cast(const Tensor& tensor, DType dtype);
/// Converts the user's array `name`. Floating-point values may be rounded; any other loss, such as
/// a fraction or a value out of the type's range, is an InputError.
Tensor convert(const Tensor& tensor, DType dtype, std::string_view name);
std::string_view bytes_of(const Tensor& tensor);
/// Whether type, shape and bits are all equal.
bool identical(const Tensor& a, const Tensor& b);

}  // namespace taut
