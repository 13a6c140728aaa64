#include "ops/cumulative.hpp"

#include <algorithm>
#include <cmath>

#include "ops/constant.hpp"
#include "ops/elementwise.hpp"
#include "ops/rules.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

double combine(Reduction kind, double total, double x) {
  if (kind == Reduction::sum) return total + x;
  if (kind == Reduction::product) return total * x;
  // Equal infinities have no difference.
  if (total == x) return x + std::log(2);
  return std::max(total, x) + std::log1p(std::exp(-std::abs(total - x)));
}

}  // namespace

std::string_view Cumulative::name() const {
  if (kind == Reduction::sum) return "cumulative_sum";
  return kind == Reduction::product ? "cumulative_product" : "cumulative_log_sum_exp";
}

TensorType Cumulative::infer(const TensorType& x) const {
  if (kind == Reduction::log_sum_exp) require_float(x);
  require_axis(x, axis);
  return x;
}

Gradients Cumulative::gradient(const Backward& op) const {
  const Value x = op.input(), y = op.output(), dy = op.output_gradient();
  if (kind == Reduction::sum) return {flip(emit(*this, flip(dy, axis)), axis)};
  const BackwardRecurrence carry = {axis};
  if (kind == Reduction::product) return {shifted(y, axis, 1) * emit(carry, dy, x)};
  // A prefix that is all -inf has no share in anything.
  const auto share_of = [&](Value part) {
    return select(equal(part, -INFINITY), 0, exp(part - y));
  };
  return {share_of(x) * emit(carry, dy, share_of(shifted(y, axis, -INFINITY)))};
}

void Cumulative::evaluate(const Evaluation& op) const {
  const In& x = op.in[0];
  const Out& y = op.out[0];
  const AroundAxis view(x.shape(), axis);
  copy_elements(x, y);
  for (int64_t line = 0; view.size > 0 && line < view.outer * view.inner; ++line) {
    int64_t at = view.along(line, 0);
    double total = x.real(at);
    for (int64_t i = 1; i < view.size; ++i) {
      at += view.inner;
      if (is_float(x.dtype())) {
        y.set_real(at, total = combine(kind, total, x.real(at)));
      } else {
        (kind == Reduction::sum ? add_into : multiply_into)(y, at, y, at - view.inner);
      }
    }
  }
}

TensorType BackwardRecurrence::infer(const TensorType& terms, const TensorType& factors) const {
  require_float(terms);
  require_axis(terms, axis);
  require_type(factors, terms, "the factors");
  return terms;
}

void BackwardRecurrence::evaluate(const Evaluation& op) const {
  const AroundAxis view(op.in[0].shape(), axis);
  for (int64_t line = 0; line < view.outer * view.inner; ++line) {
    double carried = 0;
    for (int64_t i = view.size; i-- > 0;) {
      const int64_t at = view.along(line, i);
      const double y = op.in[0].real(at) + carried;
      op.out[0].set_real(at, y);
      carried = y * op.in[1].real(at);
    }
  }
}

Value shifted(Value x, int axis, double first) {
  if (x.size() == 0) return x;
  const Value front = full_like(slice_axis(x, axis, 0, 1), first);
  return concat({front, slice_axis(x, axis, 0, x.shape()[axis] - 1)}, axis);
}

}  // namespace taut
