#pragma once

#include <vector>

#include "base/strides.hpp"
#include "ir/backward.hpp"
#include "ir/graph.hpp"

// Pieces that the rules of many primitives share.

namespace taut {

inline bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

void require_axis(const TensorType& x, int64_t axis);
void require_float(const TensorType& x);
void require_same_dtype(const TensorType& a, const TensorType& b);
/// `role` says what the operand is, such as "the scale".
void require_type(const TensorType& found, const TensorType& needed, std::string_view role);

/// Whether a[i] > b[j], exactly for any type. NaN counts as largest.
bool exceeds(const Elements& a, int64_t i, const Elements& b, int64_t j);

/// y[at] += x[i] and y[at] *= x[i]. Integers wrap.
void add_into(const Out& y, int64_t at, const Elements& x, int64_t i);
void multiply_into(const Out& y, int64_t at, const Elements& x, int64_t i);

void copy_elements(const In& from, const Out& to);
/// Rounds sums that were taken in f64 to the result's type.
void store(const std::vector<double>& sums, const Out& to);

}  // namespace taut
