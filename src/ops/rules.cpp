#include "ops/rules.hpp"

#include <algorithm>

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

void copy_elements(const In& from, const Out& to) {
  std::copy_n(from.address(), from.type->byte_size(), to.mutable_address());
}

void store(const std::vector<double>& sums, const Out& to) {
  for (int64_t i = 0; i < std::ssize(sums); ++i) to.set_real(i, sums[i]);
}

}  // namespace taut
