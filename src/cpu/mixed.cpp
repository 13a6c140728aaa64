// Products of 16-bit operands.

#include <array>

#include "cpu/kernels.hpp"
#include "cpu/onednn.hpp"
#include "cpu/simd/simd.hpp"
#include "ops/regions.hpp"

namespace taut::cpu {
namespace {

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
      threads.split(sizes[i], 1, [&](Part part) {
        simd::widen(narrow, at.in<uint16_t>(i) + part.begin, part.end - part.begin,
                    reinterpret_cast<float*>(wide[i]) + part.begin);
      });
    }
    product({wide.data(), at.results, at.scratch});
  };
  return kernel;
}

}  // namespace

bool has_instructions_for(DType narrow) {
  return narrow == DType::bf16 && onednn::has_isa(dnnl::cpu_isa::avx512_core_bf16);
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
