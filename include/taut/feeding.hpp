#pragma once

#include <vector>

#include "taut/data.hpp"
#include "taut/model.hpp"

namespace taut {

/// The arrays of a data set that a model reads.
struct Feeding {
  /// The arrays that are cut into batches.
  Dataset samples;
  /// The arrays that each batch gets whole: scalars, and arrays whose declared size is not the
  /// batch's.
  Tensors shared;
};

/// Picks the arrays for `inputs`, and for any of `optional_inputs` that the data has. Throws
/// InputError if the data lacks one of `inputs`.
Feeding choose_arrays(const Dataset& data, const std::vector<TensorInfo>& inputs,
                      const std::vector<TensorInfo>& optional_inputs);

}  // namespace taut
