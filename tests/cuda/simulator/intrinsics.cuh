#pragma once

// This takes the place of device_code/intrinsics.cuh and of CUDA's built-in names on the host. It
// includes no standard header, since those would take most of the time of compiling a kernel.

#include "machine.hpp"

inline SimulatedMachine* machine;

#define __global__
#define __launch_bounds__(threads)
#define __forceinline__ inline
#define __shared__ static
#define threadIdx machine->thread
#define blockIdx machine->block
#define blockDim machine->block_size
#define memcpy __builtin_memcpy
#define __expf __builtin_expf

// clang-format off
#define UNARY(name) \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name) \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
  inline double name(double x, double y) { return __builtin_##name(x, y); }
namespace mathematics {
UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(sqrt) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log)
UNARY(log2) UNARY(log1p) UNARY(tanh) UNARY(erf) UNARY(erfc) UNARY(sin) UNARY(cos) UNARY(asin)
UNARY(acos) UNARY(atan) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(fabs)
BINARY(fmod) BINARY(pow) BINARY(fmax) BINARY(fmin) BINARY(copysign)
template <class T> T rsqrt(T x) { return 1 / sqrt(x); }
}
// clang-format on
using namespace mathematics;

inline unsigned __umulhi(unsigned a, unsigned b) { return 1ULL * a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}

inline void __syncthreads() { machine->sync_block(false); }
inline bool __syncthreads_or(bool x) { return machine->sync_block(x); }
inline void __syncwarp() { machine->shuffle_xor(0, 0); }
template <class T>
T __shfl_xor_sync(unsigned, T x, int mask) {
  return __builtin_bit_cast(T, machine->shuffle_xor(__builtin_bit_cast(unsigned, x), mask));
}

// Only one simulated thread runs at a time.
template <class T>
void atomicAdd(T* at, T x) {
  *at += x;
}
template <class T>
void atomicMax(T* at, T x) {
  if (x > *at) *at = x;
}
template <class T>
T atomicCAS(T* at, T expected, T x) {
  return __sync_val_compare_and_swap(at, expected, x);
}

inline float float_of_f16(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short f16_of_float(float x) {
  return __builtin_bit_cast(unsigned short, static_cast<_Float16>(x));
}
inline unsigned tf32_of_float(float x) {
  return x != x ? 0x7FFFE000 : (__builtin_bit_cast(unsigned, x) + 0x1000) & 0xFFFFE000;
}
inline void multiply_tf32(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  machine->multiply_tf32(c, a, b);
}
inline float* dynamic_shared_memory() { return machine->shared_memory; }
