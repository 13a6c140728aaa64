// Prints the f32 GFLOP/s that all threads together reach on nothing but fused multiply-adds.

#include <chrono>
#include <cstdint>
#include <cstdio>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "fma_peak.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace peak::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Advances independent chains of multiply-adds, and returns the operations that this took.
template <class... Vectors>
int64_t run_chains(Vectors... chains) {
  constexpr int64_t rounds = 100'000;
  const hn::ScalableTag<float> d;
  // Volatile, so that the compiler can neither fold the chains nor drop them.
  volatile float opaque = 0.5F;
  const auto half = hn::Set(d, opaque);
  for (int64_t round = 0; round < rounds; ++round) {
    ((chains = hn::MulAdd(chains, half, half)), ...);
  }
  opaque = (hn::GetLane(chains) + ...);
  return rounds * sizeof...(chains) * hn::Lanes(d) * 2;
}

int64_t burst() {
  const hn::ScalableTag<float> d;
  // Twelve chains hide the latency of two pipelines, and fit in sixteen registers.
  return run_chains(hn::Set(d, 2), hn::Set(d, 3), hn::Set(d, 4), hn::Set(d, 5), hn::Set(d, 6),
                    hn::Set(d, 7), hn::Set(d, 8), hn::Set(d, 9), hn::Set(d, 10), hn::Set(d, 11),
                    hn::Set(d, 12), hn::Set(d, 13));
}

}  // namespace peak::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace peak {

HWY_EXPORT(burst);

double flops_per_second() {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  int64_t flops = 0;
#pragma omp parallel reduction(+ : flops)
  while (Clock::now() - start < std::chrono::milliseconds(250)) {
    flops += HWY_DYNAMIC_DISPATCH(burst)();
  }
  return static_cast<double>(flops) / std::chrono::duration<double>(Clock::now() - start).count();
}

}  // namespace peak

int main() { std::printf("%.1f\n", peak::flops_per_second() / 1e9); }
#endif
