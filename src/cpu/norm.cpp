#include "ops/norm.hpp"

#include <cmath>

#include "cpu/epilogue_writer.hpp"
#include "cpu/simd/simd.hpp"

namespace taut::cpu {
namespace {

/// A norm's input as rows of features: the last axis, or the channels of a channels-last tensor.
/// The rows are cut into pieces, each with its own partial sums of the features.
struct NormMatrix {
  /// The most rows in one piece. The rounding error of an f32 sum can grow with its length.
  static constexpr int64_t most_rows = 256;

  NormMatrix(const Site& site, const Norm& norm)
      : columns(site.shape(1)[0]),
        rows(element_count(site.shape(0)) / columns),
        pieces(std::min(round_up(ceil_div(rows, most_rows), site.threads.parts(rows, 2 * columns)),
                        rows)),
        epsilon(static_cast<float>(norm.epsilon)),
        threads(site.threads),
        band(std::min(ceil_div(4096, columns), rows)),
        output(site, band * columns) {}

  /// Calls visit(first row, rows, where their results go) for bands that fit in the cache.
  template <class Visit>
  void write_bands(const Addresses& at, const Visit& visit) const {
    threads.split(ceil_div(rows, band), 2 * band * columns, [&](Part part) {
      const EpilogueWriter::PerThread writer(
          output, at, at.scratch + sums_bytes() + part.index * output.scratch_bytes());
      for (int64_t first = part.begin * band; first < std::min(part.end * band, rows);
           first += band) {
        const simd::NormRows in = {std::min(band, rows - first), columns,
                                   at.in(0) + first * columns, nullptr};
        writer.write({first * columns, in.rows, columns, columns},
                     [&](simd::Target y) { visit(first, in, y.data); });
      }
    });
  }

  /// Calls visit(piece, its first row, its rows).
  template <class Visit>
  void for_each_piece(const float* x, const float* dy, const Visit& visit) const {
    threads.for_each(pieces, 2 * ceil_div(rows, pieces) * columns, [&](int64_t piece) {
      const int64_t first = rows * piece / pieces, count = rows * (piece + 1) / pieces - first;
      const int64_t at = first * columns;
      visit(piece, first, simd::NormRows{count, columns, x + at, dy ? dy + at : nullptr});
    });
  }

  // The scratch holds two partial sums for each piece, and one more row of features.
  int64_t sums_bytes() const {
    return round_up((2 * pieces + 1) * columns * size_of(DType::f32), 64);
  }
  int64_t scratch_bytes() const {
    return sums_bytes() +
           threads.parts(ceil_div(rows, band), 2 * band * columns) * output.scratch_bytes();
  }
  float* partial(const Addresses& at, int which, int64_t piece = 0) const {
    return reinterpret_cast<float*>(at.scratch) + (which * pieces + piece) * columns;
  }
  void add_up(const Addresses& at, int which, float* total) const {
    simd::reduce_columns(Reduction::sum, partial(at, which), pieces, columns, total);
  }

  float inverse_deviation(float variance) const { return 1 / std::sqrt(variance + epsilon); }

  int64_t columns, rows, pieces;
  float epsilon;
  Threads threads;
  int64_t band;
  EpilogueWriter output;
};

void layer_norm(const NormMatrix& m, bool centered, const Addresses& at) {
  m.write_bands(at, [&](int64_t row, simd::NormRows in, float* y) {
    simd::layer_norm(in, {at.in(1), m.epsilon, centered}, at.in(2), y,
                     m.output.other_result(at, 1) + row, m.output.other_result(at, 2) + row);
  });
}

void layer_norm_gradient(const NormMatrix& m, bool centered, const Addresses& at) {
  m.for_each_piece(at.in(0), at.in(4), [&](int64_t piece, int64_t row, simd::NormRows in) {
    float *const dscale = m.partial(at, 0, piece), *const dbias = m.partial(at, 1, piece);
    simd::fill(dscale, m.columns, 0);
    simd::fill(dbias, m.columns, 0);
    simd::layer_norm_gradient(in, {at.in(1), m.epsilon, centered}, at.in(2) + row, at.in(3) + row,
                              at.out(0) + row * m.columns, dscale, dbias);
  });
  m.add_up(at, 0, at.out(1));
  m.add_up(at, 1, at.out(2));
}

void batch_norm(const NormMatrix& m, const Addresses& at) {
  const float *const scale = at.in(1), *const bias = at.in(2);
  float *const mean = m.output.other_result(at, 1), *const variance = m.output.other_result(at, 2);
  m.for_each_piece(at.in(0), nullptr, [&](int64_t piece, int64_t, simd::NormRows in) {
    simd::column_statistics(in, m.partial(at, 0, piece), m.partial(at, 1, piece));
  });
  simd::pool_statistics(m.partial(at, 0), m.partial(at, 1), m.pieces, m.rows, m.columns, mean,
                        variance);

  float* const slope = m.partial(at, 2);
  for (int64_t c = 0; c < m.columns; ++c) slope[c] = scale[c] * m.inverse_deviation(variance[c]);
  m.write_bands(at, [&](int64_t, simd::NormRows in, float* y) {
    simd::column_affine(in, mean, slope, bias, nullptr, y);
  });
}

// With r = 1 / deviation: dx = scale r (dy - mean(dy) - (x - mean) r^2 mean(dy (x - mean))).
void batch_norm_gradient(const NormMatrix& m, const Addresses& at) {
  const float *const scale = at.in(1), *const mean = at.in(2), *const variance = at.in(3);
  float *const dscale = at.out(1), *const dbias = at.out(2);
  m.for_each_piece(at.in(0), at.in(4), [&](int64_t piece, int64_t, simd::NormRows in) {
    simd::column_moments(in, mean, m.partial(at, 0, piece), m.partial(at, 1, piece));
  });
  m.add_up(at, 0, dbias);
  m.add_up(at, 1, dscale);

  float *const slope = m.partial(at, 0), *const shift = m.partial(at, 1);
  float* const dy_slope = m.partial(at, 2);
  const auto count = static_cast<float>(m.rows);
  for (int64_t c = 0; c < m.columns; ++c) {
    const float r = m.inverse_deviation(variance[c]);
    dscale[c] *= r;
    dy_slope[c] = scale[c] * r;
    slope[c] = -dy_slope[c] * r * dscale[c] / count;
    shift[c] = -dy_slope[c] * dbias[c] / count;
  }
  m.for_each_piece(at.in(0), at.in(4), [&](int64_t, int64_t row, simd::NormRows in) {
    simd::column_affine(in, mean, slope, shift, dy_slope, at.out(0) + row * m.columns);
  });
}

}  // namespace

MaybeKernel norm_kernel(const Site& site) {
  const auto* gradient = site.node.op.as<NormGradient>();
  const Norm* norm = gradient ? &gradient->norm : site.node.op.as<Norm>();
  if (!norm || !site.is_f32()) return std::nullopt;

  const NormMatrix m(site, *norm);
  Kernel kernel = site.row_major();
  kernel.in_place = {{0, 0}};
  if (gradient) kernel.in_place.push_back({0, 4});
  kernel.scratch_bytes = m.scratch_bytes();

  if (norm->kind == NormKind::batch) {
    kernel.operand_strides[0] = kernel.result_strides[0] = channels_last_strides(site.shape(0));
    if (gradient) kernel.operand_strides[4] = kernel.operand_strides[0];
    kernel.run = std::bind_front(gradient ? batch_norm_gradient : batch_norm, m);
  } else {
    kernel.run = std::bind_front(gradient ? layer_norm_gradient : layer_norm, m,
                                 norm->kind == NormKind::layer);
  }
  return kernel;
}

}  // namespace taut::cpu
