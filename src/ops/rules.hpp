#pragma once

#include <vector>

#include "base/strides.hpp"
#include "ir/backward.hpp"
#include "ir/graph.hpp"

// Pieces that the rules of many primitives share.

namespace taut {

void require_axis(const TensorType& x, int64_t axis);
void require_float(const TensorType& x);
void require_same_dtype(const TensorType& a, const TensorType& b);
/// `role` says what the operand is, such as "the scale".
void require_type(const TensorType& found, const TensorType& needed, std::string_view role);

void copy_elements(const In& from, const Out& to);
/// Rounds sums that were taken in f64 to the result's type.
void store(const std::vector<double>& sums, const Out& to);

}  // namespace taut
