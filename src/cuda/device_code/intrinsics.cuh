#pragma once

// The instructions that CUDA C++ has no built-in function for. NVRTC compiles the files in this
// folder with -default-device, so their functions need no __device__.

inline float float_of_f16(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

inline unsigned short f16_of_float(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

/// Returns the bits of x, rounded to 10 bits of fraction.
inline unsigned tf32_of_float(float x) {
  unsigned bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return bits;
}

/// A warp computes c [16, 8] += a [16, 8] b [8, 8]. With g = lane / 4 and t = lane % 4, a lane
/// holds
///
///   a   (g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4)
///   b   (t, g), (t + 4, g)
///   c   (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1)
inline void multiply_tf32(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

inline float* dynamic_shared_memory() {
  extern __shared__ float memory[];
  return memory;
}
