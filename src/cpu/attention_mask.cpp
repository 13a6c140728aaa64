#include "cpu/attention_mask.hpp"

#include <algorithm>
#include <cmath>

#include "cpu/simd/simd.hpp"

namespace taut::cpu::attention {
namespace {

/// Takes from both ends of these keys the ones that a row of the mask hides.
Range trimmed(Range keys, const float* mask) {
  keys.end -= simd::count_trailing_below(mask + keys.first, keys.size(), Attention::hiding_bias);
  while (keys.size() > 0 && mask[keys.first] <= Attention::hiding_bias) ++keys.first;
  return keys;
}

}  // namespace

Mask::Mask(const Problem& problem, const Addresses& at, int64_t head, Range keys)
    : op_(&problem.op), keys_(keys) {
  if (op_->has_bias) bias_ = problem.operand(at, Attention::bias_operand, head);
  if (op_->has_spans) spans_ = problem.operand<int64_t>(at, op_->spans_operand(), head);
  if (op_->has_fill) fill_ = problem.operand(at, op_->fill_operand(), head).data;
  if (op_->has_term) term_ = problem.operand(at, op_->term_operand(), head);
}

bool Mask::is_same(const Mask& other) const {
  return bias_.data == other.bias_.data && spans_.data == other.spans_.data &&
         fill_ == other.fill_ && term_.data == other.term_.data;
}

/// The part of these keys that lies in the query's span.
Range Mask::inside(int64_t query, Range keys) const {
  if (!spans_.data) return keys;
  const int64_t* const span = spans_.row(query);
  const int64_t first = std::clamp(span[0], keys.first, keys.end);
  return {first, std::clamp(span[1], first, keys.end)};
}

/// The keys to which a query may give weight, provided that the fill hides.
Range Mask::visible_keys(int64_t query) const {
  const Range span = inside(query, keys_);
  Range seen = bias_.data ? trimmed(span, bias_.row(query)) : span;
  // A term may hide keys too, and both must show the keys at the ends.
  while (term_.data) {
    const Range shown = trimmed(seen, term_.row(query));
    if (shown.size() == seen.size()) break;
    seen = bias_.data ? trimmed(shown, bias_.row(query)) : shown;
  }
  if (seen.size() > 0) return seen;
  // Where all keys are hidden, the least hidden share the weight, or else all weights are NaN.
  return fill_ || op_->guard == static_cast<int>(Softmax::Guard::none) ? keys_ : span;
}

Extent Mask::find_extent(const Segment& queries) const {
  Range hull = {keys_.end - 1, keys_.first};
  if (fill_ && trimmed(keys_, fill_).size() > 0) hull = keys_;
  for (int64_t row = 0; row < queries.count && hull.size() < keys_.size(); ++row) {
    if (const Range seen = visible_keys(queries.position(row)); seen.size() > 0)
      hull = {std::min(hull.first, seen.first), std::max(hull.end, seen.end)};
  }
  hull.end = std::max(hull.end, hull.first + 1);
  hull.first -= (hull.first - keys_.first) % key_run;
  hull.end = std::min(hull.first + round_up(hull.size(), key_run), keys_.end);
  int64_t plain = hull.size();
  const int64_t distinct_rows = !bias_.data ? 0 : bias_.row_stride == 0 ? 1 : queries.count;
  for (int64_t row = 0; row < distinct_rows; ++row)
    plain = simd::count_leading_zeros(bias_.row(queries.position(row)) + hull.first, plain);
  return {hull, hull.first + (plain == hull.size() ? plain : plain / key_run * key_run)};
}

/// Calls visit(offset among the columns, the mask there, count, whether it is inside the span) for
/// the three parts of a row, where the bias counts from the key `from` on. An absent mask is null.
template <class Visit>
void Mask::for_each_part(int64_t query, Range columns, int64_t from, const Visit& visit) const {
  const Range span = inside(query, columns);
  const auto part = [&](Range keys, const float* mask, bool is_inside) {
    if (keys.size() > 0)
      visit(keys.first - columns.first, mask ? mask + keys.first : mask, keys.size(), is_inside);
  };
  part({columns.first, span.first}, fill_, false);
  if (bias_.data) part({std::max(span.first, from), span.end}, bias_.row(query), true);
  part({span.end, columns.end}, fill_, false);
}

void Mask::clear_replaced(int64_t query, Range columns, float* scores) const {
  if (op_->replaces == Attention::none) return;
  for_each_part(query, columns, 0,
                [&](int64_t at, const float* mask, int64_t count, bool is_inside) {
                  float* const x = scores + at;
                  if (op_->replaces == Attention::hidden && mask) {
                    for (int64_t i = 0; i < count; ++i)
                      x[i] = mask[i] <= Attention::hiding_bias ? 0 : x[i];
                  } else if (!is_inside) {
                    simd::fill(x, count, 0);
                  }
                });
}

void Mask::add_unless_hidden(int64_t query, Range columns, const float* x, float* y) const {
  if (!op_->hides_term) return simd::add_bias(y, x, columns.size());
  for_each_part(query, columns, 0, [&](int64_t at, const float* mask, int64_t count, bool) {
    if (mask) simd::add_bias_above(y + at, x + at, count, mask, Attention::hiding_bias);
  });
  if (bias_.data) return;
  const Range span = inside(query, columns);
  const int64_t at = span.first - columns.first;
  simd::add_bias(y + at, x + at, span.size());
}

void Mask::apply(int64_t query, const Extent& extent, float* scores) const {
  clear_replaced(query, extent.visible, scores);
  if (term_.data)
    add_unless_hidden(query, extent.visible, term_.row(query) + extent.visible.first, scores);
  for_each_part(query, extent.visible, extent.plain_end,
                [&](int64_t at, const float* mask, int64_t count, bool) {
                  mask ? simd::add_bias(scores + at, mask, count)
                       : simd::fill(scores + at, count, -INFINITY);
                });
}

}  // namespace taut::cpu::attention
