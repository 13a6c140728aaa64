#include "kernels/cases.hpp"

namespace taut {
namespace {

TEST(Kernels, SumsAndRandomNumbers) { expect_match(training_cases()); }
TEST(Kernels, LowerPrecision) { expect_match(precision_cases()); }
TEST(Kernels, Elementwise) { expect_match(elementwise_cases()); }
TEST(Kernels, Movement) { expect_match(movement_cases()); }
TEST(Kernels, Reductions) { expect_match(reduction_cases()); }
TEST(Kernels, Softmax) { expect_match(softmax_cases()); }
TEST(Kernels, Norms) { expect_match(norm_cases()); }
TEST(Kernels, MatMul) { expect_match(matmul_cases()); }
TEST(Kernels, Convolutions) { expect_match(convolution_cases()); }
TEST(Kernels, Pools) { expect_match(pool_cases()); }
TEST(Kernels, Attention) { expect_match(attention_cases()); }
TEST(Kernels, ProjectedEntropy) { expect_match(projected_entropy_cases()); }
TEST(Kernels, Recurrence) { expect_match(recurrence_cases()); }
TEST(Kernels, Indexing) { expect_match(indexing_cases()); }

}  // namespace
}  // namespace taut
