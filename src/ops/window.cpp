#include "ops/window.hpp"

#include <algorithm>
#include <numeric>

#include "ops/tables.hpp"

namespace taut {

Fields Window::fields(const Fields& more) {
  Fields all = {{"size", &size},
                {"strides", &strides},
                {"dilations", &dilations},
                {"pads_before", &pads_before},
                {"pads_after", &pads_after}};
  all.insert(all.end(), more.begin(), more.end());
  return all;
}

double Window::area() const {
  return std::accumulate(size.begin(), size.end(), 1.0, std::multiplies());
}

Shape Window::output_shape(const Shape& input, int64_t channels) const {
  const size_t rank = size.size();
  require(rank > 0 && input.size() == rank + 2,
          "a window of {} needs an input with a batch axis, a channel axis and {} more, but it has "
          "the shape {}",
          to_string(size), rank, to_string(input));
  const auto require_each = [&](const Ints& values, int64_t least, std::string_view what) {
    require(values.size() == rank, "there must be {} {}, not {}", rank, what, to_string(values));
    for (const int64_t value : values) {
      require(least <= value && value <= INT32_MAX, "the {} {} are out of range", what,
              to_string(values));
    }
  };
  require_each(size, 1, "window sizes");
  require_each(strides, 1, "strides");
  require_each(dilations, 1, "dilations");
  require_each(pads_before, 0, "pads");
  require_each(pads_after, 0, "pads");
  for (const Shape& shape : {size, input}) element_count(shape);  // Refuses absurd sizes.

  Shape output = {input[0], channels};
  for (size_t i = 0; i < rank; ++i) {
    const int64_t padded = pads_before[i] + input[i + 2] + pads_after[i];
    const int64_t span = (size[i] - 1) * dilations[i] + 1;
    require(span <= padded, "the window spans {} along axis {}, but the padded input only {}", span,
            i + 2, padded);
    output.push_back((padded - span) / strides[i] + 1);
  }
  return output;
}

int64_t Window::taps_before(size_t i, int64_t distance) const {
  return std::clamp<int64_t>(ceil_div(distance, dilations[i]), 0, size[i]);
}

std::vector<std::vector<Window::Tap>> Window::taps(const Shape& input) const {
  const Shape output = output_shape(input, 1);
  table_size(spatial_axes(output));
  // Axis by axis: each position and tap so far is combined with each along the next axis.
  std::vector<std::vector<Tap>> positions = {{{0, 0}}};
  for (size_t i = 0; i < size.size(); ++i) {
    std::vector<std::vector<Tap>> extended;
    for (const std::vector<Tap>& outer : positions) {
      for (int64_t position = 0; position < output[i + 2]; ++position) {
        std::vector<Tap>& taps = extended.emplace_back();
        const int64_t start = position * strides[i] - pads_before[i];
        const int64_t first = taps_before(i, -start), end = taps_before(i, input[i + 2] - start);
        taps.reserve(outer.size() * std::max<int64_t>(end - first, 0));
        for (const Tap& tap : outer) {
          for (int64_t k = first; k < end; ++k) {
            const int64_t at = start + k * dilations[i];
            taps.push_back({tap.offset * size[i] + k, tap.input * input[i + 2] + at});
          }
        }
      }
    }
    positions = std::move(extended);
  }
  return positions;
}

int64_t Window::taps_bytes(const Shape& input) const {
  const Shape output = output_shape(input, 1);
  int64_t taps = 1;
  for (size_t i = 0; i < size.size(); ++i) taps *= std::min(size[i], input[i + 2]);
  constexpr int64_t per_list = 64;
  return element_count(spatial_axes(output)) * (per_list + taps * int64_t{sizeof(Tap)});
}

Shape spatial_axes(const Shape& shape) {
  require(shape.size() >= 2, "the shape {} has no channel axis", to_string(shape));
  return {shape.begin() + 2, shape.end()};
}

}  // namespace taut
