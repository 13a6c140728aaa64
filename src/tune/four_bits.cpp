#include "tune/four_bits.hpp"

#include <algorithm>
#include <cmath>

#include "base/elements.hpp"
#include "base/errors.hpp"
#include "base/mapped_file.hpp"
#include "base/pieces.hpp"
#include "ops/quantized_matmul.hpp"
#include "taut/scratch.hpp"

namespace taut {
namespace {

constexpr int64_t block_size = 32, block_bytes = block_size / 2;
constexpr int zero_code = 8, largest_code = 15;

/// The weight of the greatest size gets the code 0, which has no counterpart of the other sign.
float pack_block(std::span<const float> block, char* bytes) {
  float least = 0, most = 0;
  for (const float x : block) least = std::min(least, x), most = std::max(most, x);
  const float scale = (most > -least ? most : least) / -zero_code, divisor = scale == 0 ? 1 : scale;
  const auto code = [&](float x) {
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): it is never negative, and lround is a call.
    return std::min(static_cast<int>(x / divisor + zero_code + 0.5f), largest_code);
  };
  for (int64_t i = 0; i < block_bytes; ++i)
    bytes[i] = static_cast<char>(code(block[2 * i]) | code(block[2 * i + 1]) << 4);
  return scale;
}

}  // namespace

bool fits_four_bits(const Shape& shape) { return shape.size() == 2 && shape[1] % block_size == 0; }

FourBits to_four_bits(const Tensor& matrix, const std::string& name) {
  Scratch all_bytes, all_scales;
  read_in_pieces(bytes_of(matrix), [&](std::string_view piece, int64_t /*offset*/) {
    const int64_t count = std::ssize(piece) / size_of(matrix.dtype());
    Tensor wide = cast(Tensor::borrow(matrix.dtype(), {count}, piece.data()), DType::f32);
    const std::span<float> values = wide.mutable_values<float>();
    require<InputError>(std::ranges::all_of(values, [](float x) { return std::isfinite(x); }),
                        "the weight \"{}\" is not finite, so it cannot be held with a scale", name);
    std::string bytes(count / 2, '\0');
    Tensor scales(DType::f32, {count / block_size});
    for (int64_t i = 0; float& scale : scales.mutable_values<float>()) {
      scale = pack_block(values.subspan(i * block_size, block_size), &bytes[i * block_bytes]);
      ++i;
    }
    all_bytes.append(bytes), all_scales.append(scales);
  });
  const int64_t rows = matrix.shape()[0], blocks = matrix.shape()[1] / block_size;
  return {std::move(all_bytes).to_tensor(DType::u8, {rows, blocks, block_bytes}),
          std::move(all_scales).to_tensor(DType::f32, {rows, blocks, 1, 1})};
}

Tensor from_four_bits(const FourBits& packed) {
  const Shape& shape = packed.bytes.shape();
  require(shape.size() == 3 && shape[2] == block_bytes &&
              type_of(packed.scales) == TensorType{DType::f32, {shape[0], shape[1], 1, 1}},
          "the checkpoint has a narrow weight that its scale does not fit");
  constexpr int64_t step = stream_bytes / (4 * block_size);
  Scratch all;
  for (int64_t first = 0; first < packed.scales.size(); first += step) {
    const int64_t count = std::min(step, packed.scales.size() - first);
    std::vector<uint8_t> bytes(count * block_bytes);
    std::vector<float> scales(count), values;
    copy_in_pieces(bytes_of(packed.bytes).substr(first * block_bytes, bytes.size()), bytes.data());
    copy_in_pieces(bytes_of(packed.scales).substr(first * 4, count * 4), scales.data());
    for (size_t i = 0; i < bytes.size(); ++i) {
      for (const int code : {bytes[i] % 16, bytes[i] / 16})
        values.push_back(static_cast<float>(code - zero_code) * scales[i / block_bytes]);
    }
    all.append(Tensor({std::ssize(values)}, values));
  }
  return std::move(all).to_tensor(DType::f32, {shape[0], shape[1] * block_size});
}

Tensor four_bit_levels() { return QuantizedMatMul{4, -zero_code}.levels(DType::f32); }

}  // namespace taut
