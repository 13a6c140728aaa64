#include "ir/evaluate.hpp"

#include "ir/evaluation_limit.hpp"
#include "ops/constant.hpp"
#include "ops/determinant.hpp"
#include "ops/pool.hpp"
#include "ops/softmax.hpp"
#include "support/errors.hpp"

namespace taut {
namespace {

TEST(Evaluator, DoesNotVisitTheLinesOfAnEmptyTensor) {
  Graph graph;
  const Shape shape = {int64_t{1} << 40, 0};
  const Value y = emit(Softmax{1}, constant(graph, Tensor(DType::f32, shape)));
  EXPECT_EQ(Evaluator(nullptr)(y).shape(), shape);
}

TEST(EvaluationLimit, CountsTheWorkOfDeterminantsAndPools) {
  Graph graph;
  const Value matrix = graph.add_input("x", TensorType{DType::f32, {1, 1, 4096, 4096}});
  const Window window = {{1024, 1024}, {1, 1}, {1, 1}, {0, 0}, {0, 0}};
  for (const Value y : {emit(Determinant{}, matrix), sum_pool(matrix, window)}) {
    const EvaluationLimit limit;
    EXPECT_ERROR(UnsupportedError, EvaluationLimit::charge(y.node()), "multiplications");
  }
}

}  // namespace
}  // namespace taut
