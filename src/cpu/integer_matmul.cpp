// All of a is converted first. Threads then take blocks of the result, and pack a strip of b at a
// time over the whole depth, so that each sum stays in a register until it is complete.

#include "base/bump_allocator.hpp"
#include "cpu/epilogue_writer.hpp"
#include "cpu/simd/integers.hpp"
#include "ops/quantized_matmul.hpp"

namespace taut::cpu {
namespace {

// The rows of a block stay in the second-level cache while the strips go by.
constexpr int64_t most_row_bytes = 256 << 10, most_rows = 256, block_columns = 64;

class IntegerProduct {
 public:
  explicit IntegerProduct(const Site& site)
      : rows_(site.shape(0)[0]),
        depth_(site.shape(0)[1]),
        columns_(site.shape(1)[1]),
        pairs_(ceil_div(depth_, 2)),
        block_rows_(std::min(
            rows_, std::clamp<int64_t>(most_row_bytes / (4 * pairs_) / 4 * 4, 32, most_rows))),
        across_(ceil_div(columns_, block_columns)),
        blocks_(ceil_div(rows_, block_rows_) * across_),
        is_signed_(site.node.operands[1].dtype() == DType::i8),
        threads_(site.threads),
        workers_(threads_.parts(blocks_, std::max<int64_t>(block_rows_, 8) * depth_ * 2)),
        output_(site, block_rows_ * block_columns) {}

  int64_t flops() const { return 2 * rows_ * columns_ * depth_; }
  int64_t scratch_bytes() const { return scratch_in(nullptr).bytes; }

  void operator()(const Addresses& at) const {
    const Scratch scratch = scratch_in(at.scratch);
    threads_.for_each(rows_, depth_, [&](int64_t row) {
      int16_t* const packed = scratch.a + 2 * pairs_ * row;
      packed[2 * pairs_ - 1] = 0;
      simd::pack_integers(at.in<float>(0) + row * depth_, depth_, packed);
    });
    const simd::ByteMatrix b = {at.in<uint8_t>(1), at.in<float>(2), columns_, is_signed_};
    threads_.deal(blocks_, workers_, [&](Threads::Queue& queue) {
      int16_t* const strip = scratch.strips + queue.worker() * strip_size();
      const EpilogueWriter::PerThread writer(
          output_, at, scratch.outputs + queue.worker() * output_.scratch_bytes());
      for (int64_t i = 0; queue.take(i);) {
        const int64_t row = i / across_ * block_rows_, column = i % across_ * block_columns;
        const int64_t rows = std::min(block_rows_, rows_ - row);
        const int64_t columns = std::min(block_columns, columns_ - column);
        writer.write({row * columns_ + column, rows, columns, columns_}, [&](simd::Target c) {
          for (int64_t done = 0; done < columns; done += simd::integer_strip) {
            const int64_t count = std::min(simd::integer_strip, columns - done);
            simd::pack_integer_strip(b, depth_, column + done, count, strip);
            simd::multiply_integers({rows, count, pairs_}, scratch.a + 2 * pairs_ * row, strip,
                                    c.from(0, done));
          }
        });
      }
    });
  }

 private:
  struct Scratch {
    int16_t *a, *strips;
    std::byte* outputs;
    int64_t bytes;
  };

  int64_t strip_size() const { return 2 * pairs_ * simd::integer_strip; }

  Scratch scratch_in(std::byte* block) const {
    BumpAllocator allocator(block);
    return {allocator.take<int16_t>({rows_, 2 * pairs_}),
            allocator.take<int16_t>({workers_, strip_size()}),
            allocator.take<std::byte>({workers_, output_.scratch_bytes()}), allocator.bytes()};
  }

  int64_t rows_, depth_, columns_, pairs_, block_rows_, across_, blocks_;
  bool is_signed_;
  Threads threads_;
  int64_t workers_;
  EpilogueWriter output_;
};

}  // namespace

MaybeKernel integer_matmul_kernel(const Site& site) {
  if (!site.node.op.as<IntegerMatMul>()) return std::nullopt;
  const IntegerProduct product(site);
  Kernel kernel = site.row_major();
  kernel.flops = product.flops();
  kernel.scratch_bytes = product.scratch_bytes();
  kernel.run = product;
  return kernel;
}

}  // namespace taut::cpu
