// Kernels that walk each line along an axis in order.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/kernels.hpp"
#include "ops/cumulative.hpp"
#include "ops/selection.hpp"

namespace taut::cpu {
namespace {

/// Asks for the lines to be dense, in the operand and in the result.
Kernel by_lines(const Site& site, int axis) {
  const Ints strides = dense_like(site.shape(0), row_major_strides(site.shape(0)), {axis});
  const Shape& result = site.result_shape();
  return {{strides}, {dense_like(result, row_major_strides(result), {axis})}};
}

Kernel cumulative_sum_kernel(const Cumulative& op, const Site& site) {
  const int64_t size = site.shape(0)[op.axis], lines = element_count(site.shape(0)) / size;
  Kernel kernel = by_lines(site, op.axis);
  kernel.in_place = {{0, 0}};
  kernel.run = [=, threads = site.threads](const Addresses& at) {
    threads.for_each(lines, 4 * size, [&](int64_t line) {
      double total = 0;
      for (int64_t i = line * size; i < (line + 1) * size; ++i)
        at.out()[i] = static_cast<float>(total += at.in(0)[i]);
    });
  };
  return kernel;
}

Kernel top_indices_kernel(const TopIndices& op, const Site& site) {
  const int64_t size = site.shape(0)[op.axis], lines = element_count(site.shape(0)) / size;
  Kernel kernel = by_lines(site, op.axis);
  kernel.run = [=, threads = site.threads](const Addresses& at) {
    threads.for_each(op.k > 0 ? lines : 0, 8 * size, [&](int64_t line) {
      const float* const x = at.in(0) + line * size;
      const auto beats = [&](int64_t i, int64_t j) {
        if (!op.largest) std::swap(i, j);
        return !(x[i] <= x[j]) && !std::isnan(x[j]);
      };
      const auto comes_first = [&](int64_t i, int64_t j) {
        return i < j ? !beats(j, i) : beats(i, j);
      };
      // A heap of the best so far, with the worst of them on top.
      int64_t *const best = at.out<int64_t>() + line * op.k, *const end = best + op.k;
      std::iota(best, end, 0);
      std::make_heap(best, end, comes_first);
      for (int64_t i = op.k; i < size; ++i) {
        if (!beats(i, *best)) continue;
        std::pop_heap(best, end, comes_first);
        end[-1] = i;
        std::push_heap(best, end, comes_first);
      }
      std::sort_heap(best, end, comes_first);
    });
  };
  return kernel;
}

}  // namespace

MaybeKernel lines_kernel(const Site& site) {
  const Op& op = site.node.op;
  if (const auto* sum = op.as<Cumulative>(); sum && sum->kind == Reduction::sum && site.is_f32()) {
    return cumulative_sum_kernel(*sum, site);
  }
  if (const auto* top = op.as<TopIndices>(); top && site.is_f32())
    return top_indices_kernel(*top, site);
  return std::nullopt;
}

}  // namespace taut::cpu
