#pragma once

#include <memory>

#include "ir/graph.hpp"
#include "taut/custom_op.hpp"

namespace taut {

/// A call of a user's kernel, or of its gradient. The operands of that are the inputs, the outputs
/// and their gradients, and its results the gradients of the floating-point inputs.
struct CustomCall {
  struct Definition {
    /// It lives as long as the process.
    const experimental::CustomKernel& kernel;
    Attributes attributes;
  };

  /// "domain.Op", and the node's attributes as bytes. Together they stand for `definition`.
  std::string op, settings;
  std::shared_ptr<const Definition> definition;
  /// For a gradient: how many of the operands are inputs.
  int64_t forward_inputs = 0;

  std::string_view name() const { return op; }
  Fields fields() { return {{"settings", &settings}, {"forward_inputs", &forward_inputs}}; }
  Types infer(const Types& operands) const;
  Gradients gradient(const Backward& backward) const;
  void evaluate(const Evaluation& evaluation) const;
};

}  // namespace taut
