#include "ops/rules.hpp"

#include <algorithm>
#include <cmath>

namespace taut {

void require_axis(const TensorType& x, int64_t axis) {
  require(0 <= axis && axis < x.rank(), "{} has no axis {}", x, axis);
}

void require_float(const TensorType& x) {
  require(is_float(x.dtype), "the input must be floating point, but is {}", x);
}

void require_same_dtype(const TensorType& a, const TensorType& b) {
  require(a.dtype == b.dtype, "the inputs must have one element type, but are {} and {}", a, b);
}

void require_type(const TensorType& found, const TensorType& needed, std::string_view role) {
  require(found == needed, "{} must be {}, but is {}", role, needed, found);
}

// Doubles would round integers of more than 53 bits.
bool exceeds(const Elements& a, int64_t i, const Elements& b, int64_t j) {
  if (is_float(a.dtype())) return !std::isnan(b.real(j)) && !(a.real(i) <= b.real(j));
  if (a.dtype() != DType::u64) return a.integer(i) > b.integer(j);
  return static_cast<uint64_t>(a.integer(i)) > static_cast<uint64_t>(b.integer(j));
}

void add_into(const Out& y, int64_t at, const Elements& x, int64_t i) {
  if (is_float(y.dtype())) return y.set_real(at, y.real(at) + x.real(i));
  y.set_integer(at, static_cast<int64_t>(static_cast<uint64_t>(y.integer(at)) + x.integer(i)));
}

void multiply_into(const Out& y, int64_t at, const Elements& x, int64_t i) {
  if (is_float(y.dtype())) return y.set_real(at, y.real(at) * x.real(i));
  y.set_integer(at, static_cast<int64_t>(static_cast<uint64_t>(y.integer(at)) * x.integer(i)));
}

void copy_elements(const In& from, const Out& to) {
  std::copy_n(from.address(), from.type->byte_size(), to.mutable_address());
}

void store(const std::vector<double>& sums, const Out& to) {
  for (int64_t i = 0; i < std::ssize(sums); ++i) to.set_real(i, sums[i]);
}

}  // namespace taut
