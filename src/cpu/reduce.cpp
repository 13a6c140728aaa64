#include "ops/reduce.hpp"

#include <algorithm>
#include <cmath>

#include "cpu/kernels.hpp"
#include "cpu/simd/simd.hpp"

namespace taut::cpu {
namespace {

/// Dense memory as [outer, size, inner], where `size` joins the reduced axes.
struct Extents {
  int64_t outer = 1, size = 1, inner = 1;
};

/// Returns nothing if a kept axis lies between two reduced ones.
std::optional<Extents> extents_of(const Shape& shape, const Ints& strides, const Ints& axes) {
  Extents extents;
  for (const int64_t axis : axis_order(shape, strides)) {
    if (shape[axis] == 1) continue;
    const bool is_reduced = std::count(axes.begin(), axes.end(), axis) > 0;
    if (is_reduced && extents.inner > 1) return std::nullopt;
    (is_reduced ? extents.size : extents.size > 1 ? extents.inner : extents.outer) *= shape[axis];
  }
  return extents;
}

void reduce_block(Reduction kind, const float* x, Extents block, float* y) {
  if (block.inner == 1) return simd::reduce_rows(kind, x, block.outer, block.size, y);
  for (int64_t i = 0; i < block.outer; ++i) {
    simd::reduce_columns(kind, x + i * block.size * block.inner, block.size, block.inner,
                         y + i * block.inner);
  }
}

/// Reads the operand where it lies if it can, and otherwise asks for the reduced axes innermost.
std::pair<Kernel, Extents> choose_layout(const Site& site, const Ints& axes, bool needs_rows) {
  const Shape& shape = site.shape(0);
  Ints strides = dense_like(shape, site.strides[0]);
  std::optional<Extents> extents = extents_of(shape, strides, axes);
  if (!extents || (needs_rows && extents->inner > 1)) {
    strides = dense_like(shape, strides, axes);
    extents = extents_of(shape, strides, axes);
  }
  return {{{strides}, {dense_strides(site.result_shape(), axis_order(shape, strides))}},
          extents.value_or(Extents{})};
}

Kernel fold_kernel(const Reduce& op, const Site& site) {
  auto [kernel, whole] = choose_layout(site, op.axes, op.kind == Reduction::log_sum_exp);
  const Threads threads = site.threads;
  const int64_t slab = whole.size * whole.inner;

  // A long axis is reduced in pieces, and then the pieces are: to give each thread work when there
  // are few results, and to keep f32 sums short.
  constexpr int64_t longest = 1 << 13;
  const int64_t for_threads =
      whole.outer < threads.count() ? threads.parts(whole.size, whole.inner) : 1;
  const int64_t pieces = round_up(ceil_div(whole.size, longest), for_threads);
  if (pieces == 1) {
    kernel.run = [=, kind = op.kind, whole = whole](const Addresses& at) {
      threads.split(whole.outer, slab, [&](Part part) {
        reduce_block(kind, at.in(0) + part.begin * slab,
                     {part.end - part.begin, whole.size, whole.inner},
                     at.out() + part.begin * whole.inner);
      });
    };
    return kernel;
  }
  kernel.scratch_bytes = whole.outer * pieces * whole.inner * size_of(DType::f32);
  kernel.run = [=, kind = op.kind, whole = whole](const Addresses& at) {
    auto* const partial = reinterpret_cast<float*>(at.scratch);
    threads.for_each(whole.outer * pieces, slab / pieces, [&](int64_t i) {
      const int64_t first = whole.size * (i % pieces) / pieces;
      const int64_t last = whole.size * (i % pieces + 1) / pieces;
      reduce_block(kind, at.in(0) + i / pieces * slab + first * whole.inner,
                   {1, last - first, whole.inner}, partial + i * whole.inner);
    });
    reduce_block(kind, partial, {whole.outer, pieces, whole.inner}, at.out());
  };
  return kernel;
}

Kernel arg_max_kernel(const ArgMax& op, const Site& site) {
  auto [kernel, whole] = choose_layout(site, {op.axis}, true);
  kernel.run = [whole = whole, threads = site.threads](const Addresses& at) {
    threads.for_each(whole.outer, whole.size, [&](int64_t row) {
      const float* const x = at.in(0) + row * whole.size;
      float largest = 0;
      simd::reduce_rows(Reduction::max, x, 1, whole.size, &largest);
      const auto is_largest = [=](float value) { return value == largest || std::isnan(value); };
      at.out<int64_t>()[row] = std::find_if(x, x + whole.size, is_largest) - x;
    });
  };
  return kernel;
}

}  // namespace

MaybeKernel reduce_kernel(const Site& site) {
  if (const auto* op = site.node.op.as<Reduce>(); op && site.is_f32())
    return fold_kernel(*op, site);
  if (const auto* op = site.node.op.as<ArgMax>(); op && site.is_f32()) {
    return arg_max_kernel(*op, site);
  }
  return std::nullopt;
}

}  // namespace taut::cpu
