#pragma once

#include <algorithm>
#include <vector>

#include "base/types.hpp"

namespace taut::bounds {

/// This tolerance allows for rounded constants, and for an epsilon before a logarithm.
constexpr double slack = 1e-3;

/// A number for each element of a tensor, to whose shape it broadcasts. One number for all would
/// not do, since the weights of an interpolation add up to 1 only place by place.
struct Grid {
  Shape shape;
  std::vector<double> values;

  Grid(double number) : values{number} {}  // NOLINT(google-explicit-constructor)
  Grid(Shape sizes, std::vector<double> numbers)
      : shape(std::move(sizes)), values(std::move(numbers)) {
    if (most() - least() < 1e-6) *this = Grid(most());
  }

  double least() const { return std::ranges::min(values); }
  double most() const { return std::ranges::max(values); }
  bool is_near(double number) const { return least() > number - slack && most() < number + slack; }
  bool varies_along(int axis, int rank) const {
    const int own = axis - rank + static_cast<int>(shape.size());
    return own >= 0 && shape[own] > 1;
  }
  /// Returns the index in `values` for element `index` of a tensor of the shape `whole`.
  size_t place(int64_t index, const Shape& whole) const {
    int64_t at = 0, stride = 1;
    for (size_t back = 1; back <= shape.size(); ++back) {
      const int64_t size = whole[whole.size() - back], own = shape[shape.size() - back];
      at += index % size % own * stride;
      index /= size, stride *= own;
    }
    return at;
  }
};

Grid zip(const Grid& a, const Grid& b, double (*combine)(double, double));
Grid plus(const Grid& a, const Grid& b);
Grid times(const Grid& a, const Grid& b);
Grid lesser(const Grid& a, const Grid& b);
Grid greater(const Grid& a, const Grid& b);
/// The sums along these axes of a tensor of the shape `whole`.
Grid summed(const Grid& grid, const Ints& axes, const Shape& whole);

}  // namespace taut::bounds
