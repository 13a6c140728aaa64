#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.hpp"
#include "ops/checks.hpp"
#include "ops/constant.hpp"
#include "ops/conv.hpp"
#include "ops/ctc.hpp"
#include "ops/cumulative.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/losses.hpp"
#include "ops/markers.hpp"
#include "ops/matmul.hpp"
#include "ops/norm.hpp"
#include "ops/pool.hpp"
#include "ops/random.hpp"
#include "ops/reduce.hpp"
#include "ops/regions.hpp"
#include "ops/shape.hpp"
#include "ops/softmax.hpp"
#include "support/primitives.hpp"

/// A function from the operands x[0], x[1], ... to these results.
#define FORMULA(...) \
  +[]([[maybe_unused]] const ::taut::Values& x) { return ::taut::Values{__VA_ARGS__}; }

namespace taut {

using Formula = std::function<Values(const Values&)>;

/// Reads "f32[2,3] i64[]".
Types parse_types(std::string_view text);
/// Reads "f32[2]{1,nan} bool[]{1}".
std::vector<Tensor> parse_tensors(std::string_view text);

/// A graph with inputs of these types, which returns what `formula` makes of them.
Graph graph_of(const Types& operands, const Formula& formula);

/// A Map whose body is what `formula` makes of scalars. The operands are broadcast together.
Values map_elements(const Values& operands, const Formula& formula);
Values sum_elements(const Values& operands, const Formula& formula);

/// A Mixed that runs `product` on two f32 operands, rounded to `narrow`.
Values mixed(DType narrow, const Op& product, const Values& operands);

/// From 0 to count - 1.
int64_t random_below(int64_t count, std::mt19937& random);
/// Between -2 and 2. f32 values are multiples of 2^-10, so that long sums of them are exact in any
/// order, and one missing term shows.
Tensor random_tensor(const TensorType& type, std::mt19937& random);
std::vector<Tensor> random_inputs(const Graph& graph, uint32_t seed = 1);
/// A constant of indices below `size`, in the graph of `x`.
Value random_indices(Value x, const Shape& shape, int64_t size);

/// By the reference evaluation: the outputs, and then each piece of state as a run leaves it.
std::vector<Tensor> outputs_and_state(const Graph& graph, const std::vector<Tensor>& inputs);

/// Whether the types are equal, and each element is within `tolerance` times the sum of its own
/// size and its tensor's mean size (at least 1). NaN matches NaN, and integers must be equal.
testing::AssertionResult are_close(const std::vector<Tensor>& actual,
                                   const std::vector<Tensor>& expected, double tolerance);

}  // namespace taut
