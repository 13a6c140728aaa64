#pragma once

#include <optional>

#include "base/strides.hpp"
#include "ir/op.hpp"

// The IR speaks of shapes only. In memory each value also has strides, counted in elements; those
// of axes of size 1 mean nothing.

namespace taut {

struct View {
  int64_t offset = 0;
  Ints strides;
};

/// Returns where the result of a view op lies in its operand's memory. A reshape has no view if it
/// joins axes that are not adjacent there.
std::optional<View> view_through(const Op& op, const Shape& operand, const View& view);

bool same_strides(const Shape& shape, const Ints& a, const Ints& b);
bool is_row_major(const Shape& shape, const Ints& strides);

/// Lists the axes from the outermost in memory to the innermost. An axis of size 1, or one that is
/// broadcast, keeps its place.
Ints axis_order(const Shape& shape, const Ints& strides);
/// Returns strides without gaps, for axes in this order.
Ints dense_strides(const Shape& shape, const Ints& order);
/// Returns dense strides in the order of `strides`, but with the axes of `innermost` last.
Ints dense_like(const Shape& shape, const Ints& strides, const Ints& innermost = {});
/// The shape is [batch, channels, spatial...].
Ints channels_last_strides(const Shape& shape);

}  // namespace taut
