#pragma once

#include <vector>

#include "taut/data.hpp"
#include "taut/model.hpp"

namespace taut {

/// The arrays of a data set that a model reads.
struct Feeding {
  /// Those that are cut into batches.
  Dataset samples;
  /// Those that each batch gets whole: scalars, and arrays of a declared size that is not the
  /// batch's.
  Tensors shared;
};

/// Takes the arrays for `inputs`, and for those of `optional_inputs` that the data has. A missing
/// one of `inputs` is an InputError.
Feeding choose_arrays(const Dataset& data, const std::vector<TensorInfo>& inputs,
                      const std::vector<TensorInfo>& optional_inputs);

}  // namespace taut
