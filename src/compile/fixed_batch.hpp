#pragma once

#include <optional>
#include <set>
#include <string>
#include <utility>

#include "compile/job.hpp"
#include "compile/prepared_model.hpp"
#include "import/body.hpp"
#include "passes/resize_batch.hpp"

// A model that was exported for one batch size is imported at that size, and then resized.

namespace taut {

class FixedBatchError : public InputError {
 public:
  FixedBatchError(const BatchResize& resize, std::string why);

  /// It is a clause, such as `Softmax node "s" may mix the samples`.
  std::string obstacle;
};

/// Returns what to resize if all of these inputs that have axes declare one batch size, and each
/// micro-batch gives them another.
std::optional<BatchResize> find_resize(const std::vector<TensorInfo>& inputs, const Shapes& given,
                                       int64_t micro_batches);

/// Does resize_batch for a model that has just been imported. Throws FixedBatchError for what
/// keeps the whole model from being resized.
Obstacles resize_imported(Body& body, const BatchResize& resize,
                          DenseMap<std::string, Value>& tensors);

/// Returns why the job takes only the batch size that its model declares, or nothing if it takes
/// any.
std::optional<std::string> find_batch_obstacle(const PreparedModel& model, Job job);

}  // namespace taut
