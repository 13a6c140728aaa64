#include <algorithm>

#include "cpu/simd/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/norm.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace taut::cpu::simd::HWY_NAMESPACE {

// Every variance is taken around the mean, in a second pass: E[x^2] - E[x]^2 would cancel.

void layer_norm(NormRows in, LayerNormOptions options, const float* bias, float* y, float* mean,
                float* variance) {
  const auto count = static_cast<float>(in.columns);
  for (int64_t row = 0; row < in.rows; ++row, y += in.columns) {
    const float* x = in.x + row * in.columns;
    const auto element = [=](auto part) HWY_ATTR { return part.load(x); };
    const float center = options.centered ? sum_over(in.columns, element) / count : 0;
    const auto centered = [=](auto part) HWY_ATTR { return hn::Sub(part.load(x), splat(center)); };
    const auto square = [=](auto part) HWY_ATTR { return hn::Mul(centered(part), centered(part)); };
    mean[row] = center;
    variance[row] = sum_over(in.columns, square) / count;

    const float inverse_deviation = 1 / std::sqrt(variance[row] + options.epsilon);
    for_each_vector(in.columns, [=](auto part) HWY_ATTR {
      const V unit = hn::Mul(centered(part), splat(inverse_deviation));
      part.store(hn::MulAdd(unit, part.load(options.scale), part.load(bias)), y);
    });
  }
}

// The formula is that of NormGradient::evaluate.
void layer_norm_gradient(NormRows in, LayerNormOptions options, const float* mean,
                         const float* variance, float* dx, float* dscale, float* dbias) {
  const auto count = static_cast<float>(in.columns);
  for (int64_t row = 0; row < in.rows; ++row, dx += in.columns) {
    const float *x = in.x + row * in.columns, *dy = in.dy + row * in.columns;
    const float center = mean[row];
    const float inverse_deviation = 1 / std::sqrt(variance[row] + options.epsilon);
    const auto u = [=](auto part) HWY_ATTR {
      return hn::Mul(hn::Sub(part.load(x), splat(center)), splat(inverse_deviation));
    };
    const auto g = [=](auto part)
                       HWY_ATTR { return hn::Mul(part.load(dy), part.load(options.scale)); };
    const auto gu = [=](auto part) HWY_ATTR { return hn::Mul(g(part), u(part)); };
    const float mean_gu = sum_over(in.columns, gu) / count;
    const float mean_g = options.centered ? sum_over(in.columns, g) / count : 0;

    for_each_vector(in.columns, [=](auto part) HWY_ATTR {
      const V unit = u(part), upstream = part.load(dy);
      const V residual = hn::NegMulAdd(unit, splat(mean_gu), hn::Sub(g(part), splat(mean_g)));
      part.store(hn::MulAdd(upstream, unit, part.load(dscale)), dscale);
      part.store(hn::Add(upstream, part.load(dbias)), dbias);
      part.store(hn::Mul(residual, splat(inverse_deviation)), dx);
    });
  }
}

void column_statistics(NormRows in, float* mean, float* variance) {
  const auto average = [&](float* result, const auto& term) HWY_ATTR {
    constexpr int64_t band = 8;
    for (int64_t first = 0; first < in.rows; first += band) {
      const int64_t end = std::min(first + band, in.rows);
      for_each_vector(in.columns, [&](auto part) HWY_ATTR {
        V sum = splat(0);
        for (int64_t row = first; row < end; ++row)
          sum = hn::Add(sum, term(part, part.load(in.x + row * in.columns)));
        if (first > 0) sum = hn::Add(sum, part.load(result));
        part.store(end == in.rows ? hn::Div(sum, splat(static_cast<float>(in.rows))) : sum, result);
      });
    }
  };
  average(mean, [](auto, V x) HWY_ATTR { return x; });
  average(variance, [=](auto part, V x) HWY_ATTR {
    const V centered = hn::Sub(x, part.load(mean));
    return hn::Mul(centered, centered);
  });
}

// The sums are taken around the first piece's mean, so a large common offset costs no accuracy.
void pool_statistics(const float* means, const float* variances, int64_t pieces, int64_t rows,
                     int64_t columns, float* mean, float* variance) {
  for_each_vector(columns, [=](auto part) HWY_ATTR {
    const auto average = [&](const auto& term) HWY_ATTR {
      V sum = splat(0);
      // The remainder of rows * i / pieces says which pieces have one row more.
      for (int64_t i = 0, spare = 0, least = rows / pieces, more = rows % pieces; i < pieces; ++i) {
        const bool is_longer = (spare += more) >= pieces;
        if (is_longer) spare -= pieces;
        sum = hn::MulAdd(term(i * columns), splat(static_cast<float>(least + is_longer)), sum);
      }
      return hn::Div(sum, splat(static_cast<float>(rows)));
    };
    const V first = part.load(means);
    const V center = hn::Add(
        first, average([&](int64_t at) HWY_ATTR { return hn::Sub(part.load(means + at), first); }));
    part.store(center, mean);
    part.store(average([&](int64_t at) HWY_ATTR {
                 const V offset = hn::Sub(part.load(means + at), center);
                 return hn::MulAdd(offset, offset, part.load(variances + at));
               }),
               variance);
  });
}

void column_moments(NormRows in, const float* mean, float* sums, float* products) {
  constexpr int64_t band = 8;
  for (int64_t first = 0; first < in.rows; first += band) {
    for_each_vector(in.columns, [=](auto part) HWY_ATTR {
      const V center = part.load(mean);
      V sum = splat(0), product = splat(0);
      for (int64_t row = first; row < std::min(first + band, in.rows); ++row) {
        const V centered = hn::Sub(part.load(in.x + row * in.columns), center);
        const V g = part.load(in.dy + row * in.columns);
        sum = hn::Add(sum, g);
        product = hn::MulAdd(g, centered, product);
      }
      part.store(first == 0 ? sum : hn::Add(part.load(sums), sum), sums);
      part.store(first == 0 ? product : hn::Add(part.load(products), product), products);
    });
  }
}

void column_affine(NormRows in, const float* mean, const float* slope, const float* shift,
                   const float* dy_slope, float* y) {
  for (int64_t at = 0; at < in.rows * in.columns; at += in.columns) {
    for_each_vector(in.columns, [=](auto part) HWY_ATTR {
      const V centered = hn::Sub(part.load(in.x + at), part.load(mean));
      V result = hn::MulAdd(centered, part.load(slope), part.load(shift));
      if (in.dy) result = hn::MulAdd(part.load(in.dy + at), part.load(dy_slope), result);
      part.store(result, y + at);
    });
  }
}

}  // namespace taut::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace taut::cpu::simd {

HWY_EXPORT(layer_norm);
void layer_norm(NormRows in, LayerNormOptions options, const float* bias, float* y, float* mean,
                float* variance) {
  HWY_DYNAMIC_DISPATCH(layer_norm)(in, options, bias, y, mean, variance);
}

HWY_EXPORT(layer_norm_gradient);
void layer_norm_gradient(NormRows in, LayerNormOptions options, const float* mean,
                         const float* variance, float* dx, float* dscale, float* dbias) {
  HWY_DYNAMIC_DISPATCH(layer_norm_gradient)(in, options, mean, variance, dx, dscale, dbias);
}

HWY_EXPORT(column_statistics);
void column_statistics(NormRows in, float* mean, float* variance) {
  HWY_DYNAMIC_DISPATCH(column_statistics)(in, mean, variance);
}

HWY_EXPORT(pool_statistics);
void pool_statistics(const float* means, const float* variances, int64_t pieces, int64_t rows,
                     int64_t columns, float* mean, float* variance) {
  HWY_DYNAMIC_DISPATCH(pool_statistics)(means, variances, pieces, rows, columns, mean, variance);
}

HWY_EXPORT(column_moments);
void column_moments(NormRows in, const float* mean, float* sums, float* products) {
  HWY_DYNAMIC_DISPATCH(column_moments)(in, mean, sums, products);
}

HWY_EXPORT(column_affine);
void column_affine(NormRows in, const float* mean, const float* slope, const float* shift,
                   const float* dy_slope, float* y) {
  HWY_DYNAMIC_DISPATCH(column_affine)(in, mean, slope, shift, dy_slope, y);
}

}  // namespace taut::cpu::simd
#endif
