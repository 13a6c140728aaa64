#include "taut/tensor.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/elements.hpp"
#include "base/errors.hpp"
#include "base/huge_pages.hpp"
#include "base/types.hpp"

namespace taut {

Tensor::Tensor(DType dtype, Shape shape)
    : dtype_(dtype), shape_(std::move(shape)), size_(element_count(shape_)) {
  void* data = std::calloc(std::max<int64_t>(byte_size(), 1), 1);
  if (!data) fail<Error>("out of memory for a tensor of type {}", type_of(*this));
  owner_ = std::shared_ptr<void>(data, [bytes = byte_size()](void* own) {
    stop_huge_pages(own, bytes);
    std::free(own);
  });
  ask_for_huge_pages(data, byte_size());
  data_ = data;
}

Tensor::Tensor(std::initializer_list<int64_t> shape, const std::vector<int64_t>& values)
    : Tensor(Shape(shape), values) {}

Tensor Tensor::borrow(DType dtype, Shape shape, const void* data,
                      std::shared_ptr<const void> owner) {
  Tensor tensor;
  tensor.dtype_ = dtype;
  tensor.size_ = element_count(shape);
  tensor.shape_ = std::move(shape);
  tensor.data_ = data;
  tensor.owner_ = std::move(owner);
  tensor.borrowed_ = true;
  return tensor;
}

void* Tensor::mutable_data() {
  if (borrowed_ || owner_.use_count() != 1) {
    Tensor own(dtype_, shape_);
    if (size_ > 0) std::memcpy(const_cast<void*>(own.data_), data_, byte_size());
    *this = std::move(own);
  }
  return const_cast<void*>(data_);
}

double Tensor::item() const {
  expect_size(1);
  return Elements(*this).real(0);
}

Tensor Tensor::reshaped(Shape shape) const {
  expect_size(element_count(shape));
  Tensor result = *this;
  result.shape_ = std::move(shape);
  return result;
}

void Tensor::expect_size(int64_t count) const {
  if (count == size_) return;
  fail<InputError>("a tensor of type {} has {} elements, not {}", type_of(*this), size_, count);
}

void Tensor::expect_elements(DType dtype) const {
  require<InputError>(dtype == dtype_, "the tensor's elements are {}, not {}", dtype_, dtype);
  require<InputError>(reinterpret_cast<uintptr_t>(data_) % size_of(dtype_) == 0,
                      "the tensor's elements are not aligned for {}", dtype_);
}

}  // namespace taut
