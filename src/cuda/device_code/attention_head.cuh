#pragma once

// One head of an Attention or a PackedAttention: where its matrices lie, and its mask and dropout.
// See ops/attention.hpp for their meaning.

#include "functions.cuh"
#include "random.cuh"

template <class T>
struct Matrix {
  T* data;
  i64 row_stride, column_stride;

  T& operator()(i64 row, i64 column) const {
    return data[row * row_stride + column * column_stride];
  }
};

/// Returns the first place in an ascending list whose number is at least `wanted`.
inline int first_at_least(const i64* list, int count, i64 wanted) {
  int low = 0;
  while (low < count) {
    const int middle = low + (count - low) / 2;
    list[middle] < wanted ? low = middle + 1 : count = middle;
  }
  return low;
}

/// The queries or the keys that one sample has. Without a list, those are all `length` of them.
struct Rows {
  const i64* list = nullptr;
  i64 sample_start = 0;
  int first = 0, count;

  explicit Rows(int length) : count(length) {}
  Rows(int length, i64 sample, const i64* rows, int size)
      : list(rows), sample_start(sample * length) {
    const int real = first_at_least(list, size, list[size - 1]) + 1;
    first = first_at_least(list, real, sample_start);
    count = first_at_least(list, real, sample_start + length) - first;
  }

  /// Returns the row's place in the dense op, or -1 if the sample has fewer rows.
  int position(int row) const {
    return row >= count ? -1 : list ? int(list[first + row] - sample_start) : row;
  }
};

struct Query {
  int position, first_key, end_of_keys;
};

/// What the backward pass needs of a query's softmax.
struct Statistics {
  f32 largest;
  /// One over the sum of the exponentials, or 0 if a guard has made all weights 0.
  f32 inverse;
  /// The sum of the weights times their gradients.
  f32 dot;

  f32 weight(f32 score) const { return inverse == 0 ? 0 : __expf(score - largest) * inverse; }
};

struct Mask {
  f32 value;
  bool replaces_score;
};

/// Form has the op's attributes as constants.
template <class Form>
struct Head {
  static constexpr f32 hiding_bias = -1e30F;

  /// It counts through all samples.
  i64 number;
  int dense_queries, dense_keys;
  Rows queries, keys;
  f32 scale, threshold, gain;
  Draws draws;
  Matrix<f32> q, k, v, bias, fill, term, y, dy, dq, dk, dv, dterm;
  Matrix<i64> spans;
  Matrix<Statistics> statistics;

  Query query(int row) const {
    const int position = queries.position(row);
    if (!Form::has_spans || position < 0) return {position, 0, dense_keys};
    const auto bound = [&](int end) {
      return int(op_min<i64>(op_relu(spans(position, end)), dense_keys));
    };
    return {position, bound(0), bound(1)};
  }

  Mask mask(Query query, int key) const {
    if (query.position < 0 || key < 0) return {-infinity(), true};
    const bool is_inside = query.first_key <= key && key < query.end_of_keys;
    const f32 value = is_inside        ? (Form::has_bias ? bias(query.position, key) : 0)
                      : Form::has_fill ? fill(0, key)
                                       : -infinity();
    return {value,
            Form::replaces_outside ? !is_inside : Form::replaces_hidden && value <= hiding_bias};
  }

  /// Whether a key can have any weight, for a query that has a score of `largest` elsewhere.
  bool counts(Query query, int key, f32 largest) const {
    const f32 value = mask(query, key).value;
    return value != -infinity() && !(value <= hiding_bias && largest > hiding_bias / 2);
  }

  static bool adds_term(Mask mask) {
    return Form::has_term && mask.value != -infinity() &&
           !(Form::hides_term && mask.value <= hiding_bias);
  }

  f32 score(Query query, int key, f32 product) const {
    const Mask own = mask(query, key);
    const f32 addend = adds_term(own) ? own.value + term(query.position, key) : own.value;
    return addend == -infinity() ? addend : (own.replaces_score ? 0 : product * scale) + addend;
  }

  /// Returns the factor by which dropout multiplies a weight.
  f32 kept(Query query, int key) {
    if (!Form::has_dropout || query.position < 0 || key < 0) return 1;
    const i64 index = (number * dense_queries + query.position) * dense_keys + key;
    return draws[index] >= threshold ? gain : 0;
  }

  f32 inverse_of(f32 sum) const {
    const bool is_guarded =
        sum == 0 ? Form::guards_masked || keys.count == 0 : Form::guards_any && sum != sum;
    return is_guarded ? 0 : 1 / sum;
  }
};
