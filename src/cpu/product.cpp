#include "cpu/product.hpp"

#include "base/bump_allocator.hpp"
#include "cpu/simd/amx.hpp"
#include "cpu/simd/bf16.hpp"

// Sizes along the depth are in elements, or in words: one f32, or a pair of bf16.
// Packed, b is a row of strips for each step of the depth.

namespace taut::cpu {
namespace {

using simd::Source;
using simd::Target;

// A block of the result, and a step of each operand, share the second-level cache.
constexpr int64_t most_rows = 384, most_columns = 384, step_words = 256;
constexpr int64_t most_packed_bytes = 4 << 20;
// With so few rows, packing b would cost more than it saves.
constexpr int64_t few_rows = 48;
// With so few, it is faster to widen codes again for each row than to store them.
constexpr int64_t few_rows_for_codes = 3;
// Operands of fewer elements are probably in the cache already.
constexpr int64_t least_to_prefetch = 1 << 18;

/// Returns the size of each of `count` near-equal blocks.
int64_t share_of(int64_t size, int64_t count, int64_t multiple) {
  return std::min(round_up(ceil_div(size, count), multiple), size);
}

/// A block of the result, summed over some of the depth.
struct ResultBlock {
  int64_t row = 0, column = 0, first = 0;
  simd::ProductSizes sizes = {};
};

}  // namespace

simd::Multiply multiply_for(bool may_round) {
  return may_round && has_instructions_for(DType::bf16) ? simd::bf16::round_and_multiply
                                                        : simd::multiply;
}

struct Product::Scratch {
  Scratch(const Product& product, std::byte* block, int64_t worker) {
    BumpAllocator allocator(block);
    const auto [rows, columns, depth] = product.block_;
    const int64_t words = product.words(depth), workers = product.workers_;
    const auto own = [&](int64_t floats) {
      float* const all = allocator.take<float>({workers, round_up(floats, 16)});
      return all ? all + worker * round_up(floats, 16) : all;
    };
    // The pitch is an odd number of cache lines, so that the rows do not evict each other.
    const int64_t pitch = (ceil_div(product.uses_tiles_ ? words : rows, 16) | 1) * 16;
    a = {own(product.packs_a_ ? (product.uses_tiles_ ? rows : words) * pitch : 0), pitch};
    const Strips strips = product.strips_;
    b = strips == Strips::packed_by_block
            ? own(words * round_up(columns, product.strip_))
            : allocator.take<float>({strips == Strips::packed_first ? product.packed_size() : 0});
    parts =
        allocator.take<float>({product.depth_parts_ > 1 ? product.depth_parts_ : 0, rows, columns});
    output = reinterpret_cast<std::byte*>(own(product.output_.scratch_bytes() / 4));
    bytes = allocator.bytes();
  }

  /// The packed block of a. It is transposed, except for AMX.
  Target a = {};
  float *b, *parts;
  std::byte* output;
  int64_t bytes;
};

class Product::Worker {
 public:
  Worker(const Product& product, const Addresses& at, int64_t index)
      : product_(product),
        a_(at.operands[product.is_swapped_]),
        b_(product.right_of(at)),
        memory_(product, at.scratch, index) {}

  const Scratch& memory() const { return memory_; }

  /// Computes the piece into c. `next` is the piece that will probably follow.
  void compute(const ResultBlock& piece, const ResultBlock& next, Target c) const {
    const int64_t step = product_.block_.depth;
    const auto step_of = [&](ResultBlock whole, int64_t done) {
      whole.first += done;
      whole.sizes.depth = std::min(step, whole.sizes.depth - done);
      return whole;
    };
    for (int64_t done = 0; done < piece.sizes.depth; done += step) {
      add_step(step_of(piece, done),
               done + step < piece.sizes.depth ? step_of(piece, done + step) : step_of(next, 0), c,
               done > 0);
    }
  }

 private:
  void add_step(const ResultBlock& now, const ResultBlock& next, Target c, bool accumulates) const {
    const Product& p = product_;
    const auto multiply = p.is_narrow_ ? simd::bf16::multiply : simd::multiply;
    const auto [rows, columns, depth] = now.sizes;
    const Source a = left(now.row, now.first, rows, depth);
    if (p.strips_ == Strips::unpacked && b_.codes) {
      for (int64_t row = 0; row < rows; ++row) {
        simd::multiply_codes(*b_.codes, {now.column, now.first, columns, depth}, a.row(row),
                             c.row(row), accumulates);
      }
      return;
    }
    if (p.strips_ == Strips::unpacked) {
      const Source b = {reinterpret_cast<const float*>(b_.data), p.b_.row};
      return multiply(now.sizes, a, b.from(now.first, now.column), c, accumulates,
                      {rows_in(a_, p.a_, next.row, next.first, next.sizes.rows, next.sizes.depth)});
    }
    const bool is_packed = p.strips_ != Strips::packed_by_block;
    if (!is_packed) p.pack_strips(b_, now.first, now.column, depth, columns, memory_.b);
    const float* strip = is_packed ? packed(now) : memory_.b;
    const int64_t words = p.words(depth), count = ceil_div(columns, p.strip_);
    const simd::Rows next_a =
        rows_in(a_, p.a_, next.row, next.first, next.sizes.rows, next.sizes.depth);
    const simd::Rows next_b =
        is_packed || b_.codes
            ? simd::Rows()
            : rows_in(b_.data, p.b_, next.first, next.column, next.sizes.depth, next.sizes.columns);
    if (p.splits_) {
      const simd::Rows next_strips =
          simd::rows_of(packed(next), 1, p.words(next.sizes.depth) * next.sizes.columns, 0);
      return simd::amx::multiply_split(now.sizes, a, {strip, 0}, c, accumulates,
                                       {is_packed ? next_strips : next_b, next_a});
    }
    for (int64_t i = 0; i < count; ++i, strip += words * p.strip_) {
      const float* const next_strip = !is_packed      ? nullptr
                                      : i + 1 < count ? strip + words * p.strip_
                                                      : packed(next);
      multiply({rows, std::min(p.strip_, columns - i * p.strip_), words}, a, {strip, p.strip_},
               c.from(0, i * p.strip_), accumulates,
               {is_packed && rows >= 12 ? simd::rows_of(next_strip, 1, words * p.strip_, 0)
                                        : next_b.part(i, count),
                next_a.part(i, count)});
    }
  }

  simd::Rows rows_in(const std::byte* x, MatrixStrides strides, int64_t row, int64_t column,
                     int64_t rows, int64_t columns) const {
    const auto [all_rows, all_columns, depth] = product_.sizes_;
    if ((all_rows + all_columns) * depth < least_to_prefetch) return {};
    const int64_t size = product_.is_narrow_ ? 2 : 4;
    if (strides.column != 1) std::swap(rows, columns);
    return {x + size * (row * strides.row + column * strides.column), rows, size * columns,
            size * std::max(strides.row, strides.column)};
  }

  Source left(int64_t row, int64_t first, int64_t rows, int64_t depth) const {
    const Product& p = product_;
    if (!p.is_narrow_ && !p.packs_a_)
      return Source{reinterpret_cast<const float*>(a_), p.a_.row, p.a_.column}.from(row, first);
    if (!p.packs_a_) {
      return Source{reinterpret_cast<const float*>(a_), p.words(p.a_.row), p.a_.column}.from(
          row, p.words(first));
    }
    if (p.uses_tiles_) {
      const simd::Matrix<const uint16_t> a = {reinterpret_cast<const uint16_t*>(a_), p.a_.row,
                                              p.a_.column};
      simd::bf16::pack_rows(a.from(row, first), rows, depth, memory_.a);
      return memory_.a;
    }
    p.pack(a_, {p.a_.column, p.a_.row}, first, row, depth, rows, memory_.a);
    return memory_.a.transposed();
  }

  const float* packed(const ResultBlock& step) const {
    const Product& p = product_;
    const float* all =
        p.strips_ == Strips::packed_once ? reinterpret_cast<const float*>(b_.data) : memory_.b;
    return all + p.words(step.first) * round_up(p.sizes_.columns, p.strip_) +
           step.column * p.words(step.sizes.depth);
  }

  const Product& product_;
  const std::byte* a_;
  Right b_;
  Scratch memory_;
};

Product::Product(const Site& site, simd::ProductSizes sizes, MatrixStrides a, MatrixStrides b,
                 bool is_swapped, const std::optional<simd::Codes>& codes)
    : sizes_(sizes),
      a_(a),
      b_(b),
      codes_(codes),
      is_narrow_(site.operand_dtype != DType::f32),
      splits_(!is_narrow_ && !codes && simd::amx::pays_to_split(sizes)),
      uses_tiles_(splits_ || (is_narrow_ && simd::amx::is_available())),
      is_swapped_(is_swapped),
      // In f32, only rows that are whole pages apart evict each other too much.
      packs_a_(is_narrow_ ? a.column != 1 || a.row % 2 != 0 || sizes.depth % 2 != 0
                          : !splits_ && a.column % 1024 == 0 && sizes.columns > 16),
      threads_(site.threads),
      strip_(is_narrow_ ? 64
             : splits_  ? simd::amx::split_strip
                        : simd::strip_columns()),
      output_(site, 0) {
  choose_blocks();
  output_ = EpilogueWriter(site, block_.rows * block_.columns);
  const bool is_one_strip = b.row <= strip_;
  if (codes && codes->can_multiply() && b.row == 1 && a.column == 1 &&
      sizes.rows <= few_rows_for_codes) {
    strips_ = Strips::unpacked;
    if (depth_parts_ == 1) block_.depth = sizes.depth;
  } else if (site.may_pack && !codes && !splits_ && !is_swapped && sizes.columns >= strip_ / 2) {
    strips_ = Strips::packed_once;
  } else if (!is_narrow_ && !codes && !splits_ && b.column == 1 &&
             (sizes.rows <= few_rows || is_one_strip)) {
    strips_ = Strips::unpacked;
  } else if (sizes.rows > 2 * block_.rows && 4 * packed_size() <= most_packed_bytes) {
    strips_ = Strips::packed_first;
  } else {
    strips_ = Strips::packed_by_block;
  }
}

Product::Right Product::right_of(const Addresses& at) const {
  Right b = {at.operands[!is_swapped_], codes_};
  if (b.codes) b.codes->bytes = at.in<uint8_t>(1);
  if (b.codes && b.codes->bits < 16) {
    b.codes->zeros = at.in<float>(2);
    b.codes->scales = at.in<float>(3);
    if (b.codes->has_numbers) b.codes->numbers = at.in<float>(4);
  }
  return b;
}

void Product::choose_blocks() {
  const auto [rows, columns, depth] = sizes_;
  block_.depth = std::min(depth, is_narrow_ ? 2 * step_words : step_words);
  // A few rows are as slow as reading b, and a vector unit does the work of many elements.
  workers_ = threads_.parts(std::max<int64_t>(rows, 8) * columns * depth / 16, 1);
  if (workers_ > 1 && rows * columns <= 128 * 128 && depth >= 8 * std::max(rows, columns) &&
      depth >= 4 * block_.depth) {
    workers_ = depth_parts_ = std::min(workers_, depth / block_.depth);
    block_ = {rows, columns, block_.depth};
    return;
  }
  // Narrow blocks may be taller, and low ones wider.
  const int64_t room = most_rows * most_columns;
  const int64_t width = depth <= 64 ? 2048 : most_columns;
  int64_t across = ceil_div(columns, width);
  int64_t down = ceil_div(
      rows, std::clamp<int64_t>(std::min(room / ceil_div(columns, across), room / block_.depth), 6,
                                most_rows));
  // The number of blocks then grows until the workers have equal shares.
  while (across * down % workers_ != 0 && across * down < 4 * workers_) {
    const int64_t height = rows / down, length = columns / across;
    if (height < 12 && length < 2 * strip_) break;
    ++(height >= 12 && (height >= length || depth <= 64 || length < 2 * strip_) ? down : across);
  }
  block_.rows = share_of(rows, down, uses_tiles_ ? 2 * simd::amx::side : 6);
  block_.columns = share_of(columns, across, strip_);
  workers_ = std::min(workers_, ceil_div(rows, block_.rows) * ceil_div(columns, block_.columns));
}

int64_t Product::words(int64_t depth) const {
  return splits_ ? simd::amx::split_words(depth) : is_narrow_ ? ceil_div(depth, 2) : depth;
}

int64_t Product::packed_size() const {
  return words(sizes_.depth) * round_up(sizes_.columns, strip_);
}

void Product::pack(const std::byte* x, MatrixStrides strides, int64_t row, int64_t column,
                   int64_t rows, int64_t columns, Target y) const {
  const auto as = [&]<class T>(T) {
    return simd::Matrix<const T>{reinterpret_cast<const T*>(x), strides.row, strides.column}.from(
        row, column);
  };
  is_narrow_ ? simd::bf16::pack(as(uint16_t{}), rows, columns, y)
             : simd::pack(as(0.0F), rows, columns, y);
}

/// The tile is in the terms of b, which may be the transpose of the stored matrix.
void Product::widen_strip(const simd::Codes& b, simd::CodeTile tile, float* strip) const {
  if (b_.column == 1) return simd::widen_codes(b, tile, {strip, strip_});
  constexpr int64_t band = 16;
  std::array<float, band * step_words> stored;
  for (int64_t at = 0; at < tile.columns; at += band) {
    const int64_t count = std::min(band, tile.columns - at);
    const Target wide = {stored.data(), tile.rows};
    simd::widen_codes(b, {tile.column + at, tile.row, count, tile.rows}, wide);
    simd::pack(wide.transposed(), tile.rows, count, {strip + at, strip_});
  }
}

void Product::pack_strips(const Right& b, int64_t row, int64_t column, int64_t rows,
                          int64_t columns, float* strips) const {
  if (b.codes) {
    for (int64_t at = 0; at < columns; at += strip_)
      widen_strip(*b.codes, {row, column + at, rows, std::min(strip_, columns - at)},
                  strips + at * rows);
    return;
  }
  if (splits_) {
    const Source whole = {reinterpret_cast<const float*>(b.data), b_.row, b_.column};
    return simd::amx::split(whole.from(row, column), rows, columns, strips);
  }
  // A few rows at a time, so that b is read in the order in which it lies.
  const int64_t band = b_.column == 1 ? 16 : rows;
  for (int64_t first = 0; first < rows; first += band) {
    for (int64_t at = 0; at < columns; at += strip_) {
      pack(b.data, b_, row + first, column + at, std::min(band, rows - first),
           std::min(strip_, columns - at),
           {strips + at * words(rows) + words(first) * strip_, strip_});
    }
  }
}

void Product::pack_whole(const Right& b, float* strips, const Threads& threads) const {
  const int64_t width = 4 * strip_, across = ceil_div(sizes_.columns, width);
  threads.for_each(
      ceil_div(sizes_.depth, block_.depth) * across, block_.depth * std::min(width, sizes_.columns),
      [&](int64_t i) {
        const int64_t row = i / across * block_.depth, column = i % across * width;
        const int64_t rows = std::min(block_.depth, sizes_.depth - row);
        pack_strips(b, row, column, rows, std::min(width, sizes_.columns - column),
                    strips + words(row) * round_up(sizes_.columns, strip_) + column * words(rows));
      });
}

void Product::run(const Addresses& at) const {
  const auto [rows, columns, depth] = sizes_;
  const Scratch shared(*this, at.scratch, 0);
  if (strips_ == Strips::packed_first) pack_whole(right_of(at), shared.b, threads_);

  if (depth_parts_ > 1) {
    const int64_t steps = ceil_div(depth, block_.depth), size = rows * columns;
    threads_.each_alone(depth_parts_, [&](int64_t part) {
      const int64_t begin = steps * part / depth_parts_ * block_.depth;
      const int64_t end = std::min(steps * (part + 1) / depth_parts_ * block_.depth, sizes_.depth);
      Worker(*this, at, part)
          .compute({0, 0, begin, {sizes_.rows, sizes_.columns, end - begin}}, {},
                   {shared.parts + part * size, sizes_.columns});
    });
    return EpilogueWriter::PerThread(output_, at, shared.output)
        .write({0, rows, columns, columns}, [&](Target c) {
          simd::reduce_columns(Reduction::sum, shared.parts, depth_parts_, size, c.data);
        });
  }

  const int64_t across = ceil_div(columns, block_.columns),
                count = ceil_div(rows, block_.rows) * across;
  const auto piece = [&](int64_t i) {
    const int64_t row = i / across * block_.rows, column = i % across * block_.columns;
    return ResultBlock{row,
                       column,
                       0,
                       {std::min(block_.rows, sizes_.rows - row),
                        std::min(block_.columns, sizes_.columns - column), sizes_.depth}};
  };
  threads_.deal(count, workers_, [&](Threads::Queue& queue) {
    const Worker worker(*this, at, queue.worker());
    const EpilogueWriter::PerThread writer(output_, at, worker.memory().output);
    for (int64_t i = 0; queue.take(i);) {
      const ResultBlock now = piece(i),
                        next = i + 1 < count && count > workers_ ? piece(i + 1) : ResultBlock();
      writer.write({now.row * sizes_.columns + now.column, now.sizes.rows, now.sizes.columns,
                    sizes_.columns},
                   [&](Target c) { worker.compute(now, next, c); });
    }
  });
}

void Product::install(Kernel& kernel) const {
  kernel.flops = 2 * sizes_.rows * sizes_.columns * sizes_.depth;
  kernel.scratch_bytes = Scratch(*this, nullptr, 0).bytes;
  kernel.run = [*this](const Addresses& at) { run(at); };
  if (strips_ != Strips::packed_once) return;
  kernel.packing = {to_string(Ints{sizes_.depth, sizes_.columns, b_.row, b_.column, strip_}),
                    4 * packed_size(), [*this](const std::byte* b, std::byte* strips) {
                      pack_whole({b}, reinterpret_cast<float*>(strips), threads_);
                    }};
}

}  // namespace taut::cpu
