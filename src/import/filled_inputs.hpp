#pragma once

#include <vector>

#include "taut/model.hpp"

// Language models are exported with inputs that serve generation. Exporters agree on their names,
// and each has one right value for a whole text, so a batch need not bring them.

namespace taut {

class Scope;

/// Whether the input, which is one of `all`, gets a value when a batch lacks it.
bool is_filled_in(const TensorInfo& input, const std::vector<TensorInfo>& all);

/// Defines those of the main graph's inputs that are filled in, and that the scope lacks.
void fill_in_inputs(const std::vector<TensorInfo>& all, Scope& scope);

}  // namespace taut
