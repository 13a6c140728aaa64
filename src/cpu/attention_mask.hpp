#pragma once

#include "cpu/attention_schedule.hpp"

namespace taut::cpu::attention {

/// What the mask says of the keys of one block of queries.
struct Extent {
  /// All others are hidden. It is empty until the mask has been searched.
  Range visible;
  /// The visible keys before this one have a bias of 0.
  int64_t plain_end = 0;
};

/// The mask and the term of one head, for the keys in the hull of its sample. Queries and keys are
/// named by their positions in the dense op. A row of scores starts at the first of its `columns`.
class Mask {
 public:
  Mask() = default;
  Mask(const Problem& problem, const Addresses& at, int64_t head, Range keys);

  /// Whether the two have the same extents, as the heads of a sample mostly do.
  bool is_same(const Mask& other) const;
  Extent find_extent(const Segment& queries) const;

  void apply(int64_t query, const Extent& extent, float* scores) const;
  /// Clears what the mask replaces in a row of the scores or of their gradients.
  void clear_replaced(int64_t query, Range columns, float* scores) const;
  /// Adds x to y, except where the mask hides the term.
  void add_unless_hidden(int64_t query, Range columns, const float* x, float* y) const;

 private:
  Range inside(int64_t query, Range keys) const;
  Range visible_keys(int64_t query) const;
  template <class Visit>
  void for_each_part(int64_t query, Range columns, int64_t from, const Visit& visit) const;

  const Attention* op_ = nullptr;
  Range keys_;
  simd::Source bias_ = {}, term_ = {};
  simd::Matrix<const int64_t> spans_ = {};
  const float* fill_ = nullptr;
};

}  // namespace taut::cpu::attention
