#include "cpu/softmax.hpp"

#include <algorithm>
#include <cmath>

#include "cpu/kernels.hpp"
#include "cpu/simd/simd.hpp"

namespace taut::cpu {

void guarded_softmax(Softmax::Guard guard, const float* x, int64_t columns, float* y) {
  const bool is_masked = guard != Softmax::Guard::none &&
                         std::all_of(x, x + columns, [](float each) { return each == -INFINITY; });
  if (!is_masked) simd::softmax(x, 1, columns, y);
  // A NaN anywhere in a row spreads to all of it, through the sum.
  if (is_masked || (guard == Softmax::Guard::any && std::isnan(y[0])))
    std::fill_n(y, columns, 0.0F);
}

MaybeKernel softmax_kernel(const Site& site) {
  const auto* forward = site.node.op.as<Softmax>();
  const auto* backward = site.node.op.as<SoftmaxGradient>();
  if ((!forward && !backward) || !site.is_f32()) return std::nullopt;

  const int axis = forward ? forward->axis : backward->axis;
  const Ints strides = dense_like(site.shape(0), site.strides[0], {axis});
  const int64_t columns = site.shape(0)[axis], rows = element_count(site.shape(0)) / columns;
  Kernel kernel = {std::vector(site.strides.size(), strides), {strides}, {{0, 0}}};
  if (backward) kernel.in_place.push_back({0, 1});

  kernel.run = [=, is_forward = !backward, guard = forward ? forward->guard : Softmax::Guard::none,
                threads = site.threads](const Addresses& at) {
    threads.split(rows, 4 * columns, [&](Part part) {
      const int64_t first = part.begin * columns, count = part.end - part.begin;
      float* const y = at.out() + first;
      if (!is_forward)
        return simd::softmax_gradient(at.in(0) + first, at.in(1) + first, count, columns, y);
      if (guard == Softmax::Guard::none) return simd::softmax(at.in(0) + first, count, columns, y);
      for (int64_t row = 0; row < count; ++row)
        guarded_softmax(guard, at.in(0) + first + row * columns, columns, y + row * columns);
    });
  };
  return kernel;
}

}  // namespace taut::cpu
