#pragma once

#include <cstddef>
#include <vector>

#include "ir/graph.hpp"

namespace taut {

/// What a gradient rule sees of one node. The forward values that the rule uses are the ones that
/// stay alive for the backward pass; nobody declares them.
class Backward {
 public:
  virtual ~Backward() = default;

  virtual const Values& inputs() const = 0;
  virtual const Values& outputs() const = 0;
  /// Null for a result that the loss does not depend on. At least one is not null.
  virtual const Values& output_gradients() const = 0;
  /// Gradients that are not needed are dropped, so a rule asks only to spare costly work.
  virtual bool needs(size_t input) const = 0;

  /// For an op with a region: the gradients of the inputs, given nodes from position `first` on
  /// that compute `results`, equal to the op's own, from those inputs.
  virtual Gradients through(size_t first, const Values& results) const = 0;

  Value input(size_t index = 0) const { return inputs()[index]; }
  Value output(size_t index = 0) const { return outputs()[index]; }
  Value output_gradient(size_t index = 0) const { return output_gradients()[index]; }
};

}  // namespace taut
