#pragma once

#include <memory>

#include "ir/graph.hpp"
#include "taut/custom_op.hpp"

namespace taut {

/// A call of a user's kernel, or of its gradient. A gradient takes the inputs, the outputs and
/// the outputs' gradients, and returns the gradients of the floating-point inputs.
struct CustomCall {
  struct Definition {
    /// It lives as long as the process.
    const experimental::CustomKernel& kernel;
    Attributes attributes;
  };

  /// These are "domain.Op" and the node's attributes as bytes, which identify `definition`.
  std::string op, settings;
  std::shared_ptr<const Definition> definition;
  /// In the call of a gradient, so many of the operands are inputs. Otherwise it is 0.
  int64_t forward_inputs = 0;

  std::string_view name() const { return op; }
  Fields fields() { return {{"settings", &settings}, {"forward_inputs", &forward_inputs}}; }
  Types infer(const Types& operands) const;
  Gradients gradient(const Backward& backward) const;
  void evaluate(const Evaluation& evaluation) const;
};

}  // namespace taut
