#pragma once

#include <functional>
#include <optional>

#include "backend/backend.hpp"
#include "ir/graph.hpp"
#include "runtime/program.hpp"
#include "taut/experimental.hpp"
#include "taut/precision.hpp"

namespace taut {

/// The 16-bit type of a lower precision.
inline DType narrow_dtype(Precision precision) {
  return precision == Precision::bf16 ? DType::bf16 : DType::f16;
}

/// Takes an imported graph, with its outputs set, through all passes to a program. For training,
/// `add_training` appends the backward pass and the updates to the optimised forward graph.
/// A program is larger than the budget only if none was found that fits.
///
/// TAUT_TRACE=time prints the time of each pass to standard error, and TAUT_TRACE=ir also the
/// graph after it.
Program compile(Graph graph, Backend& backend, const experimental::CompilerOptions& options,
                const std::function<void(Graph&)>& add_training = {},
                Precision precision = Precision::f32, std::optional<int64_t> budget = {});

/// The first output of a graph that is run only once.
Tensor compute(Graph graph, Backend& backend, const std::vector<Tensor>& inputs = {});

/// Whether TAUT_CHECK is set, as it is in the tests: then the graph is verified after every pass
/// rather than only the last, and the arena is poisoned before each run.
bool extra_checks_wanted();

}  // namespace taut
