#include "train/grid.hpp"

#include "ops/shape.hpp"

namespace taut::bounds {

Grid zip(const Grid& a, const Grid& b, double (*combine)(double, double)) {
  const Shape shape = broadcast_shapes(a.shape, b.shape);
  std::vector<double> values(element_count(shape));
  for (int64_t i = 0; i < std::ssize(values); ++i)
    values[i] = combine(a.values[a.place(i, shape)], b.values[b.place(i, shape)]);
  return {shape, std::move(values)};
}

Grid plus(const Grid& a, const Grid& b) {
  return zip(a, b, [](double x, double y) { return x + y; });
}
Grid times(const Grid& a, const Grid& b) {
  return zip(a, b, [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; });
}
Grid lesser(const Grid& a, const Grid& b) {
  return zip(a, b, [](double x, double y) { return std::min(x, y); });
}
Grid greater(const Grid& a, const Grid& b) {
  return zip(a, b, [](double x, double y) { return std::max(x, y); });
}

Grid summed(const Grid& grid, const Ints& axes, const Shape& whole) {
  const int rank = static_cast<int>(whole.size());
  Grid sums = 0;
  sums.shape = grid.shape;
  double copies = 1;
  for (const int64_t axis : axes) {
    if (grid.varies_along(static_cast<int>(axis), rank)) {
      sums.shape[axis - rank + grid.shape.size()] = 1;
    } else {
      copies *= static_cast<double>(whole[axis]);
    }
  }
  sums.values.assign(element_count(sums.shape), 0);
  for (int64_t i = 0; i < std::ssize(grid.values); ++i)
    sums.values[sums.place(i, grid.shape)] += grid.values[i];
  return times(sums, copies);
}

}  // namespace taut::bounds
