// Fourier transforms, windows and mel filters.

#include <algorithm>
#include <numbers>

#include "import/lowerings/common.hpp"
#include "ops/fourier.hpp"
#include "ops/indexing.hpp"

namespace taut {
namespace {

int64_t size_input(const OnnxNode& node, size_t index, int64_t least = 1) {
  const int64_t size = node.integer(index);
  require(least <= size && size <= INT32_MAX, "input {} must be from {} to {}, but is {}", index,
          least, INT32_MAX, size);
  return size;
}

/// Transforms real or complex vectors [..., steps, 1 or 2], after cutting or padding to `length`.
Value fourier(Value x, int64_t length, bool is_inverse) {
  const int last = x.rank() - 1;
  require(x.shape()[last] == 1 || x.shape()[last] == 2,
          "the last axis must have size 1 or 2, not {}", x.shape()[last]);
  const Value y = emit(Fourier{is_inverse}, fit_axis(fit_axis(x, last - 1, length), last, 2));
  return is_inverse ? y / real(length) : y;
}

Value lower_half(Value spectrum) {
  const int axis = spectrum.rank() - 2;
  return slice_axis(spectrum, axis, 0, spectrum.shape()[axis] / 2 + 1);
}

/// Each bin also stands for its mirror image, unless it is its own.
Value real_signal_of(Value half, int64_t length) {
  const int axis = half.rank() - 2;
  const int64_t bins = length / 2 + 1;
  std::vector<double> copies(table_size({bins}), 2);
  copies[0] = 1;
  if (length % 2 == 0) copies.back() = 1;
  const Value weighted =
      fit_axis(half, axis, bins) * constant_reals(half.graph(), {half.dtype(), {bins, 1}}, copies);
  return slice_axis(fourier(weighted, length, true), axis + 1, 0, 1);
}

Values lower_dft(const OnnxNode& node) {
  const Value input = node.input(0, {.least_rank = 2});
  const int64_t given = node.opset() < 20        ? node.attribute("axis", 1)
                        : node.optional_input(2) ? node.integer(2)
                                                 : -2;
  const int axis = resolve_axis(given, input.rank()), inner = input.rank() - 2;
  require(axis <= inner,
          "the last axis holds the parts of complex numbers, and cannot be transformed");
  const bool is_inverse = node.attribute("inverse", false),
             is_half = node.attribute("onesided", false);
  const int64_t steps = input.shape()[axis];
  const int64_t length = node.optional_input(1)  ? size_input(node, 1)
                         : is_inverse && is_half ? 2 * (steps - 1)
                                                 : steps;
  require(length > 0, "the signal is empty");

  const Value x = move_axis(input, axis, inner);
  const Value y = !is_half     ? fourier(x, length, is_inverse)
                  : is_inverse ? real_signal_of(x, length)
                               : lower_half(fourier(x, length, false));
  return {move_axis(y, inner, axis)};
}

Values lower_stft(const OnnxNode& node) {
  // PyTorch leaves the last axis off a real signal.
  const Value signal =
      node.input(0).rank() == 2 ? unsqueeze(node.input(0), 2) : node.input(0, {.rank = 3});
  const Value window = node.optional_input(2);
  const int64_t steps = signal.shape()[1], hop = size_input(node, 1);
  const int64_t length = node.optional_input(3) ? size_input(node, 3)
                         : window               ? window.size()
                                                : steps;
  require(0 < length && length <= steps, "a frame of {} does not fit a signal of {}", length,
          steps);

  const Value starts = iota(node.graph(), (steps - length) / hop + 1) * real(hop);
  Value frames = gather(signal, unsqueeze(starts, 1) + iota(node.graph(), length), 1);
  if (window) {
    require_type(window.type(), {signal.dtype(), {length}}, "the window");
    frames = frames * unsqueeze(window, 1);
  }
  const Value y = fourier(frames, length, false);
  return {node.attribute("onesided", true) ? lower_half(y) : y};
}

/// The sum over k of terms[k] * cos(k * angle), where the angle makes one turn.
Values cosine_window(const OnnxNode& node, const std::vector<double>& terms) {
  const int64_t size = size_input(node, 0, 0),
                period = node.attribute("periodic", true) ? size : size - 1;
  std::vector<double> values(table_size({size}));
  for (int64_t i = 0; i < size; ++i) {
    const double angle =
        period > 0 ? 2 * std::numbers::pi * real(i) / real(period) : std::numbers::pi;
    for (int64_t k = 0; k < std::ssize(terms); ++k)
      values[i] += terms[k] * std::cos(real(k) * angle);
  }
  return {
      constant_reals(node.graph(), {node.dtype("output_datatype", DType::f32), {size}}, values)};
}

Values lower_hann_window(const OnnxNode& node) { return cosine_window(node, {0.5, -0.5}); }
Values lower_blackman_window(const OnnxNode& node) {
  return cosine_window(node, {0.42, -0.5, 0.08});
}

Values lower_hamming_window(const OnnxNode& node) {
  if (node.opset() < 29) return cosine_window(node, {25.0 / 46, -21.0 / 46});
  return cosine_window(node, {node.attribute("alpha", 0.54f), -node.attribute("beta", 0.46f)});
}

/// Triangles whose corners are evenly spaced in mels, each moved down to a whole bin.
Values lower_mel_weight_matrix(const OnnxNode& node) {
  const int64_t filters = size_input(node, 0), length = size_input(node, 1),
                rate = size_input(node, 2);
  const auto mels = [&](size_t index) {
    return std::log1p(node.evaluate(node.scalar(index)).item() / 700);
  };
  const double low = mels(3), step = (mels(4) - low) / real(filters + 2);
  const auto corner = [&](int64_t i) {
    return std::floor(real(length + 1) * 700 * std::expm1(low + real(i) * step) / real(rate));
  };
  const Shape shape = {length / 2 + 1, filters};
  std::vector<double> weights(table_size(shape));
  for (int64_t i = 0; i < filters; ++i) {
    const double start = corner(i), peak = corner(i + 1), end = corner(i + 2);
    for (int64_t bin = 0; bin < shape[0]; ++bin) {
      const double at = real(bin), foot = at < peak ? start : end;
      weights[bin * filters + i] = at == peak               ? 1
                                   : start < at && at < end ? (at - foot) / (peak - foot)
                                                            : 0;
    }
  }
  return {
      constant_reals(node.graph(), {node.dtype("output_datatype", DType::f32), shape}, weights)};
}

constexpr Lowering rows[] = {
    {.op = "BlackmanWindow", .since_opset = 17, .lower = lower_blackman_window},
    {.op = "DFT", .since_opset = 17, .lower = lower_dft, .in_f32 = true},
    {.op = "HammingWindow", .since_opset = 17, .lower = lower_hamming_window},
    {.op = "HannWindow", .since_opset = 17, .lower = lower_hann_window},
    {.op = "MelWeightMatrix",
     .since_opset = 17,
     .lower = lower_mel_weight_matrix,
     .learnable_inputs = 0},
    {.op = "STFT", .since_opset = 17, .lower = lower_stft, .learnable_inputs = 1, .in_f32 = true},
};

}  // namespace

constinit const Lowerings signal_ops = rows;

}  // namespace taut
