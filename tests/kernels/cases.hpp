#pragma once

// Small graphs for each family of kernels, with sizes around the edges of their loops.

#include "kernels/matching.hpp"

namespace taut {

Cases attention_cases();
Cases convolution_cases();
Cases ctc_cases();
Cases elementwise_cases();
Cases fused_cases();
Cases indexing_cases();
Cases matmul_cases();
Cases movement_cases();
Cases norm_cases();
Cases pool_cases();
Cases precision_cases();
Cases projected_entropy_cases();
Cases recurrence_cases();
Cases reduction_cases();
Cases softmax_cases();
Cases training_cases();

}  // namespace taut
