// 3x3 convolutions by Winograd's F(4x4, 3x3). A tile of 4x4 outputs takes 36 products for each pair
// of channels rather than 144. Over many tiles these are 36 products of matrices, one at each point
// of the transformed patches.

#include <numeric>

#include "base/bump_allocator.hpp"
#include "cpu/conv.hpp"
#include "cpu/epilogue_writer.hpp"
#include "cpu/simd/simd.hpp"
#include "cpu/simd/windows.hpp"

namespace taut::cpu {
namespace {

using simd::Target;
using simd::Transform;
using Result = Convolution::Result;

constexpr int64_t points = 36, taps = 9, strip = 64;

/// A channels-last tensor, cut into tiles.
struct Image {
  int64_t height, width, channels;
  /// How far the first tile reaches out.
  int64_t top = 0, left = 0;

  /// `data` is where the patch's channels start in the first pixel.
  template <class Element>
  simd::Patch<Element> patch(Element* data, int64_t row, int64_t column,
                             int64_t pixel_stride) const {
    const auto inside = [](int64_t first, int64_t size) {
      return ((1U << std::clamp<int64_t>(size - first, 0, 6)) - 1) &
             ~((1U << std::max<int64_t>(-first, 0)) - 1);
    };
    row = 4 * row - top, column = 4 * column - left;
    return {data + (row * width + column) * pixel_stride, width * pixel_stride, pixel_stride,
            inside(row, height), inside(column, width)};
  }
  int64_t pixels() const { return height * width; }
};

/// A matrix for each point.
struct MatrixStack {
  MatrixStack() = default;
  /// The extra cache line keeps the matrices from evicting each other.
  MatrixStack(BumpAllocator& allocator, int64_t rows, int64_t row_stride)
      : pitch(row_stride),
        stride(round_up(rows * pitch, 32) + 16),
        data(allocator.take<float>({points, stride})) {}

  Target at(int64_t point) const { return {data + point * stride, pitch}; }
  template <class Element = float>
  simd::Patch<Element> patch(int64_t row) const {
    return {data + row * pitch, 6 * stride, stride};
  }

  int64_t pitch = 0, stride = 0;
  float* data = nullptr;
};

/// The gradient of the input is itself a convolution, with the weights turned around.
struct WinogradGeometry {
  explicit WinogradGeometry(const Convolution& conv) : is_turned(conv.result == Result::x) {
    const Shape &from = is_turned ? conv.y : conv.x, &to = is_turned ? conv.x : conv.y;
    const Ints& pads = conv.op.window.pads_before;
    in = {from[2], from[3], from[1], is_turned ? 2 - pads[0] : pads[0],
          is_turned ? 2 - pads[1] : pads[1]};
    out = {to[2], to[3], to[1]};
    down = ceil_div(out.height, 4), across = ceil_div(out.width, 4), bands = conv.x[0] * down;
  }

  int64_t tiles() const { return bands * across; }
  int64_t strips() const { return ceil_div(out.channels, strip); }
  int64_t first_pixel(int64_t band) const {
    return band / down * out.pixels() + band % down * 4 * out.width;
  }

  /// Transforms some channels of `count` tiles of an image into the rows of `to`.
  void spread(Transform kind, const Image& image, const float* x, int64_t first, int64_t count,
              int64_t channels, const MatrixStack& to) const {
    for (int64_t i = 0, band = first / across, column = first % across; i < count; ++i) {
      const float* const sample = x + band / down * image.pixels() * image.channels;
      simd::transform(kind, image.patch(sample, band % down, column, image.channels), to.patch(i),
                      channels);
      if (++column == across) column = 0, ++band;
    }
  }

  bool is_turned;
  Image in = {}, out = {};
  /// A band is one row of tiles of one sample.
  int64_t down, across, bands;
};

/// Computes the output, or the input's gradient.
class Activations {
 public:
  Activations(const Convolution& conv, const Site& site)
      : of_(conv), threads_(site.threads), output_(site, 0) {
    // Transformed weights are four times as large. Those that fit in the cache are kept, and the
    // others are made again for each block of tiles, which is faster than reading them.
    keeps_weights_ = 4 * points * of_.in.channels * of_.strips() * strip <= most_kept_bytes;
    const int64_t most_tiles = keeps_weights_ ? 32 : 64;
    blocks_ = ceil_div(of_.bands, std::max<int64_t>(most_tiles / of_.across, 1));
    if (blocks_ < 2 * threads_.count())
      groups_ = std::min<int64_t>(of_.strips(),
                                  threads_.count() / std::gcd<int64_t>(blocks_, threads_.count()));
    if (blocks_ * groups_ < threads_.count())
      blocks_ = std::min(of_.bands, ceil_div(threads_.count(), groups_));
    workers_ = std::min<int64_t>(threads_.count(), blocks_ * groups_);
    is_packed_ = keeps_weights_ && site.may_pack;
    output_ = EpilogueWriter(site, 16 * of_.across * strip);
  }

  void install(Kernel& kernel) const {
    kernel.scratch_bytes = shared_bytes() + workers_ * Scratch(*this, nullptr).bytes;
    kernel.run = [*this](const Addresses& at) { run(at); };
    if (!is_packed_) return;
    kernel.packing = {
        "winograd " + to_string(Ints{of_.in.channels, of_.out.channels, of_.is_turned}),
        kept_bytes(), [*this](const std::byte* w, std::byte* kept) {
          keep_weights(reinterpret_cast<const float*>(w), kept);
        }};
  }

 private:
  /// The input channels whose weights are transformed at once.
  static constexpr int64_t step = 32;
  static constexpr int64_t most_kept_bytes = 4 << 20;

  struct Scratch {
    Scratch(const Activations& kernel, std::byte* block) {
      BumpAllocator allocator(block);
      x = {allocator, kernel.block_tiles(), kernel.of_.in.channels};
      y = {allocator, kernel.block_tiles(), strip};
      if (!kernel.keeps_weights_) w = {allocator, step, strip};
      output = allocator.take<std::byte>({kernel.output_.scratch_bytes()});
      bytes = allocator.bytes();
    }

    MatrixStack x, y, w;
    std::byte* output;
    int64_t bytes;
  };

  int64_t block_tiles() const { return ceil_div(of_.bands, blocks_) * of_.across; }
  int64_t shared_bytes() const { return keeps_weights_ && !is_packed_ ? kept_bytes() : 0; }
  int64_t kept_bytes() const { return 4 * of_.strips() * points * kept_strip(nullptr, 0).stride; }
  MatrixStack kept_strip(std::byte* kept, int64_t index) const {
    BumpAllocator allocator(kept);
    MatrixStack stack(allocator, of_.in.channels, strip);
    if (kept) stack.data += index * points * stack.stride;
    return stack;
  }

  /// One step of the input channels, for one strip of the output's.
  void transform_weights(const float* w, int64_t first_in, int64_t first_out, const MatrixStack& to,
                         int64_t to_row) const {
    const int64_t ins = std::min(step, of_.in.channels - first_in),
                  outs = std::min(strip, of_.out.channels - first_out);
    alignas(64) std::array<float, step * taps * strip> turned;
    if (!of_.is_turned) {
      simd::transpose(w + (first_out * of_.in.channels + first_in) * taps, of_.in.channels * taps,
                      turned.data(), strip, ins * taps, outs);
    }
    for (int64_t i = 0; i < ins; ++i) {
      simd::Patch<const float> patch = {&turned[i * taps * strip], 3 * strip, strip};
      if (of_.is_turned) {
        simd::transpose(w + ((first_in + i) * of_.out.channels + first_out) * taps, taps,
                        turned.data(), strip, taps, outs);
        patch = {&turned[(taps - 1) * strip], -3 * strip, -strip};
      }
      simd::transform(Transform::weights, patch, to.patch(to_row + i), outs);
    }
  }

  void keep_weights(const float* w, std::byte* kept) const {
    const int64_t steps = ceil_div(of_.in.channels, step);
    threads_.for_each(of_.strips() * steps, step * strip * points, [&](int64_t i) {
      transform_weights(w, i % steps * step, i / steps * strip, kept_strip(kept, i / steps),
                        i % steps * step);
    });
  }

  /// The weights of the next step, as they lie in the file.
  simd::Rows weights_after(const float* w, int64_t first_in, int64_t first_out) const {
    first_in += step;
    if (first_in >= of_.in.channels) first_in = 0, first_out += strip;
    if (first_out >= of_.out.channels) return {};
    return of_.is_turned ? simd::rows_of(w + (first_in * of_.out.channels + first_out) * taps, step,
                                         strip * taps, of_.out.channels * taps)
                         : simd::rows_of(w + (first_out * of_.in.channels + first_in) * taps, strip,
                                         step * taps, of_.in.channels * taps);
  }

  void multiply_strip(const Addresses& at, const Scratch& memory, int64_t tiles,
                      int64_t index) const {
    const int64_t channels = of_.in.channels,
                  outs = std::min(strip, of_.out.channels - index * strip);
    if (keeps_weights_) {
      const MatrixStack w = kept_strip(is_packed_ ? at.operands[1] : at.scratch, index);
      for (int64_t i = 0; i < points; ++i)
        simd::multiply({tiles, outs, channels}, memory.x.at(i), w.at(i), memory.y.at(i), false,
                       {simd::rows_of(w.at(i + 1).data, 1, channels * strip, 0)});
      return;
    }
    for (int64_t first = 0; first < channels; first += step) {
      transform_weights(at.in(1), first, index * strip, memory.w, 0);
      const simd::Rows next = weights_after(at.in(1), first, index * strip);
      for (int64_t i = 0; i < points; ++i) {
        simd::multiply({tiles, outs, std::min(step, channels - first)},
                       memory.x.at(i).from(0, first), memory.w.at(i), memory.y.at(i), first > 0,
                       {next.part(i, points)});
      }
    }
  }

  void run_block(const Addresses& at, const Scratch& memory,
                 const EpilogueWriter::PerThread& writer, int64_t block, int64_t group) const {
    const int64_t first = of_.bands * block / blocks_, end = of_.bands * (block + 1) / blocks_;
    const int64_t tiles = (end - first) * of_.across, channels = of_.out.channels;
    of_.spread(Transform::input, of_.in, at.in(0), first * of_.across, tiles, of_.in.channels,
               memory.x);
    for (int64_t index = of_.strips() * group / groups_;
         index < of_.strips() * (group + 1) / groups_; ++index) {
      multiply_strip(at, memory, tiles, index);
      const int64_t outs = std::min(strip, channels - index * strip);
      for (int64_t band = first; band < end; ++band) {
        const int64_t pixel = of_.first_pixel(band), pixels = of_.first_pixel(band + 1) - pixel;
        const Image rows = {pixels / of_.out.width, of_.out.width, channels};
        writer.write({pixel * channels + index * strip, pixels, outs, channels}, [&](Target y) {
          for (int64_t i = 0; i < of_.across; ++i) {
            simd::transform(Transform::output,
                            memory.y.patch<const float>((band - first) * of_.across + i),
                            rows.patch(y.data, 0, i, y.row_stride), outs);
          }
        });
      }
    }
  }

  void run(const Addresses& at) const {
    if (keeps_weights_ && !is_packed_) keep_weights(at.in(1), at.scratch);
    threads_.deal(blocks_ * groups_, workers_, [&](Threads::Queue& queue) {
      const Scratch memory(
          *this, at.scratch + shared_bytes() + queue.worker() * Scratch(*this, nullptr).bytes);
      const EpilogueWriter::PerThread writer(output_, at, memory.output);
      for (int64_t i = 0; queue.take(i);) run_block(at, memory, writer, i / groups_, i % groups_);
    });
  }

  WinogradGeometry of_;
  Threads threads_;
  EpilogueWriter output_;
  bool keeps_weights_, is_packed_;
  /// A task is a block of bands, for a group of strips of the output's channels.
  int64_t blocks_, groups_ = 1, workers_;
};

/// A task sums over tiles for a strip of the input's channels and one of the output's. With too few
/// of those for the threads, the tiles are summed in parts.
class WeightGradient {
 public:
  WeightGradient(const Convolution& conv, const Site& site)
      : of_(conv),
        threads_(site.threads),
        output_(site, strip * strip * taps),
        pairs_(of_.strips() * ceil_div(of_.in.channels, strip)),
        parts_(pairs_ >= 2 * threads_.count()
                   ? 1
                   : std::min(threads_.count() / std::gcd<int64_t>(pairs_, threads_.count()),
                              ceil_div(of_.tiles(), step))),
        workers_(std::min<int64_t>(threads_.count(), pairs_ * parts_)) {}

  void install(Kernel& kernel) const {
    kernel.scratch_bytes = shared_bytes() + workers_ * Scratch(*this, nullptr).bytes;
    kernel.run = [*this](const Addresses& at) { run(at); };
  }

 private:
  /// The step is counted in tiles.
  static constexpr int64_t step = 32;
  static constexpr int64_t pair_size = strip * strip * taps;

  struct Scratch {
    Scratch(const WeightGradient& kernel, std::byte* block) {
      BumpAllocator allocator(block);
      x = {allocator, step, strip};
      dy = {allocator, step, strip};
      dw = {allocator, strip, strip};
      output = allocator.take<std::byte>({kernel.output_.scratch_bytes()});
      bytes = allocator.bytes();
    }

    MatrixStack x, dy, dw;
    std::byte* output;
    int64_t bytes;
  };

  int64_t shared_bytes() const { return parts_ > 1 ? 4 * pairs_ * parts_ * pair_size : 0; }

  /// Where the gradient for one pair of strips lies.
  Block block_of(int64_t pair) const {
    const int64_t ins = of_.in.channels, first_in = pair / of_.strips() * strip,
                  first_out = pair % of_.strips() * strip;
    return {(first_out * ins + first_in) * taps, std::min(strip, of_.out.channels - first_out),
            std::min(strip, ins - first_in) * taps, ins * taps};
  }

  void compute(const Addresses& at, const Scratch& memory, int64_t pair, int64_t part,
               Target dw) const {
    const int64_t outs = block_of(pair).rows, ins = block_of(pair).columns / taps;
    const int64_t begin = of_.tiles() * part / parts_, end = of_.tiles() * (part + 1) / parts_;
    for (int64_t first = begin; first < end; first += step) {
      const int64_t tiles = std::min(step, end - first);
      of_.spread(Transform::input, of_.in, at.in(0) + pair / of_.strips() * strip, first, tiles,
                 ins, memory.x);
      of_.spread(Transform::output_gradient, of_.out, at.in(1) + pair % of_.strips() * strip, first,
                 tiles, outs, memory.dy);
      for (int64_t i = 0; i < points; ++i)
        simd::multiply({ins, outs, tiles}, memory.x.at(i).transposed(), memory.dy.at(i),
                       memory.dw.at(i), first > begin);
    }
    constexpr int64_t few = 16;
    alignas(64) std::array<float, few * taps * strip> turned;
    for (int64_t first = 0; first < ins; first += few) {
      const int64_t count = std::min(few, ins - first);
      for (int64_t i = 0; i < count; ++i)
        simd::transform(Transform::weight_gradient, memory.dw.patch<const float>(first + i),
                        {&turned[i * taps * strip], 3 * strip, strip}, outs);
      simd::transpose(turned.data(), strip, dw.data + first * taps, dw.row_stride, outs,
                      count * taps);
    }
  }

  void run(const Addresses& at) const {
    const auto for_each = [&](int64_t items, const auto& visit) {
      threads_.deal(items, workers_, [&](Threads::Queue& queue) {
        const Scratch memory(
            *this, at.scratch + shared_bytes() + queue.worker() * Scratch(*this, nullptr).bytes);
        const EpilogueWriter::PerThread writer(output_, at, memory.output);
        for (int64_t i = 0; queue.take(i);) visit(memory, writer, i);
      });
    };
    if (parts_ == 1) {
      return for_each(pairs_, [&](const Scratch& memory, const EpilogueWriter::PerThread& writer,
                                  int64_t pair) {
        writer.write(block_of(pair), [&](Target dw) { compute(at, memory, pair, 0, dw); });
      });
    }
    const auto partial = [&](int64_t i) {
      return Target{reinterpret_cast<float*>(at.scratch) + i * pair_size, strip * taps};
    };
    for_each(pairs_ * parts_,
             [&](const Scratch& memory, const EpilogueWriter::PerThread&, int64_t i) {
               compute(at, memory, i / parts_, i % parts_, partial(i));
             });
    for_each(pairs_, [&](const Scratch&, const EpilogueWriter::PerThread& writer, int64_t pair) {
      const Block block = block_of(pair);
      writer.write(block, [&](Target dw) {
        simd::pack(partial(pair * parts_), block.rows, block.columns, dw);
        for (int64_t i = block.rows; i < parts_ * block.rows; ++i)
          simd::add_to(dw.row(i % block.rows),
                       partial(pair * parts_ + i / block.rows).row(i % block.rows), block.columns);
      });
    });
  }

  WinogradGeometry of_;
  Threads threads_;
  EpilogueWriter output_;
  int64_t pairs_, parts_, workers_;
};

}  // namespace

bool suits_winograd(const Convolution& conv) {
  const Window& window = conv.op.window;
  const auto is_small = [](int64_t pad) { return 0 <= pad && pad <= 2; };
  if (conv.op.groups != 1 || window.size != Ints{3, 3} || window.strides != Ints{1, 1} ||
      window.dilations != Ints{1, 1} || !std::ranges::all_of(window.pads_before, is_small) ||
      !std::ranges::all_of(window.pads_after, is_small)) {
    return false;
  }
  // Otherwise the transforms, or the unused parts of tiles, cost what the products save.
  constexpr int64_t fewest_channels = 32, fewest_tiles = 16;
  const WinogradGeometry of(conv);
  return std::min(of.in.channels, of.out.channels) >= fewest_channels &&
         of.tiles() >= fewest_tiles && 2 * points * of.down * of.across <= taps * of.out.pixels();
}

void install_winograd(const Convolution& conv, const Site& site, Kernel& kernel) {
  conv.result == Result::w ? WeightGradient(conv, site).install(kernel)
                           : Activations(conv, site).install(kernel);
}

}  // namespace taut::cpu
