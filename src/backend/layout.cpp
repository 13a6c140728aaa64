#include "backend/layout.hpp"

#include <algorithm>

#include "ops/shape.hpp"

namespace taut {
namespace {

std::optional<Ints> reshaped_strides(const Shape& from, const Ints& strides, const Shape& to) {
  if (element_count(from) == 0) return row_major_strides(to);
  // From the inside out, `run` is how many evenly spaced elements are still to be handed out.
  Ints result(to.size());
  auto next = std::ssize(from) - 1;
  int64_t run = 1, stride = 1;
  for (auto axis = std::ssize(to) - 1; axis >= 0; --axis) {
    for (; run % to[axis] != 0; --next) {
      if (from[next] == 1) continue;
      if (run == 1) stride = strides[next];
      if (strides[next] != stride * run) return std::nullopt;
      run *= from[next];
    }
    result[axis] = stride;
    stride *= to[axis];
    run /= to[axis];
  }
  return result;
}

}  // namespace

std::optional<View> view_through(const Op& op, const Shape& operand, const View& view) {
  if (const auto* transpose = op.as<Transpose>()) {
    return View{view.offset, permute(view.strides, transpose->perm)};
  }
  if (const auto* broadcast = op.as<Broadcast>()) {
    return View{view.offset, broadcast->strides(operand, view.strides)};
  }
  if (const auto* slice = op.as<Slice>()) {
    return View{view.offset + slice->box.offset(view.strides), slice->box.strides(view.strides)};
  }
  const auto* reshape = op.as<Reshape>();
  if (!reshape) fail_internally(fmt::format("{} is not a view", op.name()));
  const std::optional<Ints> strides = reshaped_strides(operand, view.strides, reshape->shape);
  if (!strides) return std::nullopt;
  return View{view.offset, *strides};
}

bool same_strides(const Shape& shape, const Ints& a, const Ints& b) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && a[axis] != b[axis]) return element_count(shape) == 0;
  }
  return true;
}

bool is_row_major(const Shape& shape, const Ints& strides) {
  return same_strides(shape, strides, row_major_strides(shape));
}

Ints axis_order(const Shape& shape, const Ints& strides) {
  Ints order = indices_up_to(std::ssize(shape)), places = order;
  std::erase_if(places, [&](int64_t axis) { return shape[axis] <= 1 || strides[axis] == 0; });
  Ints sorted = places;
  std::stable_sort(sorted.begin(), sorted.end(), [&](int64_t a, int64_t b) {
    return std::abs(strides[a]) > std::abs(strides[b]);
  });
  for (size_t i = 0; i < places.size(); ++i) order[places[i]] = sorted[i];
  return order;
}

Ints dense_strides(const Shape& shape, const Ints& order) {
  return permute(row_major_strides(permute(shape, order)), inverse_permutation(order));
}

Ints dense_like(const Shape& shape, const Ints& strides, const Ints& innermost) {
  Ints order = axis_order(shape, strides);
  std::stable_partition(order.begin(), order.end(), [&](int64_t axis) {
    return std::find(innermost.begin(), innermost.end(), axis) == innermost.end();
  });
  return dense_strides(shape, order);
}

Ints channels_last_strides(const Shape& shape) {
  return dense_like(shape, row_major_strides(shape), {1});
}

}  // namespace taut
