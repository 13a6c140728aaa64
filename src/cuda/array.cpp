#include "cuda/array.hpp"

#include "ops/shape.hpp"

namespace taut::cuda {
namespace {

Array must_view(const Array& x, const Op& op) {
  const std::optional<Array> result = x.view(op);
  ensure(result.has_value(), "an array of {} has no such {}", to_string(x.shape), op.name());
  return *result;
}

}  // namespace

std::optional<Array> Array::view(const Op& op) const {
  const std::optional<View> found = view_through(op, shape, {0, strides});
  if (!found) return std::nullopt;
  Array result = {place, dtype, op.infer({{dtype, shape}})[0].shape, found->strides};
  result.place.offset += found->offset * size_of(dtype);
  return result;
}

Array Array::reshaped(const Shape& to) const { return must_view(*this, Op(Reshape{to})); }

Array Array::broadcast(const Shape& to) const { return must_view(*this, Op(Broadcast{to})); }

Array Array::transposed() const {
  Array result = *this;
  std::swap(result.shape.back(), result.shape.end()[-2]);
  std::swap(result.strides.back(), result.strides.end()[-2]);
  return result;
}

Array Array::slice(int axis, int64_t first, int64_t count) const {
  Array result = *this;
  result.shape[axis] = count;
  result.place.offset += first * strides[axis] * size_of(dtype);
  return result;
}

Array Array::pick(int64_t index) const {
  return {slice(0, index, 1).place, dtype, part_of(shape, 1), part_of(strides, 1)};
}

Array Array::as_bits() const {
  return {place, *dtype_named(fmt::format("u{}", 8 * size_of(dtype))), shape, strides};
}

std::vector<Ints> strides_of(const Arrays& arrays) {
  std::vector<Ints> all;
  for (const Array& x : arrays) all.push_back(x.strides);
  return all;
}

Ints along(int rank, int axis, int64_t stride) { return with_size(Ints(rank, 0), axis, stride); }

}  // namespace taut::cuda
