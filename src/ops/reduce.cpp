#include "ops/reduce.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/elementwise.hpp"
#include "ops/rules.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

/// Calls visit(i, group) for each element i of the operand, and its element of the result.
template <class Visit>
void for_each_member(const Evaluation& op, Visit visit) {
  const Shape &whole = op.in[0].shape(), &reduced = op.out[0].shape();
  for_each_offset(whole, Broadcast{whole}.strides(reduced, row_major_strides(reduced)), 0, visit);
}

std::vector<double> reduce_reals(Reduction kind, const Evaluation& op) {
  const auto fold = [&](Function function, double start) {
    std::vector<double> totals(op.out[0].size(), start);
    for_each_member(op, [&](int64_t i, int64_t group) {
      totals[group] = Elementwise{function}.apply(totals[group], op.in[0].real(i), 0);
    });
    return totals;
  };
  switch (kind) {
    case Reduction::sum: return fold(Function::add, 0);
    case Reduction::product: return fold(Function::mul, 1);
    case Reduction::max: return fold(Function::max, -INFINITY);
    case Reduction::min: return fold(Function::min, INFINITY);
    case Reduction::log_sum_exp: break;
  }
  std::vector<double> shifts = fold(Function::max, -INFINITY), totals(shifts.size());
  // Each sum is kept less 1, for a largest element, since small terms would vanish beside that.
  std::vector<bool> has_largest(shifts.size());
  for_each_member(op, [&](int64_t i, int64_t group) {
    const double x = op.in[0].real(i);
    if (x == shifts[group] && !has_largest[group]) {
      has_largest[group] = true;
    } else if (!std::isinf(shifts[group])) {
      totals[group] += std::exp(x - shifts[group]);
    }
  });
  for (size_t i = 0; i < totals.size(); ++i) totals[i] = shifts[i] + std::log1p(totals[i]);
  return totals;
}

void reduce_integers(Reduction kind, const Evaluation& op) {
  const In& x = op.in[0];
  const Out& y = op.out[0];
  const int64_t bits = y.dtype() == DType::boolean ? 1 : 8 * size_of(y.dtype());
  const uint64_t lowest = is_unsigned(y.dtype()) || bits == 1 ? 0 : uint64_t{1} << (bits - 1);
  const uint64_t start = kind == Reduction::max   ? lowest
                         : kind == Reduction::min ? lowest - 1
                                                  : kind == Reduction::product;
  for (int64_t i = 0; i < y.size(); ++i) y.set_integer(i, static_cast<int64_t>(start));

  for_each_member(op, [&](int64_t i, int64_t group) {
    if (kind == Reduction::sum) return add_into(y, group, x, i);
    if (kind == Reduction::product) return multiply_into(y, group, x, i);
    if (kind == Reduction::max ? exceeds(x, i, y, group) : exceeds(y, group, x, i))
      y.set(group, x, i);
  });
}

// The product of the other elements, without dividing by a zero.
Value product_of_others(Value x, const Ints& axes) {
  const Value is_zero = equal(x, 0), nonzero = select(is_zero, 1, x);
  const Value zeros = cast(is_zero, x.dtype());
  const Value no_other_zero = equal(sum(zeros, axes), zeros);
  return select(no_other_zero, reduce(Reduction::product, nonzero, axes) / nonzero, 0);
}

}  // namespace

std::string_view Reduce::name() const {
  constexpr std::array<std::string_view, reduction_count> names = {
      "reduce_sum", "reduce_max", "reduce_min", "reduce_product", "reduce_log_sum_exp"};
  return names[static_cast<size_t>(kind)];
}

TensorType Reduce::infer(const TensorType& x) const {
  if (kind == Reduction::log_sum_exp) require_float(x);
  require(std::adjacent_find(axes.begin(), axes.end(), std::greater_equal()) == axes.end(),
          "the axes {} repeat or are out of order", to_string(axes));
  TensorType result = x;
  for (const int64_t axis : axes) {
    require_axis(x, axis);
    result.shape[axis] = 1;
  }
  return result;
}

Gradients Reduce::gradient(const Backward& op) const {
  const Value x = op.input(), y = op.output(), dy = op.output_gradient();
  switch (kind) {
    case Reduction::sum: return {broadcast_to(dy, x.shape())};
    case Reduction::product: return {dy * product_of_others(x, axes)};
    // A line that the loss ignores may be all infinities, whose softmax is NaN.
    case Reduction::log_sum_exp: return {select(equal(dy, 0), 0, dy * exp(x - y))};
    case Reduction::max:
    case Reduction::min: break;
  }
  // As in PyTorch, ties share the gradient equally.
  const Value wins = equal(x, y);
  return {select(wins, dy / sum(cast(wins, x.dtype()), axes), 0)};
}

void Reduce::evaluate(const Evaluation& op) const {
  if (!is_float(op.in[0].dtype())) return reduce_integers(kind, op);
  store(reduce_reals(kind, op), op.out[0]);
}

TensorType ArgMax::infer(const TensorType& x) const {
  require_axis(x, axis);
  require(x.shape[axis] > 0, "axis {} of {} is empty", axis, x);
  return {DType::i64, with_size(x.shape, axis, 1)};
}

void ArgMax::evaluate(const Evaluation& op) const {
  const In& x = op.in[0];
  const AroundAxis view(x.shape(), axis);
  for (int64_t line = 0; line < view.outer * view.inner; ++line) {
    int64_t best = 0;
    for (int64_t i = 1; i < view.size; ++i) {
      if (exceeds(x, view.along(line, i), x, view.along(line, best))) best = i;
    }
    op.out[0].set_integer(line, best);
  }
}

Value reduce(Reduction kind, Value x, Ints axes) {
  for (const int64_t axis : axes) require_axis(x.type(), axis);
  std::erase_if(axes, [&](int64_t axis) { return x.shape()[axis] == 1; });
  std::sort(axes.begin(), axes.end());
  return axes.empty() ? x : emit(Reduce{kind, axes}, x);
}

Value sum(Value x, const Ints& axes) { return reduce(Reduction::sum, x, axes); }

Value mean(Value x, const Ints& axes) {
  const Value total = sum(x, axes);
  return total / static_cast<double>(element_count(permute(x.shape(), axes)));
}

Value sum_to(Value x, const Shape& shape) {
  const int added = x.rank() - static_cast<int>(shape.size());
  Ints axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis < added || shape[axis - added] == 1) axes.push_back(axis);
  }
  return reshape(sum(x, axes), shape);
}

Value arg_max(Value x, int axis) { return emit(ArgMax{axis}, x); }

}  // namespace taut
