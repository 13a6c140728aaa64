// Casts between f32 and the 16-bit types, and products of 16-bit operands.

#include <array>

#include "cpu/kernels.hpp"
#include "cpu/onednn.hpp"
#include "cpu/simd/simd.hpp"
#include "ops/regions.hpp"
#include "ops/rules.hpp"

namespace taut::cpu {
namespace {

void widen(const Threads& threads, DType from, const uint16_t* x, int64_t size, float* y) {
  threads.split(size, 1, [&](Part part) {
    simd::widen(from, x + part.begin, part.end - part.begin, y + part.begin);
  });
}

MaybeKernel product_kernel(const Site& site) {
  MaybeKernel kernel = matmul_kernel(site);
  return kernel ? kernel : conv_kernel(site);
}

/// Widens both operands into scratch, for a kernel that takes them as dense f32.
Kernel after_widening(Kernel kernel, const Site& site) {
  const std::array sizes = {site.node.operands[0].size(), site.node.operands[1].size()};
  const int64_t first = round_up(kernel.scratch_bytes, 64);
  const std::array offsets = {first, first + round_up(4 * sizes[0], 64)};
  kernel.scratch_bytes = offsets[1] + 4 * sizes[1];
  kernel.run = [=, product = std::move(kernel.run), narrow = site.node.operands[0].dtype(),
                threads = site.threads](const Addresses& at) {
    const std::array wide = {at.scratch + offsets[0], at.scratch + offsets[1]};
    for (const size_t i : {0, 1}) {
      widen(threads, narrow, at.in<uint16_t>(i), sizes[i], reinterpret_cast<float*>(wide[i]));
    }
    product({wide.data(), at.results, at.scratch});
  };
  return kernel;
}

}  // namespace

bool has_instructions_for(DType narrow) {
  return narrow == DType::bf16 && onednn::has_isa(dnnl::cpu_isa::avx512_core_bf16);
}

MaybeKernel rounding_kernel(const Site& site) {
  if (!site.node.op.as<Cast>()) return std::nullopt;
  const DType from = site.node.operands[0].dtype(), to = site.node.types[0].dtype;
  if (!(from == DType::f32 && is_half(to)) && !(is_half(from) && to == DType::f32)) {
    return std::nullopt;
  }
  const Ints strides = dense_like(site.shape(0), site.strides[0]);
  const auto run = [=, size = site.node.types[0].size(),
                    threads = site.threads](const Addresses& at) {
    if (to == DType::f32) return widen(threads, from, at.in<uint16_t>(0), size, at.out());
    threads.split(size, 1, [&](Part part) {
      simd::round_to(to, at.in(0) + part.begin, part.end - part.begin,
                     at.out<uint16_t>() + part.begin);
    });
  };
  return Kernel{.operand_strides = {strides}, .result_strides = {strides}, .run = run};
}

MaybeKernel mixed_kernel(const Site& site) {
  const Mixed* mixed = site.node.op.as<Mixed>();
  if (!mixed) return std::nullopt;
  const Node& product = only_node(mixed->body);
  const DType narrow = site.node.operands[0].dtype();
  const std::vector<Ints> strides = {dense_like(site.shape(0), site.strides[0]),
                                     dense_like(site.shape(1), site.strides[1])};
  if (has_instructions_for(narrow)) {
    if (MaybeKernel kernel =
            product_kernel({product, strides, site.threads, narrow, site.may_pack, site.epilogue}))
      return kernel;
  }
  MaybeKernel kernel = product_kernel({product, strides, site.threads});
  return kernel ? after_widening(std::move(*kernel), site) : kernel;
}

}  // namespace taut::cpu
