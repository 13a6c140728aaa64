#include "arrays.hpp"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <bit>
#include <memory>
#include <utility>
#include <vector>

namespace taut::python {
namespace {

namespace nb = nanobind;

using ContiguousArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

struct ElementType {
  DType taut;
  nb::dlpack::dtype numpy;
};

template <class T>
constexpr ElementType element_type = {dtype_of<T>(), nb::dtype<T>()};

constexpr nb::dlpack::dtype half = {
    .code = static_cast<uint8_t>(nb::dlpack::dtype_code::Float), .bits = 16, .lanes = 1};

constexpr ElementType element_types[] = {
    element_type<float>,    element_type<int64_t>,  element_type<double>,   element_type<bool>,
    element_type<int8_t>,   element_type<int16_t>,  element_type<int32_t>,  element_type<uint8_t>,
    element_type<uint16_t>, element_type<uint32_t>, element_type<uint64_t>, {DType::f16, half},
};

/// The conversion is exact, since a bf16 is the upper half of an f32.
Tensor widen_bf16(const Tensor& narrow) {
  const Tensor bits = Tensor::borrow(DType::u16, narrow.shape(), narrow.data());
  Tensor wide(DType::f32, narrow.shape());
  std::ranges::transform(bits.values<uint16_t>(), wide.mutable_values<float>().begin(),
                         [](uint32_t upper) { return std::bit_cast<float>(upper << 16); });
  return wide;
}

}  // namespace

bool borrow_array(nb::handle source, Tensor& tensor) {
  const auto array = std::make_shared<ContiguousArray>();
  if (!nb::try_cast(source, *array, /*convert=*/false)) return false;
  const auto* type = std::ranges::find(element_types, array->dtype(), &ElementType::numpy);
  if (type == std::end(element_types)) return false;

  Shape shape(array->shape_ptr(), array->shape_ptr() + array->ndim());
  tensor = Tensor::borrow(type->taut, std::move(shape), array->data(), array);
  return true;
}

nb::object to_array(Tensor tensor) {
  void* data = tensor.mutable_data();
  if (tensor.dtype() == DType::bf16) return to_array(widen_bf16(tensor));

  const auto* type = std::ranges::find(element_types, tensor.dtype(), &ElementType::taut);
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::capsule owner(new Tensor(std::move(tensor)),
                          [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  return nb::ndarray<nb::numpy>(data, shape.size(), shape.data(), owner, nullptr, type->numpy)
      .cast();
}

}  // namespace taut::python
