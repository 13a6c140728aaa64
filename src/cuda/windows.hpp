#pragma once

// Generated loops over the taps of a window. Coordinates are those of the spatial axes.

#include "cuda/code.hpp"
#include "ops/window.hpp"

namespace taut::cuda {

/// It gets the tap's coordinates in the window, and those of the element at the tap's other end.
using TapVisitor = std::function<void(const Texts& tap, const Texts& other)>;

/// Visits, in row-major order, the elements of `input` under the window at this position.
void for_each_input(Code& code, const Window& window, const Shape& input, const Texts& position,
                    const TapVisitor& visit);
/// Visits the positions in `output` at which the window covers this element of the input.
void for_each_position(Code& code, const Window& window, const Shape& output, const Texts& element,
                       const TapVisitor& visit);

/// Calls body(the offset in y, all of its coordinates) for each element of y.
void for_each_coordinates(Code& code, const Array& y,
                          const std::function<void(const Text&, const Texts&)>& body);
/// Returns the offset of the element with these two first coordinates and these spatial ones.
Text offset_in(Code& code, const Array& x, const Text& first, const Text& second, Texts spatial);

inline Texts spatial_part(const Texts& coordinates) {
  return {coordinates.begin() + 2, coordinates.end()};
}

}  // namespace taut::cuda
