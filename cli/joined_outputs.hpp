#pragma once

#include <cstdint>
#include <vector>

#include "taut/model.hpp"
#include "taut/tensor.hpp"

namespace taut::cli {

struct BatchOutputs {
  /// The index in the data of each row that is a real sample.
  std::vector<int64_t> samples;
  /// The rows that the model was given, with any that only fill the batch.
  int64_t rows = 0;
  Tensors outputs;
};

/// Joins each output over all samples, in the data's order. Every sample must be in one batch.
///
/// An output "y" whose length differs between samples holds them end to end, and "y.lengths" has
/// the length of each. If they differ along another axis than their first, they are flattened, and
/// "y.shapes" has the shape of each.
Tensors join_outputs(std::vector<BatchOutputs> batches, const Model& model);

}  // namespace taut::cli
