#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/types.hpp"
#include "taut/model.hpp"
#include "taut/tensor.hpp"
#include "train/accumulation.hpp"

// Checks of what a user feeds against what the model declares. Each failure is an InputError.

namespace taut {

/// Returns null for an axis that may vary. Some exporters write -1 for such an axis.
const int64_t* fixed_size(const Dim& dim);

/// Throws unless every input is among the names that were given, or is filled in.
void require_all_given(const std::vector<TensorInfo>& inputs,
                       const std::vector<std::string>& given);

/// Leaves out the inputs that are not given, and so will be filled in.
std::vector<TensorInfo> without_filled_in(const std::vector<TensorInfo>& inputs,
                                          const Shapes& given);

/// Whether the input is one flag for a whole batch, whose size the other inputs leave open.
bool is_switch(const TensorInfo& input, const std::vector<TensorInfo>& inputs);

/// Returns the batch's arrays for `inputs`, converted to their element types.
Tensors select_inputs(const std::vector<TensorInfo>& inputs, const Tensors& batch);

/// Checks each given shape against its declaration, and fills in those that the model fixes. An
/// input that declares no shape and is given none is left out.
Shapes resolve_shapes(const std::vector<TensorInfo>& inputs, const Shapes& given);

/// Returns the first input whose axis 0 has a declared size, if any, and that size.
std::optional<std::pair<TensorInfo, int64_t>> fixed_batch(const std::vector<TensorInfo>& inputs);

/// If all inputs that have axes declare one batch size, returns them with that size left open.
std::optional<std::vector<TensorInfo>> with_open_batch(std::vector<TensorInfo> inputs);

/// Returns the size that the model declares for axis 0, if it does.
std::optional<int64_t> fixed_rows(const TensorInfo& input);
/// Whether the input is cut into micro-batches: it has an axis 0, and not of the declared size.
bool holds_samples(const TensorInfo& input, const Shapes& shapes);

/// Returns the shapes of one micro-batch, and adds the inputs that it cuts to `batches`.
Shapes cut_shapes(const std::vector<TensorInfo>& inputs, const Shapes& whole,
                  MicroBatches& batches);

/// Returns the fewest equal micro-batches of at most `size` that so many samples can be cut into.
int64_t count_micro_batches(int64_t samples, int64_t size);

/// Returns how many micro-batches to make of a batch that `wanted` need not divide.
int64_t micro_batches_in(const std::vector<TensorInfo>& inputs, const Tensors& batch,
                         int64_t wanted);

/// Counts along axis 0 of the largest array whose size the model leaves open, or else of any.
int64_t count_samples(const std::vector<TensorInfo>& inputs, const Tensors& batch);

Shapes shapes_of(const Tensors& tensors);

template <class Map>
std::vector<std::string> keys_of(const Map& map) {
  std::vector<std::string> keys;
  keys.reserve(map.size());
  for (const auto& entry : map) keys.push_back(entry.first);
  return keys;
}

}  // namespace taut
