#pragma once

#include "import/scope.hpp"

namespace taut {

/// Adds an input to `callee` that stands for `argument`, and returns it.
Value pass_to(Body& callee, Value argument);

/// Imports a node that calls a model-local function. Each call gets a body of its own, since types,
/// attributes and shapes may differ.
Values import_call(const Scope& caller, const onnx::Function& function, const onnx::Node& site,
                   Values arguments);

/// Closes `callee` with these outputs, and calls it from `caller`.
Values finish_call(Body& caller, Body& callee, Values outputs);

}  // namespace taut
