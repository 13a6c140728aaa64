#pragma once

#include "cpu/epilogue_writer.hpp"
#include "cpu/simd/codes.hpp"

namespace taut::cpu {

/// Returns the function that multiplies tiles. With `may_round`, it may round f32 to bf16.
simd::Multiply multiply_for(bool may_round);

/// The strides of a matrix, in elements. One of the two is 1.
struct MatrixStrides {
  int64_t row, column;
};

/// One product a b of large matrices, in f32 or bf16. Threads take blocks of the row-major result,
/// each of which goes to the site's EpilogueWriter while it is in the cache.
class Product {
 public:
  /// The operands are the site's first two, in this order unless `is_swapped`. With `codes`,
  /// they are those of a QuantizedMatMul, and the strides of b count codes.
  Product(const Site& site, simd::ProductSizes sizes, MatrixStrides a, MatrixStrides b,
          bool is_swapped = false, const std::optional<simd::Codes>& codes = {});

  static bool takes(DType operands) {
    return operands == DType::f32 || has_instructions_for(operands);
  }

  /// Sets the kernel's code, scratch, packing and flops.
  void install(Kernel& kernel) const;

 private:
  /// b is read in strips of columns. Packing makes each of them contiguous.
  enum class Strips : uint8_t { unpacked, packed_by_block, packed_first, packed_once };
  struct Scratch;
  class Worker;

  /// Where b is in one run.
  struct Right {
    const std::byte* data;
    std::optional<simd::Codes> codes;
  };

  Right right_of(const Addresses& at) const;
  void choose_blocks();
  int64_t words(int64_t depth) const;
  int64_t packed_size() const;
  /// Copies the block of x that starts at `row` and `column` to y.
  void pack(const std::byte* x, MatrixStrides strides, int64_t row, int64_t column, int64_t rows,
            int64_t columns, simd::Target y) const;
  void pack_strips(const Right& b, int64_t row, int64_t column, int64_t rows, int64_t columns,
                   float* strips) const;
  void widen_strip(const simd::Codes& b, simd::CodeTile tile, float* strip) const;
  void pack_whole(const Right& b, float* strips, const Threads& threads) const;
  void run(const Addresses& at) const;

  simd::ProductSizes sizes_, block_ = {};
  MatrixStrides a_, b_;
  std::optional<simd::Codes> codes_;
  bool is_narrow_, splits_, uses_tiles_, is_swapped_, packs_a_;
  Threads threads_;
  int64_t strip_, workers_ = 1;
  /// A small result of a deep product is summed from this many parts of the depth.
  int64_t depth_parts_ = 1;
  Strips strips_ = Strips::unpacked;
  EpilogueWriter output_;
};

}  // namespace taut::cpu
