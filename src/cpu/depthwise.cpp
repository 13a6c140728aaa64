// A depthwise convolution and both its gradients are sums of products of channel vectors. They
// differ only in which vectors, and that is listed in advance for one sample.

#include <numeric>

#include "cpu/conv.hpp"
#include "cpu/epilogue_writer.hpp"
#include "cpu/simd/simd.hpp"
#include "cpu/simd/windows.hpp"

namespace taut::cpu {
namespace {

using Result = Convolution::Result;

// The size of the band of positions that a thread takes at once, which should stay in L1.
constexpr int64_t band_elements = 4096;

int64_t area_of(const Shape& shape) { return element_count(spatial_axes(shape)); }

/// The terms of many sums.
class Sums {
 public:
  /// term(output position, tap) gives the number of the sum, and its pair of positions.
  template <class Term>
  Sums(const Convolution& conv, int64_t count, const Term& term) : ends_(count + 1) {
    const auto taps = conv.op.window.taps(conv.x);
    const auto for_each = [&](const auto& visit) {
      for (int64_t position = 0; position < std::ssize(taps); ++position) {
        for (const Window::Tap& tap : taps[position]) visit(term(position, tap));
      }
    };
    for_each([&](const std::array<int64_t, 3>& each) { ++ends_[each[0] + 1]; });
    std::partial_sum(ends_.begin(), ends_.end(), ends_.begin());
    pairs_.resize(ends_.back());
    for_each([&](const std::array<int64_t, 3>& each) {
      pairs_[ends_[each[0]]++] = {static_cast<int32_t>(each[1] * conv.x[1]),
                                  static_cast<int32_t>(each[2] * conv.x[1])};
    });
  }

  HostBytes host_bytes(const Convolution& conv) const {
    return {4 * std::ssize(ends_) + 8 * std::ssize(pairs_), conv.op.window.taps_bytes(conv.x)};
  }

  std::span<const simd::OffsetPair> operator[](int64_t sum) const {
    return {pairs_.data() + (sum > 0 ? ends_[sum - 1] : 0), pairs_.data() + ends_[sum]};
  }

 private:
  std::vector<int32_t> ends_;
  std::vector<simd::OffsetPair> pairs_;
};

void install_for_activations(const Convolution& conv, const Site& site, Kernel& kernel) {
  const bool is_forward = conv.result == Result::y;
  const int64_t channels = conv.x[1], taps = area_of(conv.w);
  const int64_t from = area_of(is_forward ? conv.x : conv.y),
                to = area_of(is_forward ? conv.y : conv.x);
  const auto sums = std::make_shared<const Sums>(conv, to, [&](int64_t position, Window::Tap tap) {
    return is_forward ? std::array{position, tap.input, tap.offset}
                      : std::array{tap.input, position, tap.offset};
  });
  const int64_t band = std::min(ceil_div(band_elements, channels), to), bands = ceil_div(to, band);
  const int64_t items = conv.x[0] * bands,
                workers = site.threads.parts(items, band * channels * taps / 4);
  const EpilogueWriter output(site, band * channels);
  const int64_t weight_bytes = round_up(4 * taps * channels, 64);
  kernel.host_bytes = sums->host_bytes(conv);
  kernel.scratch_bytes = weight_bytes + workers * output.scratch_bytes();
  kernel.run = [=, threads = site.threads](const Addresses& at) {
    auto* const weights = reinterpret_cast<float*>(at.scratch);
    simd::transpose(at.in(1), taps, weights, channels, taps, channels);
    threads.deal(items, workers, [&](Threads::Queue& queue) {
      const EpilogueWriter::PerThread writer(
          output, at, at.scratch + weight_bytes + queue.worker() * output.scratch_bytes());
      for (int64_t i = 0; queue.take(i);) {
        const int64_t sample = i / bands, first = i % bands * band,
                      count = std::min(band, to - first);
        writer.write(
            {(sample * to + first) * channels, count, channels, channels}, [&](simd::Target y) {
              for (int64_t row = 0; row < count; ++row)
                simd::sum_products((*sums)[first + row], at.in(0) + sample * from * channels,
                                   weights, channels, y.row(row), false);
            });
      }
    });
  };
}

void install_for_weights(const Convolution& conv, const Site& site, Kernel& kernel) {
  const int64_t channels = conv.x[1], taps = area_of(conv.w), x_area = area_of(conv.x),
                y_area = area_of(conv.y);
  const int64_t band = std::max<int64_t>(band_elements / channels, 32),
                bands = ceil_div(y_area, band);
  const auto sums =
      std::make_shared<const Sums>(conv, bands * taps, [&](int64_t position, Window::Tap tap) {
        return std::array{position / band * taps + tap.offset, tap.input, position};
      });
  const int64_t items = conv.x[0] * bands, size = taps * channels;
  // Each thread gets several parts, since the error of an f32 sum grows with its length.
  const int64_t parts = std::min(items, 4 * site.threads.parts(items, band * size / 4));
  kernel.host_bytes = sums->host_bytes(conv);
  kernel.scratch_bytes = 4 * (parts + 1) * size;
  kernel.run = [=, threads = site.threads](const Addresses& at) {
    auto* const totals = reinterpret_cast<float*>(at.scratch);
    threads.for_each(parts, items / parts * std::min(band, y_area) * size / 4, [&](int64_t part) {
      const int64_t first = items * part / parts;
      for (int64_t i = first; i < items * (part + 1) / parts; ++i) {
        for (int64_t tap = 0; tap < taps; ++tap) {
          simd::sum_products((*sums)[i % bands * taps + tap],
                             at.in(0) + i / bands * x_area * channels,
                             at.in(1) + i / bands * y_area * channels, channels,
                             totals + (part + 1) * size + tap * channels, i > first);
        }
      }
    });
    simd::reduce_columns(Reduction::sum, totals + size, parts, size, totals);
    simd::transpose(totals, channels, at.out(), taps, channels, taps);
  };
}

}  // namespace

bool suits_depthwise(const Convolution& conv) {
  // The lists are per position, which only pays with several channels.
  constexpr int64_t fewest_channels = 8, most_terms = 1 << 22;
  const int64_t channels = conv.x[1];
  return conv.op.groups == channels && conv.y[1] == channels && channels >= fewest_channels &&
         area_of(conv.y) * area_of(conv.w) <= most_terms &&
         std::max({area_of(conv.x), area_of(conv.y), area_of(conv.w)}) * channels <= INT32_MAX;
}

void install_depthwise(const Convolution& conv, const Site& site, Kernel& kernel) {
  (conv.result == Result::w ? install_for_weights : install_for_activations)(conv, site, kernel);
}

}  // namespace taut::cpu
