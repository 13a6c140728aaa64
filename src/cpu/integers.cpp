// Casts between f32 and the integer types that images, masks, indices and quantised weights have.

#include <algorithm>
#include <cmath>

#include "cpu/kernels.hpp"
#include "ops/elementwise.hpp"

namespace taut::cpu {
namespace {

/// As in the reference: NaN gives 0, i64 saturates, and a narrower type wraps.
int64_t truncated(float x) {
  if (std::abs(x) < 0x1p63F) return static_cast<int64_t>(x);
  return std::isnan(x) ? 0 : x > 0 ? INT64_MAX : INT64_MIN;
}

template <class Integer>
Kernel cast_kernel(const Site& site) {
  const Ints strides = dense_like(site.shape(0), site.strides[0]);
  const auto run = [from_f32 = site.is_f32(), size = site.node.types[0].size(),
                    threads = site.threads](const Addresses& at) {
    threads.split(size, 2, [&](Part part) {
      if (from_f32) {
        std::transform(at.in(0) + part.begin, at.in(0) + part.end, at.out<Integer>() + part.begin,
                       [](float x) { return static_cast<Integer>(truncated(x)); });
      } else {
        std::copy(at.in<Integer>(0) + part.begin, at.in<Integer>(0) + part.end,
                  at.out() + part.begin);
      }
    });
  };
  return {.operand_strides = {strides}, .result_strides = {strides}, .run = run};
}

}  // namespace

MaybeKernel integer_kernel(const Site& site) {
  const Cast* cast = site.node.op.as<Cast>();
  if (!cast || (!site.is_f32() && cast->to != DType::f32)) return std::nullopt;
  switch (site.is_f32() ? cast->to : site.node.operands[0].dtype()) {
    case DType::i8: return cast_kernel<int8_t>(site);
    case DType::u8: return cast_kernel<uint8_t>(site);
    case DType::i32: return cast_kernel<int32_t>(site);
    case DType::i64: return cast_kernel<int64_t>(site);
    default: return std::nullopt;
  }
}

}  // namespace taut::cpu
