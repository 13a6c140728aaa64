#include "ops/random.hpp"

#include <algorithm>
#include <array>

#include "cpu/kernels.hpp"

namespace taut::cpu {
namespace {

/// Writes `count` numbers or flags from the index `first` on, to the result's elements from `to`
/// on.
void draw(const Addresses& at, bool is_mask, int64_t first, int64_t count, int64_t to) {
  const uint64_t key = *at.in<uint64_t>(0);
  if (!is_mask) return draw_uniform(key, first, {at.out() + to, static_cast<size_t>(count)});
  std::array<float, 256> numbers;
  for (int64_t i = 0; i < count; i += std::ssize(numbers)) {
    const std::span part(numbers.data(), std::min(count - i, std::ssize(numbers)));
    draw_uniform(key, first + i, part);
    std::ranges::transform(part, at.out<bool>() + to + i,
                           [threshold = *at.in(1)](float number) { return number >= threshold; });
  }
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
