#pragma once

#include "support/graphs.hpp"
#include "support/runner.hpp"

// Compares the kernels with the reference evaluation. The tests in this folder are linked into the
// test program of each back end.

namespace taut {

using RunnerTest = std::function<void(Runner&, const std::string& name)>;
/// Calls the test for each way in which the back end can run the graph. Each program defines this.
void for_each_runner(const Graph& graph, const RunnerTest& test);

struct Case {
  Types operands;
  Formula formula;
};

class Cases : public std::vector<Case> {
 public:
  void add(std::string_view operands, const Formula& formula) {
    push_back({parse_types(operands), formula});
  }
  void add(const Op& op, const Types& operands) {
    push_back({operands, [op](const Values& x) { return x[0].graph().add(op, x).results(); }});
  }
};

inline TensorType f32(const Shape& shape) { return {DType::f32, shape}; }

void expect_match(const Graph& graph, const std::vector<Tensor>& inputs,
                  const std::vector<Tensor>& expected, double tolerance = 1e-5);
/// The same, for operands in each of several layouts.
void expect_match(const Cases& cases);

std::vector<Function> functions_of_f32();
/// The types of a function's operands.
Types operands_of(Function function, const Shape& shape);

/// Attention's spans for the queries q, of which number i sees the keys up to i + `ahead`.
Value causal_spans(Value q, int64_t ahead);

/// A Fused of this head, which takes the first operands. Its Map reads the last one, and gives two
/// results, so that every element must reach both at its own place.
Values with_epilogue(const Op& head, Values operands);

}  // namespace taut
