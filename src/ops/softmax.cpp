#include "ops/softmax.hpp"

#include <algorithm>
#include <cmath>

#include "ops/elementwise.hpp"
#include "ops/markers.hpp"
#include "ops/reduce.hpp"
#include "ops/rules.hpp"

namespace taut {

TensorType Softmax::infer(const TensorType& x) const {
  require_float(x);
  require_axis(x, axis);
  return x;
}

Gradients Softmax::gradient(const Backward& op) const {
  return {emit(SoftmaxGradient{axis}, op.output(), op.output_gradient())};
}

void Softmax::evaluate(const Evaluation& op) const {
  const AroundAxis view(op.in[0].shape(), axis);
  for (int64_t line = 0; line < view.outer * view.inner; ++line) {
    const auto x = [&](int64_t i) { return op.in[0].real(view.along(line, i)); };
    double largest = -INFINITY, total = 0;
    for (int64_t i = 0; i < view.size; ++i) largest = std::max(largest, x(i));
    for (int64_t i = 0; i < view.size; ++i) total += std::exp(x(i) - largest);
    bool is_guarded = guard != Guard::none;
    for (int64_t i = 0; guard == Guard::masked && i < view.size; ++i)
      is_guarded &= x(i) == -INFINITY;
    for (int64_t i = 0; i < view.size; ++i) {
      const double y = std::exp(x(i) - largest) / total;
      op.out[0].set_real(view.along(line, i), is_guarded && std::isnan(y) ? 0 : y);
    }
  }
}

TensorType SoftmaxGradient::infer(const TensorType& y, const TensorType& dy) const {
  require_type(dy, y, "the output's gradient");
  return Softmax{axis}.infer(y);
}

void SoftmaxGradient::evaluate(const Evaluation& op) const {
  const In &y = op.in[0], &dy = op.in[1];
  const AroundAxis view(y.shape(), axis);
  for (int64_t line = 0; line < view.outer * view.inner; ++line) {
    double dot = 0;
    bool is_ignored = true;
    for (int64_t i = 0; i < view.size; ++i) {
      dot += y.real(view.along(line, i)) * dy.real(view.along(line, i));
      is_ignored &= dy.real(view.along(line, i)) == 0;
    }
    for (int64_t i = 0; i < view.size; ++i) {
      const int64_t at = view.along(line, i);
      op.out[0].set_real(at, is_ignored ? 0 : y.real(at) * (dy.real(at) - dot));
    }
  }
}

Value softmax(Value x, int axis) { return emit(Softmax{axis}, x); }

Value log_softmax(Value x, int axis) {
  // Without the shift, large logits would cancel and take the result's low digits with them.
  const Value shifted = x - stop_gradient(reduce(Reduction::max, x, {axis}));
  return shifted - reduce(Reduction::log_sum_exp, shifted, {axis});
}

}  // namespace taut
