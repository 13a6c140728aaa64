#pragma once

// These functions recognise the ways to write a constant, a clip, a complement or a reduction.

#include <optional>

#include "ir/graph.hpp"
#include "ops/reduce.hpp"
#include "train/grid.hpp"

namespace taut {

/// Looks through what does not change a number, into calls too.
Value underlying(Value x);

namespace bounds {

struct Clip {
  Value x;
  double bound;
  bool is_floor;
};

/// Evaluates x, which must depend on no input.
Grid evaluated(Value x);
std::optional<Grid> constant_of(Value x);
std::optional<double> number_of(Value x);
bool is_same_along(Value x, int axis);
/// Whether a and b hold the same elements in the same places, even if each has views of its own.
bool are_same(Value a, Value b);
/// Whether b is 1 - a.
bool is_complement(Value a, Value b);
std::optional<Clip> as_clip(Value y, bool is_inner = false);
/// Whether x is a line that is clipped to [0, high], and lies between those bounds at 0.
bool is_hard_sigmoid(Value x, double high);
/// Looks through what keeps a divisor from being 0.
Value unguarded(Value x);
/// The axis along which `total` is a reduction of this kind of `x`, spread over x's shape again.
std::optional<int> reduced_axis(Value total, Reduction kind, Value x);

}  // namespace bounds
}  // namespace taut
