#include "ops/matmul.hpp"

#include <atomic>

#include "cpu/kernels.hpp"
#include "cpu/onednn.hpp"
#include "cpu/walk.hpp"

namespace taut::cpu {
namespace {

/// The last two axes of an operand as BLAS sees them: a transpose is only a flag.
struct Matrix {
  bool is_transposed;
  int64_t leading;
  bool is_dense;

  char flag() const { return is_transposed ? 'T' : 'N'; }
  Ints strides() const { return is_transposed ? Ints{1, leading} : Ints{leading, 1}; }
};

std::optional<Matrix> as_matrix(const Shape& shape, const Ints& strides) {
  for (const bool is_transposed : {false, true}) {
    const size_t line = shape.size() - (is_transposed ? 2 : 1);
    const size_t across = shape.size() - (is_transposed ? 1 : 2);
    const int64_t leading = shape[across] == 1 ? shape[line] : strides[across];
    if ((shape[line] == 1 || strides[line] == 1) && leading >= shape[line]) {
      return Matrix{is_transposed, leading, leading == shape[line]};
    }
  }
  return std::nullopt;
}

/// Row-major, but with each matrix transposed if it is so now.
Ints dense_stack(const Shape& shape, const Ints& strides) {
  Ints order = indices_up_to(std::ssize(shape));
  if (strides.end()[-2] < strides.back()) std::swap(order.end()[-2], order.back());
  return dense_strides(shape, order);
}

Ints leading_axes(const Ints& values) { return {values.begin(), values.end() - 2}; }

}  // namespace

MaybeKernel matmul_kernel(const Site& site) {
  if (!site.node.op.as<MatMul>() || !site.is_f32()) return std::nullopt;
  Kernel kernel = site.row_major();
  // There is no sgemm for 16-bit operands, and so they must be dense stacks of matrices.
  const bool is_narrow = site.operand_dtype != DType::f32;
  const auto matrix = [&](size_t i) {
    const Ints strides = is_narrow ? dense_stack(site.shape(i), site.strides[i]) : site.strides[i];
    const std::optional<Matrix> as_it_lies = as_matrix(site.shape(i), strides);
    if (as_it_lies) kernel.operand_strides[i] = strides;
    return as_it_lies.value_or(Matrix{false, site.shape(i).back(), true});
  };
  const Matrix a = matrix(0), b = matrix(1);
  const int64_t m = site.shape(0).end()[-2], k = site.shape(0).back(), n = site.shape(1).back();
  const Walk batch(leading_axes(site.result_shape()), leading_axes(kernel.operand_strides[0]),
                   leading_axes(kernel.operand_strides[1]));
  kernel.flops = 2 * batch.size() * m * k * n;

  if (is_narrow || (batch.size() == 1 && a.is_dense && b.is_dense)) {
    const auto stack = [&](DType dtype, int64_t rows, int64_t columns, const Ints& strides) {
      if (batch.size() == 1) return onednn::strided(dtype, {rows, columns}, strides);
      return onednn::strided(dtype, {batch.size(), rows, columns},
                             {rows * columns, strides[0], strides[1]});
    };
    const onednn::Call product(
        onednn::describe<dnnl::matmul>(std::tuple(stack(site.operand_dtype, m, k, a.strides()),
                                                  stack(site.operand_dtype, k, n, b.strides()),
                                                  stack(DType::f32, m, n, {n, 1}))),
        {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST});
    kernel.scratch_bytes = product.scratch_bytes();
    kernel.run = [product](const Addresses& at) {
      product({at.in(0), at.in(1), at.out()}, at.scratch);
    };
    return kernel;
  }

  // oneDNN's primitive falls back to scalar code for gaps between rows, such as those of attention
  // heads, while its sgemm takes them. With enough products each thread takes whole ones.
  const Threads threads = batch.size() >= site.threads.count() ? site.threads : Threads(1);
  kernel.run = [=](const Addresses& at) {
    std::atomic<bool> failed = false;
    threads.for_each(batch.size(), ceil_div(m * k * n, 16), [&](int64_t i) {
      const Walk::Offsets offsets = batch.offsets(i);
      if (dnnl_sgemm(a.flag(), b.flag(), m, n, k, 1, at.in(0) + offsets.first, a.leading,
                     at.in(1) + offsets.second, b.leading, 0, at.out() + i * m * n,
                     n) != dnnl_success) {
        failed = true;
      }
    });
    require<Error>(!failed, "oneDNN could not compute a matrix product; memory may have run out");
  };
  return kernel;
}

}  // namespace taut::cpu
