// Casts between f32 and the 16-bit types, or the integer types that images, masks, indices and
// quantised weights have.

#include <algorithm>
#include <cmath>

#include "cpu/kernels.hpp"
#include "cpu/simd/simd.hpp"
#include "ops/elementwise.hpp"

namespace taut::cpu {
namespace {

/// As in the reference: NaN gives 0, i64 saturates, and a narrower type wraps.
int64_t truncated(float x) {
  if (std::abs(x) < 0x1p63F) return static_cast<int64_t>(x);
  return std::isnan(x) ? 0 : x > 0 ? INT64_MAX : INT64_MIN;
}

/// convert(x, count, y) does one thread's share, and `cost` is that of an element.
template <class From, class To, class Convert>
Kernel converting(const Site& site, int64_t cost, Convert convert) {
  const Ints strides = dense_like(site.shape(0), site.strides[0]);
  const auto run = [=, size = site.node.types[0].size(),
                    threads = site.threads](const Addresses& at) {
    threads.split(size, cost, [&](Part part) {
      convert(at.in<From>(0) + part.begin, part.end - part.begin, at.out<To>() + part.begin);
    });
  };
  return {.operand_strides = {strides}, .result_strides = {strides}, .run = run};
}

Kernel half_kernel(const Site& site, DType half) {
  return site.is_f32() ? converting<float, uint16_t>(site, 1, std::bind_front(simd::round_to, half))
                       : converting<uint16_t, float>(site, 1, std::bind_front(simd::widen, half));
}

template <class Integer>
Kernel integer_kernel(const Site& site) {
  const auto from_f32 = [](const float* x, int64_t count, Integer* y) {
    std::transform(x, x + count, y,
                   [](float each) { return static_cast<Integer>(truncated(each)); });
  };
  const auto to_f32 = [](const Integer* x, int64_t count, float* y) { std::copy_n(x, count, y); };
  return site.is_f32() ? converting<float, Integer>(site, 2, from_f32)
                       : converting<Integer, float>(site, 2, to_f32);
}

}  // namespace

MaybeKernel cast_kernel(const Site& site) {
  const Cast* cast = site.node.op.as<Cast>();
  if (!cast || (!site.is_f32() && cast->to != DType::f32)) return std::nullopt;
  switch (const DType other = site.is_f32() ? cast->to : site.node.operands[0].dtype()) {
    case DType::f16:
    case DType::bf16: return half_kernel(site, other);
    case DType::i8: return integer_kernel<int8_t>(site);
    case DType::u8: return integer_kernel<uint8_t>(site);
    case DType::i32: return integer_kernel<int32_t>(site);
    case DType::i64: return integer_kernel<int64_t>(site);
    default: return std::nullopt;
  }
}

}  // namespace taut::cpu
