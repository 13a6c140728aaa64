#include "passes/cuts.hpp"

#include "base/strides.hpp"
#include "ops/shape.hpp"

namespace taut {

std::optional<Cuts> operand_cuts(Value y, Cut cut, int64_t count) {
  if (y.node().operands.empty() || y.size() == 0) return std::nullopt;
  if (y.defined_by<Reshape>()) {
    const int64_t run = cut.run * row_major_strides(y.shape())[cut.axis];
    const Shape& shape = y.operand(0).shape();
    const Ints strides = row_major_strides(shape);
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (run % strides[axis] == 0 && strides[axis] * shape[axis] % (run * count) == 0)
        return Cuts{{axis, run / strides[axis]}};
    }
  }
  const std::optional<Axes> axes = operand_axes(y, cut.axis);
  if (!axes) return std::nullopt;
  Cuts cuts;
  for (const int axis : *axes) cuts.push_back({axis, cut.run});
  return cuts;
}

Shape sliced_shape(Value x, Cut cut, int64_t count) {
  return with_size(x.shape(), cut.axis, x.shape()[cut.axis] / count);
}

}  // namespace taut
