#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <random>

#include "ir/evaluate.hpp"

// The sanitizers do not see inside oneDNN's generated code. So these helpers give each buffer of a
// kernel a mapping of its own, between pages that cannot be touched.

namespace taut {

/// Calls test(a generator) once for each seed, until it fails or crashes, and names that seed.
/// TAUT_SWEEP_DRAWS replaces `count`, and TAUT_SWEEP_SEED gives the first seed.
void for_each_seed(int64_t count, const std::function<void(std::mt19937&)>& test);

/// Runs a node's kernel in guarded memory. It must give what the reference evaluation gives, and
/// write only its results and its scratch.
testing::AssertionResult matches_when_guarded(Node& node, Evaluator& value_of, int threads,
                                              std::mt19937& random);
/// The same for a product of two random operands, rounded to `dtype`.
testing::AssertionResult matches_when_guarded(const Op& product, const Types& operands, DType dtype,
                                              int threads, std::mt19937& random);

}  // namespace taut
