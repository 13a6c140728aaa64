#include "import/extent.hpp"

#include <algorithm>

#include "base/strides.hpp"
#include "ops/elementwise.hpp"
#include "ops/markers.hpp"
#include "ops/shape.hpp"

namespace taut {

Tensor trimmed(const Tensor& tensor, int axis, int64_t count) {
  const AroundAxis whole(tensor.shape(), axis);
  Tensor result(tensor.dtype(), with_size(tensor.shape(), axis, count));
  const MutableElements to(result);
  for (int64_t outer = 0, run = count * whole.inner; outer < whole.outer; ++outer) {
    std::copy_n(Elements(tensor).address(whole.at(outer, 0, 0)), run * size_of(tensor.dtype()),
                to.mutable_address(outer * run));
  }
  return result;
}

void pass_extent_to(Value y, Extents& extents) {
  // A cast of quantised integers is wrapped in their gradient's estimator.
  const Value own = y.defined_by<StraightThrough>() ? y.operand(0) : y;
  const Transpose* transpose = own.defined_by<Transpose>();
  if ((!transpose && !own.defined_by<Cast>()) || !extents.contains(own.operand(0))) return;
  Extent extent = extents.at(own.operand(0));
  if (transpose) extent.axis = static_cast<int>(inverse_permutation(transpose->perm)[extent.axis]);
  extents.emplace(y, extent);
}

}  // namespace taut
