#pragma once

#include <cstdint>
#include <vector>

#include "ir/op.hpp"

namespace taut {

/// How a window slides over the spatial axes of a tensor [batch, channels, spatial...]. Each
/// member has one entry for each spatial axis.
struct Window {
  Ints size;
  Ints strides;
  Ints dilations;
  Ints pads_before;
  Ints pads_after;

  Fields fields(const Fields& more = {});

  /// Returns the number of taps. It is a double because it may overflow an integer.
  double area() const;

  /// [batch, channels, positions...], counting the windows that fit whole in the padded input.
  Shape output_shape(const Shape& input, int64_t channels) const;

  /// Along spatial axis i, how many taps lie less than `distance` from the window's start.
  int64_t taps_before(size_t i, int64_t distance) const;

  /// One element under the window: its flat place in the window, and in the input's spatial axes.
  struct Tap {
    int64_t offset;
    int64_t input;
  };
  /// For each output position in row-major order, the taps that miss the padding.
  std::vector<std::vector<Tap>> taps(const Shape& input) const;
  /// Returns a bound on the bytes that `taps` takes.
  int64_t taps_bytes(const Shape& input) const;
};

/// The axes after batch and channels.
Shape spatial_axes(const Shape& shape);

}  // namespace taut
