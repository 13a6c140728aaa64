#include "ops/random.hpp"

#include "cpu/kernels.hpp"
#include "cpu/simd/random.hpp"

namespace taut::cpu {
namespace {

/// Writes `count` numbers or flags from the index `first` on, to the result's elements from `to`
/// on.
void draw(const Addresses& at, bool is_mask, int64_t first, int64_t count, int64_t to) {
  const simd::Draws draws = {*at.in<uint64_t>(0), first, count};
  is_mask ? simd::draw_flags(draws, *at.in(1), at.out<bool>() + to)
          : simd::draw_numbers(draws, at.out() + to);
}

}  // namespace

MaybeKernel random_kernel(const Site& site) {
  const auto* by_rows = site.node.op.as<DrawRows>();
  if (!by_rows && !site.node.op.as<Draw>()) return std::nullopt;
  const bool is_mask = site.node.types[0].dtype == DType::boolean;
  const Threads threads = site.threads;
  Kernel kernel = site.row_major();
  if (!by_rows) {
    kernel.run = [=, size = site.node.types[0].size()](const Addresses& at) {
      threads.split(size, 1, [&](Part part) {
        draw(at, is_mask, part.begin, part.end - part.begin, part.begin);
      });
    };
    return kernel;
  }
  kernel.run = [=, count = site.result_shape()[0], width = by_rows->width](const Addresses& at) {
    const auto* const rows = at.in<int64_t>(is_mask ? 2 : 1);
    threads.split(count, width, [&](Part part) {
      // Neighbouring rows are drawn together, since a row may be much shorter than a vector.
      for (int64_t first = part.begin, end = first + 1; first < part.end; first = end++) {
        while (end < part.end && rows[end] == rows[end - 1] + 1) ++end;
        draw(at, is_mask, rows[first] * width, (end - first) * width, first * width);
      }
    });
  };
  return kernel;
}

}  // namespace taut::cpu
