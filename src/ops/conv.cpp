#include "ops/conv.hpp"

#include "ops/rules.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

/// Calls visit(x index, w index, y index) for each product in the convolution.
template <class Visit>
void for_each_product(const Conv& conv, const Shape& x, const Shape& w, Visit visit) {
  const auto positions = conv.window.taps(x);
  const int64_t x_area = element_count(spatial_axes(x)), w_area = element_count(spatial_axes(w));
  int64_t y_index = 0;
  for (int64_t sample = 0; sample < x[0]; ++sample) {
    for (int64_t out = 0; out < w[0]; ++out) {
      const int64_t first_channel = sample * x[1] + out / (w[0] / conv.groups) * w[1];
      for (const auto& taps : positions) {
        for (int64_t in = 0; in < w[1]; ++in) {
          for (const Window::Tap& tap : taps) {
            visit((first_channel + in) * x_area + tap.input,
                  (out * w[1] + in) * w_area + tap.offset, y_index);
          }
        }
        ++y_index;
      }
    }
  }
}

}  // namespace

TensorType Conv::infer(const TensorType& x, const TensorType& w) const {
  require_float(x);
  require_same_dtype(x, w);
  require(spatial_axes(w.shape) == window.size, "the weight {} does not have the window's size {}",
          w, to_string(window.size));
  const Shape y = window.output_shape(x.shape, w.shape[0]);
  require(groups > 0 && w.shape[0] % groups == 0, "{} output channels do not form {} groups",
          w.shape[0], groups);
  require(x.shape[1] % groups == 0 && x.shape[1] / groups == w.shape[1],
          "the input has {} channels, but the weight expects {} in each of {} group(s)", x.shape[1],
          w.shape[1], groups);
  return {x.dtype, y};
}

Gradients Conv::gradient(const Backward& op) const {
  const Value x = op.input(0), w = op.input(1), dy = op.output_gradient();
  return {conv_input_gradient(*this, dy, w, x.shape()), conv_weight_gradient(*this, x, dy)};
}

void Conv::evaluate(const Evaluation& op) const {
  const In &x = op.in[0], &w = op.in[1];
  std::vector<double> y(op.out[0].size());
  for_each_product(*this, x.shape(), w.shape(),
                   [&](int64_t xi, int64_t wi, int64_t yi) { y[yi] += x.real(xi) * w.real(wi); });
  store(y, op.out[0]);
}

TensorType ConvInputGradient::infer(const TensorType& y, const TensorType& w) const {
  TensorType x = {y.dtype, shape};
  require_type(y, conv.infer(x, w), "the input");
  return x;
}

Gradients ConvInputGradient::gradient(const Backward& op) const {
  const Value y = op.input(0), w = op.input(1), dx = op.output_gradient();
  return {convolve(conv, dx, w), conv_weight_gradient(conv, dx, y)};
}

void ConvInputGradient::evaluate(const Evaluation& op) const {
  const In &y = op.in[0], &w = op.in[1];
  std::vector<double> x(op.out[0].size());
  for_each_product(conv, shape, w.shape(),
                   [&](int64_t xi, int64_t wi, int64_t yi) { x[xi] += y.real(yi) * w.real(wi); });
  store(x, op.out[0]);
}

TensorType ConvWeightGradient::infer(const TensorType& x, const TensorType& y) const {
  require(x.rank() > 2 && y.rank() > 2 && conv.groups > 0, "{} and {} are not a convolution's", x,
          y);
  TensorType w = {x.dtype, joined({y.shape[1], x.shape[1] / conv.groups}, conv.window.size)};
  require_type(y, conv.infer(x, w), "the output's gradient");
  return w;
}

Gradients ConvWeightGradient::gradient(const Backward& op) const {
  const Value x = op.input(0), y = op.input(1), dw = op.output_gradient();
  return {conv_input_gradient(conv, y, dw, x.shape()), convolve(conv, x, dw)};
}

void ConvWeightGradient::evaluate(const Evaluation& op) const {
  const In &x = op.in[0], &y = op.in[1];
  std::vector<double> w(op.out[0].size());
  for_each_product(conv, x.shape(), op.out[0].shape(),
                   [&](int64_t xi, int64_t wi, int64_t yi) { w[wi] += x.real(xi) * y.real(yi); });
  store(w, op.out[0]);
}

Value convolve(const Conv& conv, Value x, Value w) { return emit(conv, x, w); }

Value conv_input_gradient(const Conv& conv, Value y, Value w, const Shape& x_shape) {
  return emit(ConvInputGradient{conv, x_shape}, y, w);
}

Value conv_weight_gradient(const Conv& conv, Value x, Value y) {
  return emit(ConvWeightGradient{conv}, x, y);
}

}  // namespace taut
