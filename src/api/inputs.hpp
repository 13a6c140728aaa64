#pragma once

#include <string>
#include <vector>

#include "taut/model.hpp"
#include "taut/tensor.hpp"

// Checks of what a user feeds against what the model declares. Each failure is an InputError.

namespace taut {

/// Throws unless every input is among the names that were given.
void require_all_given(const std::vector<TensorInfo>& inputs,
                       const std::vector<std::string>& given);

/// The batch's arrays for `inputs`, converted to their element types.
Tensors select_inputs(const std::vector<TensorInfo>& inputs, const Tensors& batch);

/// Checks each given shape against its declaration, and fills in those that the model fixes. An
/// input that declares no shape and is given none is left out.
Shapes resolve_shapes(const std::vector<TensorInfo>& inputs, const Shapes& given);

Shapes shapes_of(const Tensors& tensors);

template <class Map>
std::vector<std::string> keys_of(const Map& map) {
  std::vector<std::string> keys;
  keys.reserve(map.size());
  for (const auto& entry : map) keys.push_back(entry.first);
  return keys;
}

}  // namespace taut
