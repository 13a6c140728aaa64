#pragma once

#include "base/types.hpp"
#include "cpu/simd/tiles.hpp"

namespace taut::cpu::simd {

/// Spreads the prefetches for a PrefetchList over the register blocks of a product.
class Prefetcher {
 public:
  Prefetcher(const PrefetchList& ahead, ProductSizes sizes, ProductSizes block) : ahead_(ahead) {
    int64_t lines = 0;
    for (const Rows& each : ahead) lines += each.rows * ceil_div(each.bytes, 64);
    if (lines == 0) return;
    share_ =
        ceil_div(lines, ceil_div(sizes.rows, block.rows) * ceil_div(sizes.columns, block.columns) *
                            ceil_div(sizes.depth, block.depth));
  }

  /// Call this before each block.
  void fetch() {
    for (int64_t left = share_; left > 0 && which_ < ahead_.size();) {
      const Rows& from = ahead_[which_];
      if (row_ == from.rows) {
        ++which_, row_ = 0;
        continue;
      }
      const char* const row = static_cast<const char*>(from.data) + row_ * from.stride;
      for (; left > 0 && at_ < from.bytes; --left, at_ += 64) __builtin_prefetch(row + at_, 0, 2);
      if (at_ >= from.bytes) ++row_, at_ = 0;
    }
  }

 private:
  const PrefetchList& ahead_;
  size_t which_ = 0;
  int64_t share_ = 0, row_ = 0, at_ = 0;
};

}  // namespace taut::cpu::simd
