#include "ops/selection.hpp"

#include <algorithm>
#include <cmath>

#include "ops/rules.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

const TensorType count_type = {DType::i64, {}};

void store_padded(const Ints& values, const Out& to) {
  for (int64_t i = 0, size = to.size(); i < size; ++i) {
    to.set_integer(i, i < std::ssize(values) ? values[i] : 0);
  }
}

double intersection_over_union(const In& boxes, int64_t a, int64_t b) {
  double a_area = 1, b_area = 1, shared = 1;
  for (const int axis : {0, 1}) {
    const auto [a_low, a_high] =
        std::minmax({boxes.real(4 * a + axis), boxes.real(4 * a + axis + 2)});
    const auto [b_low, b_high] =
        std::minmax({boxes.real(4 * b + axis), boxes.real(4 * b + axis + 2)});
    a_area *= a_high - a_low;
    b_area *= b_high - b_low;
    shared *= std::max(std::min(a_high, b_high) - std::max(a_low, b_low), 0.0);
  }
  return shared > 0 ? shared / (a_area + b_area - shared) : 0;
}

}  // namespace

TensorType TopIndices::infer(const TensorType& x) const {
  require_axis(x, axis);
  require(0 <= k && k <= x.shape[axis], "k must be from 0 to {}, but is {}", x.shape[axis], k);
  return {DType::i64, with_size(x.shape, axis, k)};
}

void TopIndices::evaluate(const Evaluation& op) const {
  const In& x = op.in[0];
  const AroundAxis from(x.shape(), axis), to(op.out[0].shape(), axis);
  for (int64_t line = 0; line < from.outer * from.inner; ++line) {
    const int64_t start = from.along(line, 0);
    const auto beats = [&](int64_t i, int64_t j) {
      if (!largest) std::swap(i, j);
      return exceeds(x, start + i * from.inner, x, start + j * from.inner);
    };
    Ints order = indices_up_to(from.size);
    std::ranges::partial_sort(order, order.begin() + k, [&](int64_t i, int64_t j) {
      return i < j ? !beats(j, i) : beats(i, j);
    });
    for (int64_t i = 0; i < k; ++i) op.out[0].set_integer(to.along(line, i), order[i]);
  }
}

Types NonZero::infer(const TensorType& x) const { return {{DType::i64, {x.size()}}, count_type}; }

void NonZero::evaluate(const Evaluation& op) const {
  Ints positions;
  for (int64_t i = 0, size = op.in[0].size(); i < size; ++i) {
    if (op.in[0].real(i) != 0) positions.push_back(i);
  }
  store_padded(positions, op.out[0]);
  op.out[1].set_integer(0, std::ssize(positions));
}

Types Unique::infer(const TensorType& x) const {
  require(x.rank() == 2, "the input must be a matrix, but is {}", x);
  const TensorType per_row = {DType::i64, {x.shape[0]}};
  return {per_row, per_row, per_row, count_type};
}

void Unique::evaluate(const Evaluation& op) const {
  const In& x = op.in[0];
  const int64_t rows = x.shape()[0], width = x.shape()[1];
  const auto precedes = [&](int64_t a, int64_t b) {
    for (int64_t i = 0; i < width; ++i) {
      if (exceeds(x, b * width + i, x, a * width + i)) return true;
      if (exceeds(x, a * width + i, x, b * width + i)) return false;
    }
    return false;
  };
  Ints order = indices_up_to(rows), firsts, first_of(rows);
  std::ranges::stable_sort(order, precedes);
  for (const int64_t row : order) {
    if (firsts.empty() || precedes(firsts.back(), row)) firsts.push_back(row);
    first_of[row] = firsts.back();
  }
  if (!sorted) std::ranges::sort(firsts);

  Ints place_of(rows), counts(firsts.size());
  for (int64_t place = 0; place < std::ssize(firsts); ++place) place_of[firsts[place]] = place;
  for (int64_t row = 0; row < rows; ++row) {
    op.out[1].set_integer(row, place_of[first_of[row]]);
    ++counts[place_of[first_of[row]]];
  }
  store_padded(firsts, op.out[0]);
  store_padded(counts, op.out[2]);
  op.out[3].set_integer(0, std::ssize(firsts));
}

Types SuppressBoxes::infer(const TensorType& boxes, const TensorType& scores,
                           const TensorType& max_overlap, const TensorType& least_score) const {
  require_float(scores);
  require(scores.rank() == 3, "the scores must have rank 3, but are {}", scores);
  require_type(boxes, {scores.dtype, {scores.shape[0], scores.shape[2], 4}}, "the boxes");
  for (const TensorType& threshold : {max_overlap, least_score}) {
    require_type(threshold, {scores.dtype, {}}, "each threshold");
  }
  const int64_t each = std::clamp<int64_t>(most_per_class, 0, scores.shape[2]);
  return {{DType::i64, {scores.shape[0] * scores.shape[1] * each, 3}}, count_type};
}

void SuppressBoxes::evaluate(const Evaluation& op) const {
  const In &boxes = op.in[0], &scores = op.in[1];
  const double max_overlap = op.in[2].real(0), least_score = op.in[3].real(0);
  const int64_t classes = scores.shape()[1], count = scores.shape()[2];
  Ints rows;
  for (int64_t line = 0; line < scores.shape()[0] * classes; ++line) {
    const int64_t batch = line / classes;
    const auto score = [&](int64_t box) { return scores.real(line * count + box); };
    Ints candidates = indices_up_to(count), taken;
    std::erase_if(candidates, [&](int64_t box) { return !(score(box) > least_score); });
    std::ranges::stable_sort(candidates, std::greater(), score);
    for (const int64_t box : candidates) {
      if (std::ssize(taken) >= most_per_class) break;
      const auto overlaps = [&](int64_t other) {
        // In the threshold's own precision, so that an overlap of just that much is allowed.
        const double share =
            intersection_over_union(boxes, batch * count + box, batch * count + other);
        return (scores.dtype() == DType::f64 ? share : static_cast<float>(share)) > max_overlap;
      };
      if (std::ranges::any_of(taken, overlaps)) continue;
      taken.push_back(box);
      rows.insert(rows.end(), {batch, line % classes, box});
    }
  }
  store_padded(rows, op.out[0]);
  op.out[1].set_integer(0, std::ssize(rows) / 3);
}

}  // namespace taut
