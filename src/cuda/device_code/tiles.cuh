#pragma once

// Products of small matrices on the tensor cores. Each warp owns 16 rows of a result.

#include "types.cuh"

/// A warp's 16 rows by `columns`, of which each lane holds a part of two rows.
template <int columns>
struct Tile {
  f32 at[columns / 8][4] = {};

  /// Returns which of the block's rows this lane's row 0 or 1 is.
  static int row(int own) { return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + 8 * own; }

  /// Calls visit(the lane's row 0 or 1, column, its element in this tile and in the others).
  template <class Visit, class... Others>
  __forceinline__ void for_each(Visit visit, Others&... others) {
#pragma unroll
    for (int n = 0; n < columns / 8; ++n) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        visit(i / 2, n * 8 + int(threadIdx.x % 4) * 2 + i % 2, at[n][i], others.at[n][i]...);
    }
  }
};

// Four neighbouring lanes hold a row.
inline f32 row_sum(f32 x) {
  x += __shfl_xor_sync(~0U, x, 1);
  return x + __shfl_xor_sync(~0U, x, 2);
}
inline f32 row_max(f32 x) {
  x = fmax(x, __shfl_xor_sync(~0U, x, 1));
  return fmax(x, __shfl_xor_sync(~0U, x, 2));
}

/// Rows in shared memory. `width` is a multiple of 8, and with this pitch neither product below
/// has two lanes read from one bank.
template <int width>
struct Panel {
  static constexpr int pitch = width + 4;
  f32* data;

  f32& operator()(int row, int column) const { return data[row * pitch + column]; }
};

/// An f32 is the sum of two TF32 numbers, up to its last two bits.
template <int count>
struct Split {
  u32 high[count], low[count];

  __forceinline__ explicit Split(const f32 (&x)[count]) {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      high[i] = tf32_of_float(x[i]);
      low[i] = tf32_of_float(x[i] - same_bits<f32>(high[i]));
    }
  }
};

/// Three products of the halves have about the accuracy of one in f32.
template <bool rounds>
__forceinline__ void multiply(f32 (&c)[4], const Split<4>& a, const Split<2>& b) {
  if constexpr (!rounds) {
    multiply_tf32(c, a.low, b.high);
    multiply_tf32(c, a.high, b.low);
  }
  multiply_tf32(c, a.high, b.high);
}

/// Returns the warp's rows of a, times the transpose of the first `columns` rows of b.
template <bool rounds, int columns, int width>
__forceinline__ Tile<columns> times_transposed(Panel<width> a, Panel<width> b) {
  Tile<columns> c;
  const int g = threadIdx.x % 32 / 4, row = c.row(0);
#pragma unroll 2
  for (int first = 0; first < width; first += 8) {
    const int k = first + threadIdx.x % 4;
    const Split<4> left({a(row, k), a(row + 8, k), a(row, k + 4), a(row + 8, k + 4)});
#pragma unroll
    for (int n = 0; n < columns / 8; ++n)
      multiply<rounds>(c.at[n], left, Split<2>({b(n * 8 + g, k), b(n * 8 + g, k + 4)}));
  }
  return c;
}

/// Adds a b to c. A lane holds columns 2t and 2t + 1 of a, where the instruction wants t and t + 4.
/// So it takes the rows of b in that order too, and a never leaves its registers.
template <bool rounds, int depth, int width>
__forceinline__ void add_product(Tile<width>& c, const Tile<depth>& a, Panel<width> b) {
  const int g = threadIdx.x % 32 / 4;
#pragma unroll
  for (int step = 0; step < depth / 8; ++step) {
    const int k = step * 8 + threadIdx.x % 4 * 2;
    const Split<4> left({a.at[step][0], a.at[step][2], a.at[step][1], a.at[step][3]});
#pragma unroll
    for (int n = 0; n < width / 8; ++n)
      multiply<rounds>(c.at[n], left, Split<2>({b(k, n * 8 + g), b(k + 1, n * 8 + g)}));
  }
}
