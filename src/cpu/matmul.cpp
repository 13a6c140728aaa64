#include "ops/matmul.hpp"

#include <array>

#include "cpu/onednn.hpp"
#include "cpu/product.hpp"
#include "cpu/walk.hpp"
#include "ops/quantized_matmul.hpp"

namespace taut::cpu {
namespace {

/// The strides of the last two axes, if one of them has no gaps.
std::optional<MatrixStrides> as_matrix(const Shape& shape, const Ints& strides) {
  const int64_t rows = shape.end()[-2], columns = shape.back();
  const int64_t row = strides.end()[-2], column = strides.back();
  if ((columns == 1 || column == 1) && (rows == 1 || row >= columns))
    return MatrixStrides{rows == 1 ? columns : row, 1};
  if ((rows == 1 || row == 1) && (columns == 1 || column >= rows))
    return MatrixStrides{1, columns == 1 ? rows : column};
  return std::nullopt;
}

/// Row-major, but with each matrix transposed if it is so now.
Ints dense_stack(const Shape& shape, const Ints& strides) {
  Ints order = indices_up_to(std::ssize(shape));
  if (strides.end()[-2] < strides.back()) std::swap(order.end()[-2], order.back());
  return dense_strides(shape, order);
}

Ints leading_axes(const Ints& values) { return {values.begin(), values.end() - 2}; }

/// Uses oneDNN for batches of dense bf16 matrices.
void install_primitive(Kernel& kernel, int64_t count, simd::ProductSizes sizes, MatrixStrides a,
                       MatrixStrides b) {
  const auto stack = [&](DType dtype, int64_t rows, int64_t columns, MatrixStrides strides) {
    return onednn::strided(dtype, {count, rows, columns},
                           {rows * columns, strides.row, strides.column});
  };
  const auto [m, n, k] = sizes;
  const onednn::Call product(onednn::describe<dnnl::matmul>(std::tuple(
                                 stack(DType::bf16, m, k, a), stack(DType::bf16, k, n, b),
                                 stack(DType::f32, m, n, {n, 1}))),
                             {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST});
  kernel.scratch_bytes = product.scratch_bytes();
  onednn::Call::count(1, kernel.host_bytes);
  kernel.run = [product](const Addresses& at) {
    product({at.in(0), at.in(1), at.out()}, at.scratch);
  };
}

/// With enough products, each thread takes whole ones.
void install_stack(Kernel& kernel, const Site& site, const Walk& stack, simd::ProductSizes sizes,
                   MatrixStrides a, MatrixStrides b) {
  const int64_t workers =
      stack.size() < site.threads.count()
          ? 1
          : site.threads.parts(stack.size(),
                               ceil_div(sizes.rows * sizes.columns * sizes.depth, 16));
  Kernel one;
  Product({site.node, site.strides, workers > 1 ? Threads(1) : site.threads}, sizes, a, b)
      .install(one);
  kernel.scratch_bytes = workers * one.scratch_bytes;
  kernel.run = [=, threads = site.threads](const Addresses& at) {
    threads.deal(stack.size(), workers, [&](Threads::Queue& queue) {
      for (int64_t i = 0; queue.take(i);) {
        const Walk::Offsets offsets = stack.offsets(i);
        const std::array operands = {at.operands[0] + 4 * offsets.first,
                                     at.operands[1] + 4 * offsets.second};
        std::byte* const result = at.results[0] + 4 * i * sizes.rows * sizes.columns;
        one.run({operands.data(), &result, at.scratch + queue.worker() * one.scratch_bytes});
      }
    });
  };
}

int64_t codes_in_block(const Node& node, const QuantizedMatMul& op) {
  return node.operands[1].shape()[1] * std::max<int64_t>(8 / op.bits, 1);
}

MaybeKernel quantized_kernel(const Site& site, const QuantizedMatMul& op) {
  const int64_t block = codes_in_block(site.node, op);
  if (!site.is_f32() || block % simd::code_group != 0) return std::nullopt;
  Kernel kernel = site.row_major();
  const simd::ProductSizes sizes = {site.shape(0)[0], site.result_shape()[1], site.shape(0)[1]};
  const int64_t row = op.is_transposed ? sizes.depth : sizes.columns;
  simd::Codes codes = {.bits = op.bits,
                       .block = block,
                       .blocks_per_row = row / block,
                       .lowest = static_cast<float>(op.lowest),
                       .zero_stride = 0,
                       .is_signed = op.is_signed,
                       .starts_high = op.starts_high,
                       .has_numbers = site.node.operands.size() == 5};
  if (op.bits < 16) {
    const Ints& zeros = site.strides[2];
    codes.zero_stride = same_strides(site.shape(2), zeros, Ints(zeros.size())) ? 0 : 1;
    if (codes.zero_stride == 0) kernel.operand_strides[2] = zeros;
    if (site.shape(3).size() == 2) codes.rows_in_group = site.shape(1)[0] / site.shape(3)[0];
  }
  const MatrixStrides b = op.is_transposed ? MatrixStrides{1, row} : MatrixStrides{row, 1};
  Product(site, sizes, {sizes.depth, 1}, b, false, codes).install(kernel);
  return kernel;
}

}  // namespace

bool matmul_takes_epilogue(const Node& node, DType operands) {
  if (node.op.as<IntegerMatMul>()) return true;
  if (const auto* op = node.op.as<QuantizedMatMul>())
    return codes_in_block(node, *op) % simd::code_group == 0;
  return node.op.as<MatMul>() && element_count(leading_axes(node.types[0].shape)) == 1 &&
         Product::takes(operands);
}

MaybeKernel matmul_kernel(const Site& site) {
  if (const auto* op = site.node.op.as<QuantizedMatMul>()) return quantized_kernel(site, *op);
  if (!site.node.op.as<MatMul>() || !site.is_f32()) return std::nullopt;
  Kernel kernel = site.row_major();
  const bool is_single = matmul_takes_epilogue(site.node, site.operand_dtype);
  const bool is_for_onednn = !is_single && site.operand_dtype != DType::f32;
  const auto matrix = [&](size_t i) {
    const Ints strides =
        is_for_onednn ? dense_stack(site.shape(i), site.strides[i]) : site.strides[i];
    const std::optional<MatrixStrides> as_it_lies = as_matrix(site.shape(i), strides);
    if (as_it_lies) kernel.operand_strides[i] = strides;
    return as_it_lies.value_or(MatrixStrides{site.shape(i).back(), 1});
  };
  const MatrixStrides a = matrix(0), b = matrix(1);
  const simd::ProductSizes sizes = {site.shape(0).end()[-2], site.shape(1).back(),
                                    site.shape(0).back()};
  const Walk stack(leading_axes(site.result_shape()), leading_axes(kernel.operand_strides[0]),
                   leading_axes(kernel.operand_strides[1]));
  kernel.flops = 2 * stack.size() * sizes.rows * sizes.columns * sizes.depth;
  if (is_single) {
    Product(site, sizes, a, b).install(kernel);
  } else if (is_for_onednn) {
    install_primitive(kernel, stack.size(), sizes, a, b);
  } else {
    install_stack(kernel, site, stack, sizes, a, b);
  }
  return kernel;
}

}  // namespace taut::cpu
