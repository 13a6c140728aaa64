// PopART's two halves of a spline convolution on the edges of a graph.

#include "import/lowerings/common.hpp"
#include "ops/checks.hpp"
#include "ops/indexing.hpp"
#include "ops/matmul.hpp"

namespace taut {
namespace {

/// The degree + 1 uniform B-splines that are not zero at t, from 0 to 1, by de Boor's recurrence.
Values b_splines(Value t, int64_t degree) {
  Values splines = {full_like(t, 1)};
  for (int64_t order = 1; order <= degree; ++order) {
    Values next(order + 1, full_like(t, 0));
    for (int64_t i = 0; i < order; ++i) {
      const Value rising = (t + real(order - 1 - i)) / real(order);
      next[i] = next[i] + (1 - rising) * splines[i];
      next[i + 1] = rising * splines[i];
    }
    splines = next;
  }
  return splines;
}

/// For each edge, the products of one spline for each coordinate, and the control points that they
/// belong to. In both, the first coordinate varies fastest.
Values lower_spline_basis(const OnnxNode& node) {
  const Value x = node.input(0, {.rank = 2});
  require_float(x.type());
  const auto degree = node.attribute<int64_t>("degree");
  require(1 <= degree && degree <= 3, "the degree must be 1, 2 or 3, but is {}", degree);
  const int64_t edges = x.shape()[0], coordinates = x.shape()[1];
  const auto per_coordinate = [&](size_t index) {
    const Value vector = cast(node.input(index), DType::i64);
    require(vector.shape() == Shape{coordinates}, "input {} must have {} entries", index,
            coordinates);
    return vector;
  };
  const Value sizes = per_coordinate(1);
  const Value places = x * cast(sizes - real(degree) * per_coordinate(2), x.dtype());
  const Value splines = stack(b_splines(places - floor(places), degree), 2);
  const Value points = (unsqueeze(cast(places, DType::i64), 2) + iota(node.graph(), degree + 1)) %
                       unsqueeze(sizes, 1);

  Value basis = full(node.graph(), {x.dtype(), {edges, 1}}, 1);
  Value index = full(node.graph(), {DType::i64, {edges, 1}}, 0);
  for (int64_t i = coordinates; i-- > 0;) {
    const auto own = [&](Value all) { return slice_axis(all, 1, i, 1); };
    basis = flatten(unsqueeze(basis, 2) * own(splines), 1);
    index = flatten(unsqueeze(index, 2) * pick(sizes, 0, i) + own(points), 1);
  }
  return {basis, cast(index, DType::i32)};
}

/// Each edge's features times its own blend of the control points' matrices.
Values lower_spline_weighting(const OnnxNode& node) {
  const Value x = node.input(0, {.rank = 2}), matrices = node.input(1, {.rank = 3});
  const int64_t points = matrices.shape()[0];
  const Value shares =
      scatter_add_elements(full(node.graph(), {x.dtype(), {x.shape()[0], points}}, 0),
                           check_index(node.input(3), points), node.input(2), 1);
  return {matmul(flatten(unsqueeze(shares, 2) * unsqueeze(x, 1), 1), flatten(matrices, 2))};
}

constexpr Lowering rows[] = {
    {.op = "ai.graphcore.SplineBasis",
     .since_opset = 0,
     .lower = lower_spline_basis,
     .in_f32 = true},
    {.op = "ai.graphcore.SplineWeighting",
     .since_opset = 0,
     .lower = lower_spline_weighting,
     .in_f32 = true},
};

}  // namespace

constinit const Lowerings spline_ops = rows;

}  // namespace taut
