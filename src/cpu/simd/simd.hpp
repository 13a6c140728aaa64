#pragma once

#include <cstdint>
#include <span>

#include "ops/elementwise.hpp"
#include "ops/reduce.hpp"

// Vector loops over f32, each on one thread. They are compiled for every Highway target and chosen
// at run time. Pointers need no alignment, and nothing outside the stated elements is touched.

namespace taut::cpu::simd {

// elementwise.cpp

/// No vector has more lanes.
inline constexpr int64_t max_lanes = 64;

/// Where the values of one tile are. Booleans are 0 and 1.
struct Slot {
  float* data;
  /// The mask is all ones, or 0 if `data` holds max_lanes copies of a uniform value.
  int64_t index_mask;
};

struct Instruction {
  Function function;
  /// These are slot numbers. Operands that the function lacks repeat the first.
  int result, a, b, c;
};

/// `count` is a multiple of max_lanes. As many elements from each address in `ahead` are prefetched
/// bit by bit meanwhile, so that memory stays busy while the loops work in the cache.
void run_tile(std::span<const Instruction> program, const Slot* slots, int64_t count,
              std::span<const float* const> ahead);

// movement.cpp

void fill(float* y, int64_t count, float value);
/// y += x
void add_to(float* y, const float* x, int64_t count);
/// y[row * y_stride + column] = x[column * x_stride + row]
void transpose(const float* x, int64_t x_stride, float* y, int64_t y_stride, int64_t rows,
               int64_t columns);

/// The rows of x at these offsets make up one window; each row holds `channels` elements.
struct PoolWindow {
  std::span<const int64_t> offsets;
  int64_t channels;
};
void max_pool(PoolWindow window, const float* x, float* y);
void sum_pool(PoolWindow window, const float* x, float* y);
/// Adds dy to dx at each channel's first largest x.
void max_pool_gradient(PoolWindow window, const float* x, const float* dy, float* dx);

// rounding.cpp

/// Rounds to the bits of a bf16 or an f16: to the nearest, with ties to even.
void round_to(DType narrow, const float* x, int64_t count, uint16_t* y);
void widen(DType narrow, const uint16_t* x, int64_t count, float* y);

// reduce.cpp

/// Reduces each of `rows` rows of x to one element of y.
void reduce_rows(Reduction kind, const float* x, int64_t rows, int64_t columns, float* y);
/// Reduces each column, over at least one row. It does not support log_sum_exp.
void reduce_columns(Reduction kind, const float* x, int64_t rows, int64_t columns, float* y);
/// It squares and adds in f64, where no f32 overflows or underflows.
double sum_squares(const float* x, int64_t count);
/// Takes the softmax of each row. y may be x.
void softmax(const float* x, int64_t rows, int64_t columns, float* y);
/// dx may be y or dy.
void softmax_gradient(const float* y, const float* dy, int64_t rows, int64_t columns, float* dx);

// norm.cpp

/// Some rows of a norm's tensors. A layer norm has statistics for each row, and a batch norm for
/// each column. Results may overwrite x or dy.
struct NormRows {
  int64_t rows;
  int64_t columns;
  const float* x;
  /// Only the gradient kernels read dy.
  const float* dy;
};

struct LayerNormOptions {
  const float* scale;
  float epsilon;
  bool centered;
};
void layer_norm(NormRows in, LayerNormOptions options, const float* bias, float* y, float* mean,
                float* variance);
/// Adds to dscale and dbias.
void layer_norm_gradient(NormRows in, LayerNormOptions options, const float* mean,
                         const float* variance, float* dx, float* dscale, float* dbias);

/// Computes the mean and the biased variance of each column.
void column_statistics(NormRows in, float* mean, float* variance);
/// Combines the pieces' statistics into those of all rows. Piece i starts at row rows * i / pieces.
void pool_statistics(const float* means, const float* variances, int64_t pieces, int64_t rows,
                     int64_t columns, float* mean, float* variance);
/// Computes the sums of dy and of dy * (x - mean) for each column.
void column_moments(NormRows in, const float* mean, float* sums, float* products);
/// y = (x - mean) * slope + shift, plus dy * dy_slope if there is a dy.
void column_affine(NormRows in, const float* mean, const float* slope, const float* shift,
                   const float* dy_slope, float* y);

}  // namespace taut::cpu::simd
