#include "ops/dequantize.hpp"

#include <cstring>

#include "cpu/kernels.hpp"

namespace taut::cpu {
namespace {

using Floats = float __attribute__((vector_size(16)));

/// Each trip looks up as many bytes as fill one short vector, which every processor has.
template <int codes>
void widen_blocks(const Addresses& at, Part blocks, int64_t block_bytes) {
  const float *const levels = at.in<float>(1), *const zeros = at.in<float>(2),
                     *const scales = at.in<float>(3);
  const uint8_t* byte = at.in<uint8_t>(0) + blocks.begin * block_bytes;
  float* y = at.out<float>() + blocks.begin * block_bytes * codes;
  const auto level = [&](int i) { return levels[byte[i / codes] * codes + i % codes]; };
  for (int64_t block = blocks.begin; block < blocks.end; ++block) {
    const float zero = zeros[block], scale = scales[block];
    const uint8_t* const end = byte + block_bytes;
    for (; end - byte >= 4 / codes; byte += 4 / codes, y += 4) {
      const Floats four = (Floats{level(0), level(1), level(2), level(3)} - zero) * scale;
      std::memcpy(y, &four, sizeof four);
    }
    for (; byte < end; ++byte) {
      for (int i = 0; i < codes; ++i) *y++ = (level(i) - zero) * scale;
    }
  }
}

void widen_rows_by_column(const Addresses& at, Part rows, const Shape& grouped, int64_t codes) {
  const int64_t width = grouped[2];
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const uint8_t* byte = at.in<uint8_t>(0) + row * width / codes;
    const int64_t first = row / grouped[1] * width;
    const float *const zeros = at.in<float>(2) + first, *const scales = at.in<float>(3) + first;
    float* const y = at.out<float>() + row * width;
    for (int64_t column = 0; column < width; ++byte) {
      const float* const levels = at.in<float>(1) + *byte * codes;
      for (int64_t i = 0; i < codes; ++i, ++column)
        y[column] = (levels[i] - zeros[column]) * scales[column];
    }
  }
}

}  // namespace

MaybeKernel dequantize_kernel(const Site& site) {
  if (!site.node.op.as<Dequantize>() || site.node.types[0].dtype != DType::f32) return std::nullopt;
  const int64_t codes = site.shape(1)[1], blocks = site.shape(0)[0], bytes = site.shape(0)[1];
  if (4 % codes != 0) return std::nullopt;
  Kernel kernel = site.row_major();
  if (site.shape(3).size() == 2) {
    const Shape grouped = Dequantize::grouped(site.result_shape(), site.shape(3));
    kernel.run = [=, threads = site.threads](const Addresses& at) {
      threads.split(blocks, bytes * codes,
                    [&](Part part) { widen_rows_by_column(at, part, grouped, codes); });
    };
    return kernel;
  }
  const auto widen = codes == 1 ? widen_blocks<1> : codes == 2 ? widen_blocks<2> : widen_blocks<4>;
  kernel.run = [=, threads = site.threads](const Addresses& at) {
    threads.split(blocks, bytes * codes, [&](Part part) { widen(at, part, bytes); });
  };
  return kernel;
}

}  // namespace taut::cpu
