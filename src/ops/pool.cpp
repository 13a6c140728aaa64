#include "ops/pool.hpp"

#include <cmath>

#include "ops/rules.hpp"

namespace taut {
namespace {

TensorType pooled(const TensorType& x, const Window& window) {
  require_axis(x, 1);
  return {x.dtype, window.output_shape(x.shape, x.shape[1])};
}

/// Calls visit(y index, x indices) for each window.
void for_each_window(const Window& window, const Shape& x,
                     const std::function<void(int64_t, const Ints&)>& visit) {
  const auto positions = window.taps(x);
  const int64_t area = element_count(spatial_axes(x));
  Ints members;
  for (int64_t plane = 0, y_index = 0; plane < x[0] * x[1]; ++plane) {
    for (const auto& taps : positions) {
      members.clear();
      for (const Window::Tap& tap : taps) members.push_back(plane * area + tap.input);
      visit(y_index++, members);
    }
  }
}

// NaN counts as largest, so that it is not hidden.
int64_t first_largest(const In& x, const Ints& members) {
  int64_t best = members.front();
  for (const int64_t i : members) {
    if (std::isnan(x.real(i))) return i;
    if (x.real(i) > x.real(best)) best = i;
  }
  return best;
}

}  // namespace

TensorType MaxPool::infer(const TensorType& x) const { return pooled(x, window); }

Gradients MaxPool::gradient(const Backward& op) const {
  return {emit(MaxPoolGradient{window}, op.input(), op.output_gradient())};
}

void MaxPool::evaluate(const Evaluation& op) const {
  for_each_window(window, op.in[0].shape(), [&](int64_t i, const Ints& members) {
    if (members.empty()) return op.out[0].set_real(i, -INFINITY);
    op.out[0].set(i, op.in[0], first_largest(op.in[0], members));
  });
}

TensorType MaxPoolIndices::infer(const TensorType& x) const {
  return {DType::i64, pooled(x, window).shape};
}

void MaxPoolIndices::evaluate(const Evaluation& op) const {
  for_each_window(window, op.in[0].shape(), [&](int64_t i, const Ints& members) {
    op.out[0].set_integer(i, members.empty() ? -1 : first_largest(op.in[0], members));
  });
}

TensorType MaxPoolGradient::infer(const TensorType& x, const TensorType& dy) const {
  require_float(x);
  require_type(dy, pooled(x, window), "the output's gradient");
  return x;
}

void MaxPoolGradient::evaluate(const Evaluation& op) const {
  std::vector<double> dx(op.out[0].size());
  for_each_window(window, op.in[0].shape(), [&](int64_t i, const Ints& members) {
    if (!members.empty()) dx[first_largest(op.in[0], members)] += op.in[1].real(i);
  });
  store(dx, op.out[0]);
}

TensorType SumPool::infer(const TensorType& x) const {
  require_float(x);
  return pooled(x, window);
}

Gradients SumPool::gradient(const Backward& op) const {
  return {emit(SumPoolGradient{window, op.input().shape()}, op.output_gradient())};
}

void SumPool::evaluate(const Evaluation& op) const {
  for_each_window(window, op.in[0].shape(), [&](int64_t i, const Ints& members) {
    double total = 0;
    for (const int64_t member : members) total += op.in[0].real(member);
    op.out[0].set_real(i, total);
  });
}

TensorType SumPoolGradient::infer(const TensorType& dy) const {
  TensorType dx = {dy.dtype, shape};
  require_type(dy, SumPool{window}.infer(dx), "the output's gradient");
  return dx;
}

void SumPoolGradient::evaluate(const Evaluation& op) const {
  std::vector<double> dx(op.out[0].size());
  for_each_window(window, shape, [&](int64_t i, const Ints& members) {
    for (const int64_t member : members) dx[member] += op.in[0].real(i);
  });
  store(dx, op.out[0]);
}

Value max_pool(Value x, const Window& window) { return emit(MaxPool{window}, x); }
Value sum_pool(Value x, const Window& window) { return emit(SumPool{window}, x); }

}  // namespace taut
