#include "passes/rows/layout.hpp"

#include <algorithm>

#include "base/strides.hpp"
#include "ops/indexing.hpp"
#include "ops/shape.hpp"
#include "ops/tables.hpp"

namespace taut {
namespace {

/// A shape whose axes are split, so that each digit has one of its own.
struct Factors {
  Factors(const Shape& shape, const RowLayout::Places& places) : order(places.size()) {
    Ints others;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      const auto add = [&](int64_t size) { return axes.push_back(axis), sizes.push_back(size); };
      const auto add_other = [&](int64_t size) {
        if (size > 1) others.push_back(std::ssize(sizes)), add(size);
      };
      Ints inside = indices_up_to(std::ssize(places));
      std::ranges::sort(inside, {}, [&](int64_t i) { return -places[i].stride; });
      int64_t left = shape[axis];
      for (const int64_t i : inside) {
        if (places[i].axis != axis) continue;
        add_other(left / (places[i].size * places[i].stride));
        order[i] = std::ssize(sizes), add(places[i].size);
        left = places[i].stride;
      }
      add_other(left);
    }
    digits = std::ssize(order);
    order = joined(order, others);
  }

  Factors packed(int64_t count) const {
    Factors copy = *this;
    for (int64_t i = 0; i < digits; ++i) copy.sizes[order[i]] = i == 0 ? count : 1;
    return copy;
  }
  Shape ordered() const {
    Shape shape;
    for (const int64_t factor : order) shape.push_back(sizes[factor]);
    return shape;
  }
  Shape digit_sizes() const { return part_of(ordered(), 0, static_cast<int>(digits)); }
  int64_t width() const { return element_count(part_of(ordered(), static_cast<int>(digits))); }

  Value to_matrix(Value x) const {
    return reshape(transpose(reshape(x, sizes), order), {x.size() / width(), width()});
  }
  Value from_matrix(Value matrix, int rank) const {
    Shape shape(rank, 1);
    Ints back(order.size());
    for (size_t i = 0; i < sizes.size(); ++i)
      shape[axes[i]] *= sizes[i], back[order[i]] = static_cast<int64_t>(i);
    return reshape(transpose(reshape(matrix, ordered()), back), shape);
  }

  Shape sizes;
  /// The axis from which each factor was split.
  Ints axes;
  /// The factors of the digits, and then all others.
  Ints order;
  int64_t digits = 0;
};

}  // namespace

RowLayout::RowLayout(const Shape& shape, const Places& places) {
  const Ints strides = row_major_strides(shape);
  for (const Place& place : places) {
    const Digit digit = {place.size, place.stride * strides[place.axis]};
    if (digit.size == 1) continue;
    if (!digits_.empty() && digits_.back().stride == digit.size * digit.stride) {
      digits_.back() = {digits_.back().size * digit.size, digit.stride};
    } else {
      digits_.push_back(digit);
    }
  }
}

RowLayout RowLayout::leading(const Shape& shape, int count) {
  return stretched(joined(part_of(shape, 0, count), Shape(shape.size() - count, 1)), shape);
}

RowLayout RowLayout::stretched(const Shape& thin, const Shape& shape) {
  Places places;
  auto axis = static_cast<int>(shape.size() - thin.size());
  for (const int64_t size : thin) places.push_back({axis++, size, 1});
  return {shape, places};
}

int64_t RowLayout::rows() const {
  int64_t count = 1;
  for (const Digit& digit : digits_) count *= digit.size;
  return count;
}

std::optional<RowLayout::Places> RowLayout::places_in(const Shape& shape) const {
  const Ints strides = row_major_strides(shape);
  Places places;
  for (const Digit& digit : digits_) {
    int axis = 0;
    for (int64_t high = digit.size * digit.stride; high > digit.stride;) {
      while (strides[axis] >= high) ++axis;
      const int64_t low = std::max(digit.stride, strides[axis]);
      if (strides[axis] * shape[axis] % high != 0 || high % low != 0 || low % strides[axis] != 0 ||
          low % digit.stride != 0)
        return std::nullopt;
      places.push_back({axis, high / low, low / strides[axis]});
      high = low;
    }
  }
  return places;
}

Shape RowLayout::packed_shape(const Shape& shape, int64_t count) const {
  const Places places = *places_in(shape);
  Shape packed = shape;
  for (const Place& place : places) packed[place.axis] /= place.size;
  packed[places[0].axis] *= count;
  return packed;
}

Value RowLayout::pack(Value x, Value rows) const {
  const Shape& shape = x.shape();
  const Shape packed = packed_shape(shape, rows.size());
  const Value source = x.defined_by<Broadcast>() ? x.operand(0) : x;
  const Shape thin = joined(Shape(x.rank() - source.rank(), 1), source.shape());
  const Factors all(shape, *places_in(shape));
  Factors stored = all;
  for (size_t i = 0; i < all.sizes.size(); ++i)
    stored.sizes[i] = thin[all.axes[i]] == 1 ? 1 : all.sizes[i];

  const int64_t distinct = element_count(stored.digit_sizes());
  if (distinct == 1) return broadcast_to(source, packed);
  if (distinct < this->rows()) {
    const Value numbers = reshape(iota(x.graph(), distinct), stored.digit_sizes());
    rows = gather(reshape(broadcast_to(numbers, all.digit_sizes()), {this->rows()}), rows, 0);
  }
  const Value matrix = gather(stored.to_matrix(source), rows, 0);
  const Factors taken = stored.packed(rows.size());
  const Value small = taken.from_matrix(matrix, x.rank());
  const int64_t axis = all.axes[all.order[0]];
  if (small.shape()[axis] == packed[axis]) return broadcast_to(small, packed);
  // The packed rows share their axis with something that repeats, such as the heads.
  return reshape(broadcast_to(reshape(small, taken.sizes), all.packed(rows.size()).sizes), packed);
}

Value RowLayout::matrix_of_packed(Value packed, const Shape& shape) const {
  const Factors all(shape, *places_in(shape));
  return all.packed(packed.size() / all.width()).to_matrix(packed);
}

Value RowLayout::matrix_of_whole(Value x) const {
  return Factors(x.shape(), *places_in(x.shape())).to_matrix(x);
}

Value RowLayout::packed_from(Value matrix, const Shape& shape) const {
  const Factors packed = Factors(shape, *places_in(shape)).packed(matrix.shape()[0]);
  return packed.from_matrix(matrix, static_cast<int>(shape.size()));
}

Value RowLayout::whole_from(Value matrix, const Shape& shape) const {
  return Factors(shape, *places_in(shape)).from_matrix(matrix, static_cast<int>(shape.size()));
}

}  // namespace taut
