#include "cuda/windows.hpp"

#include "cuda/loops.hpp"

namespace taut::cuda {
namespace {

/// other_end(axis, tap) returns a coordinate, and may leave the loop's trip if there is none.
void for_each_tap(Code& code, const Window& window, const Shape& other,
                  const std::function<Text(size_t, const Text&)>& other_end,
                  const TapVisitor& visit) {
  Texts taps, ends;
  for (size_t axis = 0; axis < window.size.size(); ++axis) {
    code.open("for (i64 {0} = 0; {0} < {1}; ++{0})", taps.emplace_back(code.new_name()),
              window.size[axis]);
    code.line("if ({0} < 0 || {0} >= {1}) continue;",
              ends.emplace_back(other_end(axis, taps.back())), code.number(other[axis + 2]));
  }
  visit(taps, ends);
  for (size_t axis = 0; axis < taps.size(); ++axis) code.close();
}

}  // namespace

void for_each_input(Code& code, const Window& window, const Shape& input, const Texts& position,
                    const TapVisitor& visit) {
  const auto element = [&](size_t axis, const Text& tap) {
    return code.let("i64({}) * {} + {} * {} - {}", position[axis], window.strides[axis], tap,
                    window.dilations[axis], window.pads_before[axis]);
  };
  for_each_tap(code, window, input, element, visit);
}

void for_each_position(Code& code, const Window& window, const Shape& output, const Texts& element,
                       const TapVisitor& visit) {
  const auto position = [&](size_t axis, const Text& tap) {
    const Text start = code.let("i64({}) + {} - {} * {}", element[axis], window.pads_before[axis],
                                tap, window.dilations[axis]);
    code.line("if ({} % {} != 0) continue;", start, window.strides[axis]);
    return code.let("{} / {}", start, window.strides[axis]);
  };
  for_each_tap(code, window, output, position, visit);
}

void for_each_coordinates(Code& code, const Array& y,
                          const std::function<void(const Text&, const Texts&)>& body) {
  std::vector<Ints> strides = {y.strides};
  for (int axis = 0; axis < y.rank(); ++axis) strides.push_back(along(y.rank(), axis));
  for_each_element(code, y.shape, {}, strides, [&](const Texts&, const Texts& at) {
    body(at[0], {at.begin() + 1, at.end()});
  });
}

Text offset_in(Code& code, const Array& x, const Text& first, const Text& second, Texts spatial) {
  spatial.insert(spatial.begin(), {first, second});
  return code.offset(spatial, x.strides);
}

}  // namespace taut::cuda
