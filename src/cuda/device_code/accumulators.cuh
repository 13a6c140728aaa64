#pragma once

// An accumulator is plain data. `none()` stands for no elements, and `add` takes in another one.

#include "functions.cuh"

constexpr int block_threads = 256;

/// T is f64 for real numbers, so that the order of a sum hardly shows in an f32.
template <class T, int count = 1>
struct Sums {
  T of[count];

  static Sums none() { return {}; }
  void add(const Sums& other) {
    for (int i = 0; i < count; ++i) of[i] = op_add(of[i], other.of[i]);
  }
  T value() const { return of[0]; }
};

template <class T>
struct Product {
  T factor;

  static Product none() { return {1}; }
  void add(const Product& other) { factor = op_mul(factor, other.factor); }
  T value() const { return factor; }
};

/// Whether a comes before b in an order from the largest down, in which NaN counts as largest.
template <class T>
bool exceeds(T a, T b) {
  return a > b || (a != a && b == b);
}

/// Returns the least or the greatest value of an element type.
template <class T>
Wide<T> bound_of(bool is_least) {
  if constexpr (is_real<Wide<T>>) {
    return is_least ? -infinity() : infinity();
  } else {
    const u64 least = is_same<Wide<T>, i64> ? u64(1) << (8 * sizeof(T) - 1) : 0;
    return T(is_least ? least : least - 1);
  }
}

template <class T, bool is_max>
struct Extreme {
  Wide<T> best;

  static Extreme none() { return {bound_of<T>(is_max)}; }
  void add(const Extreme& other) {
    best = is_max ? op_max(best, other.best) : op_min(best, other.best);
  }
  Wide<T> value() const { return best; }
};

template <class T>
struct FirstLargest {
  Wide<T> best;
  i64 index;

  static FirstLargest none() { return {bound_of<T>(true), bound_of<i64>(false)}; }
  void add(const FirstLargest& other) {
    if (exceeds(other.best, best) || (!exceeds(best, other.best) && other.index < index))
      *this = other;
  }
  i64 value() const { return index; }
};

/// The sum is exp(largest) (1 + rest). Small terms would vanish if the 1 were added in.
template <class T>
struct LogSumExp {
  T largest, rest;

  static LogSumExp none() { return {-infinity(), 0}; }
  void add(const LogSumExp& other) {
    const bool wins = exceeds(other.largest, largest);
    const LogSumExp high = wins ? other : *this, low = wins ? *this : other;
    largest = high.largest;
    rest = is_finite() ? high.rest + (1 + low.rest) * exp(low.largest - largest) : 0;
  }
  bool is_finite() const { return largest - largest == 0; }
  T value() const { return largest + log1p(rest); }
  /// Returns the softmax of one of the elements.
  T share_of(T x) const {
    return exp(x - largest) * (is_finite() ? 1 / (1 + rest) : not_a_number());
  }
};

/// Gives each thread of a team the total of all of them. The whole block must call it. A team's
/// threads lie `spacing` apart, either within one warp or across the whole block.
template <int team, int spacing, class Accumulator>
Accumulator team_total(Accumulator own) {
  struct Words {
    u32 at[sizeof(Accumulator) / 4];
  };
  for (int step = spacing; step < spacing * team && step < 32; step *= 2) {
    Words words = same_bits<Words>(own);
    for (u32& word : words.at) word = __shfl_xor_sync(~0U, word, step);
    own.add(same_bits<Accumulator>(words));
  }
  if constexpr (spacing * team <= 32) {
    // A kernel may go on to overwrite what the team has read.
    if (team > 1) __syncwarp();
  } else {
    __shared__ Accumulator all[block_threads];
    __syncthreads();
    all[threadIdx.x] = own;
    __syncthreads();
    own = all[threadIdx.x % 32];
    for (int i = 32; i < block_threads; i += 32) own.add(all[i + threadIdx.x % 32]);
  }
  return own;
}
