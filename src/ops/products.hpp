#pragma once

#include "ops/conv.hpp"
#include "ops/matmul.hpp"

namespace taut {

/// Whether the op sums products of its two operands, which is where a lower precision applies.
inline bool is_product(const Op& op) {
  return op.as<MatMul>() || op.as<Conv>() || op.as<ConvInputGradient>() ||
         op.as<ConvWeightGradient>();
}

}  // namespace taut
