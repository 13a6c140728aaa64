#include <algorithm>

#include "cpu/simd/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/reduce.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace taut::cpu::simd::HWY_NAMESPACE {

/// Calls use(identity, combine) for a reduction that is a plain fold.
template <class Use>
HWY_INLINE void with_fold(Reduction kind, const Use& use) {
  if (kind == Reduction::max) {
    use(-INFINITY, [](V a, V b) HWY_ATTR { return max_of(a, b); });
  } else if (kind == Reduction::min) {
    use(INFINITY, [](V a, V b) HWY_ATTR { return min_of(a, b); });
  } else if (kind == Reduction::product) {
    use(1.0F, [](V a, V b) HWY_ATTR { return hn::Mul(a, b); });
  } else {
    use(0.0F, [](V a, V b) HWY_ATTR { return hn::Add(a, b); });
  }
}

template <class Combine>
HWY_INLINE float fold_lanes(V v, const Combine& combine) {
  std::array<float, 2 * hn::MaxLanes(d)> spilled = {};
  for (int64_t half = lanes() / 2; half > 0; half /= 2) {
    hn::StoreU(v, d, spilled.data());
    v = combine(v, hn::LoadU(d, spilled.data() + half));
  }
  return hn::GetLane(v);
}

float log_sum_exp(const float* x, int64_t count) {
  const float largest = largest_of(x, count), shift = std::isfinite(largest) ? largest : 0;
  const float total = sum_over(
      count, [=](auto part) HWY_ATTR { return exp_of(hn::Sub(part.load(x), splat(shift))); });
  // Near zero, the result is what the other elements add to 1, and the sum has rounded that away.
  if (largest != 0 || !(total < 1.01F)) return shift + std::log(total);
  return std::log1p(sum_over(count, [=](auto part) HWY_ATTR {
    return hn::IfThenZeroElse(hn::Eq(part.load(x), splat(0)), exp_of(part.load(x)));
  }));
}

void reduce_rows(Reduction kind, const float* x, int64_t rows, int64_t columns, float* y) {
  if (kind == Reduction::log_sum_exp) {
    for (int64_t row = 0; row < rows; ++row) y[row] = log_sum_exp(x + row * columns, columns);
    return;
  }
  with_fold(kind, [=](float identity, const auto& combine) HWY_ATTR {
    for (int64_t row = 0; row < rows; ++row) {
      const auto element = [=](auto part) HWY_ATTR { return part.load(x + row * columns); };
      y[row] = fold_lanes(fold(columns, identity, element, combine), combine);
    }
  });
}

void reduce_columns(Reduction kind, const float* x, int64_t rows, int64_t columns, float* y) {
  // Several rows at a time, which spares loads and stores of y, and rounds less.
  constexpr int64_t band = 8;
  with_fold(kind, [=](float identity, const auto& combine) HWY_ATTR {
    for (int64_t first = 0; first < rows; first += band) {
      for_each_vector(columns, [=](auto part) HWY_ATTR {
        V folded = splat(identity);
        for (int64_t row = first; row < std::min(first + band, rows); ++row) {
          folded = combine(folded, part.load(x + row * columns));
        }
        part.store(first == 0 ? folded : combine(part.load(y), folded), y);
      });
    }
  });
}

void softmax(const float* x, int64_t rows, int64_t columns, float* y) {
  for (; rows > 0; --rows, x += columns, y += columns) {
    const float largest = largest_of(x, columns);
    const float share = 1 / sum_over(columns, [=](auto part) HWY_ATTR {
                          const V weight = exp_of(hn::Sub(part.load(x), splat(largest)));
                          part.store(weight, y);
                          return weight;
                        });
    for_each_vector(
        columns, [=](auto part) HWY_ATTR { part.store(hn::Mul(part.load(y), splat(share)), y); });
  }
}

void softmax_gradient(const float* y, const float* dy, int64_t rows, int64_t columns, float* dx) {
  for (; rows > 0; --rows, y += columns, dy += columns, dx += columns) {
    const float dot =
        sum_over(columns, [=](auto part) HWY_ATTR { return hn::Mul(part.load(y), part.load(dy)); });
    if (std::isnan(dot) && std::count(dy, dy + columns, 0.0F) == columns) {
      std::fill_n(dx, columns, 0.0F);
      continue;
    }
    for_each_vector(columns, [=](auto part) HWY_ATTR {
      part.store(hn::Mul(part.load(y), hn::Sub(part.load(dy), splat(dot))), dx);
    });
  }
}

double sum_squares(const float* x, int64_t count) {
  int64_t i = 0;
  double sum = 0;
#if HWY_HAVE_FLOAT64
  const hn::ScalableTag<double> wide;
  const hn::Rebind<float, decltype(wide)> narrow;
  const auto step = static_cast<int64_t>(hn::Lanes(wide));
  auto even = hn::Zero(wide), odd = even;
  for (; i + 2 * step <= count; i += 2 * step) {
    const auto a = hn::PromoteTo(wide, hn::LoadU(narrow, x + i));
    const auto b = hn::PromoteTo(wide, hn::LoadU(narrow, x + i + step));
    even = hn::MulAdd(a, a, even);
    odd = hn::MulAdd(b, b, odd);
  }
  sum = hn::GetLane(hn::SumOfLanes(wide, hn::Add(even, odd)));
#endif
  for (; i < count; ++i) sum += static_cast<double>(x[i]) * x[i];
  return sum;
}

}  // namespace taut::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace taut::cpu::simd {

HWY_EXPORT(reduce_rows);
void reduce_rows(Reduction kind, const float* x, int64_t rows, int64_t columns, float* y) {
  HWY_DYNAMIC_DISPATCH(reduce_rows)(kind, x, rows, columns, y);
}

HWY_EXPORT(reduce_columns);
void reduce_columns(Reduction kind, const float* x, int64_t rows, int64_t columns, float* y) {
  HWY_DYNAMIC_DISPATCH(reduce_columns)(kind, x, rows, columns, y);
}

HWY_EXPORT(sum_squares);
double sum_squares(const float* x, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(sum_squares)(x, count);
}

HWY_EXPORT(softmax);
void softmax(const float* x, int64_t rows, int64_t columns, float* y) {
  HWY_DYNAMIC_DISPATCH(softmax)(x, rows, columns, y);
}

HWY_EXPORT(softmax_gradient);
void softmax_gradient(const float* y, const float* dy, int64_t rows, int64_t columns, float* dx) {
  HWY_DYNAMIC_DISPATCH(softmax_gradient)(y, dy, rows, columns, dx);
}

}  // namespace taut::cpu::simd
#endif
