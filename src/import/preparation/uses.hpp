#pragma once

#include <string_view>

#include "base/dense_map.hpp"
#include "formats/onnx.hpp"

namespace taut {

/// How a tensor is read. Of several uses, the last in this order decides.
struct Usage {
  /// An angle reaches the outputs only through Sin and Cos.
  enum Kind : uint8_t { none, fixed, angle, learnable, statistic };
  Kind kind = none;
  const onnx::Node* reader = nullptr;
  size_t slot = 0;
};
using Uses = DenseMap<std::string_view, Usage>;

/// Finds how each tensor of the main graph is read. It looks through Identity, casts and views, and
/// into functions and subgraphs.
Uses find_uses(const onnx::Model& model);

}  // namespace taut
