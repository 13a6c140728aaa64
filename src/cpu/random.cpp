#include "ops/random.hpp"

#include <array>

#include "cpu/kernels.hpp"

namespace taut::cpu {

MaybeKernel random_kernel(const Site& site) {
  if (!site.node.op.as<Draw>()) return std::nullopt;
  constexpr int64_t block = 256;
  Kernel kernel = site.row_major();
  kernel.run = [size = site.node.types[0].size(), is_mask = site.node.operands.size() == 2,
                threads = site.threads](const Addresses& at) {
    const uint64_t key = *at.in<uint64_t>(0);
    threads.for_each(ceil_div(size, block), 4 * block, [&](int64_t i) {
      const int64_t first = i * block, count = std::min(size - first, int64_t{block});
      if (!is_mask) return draw_uniform(key, first, {at.out() + first, static_cast<size_t>(count)});
      std::array<float, block> numbers;
      draw_uniform(key, first, numbers);
      std::transform(numbers.begin(), numbers.begin() + count, at.out<bool>() + first,
                     [threshold = *at.in(1)](float number) { return number >= threshold; });
    });
  };
  return kernel;
}

}  // namespace taut::cpu
