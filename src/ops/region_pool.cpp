#include "ops/region_pool.hpp"

#include <algorithm>
#include <cmath>

#include "ops/rules.hpp"

namespace taut {
namespace {

struct PixelTap {
  int64_t pixel;
  double weight;
};
using Taps = std::vector<PixelTap>;

/// One axis of one bin. Its ends come from the user's data, and may be anything.
struct Bin {
  double start, end;
  /// The length is equal for all bins of a box, which end - start may not be after rounding.
  double length;
  int64_t pixels;

  Taps whole_pixels() const {
    Taps taps;
    for (int64_t i = 0; i < pixels; ++i) {
      const auto at = static_cast<double>(i);
      if (start < at + 1 && at < end) taps.push_back({i, 1});
    }
    return taps;
  }

  /// A sample more than a pixel outside the image counts as zero. For a mean, the weights are
  /// divided by the number of samples.
  Taps sampled(int64_t wanted, bool is_mean) const {
    const double count = wanted > 0 ? static_cast<double>(wanted) : std::ceil(length);
    const double step = length / count, share = is_mean ? 1 / count : 1;
    const auto limit = static_cast<double>(pixels);
    if (!(count > 0) || !std::isfinite(step)) return {};
    // Samples that adapt are over half a pixel apart, so only so many can lie in the image.
    const double skipped = wanted > 0 ? 0 : std::max(std::floor((-1 - start) / step) - 1, 0.0);
    const double left = wanted > 0 ? count : std::clamp(count - skipped, 0.0, 2 * limit + 8);
    Taps taps;
    for (int64_t i = 0; i < static_cast<int64_t>(left); ++i) {
      const double at = start + (skipped + static_cast<double>(i) + 0.5) * step;
      if (!(at >= -1 && at <= limit)) continue;
      const double inside = std::clamp(at, 0.0, limit - 1), fraction = inside - std::floor(inside);
      const auto low = static_cast<int64_t>(inside);
      taps.push_back({low, (1 - fraction) * share});
      taps.push_back({std::min(low + 1, pixels - 1), fraction * share});
    }
    if (std::ssize(taps) < static_cast<int64_t>(2 * std::min(count, 0x1p60)))
      taps.push_back({0, 0});
    return taps;
  }
};

/// For each bin of a box along spatial axis i.
std::vector<Taps> taps_along(const RegionPool& pool, const Evaluation& op, int64_t box, int i) {
  const double start = op.in[1].real(4 * box + 1 - i), end = op.in[1].real(4 * box + 3 - i);
  const auto edge = [&](int64_t bin) {
    return start + (end - start) * static_cast<double>(bin) / static_cast<double>(pool.size[i]);
  };
  const double length = static_cast<float>(end - start) / static_cast<double>(pool.size[i]);
  std::vector<Taps> bins;
  for (int64_t k = 0; k < pool.size[i]; ++k) {
    const Bin bin = {edge(k), edge(k + 1), length, op.in[0].shape()[2 + i]};
    bins.push_back(pool.samples < 0 ? bin.whole_pixels()
                                    : bin.sampled(pool.samples, !pool.takes_max));
  }
  return bins;
}

/// Calls visit(y index, tap into x) for each term of the result.
template <class Visit>
void for_each_term(const RegionPool& pool, const Evaluation& op, Visit visit) {
  const In& x = op.in[0];
  const int64_t channels = x.shape()[1], width = x.shape()[3], area = x.shape()[2] * width;
  const auto value_of = [&](const PixelTap& tap) { return tap.weight * x.real(tap.pixel); };
  Taps terms;
  for (int64_t box = 0, y_index = 0; box < op.in[2].size(); ++box) {
    const std::vector<Taps> rows = taps_along(pool, op, box, 0),
                            columns = taps_along(pool, op, box, 1);
    for (int64_t bin = 0; bin < channels * pool.size[0] * pool.size[1]; ++bin, ++y_index) {
      const int64_t plane = op.in[2].integer(box) * channels + bin / pool.size[1] / pool.size[0];
      terms.clear();
      for (const PixelTap& row : rows[bin / pool.size[1] % pool.size[0]]) {
        for (const PixelTap& column : columns[bin % pool.size[1]]) {
          terms.push_back(
              {plane * area + row.pixel * width + column.pixel, row.weight * column.weight});
        }
      }
      if (pool.takes_max && !terms.empty()) terms = {std::ranges::max(terms, {}, value_of)};
      for (const PixelTap& term : terms) visit(y_index, term);
    }
  }
}

}  // namespace

TensorType RegionPool::infer(const TensorType& x, const TensorType& boxes,
                             const TensorType& images) const {
  require_float(x);
  require(x.rank() == 4 && x.shape[2] > 0 && x.shape[3] > 0, "{} is not a batch of images", x);
  require(size.size() == 2 && size[0] > 0 && size[1] > 0, "{} is not a height and a width",
          to_string(size));
  require_type(images, {DType::i64, {images.size()}}, "the batch indices");
  require_type(boxes, {x.dtype, {images.size(), 4}}, "the boxes");
  return {x.dtype, {images.size(), x.shape[1], size[0], size[1]}};
}

double RegionPool::terms(const Types& in) const {
  const int64_t bin_area = ceil_div(in[0].shape[2], size[0]) * ceil_div(in[0].shape[3], size[1]);
  return static_cast<double>(samples > 0 ? samples * samples : bin_area);
}

Gradients RegionPool::gradient(const Backward& op) const {
  return {
      emit(RegionPoolGradient{*this}, op.input(0), op.input(1), op.input(2), op.output_gradient())};
}

void RegionPool::evaluate(const Evaluation& op) const {
  std::vector<double> y(op.out[0].size());
  for_each_term(*this, op,
                [&](int64_t i, PixelTap tap) { y[i] += tap.weight * op.in[0].real(tap.pixel); });
  store(y, op.out[0]);
}

TensorType RegionPoolGradient::infer(const TensorType& x, const TensorType& boxes,
                                     const TensorType& images, const TensorType& dy) const {
  require_type(dy, pool.infer(x, boxes, images), "the output's gradient");
  return x;
}

void RegionPoolGradient::evaluate(const Evaluation& op) const {
  std::vector<double> dx(op.out[0].size());
  for_each_term(pool, op,
                [&](int64_t i, PixelTap tap) { dx[tap.pixel] += tap.weight * op.in[3].real(i); });
  store(dx, op.out[0]);
}

}  // namespace taut
