#pragma once

#include "ops/elementwise.hpp"

namespace taut {

Value leaky_relu(Value x, Term slope);
Value thresholded_relu(Value x, double threshold);
/// x where it is positive, and alpha * (exp(x / width) - 1) elsewhere.
Value elu(Value x, double alpha, double width = 1);
Value hard_sigmoid(Value x, double alpha, double beta);
Value softplus(Value x);
Value softsign(Value x);

}  // namespace taut
