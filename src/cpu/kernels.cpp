#include "cpu/kernels.hpp"

namespace taut::cpu {

MaybeKernel find_kernel(const Site& site) {
  // Casts come first, since a Map could do some of them too, but more slowly.
  for (const auto family : {cast_kernel,
                            map_kernel,
                            fused_kernel,
                            matmul_kernel,
                            conv_kernel,
                            reduce_kernel,
                            softmax_kernel,
                            norm_kernel,
                            pool_kernel,
                            indexing_kernel,
                            join_kernel,
                            random_kernel,
                            mixed_kernel,
                            lines_kernel,
                            ctc_kernel,
                            attention_kernel,
                            projected_entropy_kernel,
                            recurrence_kernel,
                            dequantize_kernel,
                            integer_matmul_kernel}) {
    if (MaybeKernel kernel = family(site)) return kernel;
  }
  return std::nullopt;
}

}  // namespace taut::cpu
