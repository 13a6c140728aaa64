#include "ops/norm.hpp"

#include <array>
#include <cmath>

#include "ops/markers.hpp"
#include "ops/rules.hpp"

namespace taut {
namespace {

/// Which statistics (its group) and which scale and bias (its feature) an element uses.
class NormGrouping {
 public:
  NormGrouping(NormKind kind, const Shape& x)
      : by_feature_(kind == NormKind::batch),
        view_(x, by_feature_ ? 1 : static_cast<int>(x.size()) - 1) {}

  int64_t features() const { return view_.size; }
  int64_t groups() const { return by_feature_ ? view_.size : view_.outer; }
  int64_t feature(int64_t i) const { return i / view_.inner % view_.size; }
  int64_t group(int64_t i) const { return by_feature_ ? feature(i) : i / view_.size; }

  /// The mean of term(i) in each group.
  std::vector<double> means(const std::function<double(int64_t)>& term) const {
    const int64_t size = view_.outer * view_.size * view_.inner;
    const auto members = static_cast<double>(by_feature_ ? view_.outer * view_.inner : view_.size);
    std::vector<double> totals(groups());
    for (int64_t i = 0; i < size; ++i) totals[group(i)] += term(i);
    for (double& total : totals) total /= members;
    return totals;
  }

 private:
  bool by_feature_;
  AroundAxis view_;
};

using Names = std::array<std::string_view, norm_kind_count>;

}  // namespace

std::string_view Norm::name() const {
  return Names{"layer_norm", "rms_norm", "batch_norm"}[static_cast<size_t>(kind)];
}

Types Norm::infer(const TensorType& x, const TensorType& scale, const TensorType& bias) const {
  require_float(x);
  require_axis(x, kind == NormKind::batch ? 1 : 0);
  const NormGrouping grouping(kind, x.shape);
  require_type(scale, {x.dtype, {grouping.features()}}, "the scale");
  require_type(bias, scale, "the bias");
  // The variance of 16-bit values can overflow their type.
  const TensorType statistic = {x.dtype == DType::f64 ? DType::f64 : DType::f32,
                                {grouping.groups()}};
  return {x, statistic, statistic};
}

Gradients Norm::gradient(const Backward& op) const {
  ensure(!op.output_gradient(1) && !op.output_gradient(2), "a norm's statistics have no gradient");
  return emit_all(NormGradient{*this},
                  {op.input(0), op.input(1), op.output(1), op.output(2), op.output_gradient()});
}

void Norm::evaluate(const Evaluation& op) const {
  const In &x = op.in[0], &scale = op.in[1], &bias = op.in[2];
  const NormGrouping of(kind, x.shape());
  const auto mean = of.means([&](int64_t i) { return kind == NormKind::rms ? 0 : x.real(i); });
  const auto centered = [&](int64_t i) { return x.real(i) - mean[of.group(i)]; };
  const auto variance = of.means([&](int64_t i) { return centered(i) * centered(i); });
  for (int64_t i = 0, size = x.size(); i < size; ++i) {
    const double unit = centered(i) / std::sqrt(variance[of.group(i)] + epsilon);
    op.out[0].set_real(i, unit * scale.real(of.feature(i)) + bias.real(of.feature(i)));
  }
  store(mean, op.out[1]);
  store(variance, op.out[2]);
}

std::string_view NormGradient::name() const {
  return Names{"layer_norm_gradient", "rms_norm_gradient",
               "batch_norm_gradient"}[static_cast<size_t>(norm.kind)];
}

Types NormGradient::infer(const TensorType& x, const TensorType& scale, const TensorType& mean,
                          const TensorType& variance, const TensorType& dy) const {
  require(norm.infer(x, scale, scale) == Types{dy, mean, variance},
          "{}, {} and {} do not belong to a norm of {}", mean, variance, dy, x);
  return {x, scale, scale};
}

// With u = (x - mean) / deviation and g = dy * scale, dx = (g - mean(g) - u * mean(g * u)) /
// deviation. The second term comes from the mean, so an RMS norm lacks it.
void NormGradient::evaluate(const Evaluation& op) const {
  const In &x = op.in[0], &scale = op.in[1], &mean = op.in[2], &variance = op.in[3], &dy = op.in[4];
  const NormGrouping of(norm.kind, x.shape());
  const auto deviation = [&](int64_t i) {
    return std::sqrt(variance.real(of.group(i)) + norm.epsilon);
  };
  const auto u = [&](int64_t i) { return (x.real(i) - mean.real(of.group(i))) / deviation(i); };
  const auto g = [&](int64_t i) { return dy.real(i) * scale.real(of.feature(i)); };
  const auto mean_g = of.means([&](int64_t i) { return norm.kind == NormKind::rms ? 0 : g(i); });
  const auto mean_gu = of.means([&](int64_t i) { return g(i) * u(i); });

  std::vector<double> dscale(of.features()), dbias(of.features());
  for (int64_t i = 0, size = x.size(); i < size; ++i) {
    const int64_t group = of.group(i);
    op.out[0].set_real(i, (g(i) - mean_g[group] - u(i) * mean_gu[group]) / deviation(i));
    dscale[of.feature(i)] += dy.real(i) * u(i);
    dbias[of.feature(i)] += dy.real(i);
  }
  store(dscale, op.out[1]);
  store(dbias, op.out[2]);
}

Normalized normalize(const Norm& norm, Value x, Value scale, Value bias) {
  const Values results = emit_all(norm, {x, scale, bias});
  return {results[0], stop_gradient(results[1]), stop_gradient(results[2])};
}

}  // namespace taut
