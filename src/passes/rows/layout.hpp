#pragma once

#include <optional>
#include <vector>

#include "ir/graph.hpp"

namespace taut {

/// Says to which row each element of a tensor belongs. A row's number has digits, such as its
/// sample and its position, and each digit is a part of the element's row-major index. So a reshape
/// keeps the layout, and the heads of attention may lie between two digits.
///
/// A packed tensor has the rank of the whole one. Its first digit counts the packed rows, and the
/// others have the size 1, as if each row were a sample. So an op works on it unchanged.
class RowLayout {
 public:
  /// A digit, or the part of one that lies within an axis. Its stride counts entries of that axis.
  struct Place {
    int axis;
    int64_t size, stride;
  };
  using Places = std::vector<Place>;

  RowLayout() = default;
  /// The most significant place comes first.
  RowLayout(const Shape& shape, const Places& places);
  /// Each entry of the first `count` axes is a row.
  static RowLayout leading(const Shape& shape, int count);
  /// Each element of `thin`, which is broadcast to `shape`, stands for a row.
  static RowLayout stretched(const Shape& thin, const Shape& shape);

  bool operator==(const RowLayout&) const = default;
  int64_t rows() const;
  /// Returns nothing if the axes cut a digit unevenly.
  std::optional<Places> places_in(const Shape& shape) const;
  Shape packed_shape(const Shape& shape, int64_t count) const;

  /// Returns the rows of x that `rows` lists, packed. A broadcast is not stored on the way.
  Value pack(Value x, Value rows) const;
  /// These give a matrix with one line for each row. `shape` is always that of the whole tensor.
  Value matrix_of_packed(Value packed, const Shape& shape) const;
  Value matrix_of_whole(Value x) const;
  /// These undo that.
  Value packed_from(Value matrix, const Shape& shape) const;
  Value whole_from(Value matrix, const Shape& shape) const;

 private:
  struct Digit {
    int64_t size, stride;
    bool operator==(const Digit&) const = default;
  };

  /// Neighbouring digits that could be one are merged, so that equal layouts compare equal.
  std::vector<Digit> digits_;
};

}  // namespace taut
